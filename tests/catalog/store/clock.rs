//! A store recovers from a wrong clock.

use std::{fs, path::Path, time::Duration};

use streambook::{ErrorCode::*, audit::Verdict, limits::IDEMPOTENCY_WINDOW, *};

use crate::support::*;

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_mins(1);
const HOUR: Duration = Duration::from_hours(1);
const YEAR: Duration = Duration::from_hours(365 * 24);

/// Runs `write` while the clock is wrong by `error`, and then corrects the clock.
fn with_clock_ahead<T>(rig: &Rig, error: Duration, write: impl FnOnce() -> Result<T>) -> Result<T> {
    let right = rig.clock.now();
    rig.clock.advance(error);
    let outcome = write();
    rig.clock.set(right);
    outcome
}

/// Returns a store whose commit time is a year ahead of its clock.
fn store_after_a_clock_jump() -> Result<Rig> {
    let rig = Rig::built_in()?;
    with_clock_ahead(&rig, YEAR, || rig.create_namespace("jump").run())?;
    Ok(rig)
}

fn set_back(rig: &Rig, by: Duration) {
    rig.clock.set(UnixMs::new(rig.clock.now().get() - by.as_millis() as u64));
}

fn pager() -> ConsumerId {
    "pager".parse().unwrap()
}

fn acquire(catalog: &Catalog, owner: &str) -> Result<Lease> {
    catalog.acquire_lease(&pager(), Family::Namespaces, owner.parse()?, MINUTE).run()
}

fn pager_status(catalog: &Catalog) -> Result<ConsumerStatus> {
    Ok(catalog.consumer_status()?.remove(0))
}

fn keyed(catalog: &Catalog, key: &str, namespace: &str) -> Result<()> {
    catalog.create_namespace(namespace).idempotency_key(key.parse()?).run()
}

fn feed() -> FeedKey {
    FeedKey::new("venue", "spot", "AAA", "trades")
}

fn last_seen(at: UnixMs) -> Observation {
    Observation::new(feed()).with_row_count(1).with_first_seen_ms(at).with_last_seen_ms(at)
}

fn row(catalog: &Catalog) -> Result<PresenceRow> {
    Ok(catalog.presence(PresenceFilter::default())?.into_vec()?.remove(0))
}

/// Returns whether the feed is `ahead`, and checks that its row and the counts agree on that.
fn is_ahead(catalog: &Catalog) -> Outcome<bool> {
    let row = row(catalog)?;
    let counts = catalog.presence_counts()?;
    let ahead = serde_json::to_value(&row)?["ahead"] == true;
    assert_eq!(serde_json::to_value(counts)?["ahead"], u64::from(ahead));
    Ok(ahead)
}

#[test]
fn a_lease_expires_by_the_clock_after_a_jump() -> Outcome {
    let rig = store_after_a_clock_jump()?;
    let lease = acquire(&rig, "a")?;
    assert_eq!((lease.acquired_at, lease.expires_at), (START, START.plus(MINUTE)));
    rig.clock.advance(30 * SECOND);
    rig.renew_lease(&pager(), lease.fence, MINUTE).run()?;
    rig.clock.advance(59 * SECOND);
    assert_eq!(code(acquire(&rig, "b")), LeaseHeld);
    rig.clock.advance(SECOND);
    assert_eq!(acquire(&rig, "b")?.taken_from, Some(lease.owner));
    Ok(())
}

#[test]
fn a_lease_that_was_granted_or_renewed_in_the_future_holds_nobody_off() -> Outcome {
    // Eight hours is within the longest lease, so the expiry alone does not give it away.
    for error in [8 * HOUR, YEAR] {
        let rig = Rig::built_in()?;
        let granted = with_clock_ahead(&rig, error, || acquire(&rig, "a"))?;
        let taken = acquire(&rig, "b")?;
        assert_eq!(code(rig.renew_lease(&pager(), granted.fence, MINUTE).run()), StaleFence);

        with_clock_ahead(&rig, error, || rig.renew_lease(&pager(), taken.fence, MINUTE).run())?;
        assert_eq!(pager_status(&rig)?.state, ConsumerState::OwnerStale);
        assert!(rig.remove_consumer(&pager()).dry_run().run()?);

        rig.renew_lease(&pager(), taken.fence, MINUTE).run()?;
        assert_eq!(pager_status(&rig)?.state, ConsumerState::Running);
        assert_eq!(code(acquire(&rig, "c")), LeaseHeld);
    }
    Ok(())
}

#[test]
fn after_a_jump_a_renewal_holds_off_the_later_steps_of_its_own_write() -> Outcome {
    let rig = store_after_a_clock_jump()?;
    let renew = rig.renew_lease(&pager(), acquire(&rig, "a")?.fence, MINUTE).into_step()?;
    let remove = rig.remove_consumer(&pager()).into_step()?;
    assert_eq!(code(rig.atomically([renew, remove]).run()), LeaseHeld);
    Ok(())
}

#[test]
fn a_consumers_lag_ages_after_a_jump() -> Outcome {
    let rig = store_after_a_clock_jump()?;
    let owner = "a".parse()?;
    rig.acquire_lease(&pager(), Family::Streams, owner, MINUTE).run()?;
    rig.clock.advance(HOUR);
    rig.create(1)?;
    rig.clock.advance(MINUTE);
    assert_eq!(pager_status(&rig)?.lag.age_ms, 60_000);
    Ok(())
}

#[test]
fn a_key_lasts_for_its_window_by_the_clock_after_a_jump() -> Outcome {
    let mut rig = store_after_a_clock_jump()?;
    rig.clock.advance(HOUR);
    keyed(&rig, "daily", "monday")?;
    rig.store().close()?;
    fs::remove_dir_all(rig.path().join("derived"))?;
    rig.reopen()?;

    rig.clock.advance(IDEMPOTENCY_WINDOW);
    keyed(&rig, "daily", "monday")?;
    assert_eq!(code(keyed(&rig, "daily", "tuesday")), IdempotencyConflict);
    rig.clock.advance(SECOND);
    keyed(&rig, "daily", "tuesday")?;
    assert!(rig.namespace_exists("tuesday")?);
    Ok(())
}

#[test]
fn one_write_under_a_wrong_clock_makes_no_retry_apply_twice() -> Outcome {
    let rig = Rig::built_in()?;
    keyed(&rig, "before", "a")?;
    with_clock_ahead(&rig, YEAR, || keyed(&rig, "ahead", "b"))?;
    keyed(&rig, "before", "a")?;
    keyed(&rig, "ahead", "b")?;

    let rig = Rig::built_in()?;
    keyed(&rig, "before", "a")?;
    set_back(&rig, YEAR);
    keyed(&rig, "behind", "b")?;
    rig.clock.set(START.plus(MINUTE));
    keyed(&rig, "before", "a")?;
    keyed(&rig, "behind", "b")?;
    Ok(())
}

#[test]
fn a_live_feed_is_present_and_a_dead_observer_is_noticed_after_a_jump() -> Outcome {
    let rig = store_after_a_clock_jump()?;
    rig.declare([Declaration::new(feed())]).run()?;
    rig.observe([last_seen(START)]).run()?;
    assert_eq!(row(&rig)?.declaration.updated_at, Some(START));
    assert!(row(&rig)?.is_healthy());
    assert_eq!(rig.refusal(rig.observe([last_seen(START.plus(48 * HOUR))])), InvalidArgument);

    let past = rig.store().audit().store_at(rig.store().head()?.index)?;
    assert!(row(&past.catalog())?.is_healthy());
    rig.clock.advance(HOUR);
    assert!(row(&rig)?.observation_stale);
    Ok(())
}

#[test]
fn a_last_event_is_ahead_past_five_minutes_or_the_feeds_own_limit() -> Outcome {
    let rig = Rig::built_in()?;
    for (limit, allowed) in [(MINUTE, 5 * MINUTE), (9 * HOUR, 9 * HOUR)] {
        let limit_ms = limit.as_millis().try_into()?;
        rig.declare([Declaration::new(feed()).with_stale_after_ms(limit_ms)]).run()?;
        for (lead, expected) in [(allowed, false), (allowed + SECOND, true)] {
            let observe = rig.observe([last_seen(rig.clock.now().plus(lead))]);
            let warnings = observe.submit().wait()?.warnings;
            assert_eq!((is_ahead(&rig)?, row(&rig)?.is_healthy()), (expected, !expected));
            assert_eq!(warnings.iter().any(|it| it.to_string().contains("--time-zone")), expected);
        }
        rig.clock.advance(SECOND);
        assert!(!is_ahead(&rig)?, "the clock has caught up");
    }
    Ok(())
}

#[test]
fn a_time_in_the_future_never_outranks_a_plausible_one() -> Outcome {
    let rig = Rig::built_in()?;
    let ahead = START.plus(8 * HOUR);
    let declaration = || Declaration::new(feed());
    rig.declare([declaration().with_updated_at(ahead)]).run()?;
    rig.observe([last_seen(START).with_observed_at(ahead)]).run()?;
    assert!(is_ahead(&rig)?);

    // A producer whose clock is steadily wrong still has its own rows put in order.
    let earlier = declaration().with_updated_at(START.plus(7 * HOUR));
    assert_eq!(rig.declare([earlier]).run()?.superseded, 1);

    assert_eq!(rig.declare([declaration().with_updated_at(START)]).run()?.applied, 1);
    assert_eq!(rig.observe([last_seen(START)]).run()?.applied, 1);
    assert!(row(&rig)?.is_healthy() && !is_ahead(&rig)?);

    rig.declare([declaration().with_updated_at(ahead)]).run()?;
    assert_eq!(rig.release([feed()], None).run()?.released, 1);
    rig.clock.advance(SECOND);
    assert_eq!(rig.declare([declaration()]).run()?.applied, 1);
    Ok(())
}

#[test]
fn the_later_write_wins_however_far_the_clock_steps_back() -> Outcome {
    for rig in [Rig::built_in()?, store_after_a_clock_jump()?] {
        for (step, number) in [Duration::ZERO, SECOND, 4 * MINUTE, HOUR, YEAR].into_iter().zip(1..)
        {
            set_back(&rig, step);
            rig.declare([Declaration::new(feed()).with_expected_cadence_ms(number)]).run()?;
            rig.observe([last_seen(rig.clock.now()).with_measured_cadence_ms(number)]).run()?;
            let PresenceRow { declaration, observation, .. } = row(&rig)?;
            let measured = observation.unwrap().measured_cadence_ms;
            assert_eq!((declaration.expected_cadence_ms, measured), (number, number));
        }
        assert!(row(&rig)?.is_healthy());
    }
    Ok(())
}

#[test]
fn the_sweep_goes_on_after_an_append_and_a_sweep_under_a_wrong_clock() -> Outcome {
    on_each_storage(|rig| {
        rig.create(1)?;
        rig.declare([Declaration::new(feed()).with_stream(clicks())]).run()?;
        let log = rig.open_partition(&clicks(), 0).wait()?;
        let produce = || log.append(1, "record").wait().and_then(|_| rig.store().run_until_idle());
        with_clock_ahead(rig, YEAR, produce)?;
        assert!(is_ahead(rig)?);

        produce()?;
        assert!(row(rig)?.is_healthy());
        rig.clock.advance(2 * MINUTE);
        rig.store().run_until_idle()?;
        assert_eq!(row(rig)?.presence, Presence::Stale);
        Ok(())
    })
}

#[test]
fn two_restores_of_one_backup_issue_different_log_ids_after_a_jump() -> Outcome {
    let rig = store_after_a_clock_jump()?;
    let dir = tempfile::tempdir()?;
    let mut backup = dir.path().join("backup");
    rig.store().audit().backup(&backup)?;
    // The second round starts from a store whose counters the first put ahead of the clock.
    for round in ["a", "b"] {
        let mut issued = Vec::new();
        for copy in ["1", "2"] {
            rig.clock.advance(HOUR);
            let restored = dir.path().join(format!("{round}{copy}"));
            audit::Audit::of_directory(&backup).restore(&restored)?;
            let store = Store::open_with(&restored, rig.options.clone())?;
            let stream = NewStream::new(id(round)).with_partitions(1000);
            issued.extend(store.catalog().create_stream(stream).run()?.layout.log_ids.clone());
            store.close()?;
        }
        assert!(issued.is_sorted_by(|a, b| a < b), "the later restore starts above the earlier");
        backup = dir.path().join(format!("{round}1"));
    }
    Ok(())
}

fn copy_dir(from: &Path, to: &Path) -> std::io::Result<()> {
    for file in files(from) {
        let copy = to.join(file.strip_prefix(from).unwrap());
        fs::create_dir_all(copy.parent().unwrap())?;
        fs::copy(file, copy)?;
    }
    Ok(())
}

/// The first release wrote this store: one namespace with the clock a year after [`START`]. Then,
/// with the clock at `START`, it granted the lease of `pager` to `old`, created `monday` under the
/// key `daily`, and declared and observed the feed. It stamped all of those a year ahead.
#[test]
fn a_store_that_the_first_release_took_through_a_jump_recovers() -> Outcome {
    let dir = tempfile::tempdir()?;
    let clock = ManualClock::new(START);
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/catalog/jumped-store");
    copy_dir(&fixture, dir.path())?;
    let options = Options::default().with_upkeep_interval(None).with_clock(clock.clone());
    let store = Store::open_with(dir.path(), options)?;
    let catalog = store.catalog();
    let old_head = store.head()?;
    assert_eq!(row(&catalog)?.declaration.updated_at, Some(START.plus(YEAR)));
    assert!(is_ahead(&catalog)?);
    assert_eq!(pager_status(&catalog)?.state, ConsumerState::OwnerStale);

    assert_eq!(acquire(&catalog, "new")?.taken_from, Some("old".parse()?));
    assert_eq!(
        catalog.declare([Declaration::new(feed()).with_updated_at(START)]).run()?.applied,
        1
    );
    assert_eq!(catalog.observe([last_seen(START).with_observed_at(START)]).run()?.applied, 1);
    assert!(row(&catalog)?.is_healthy());

    // The true age of the key and of the lag is unknown, so both count from the first right write.
    clock.advance(IDEMPOTENCY_WINDOW);
    assert_eq!(pager_status(&catalog)?.lag.age_ms, 86_400_000);
    keyed(&catalog, "daily", "monday")?;
    clock.advance(SECOND);
    keyed(&catalog, "daily", "tuesday")?;

    assert_eq!(store.audit().verify(&[old_head]).verdict, Verdict::Ok);
    Ok(())
}
