//! Entries that a consumer, a custom projection or a built-in one cannot get past.

use std::{thread, time::Duration};

use streambook::*;

use crate::support::*;

/// Runs a consumer that fails on entry 3. Returns the outcome, the entries that it finished, and
/// how often it failed on that entry alone.
fn run_failing_on_entry_3(
    runner: &ConsumerRunner,
    fail: fn() -> BoxError,
) -> (Result<()>, Vec<u64>, u32) {
    let mut done = Vec::new();
    let mut failures = 0;
    let outcome = runner.run(|batch| {
        let batch = indexes(batch.envelopes());
        if batch.contains(&3) {
            failures += u32::from(batch == [3]);
            return Err(fail());
        }
        done.extend(batch);
        Ok(())
    });
    (outcome, done, failures)
}

fn diagnostics(catalog: &Catalog) -> Vec<(Severity, u64)> {
    let all = catalog.list_diagnostics().unwrap();
    all.map(Result::unwrap).map(|it| (it.severity, it.index.get())).collect()
}

#[test]
fn a_consumer_stops_just_before_a_poisoned_entry_after_its_attempts() {
    let failures: [(fn() -> BoxError, _); 2] =
        [(|| "no room".into(), "no room"), (|| panic!("no room"), "panicked: no room")];
    for ((fail, cause), batch_entries_max) in failures.into_iter().zip([256, 1]) {
        let (_store, catalog) = temporary(options());
        fill(&catalog, "a", 0..5);
        let runner =
            runner(&catalog).with_attempts_max(3).with_batch_entries_max(batch_entries_max);
        let follower = Follower::Consumer(mirror());
        let poisoned = Error::Poisoned { follower, index: at(3), cause: cause.to_owned() };
        assert_eq!(run_failing_on_entry_3(&runner, fail), (Err(poisoned), vec![1, 2], 3));

        assert_eq!(diagnostics(&catalog), [(Severity::Warning, 3), (Severity::Error, 3)]);
        let status = consumer_status(&catalog);
        assert_eq!((status.state, status.lag.applied), (ConsumerState::Stopped, at(2)));
        assert_eq!(status.diagnostic.unwrap().message, cause);

        let other = catalog.consumer(&"other".parse().unwrap(), Family::Streams);
        assert_eq!(consume(&other.with_follow(false)), [1, 2, 3, 4, 5]);
    }
}

#[test]
fn a_failure_that_passes_leaves_only_a_warning() {
    let (_store, catalog) = temporary(options());
    create(&catalog, "a/x");
    let mut states = Vec::new();
    let outcome = runner(&catalog).run(|_| {
        states.push(consumer_status(&catalog).state);
        if states.len() < 3 { Err("not yet".into()) } else { Ok(()) }
    });
    assert_eq!(outcome, Ok(()));
    assert_eq!(states, [ConsumerState::Running, ConsumerState::Retrying, ConsumerState::Retrying]);
    assert_eq!(diagnostics(&catalog), [(Severity::Warning, 1)]);
    assert_eq!(consumer_status(&catalog).diagnostic, None);
}

#[test]
fn a_stop_cuts_the_backoff_short_and_checkpoints_nothing_undone() {
    let (_store, catalog) = temporary(options());
    fill(&catalog, "a", 0..5);
    let stop = StopSignal::new();
    let backing_off = runner(&catalog).with_backoff(Duration::MAX).with_stop(stop.clone());
    let running = thread::spawn(move || run_failing_on_entry_3(&backing_off, || "no room".into()));
    wait_until("the first attempt has failed", || !diagnostics(&catalog).is_empty());
    stop.stop();
    assert_eq!(running.join().unwrap(), (Ok(()), vec![1, 2], 1));
    assert_eq!(consume(&runner(&catalog)), [3, 4, 5]);
}

#[test]
fn a_quarantine_lets_one_consumer_skip_until_it_is_lifted() {
    let dir = tempfile::tempdir().unwrap();
    let (store, catalog) = open(&dir, options());
    fill(&catalog, "a", 0..3);
    assert_eq!(
        code(run_failing_on_entry_3(&runner(&catalog), || "no room".into()).0),
        ErrorCode::Poisoned
    );
    let follower = || Follower::Consumer(mirror());
    for (index, reason) in [(3, " "), (0, "why"), (99, "why")] {
        let refusal = catalog.quarantine(follower(), at(index), reason).run();
        assert_eq!(code(refusal), ErrorCode::InvalidArgument);
    }
    catalog.quarantine(follower(), at(3), "too large").run().unwrap();
    store.close().unwrap();

    let (_store, catalog) = open(&dir, options());
    let [listed] = catalog.list_quarantines().unwrap().into_vec().unwrap().try_into().unwrap();
    assert_eq!((listed.follower, listed.index, &*listed.reason), (follower(), at(3), "too large"));
    assert_eq!(consume(&runner(&catalog)), [0; 0]);
    let status = consumer_status(&catalog);
    assert_eq!((status.state, status.lag.entries), (ConsumerState::Unowned, 0));

    catalog.rebuild_consumer(&mirror(), "again").run().unwrap();
    assert_eq!(consume(&runner(&catalog)), [1, 2]);
    assert_eq!(catalog.lift_quarantine(follower(), at(3)).run(), Ok(true));
    assert_eq!(consume(&runner(&catalog)), [0; 0]);
    catalog.rebuild_consumer(&mirror(), "once more").run().unwrap();
    assert_eq!(consume(&runner(&catalog)), [1, 2, 3]);
}

#[test]
fn diagnostics_come_in_pages() {
    let (_store, catalog) = temporary(options());
    fill(&catalog, "a", 0..3);
    for _ in 0..2 {
        assert_eq!(
            code(run_failing_on_entry_3(&runner(&catalog), || "no room".into()).0),
            ErrorCode::Poisoned
        );
    }
    let list = || catalog.list_diagnostics().unwrap();
    let first = list().page(3).unwrap();
    let second = list().after(first.next_page_token).page(3).unwrap();
    assert_eq!((second.items.len(), second.next_page_token), (1, None));
    assert_eq!([first.items, second.items].concat(), list().into_vec().unwrap());
}

#[test]
fn a_projection_that_fails_or_panics_stops_alone_and_says_so() {
    for (stream, cause) in
        [("a/bad", "cannot count this"), ("a/boom", "panicked: cannot count this")]
    {
        let clock = ManualClock::new(START);
        let (store, catalog) = temporary(Counts::new().options().with_clock(clock.clone()));
        create(&catalog, "a/x");
        let poisoned = create(&catalog, stream);
        assert_eq!(code(Counts::of_a(&store)), ErrorCode::Lagging);
        let before = projection_status(&store, "counts");
        assert_eq!((before.state, before.lag.applied), (ProjectionState::Stopped, at(1)));
        assert_eq!(
            before.stopped.unwrap(),
            format!("projection \"counts\" stopped at index 2: {cause}")
        );

        clock.advance(MINUTE);
        fill(&catalog, "a", 0..10);
        store.run_until_idle().unwrap();
        let lag = projection_status(&store, "counts").lag;
        assert_eq!((lag.entries, lag.age_ms), (before.lag.entries + 10, 60_000));
        assert_eq!(diagnostics(&catalog), [(Severity::Error, 2)]);
        assert_eq!(projection_status(&store, "catalog").state, ProjectionState::Current);

        let counts = store.projection("counts").unwrap();
        let key = Counts::key("a");
        assert_eq!(counts.at_least(at(1), TIMEOUT).get(&key), Ok(Some(1)), "half of it was kept");
        let refused = counts.at_least(poisoned, Duration::MAX).get::<u64>(&key);
        assert_eq!(code(refused), ErrorCode::Lagging);
    }
}

#[test]
fn a_fault_whose_text_keeps_changing_is_logged_once() {
    struct Unreadable;
    impl Applier for Unreadable {
        fn name(&self) -> &str {
            "unreadable"
        }
        fn version(&self) -> u32 {
            1
        }
        fn apply(&self, _: &Entry, _: &mut Rows<'_>) -> Result<(), BoxError> {
            Err(Error::io("read a row", fastrand::u64(..)).into())
        }
    }
    let (store, catalog) = temporary(options().with_projection(Unreadable));
    for n in 0..3 {
        fill(&catalog, "a", n..n + 1);
        store.run_until_idle().unwrap();
    }
    assert_eq!(diagnostics(&catalog), [(Severity::Error, 1)]);
}

#[test]
fn a_quarantined_projection_has_one_digest_however_it_is_replayed() {
    let dir = tempfile::tempdir().unwrap();
    let counts = Counts::new();
    let (store, catalog) = open(&dir, counts.options());
    fill(&catalog, "a", 0..5);
    let poisoned = create(&catalog, "a/bad");
    let last = create(&catalog, "a/last");
    store.run_until_idle().unwrap();

    catalog.quarantine(Counts::follower(), poisoned, "cannot be counted").run().unwrap();
    let through_last = store.projection("counts").unwrap().at_least(last, TIMEOUT);
    assert_eq!(through_last.get(&Counts::key("a")), Ok(Some(6)));
    let live = projection_status(&store, "counts");
    assert_eq!((live.skipped, live.stopped), (vec![poisoned], None));

    let rebuilt = store.rebuild().only(live.name.clone()).run().unwrap();
    assert_eq!(Some(rebuilt[0].digest), live.digest);
    store.close().unwrap();
    assert_eq!(replayed_digests(dir.path(), counts.options())[&live.name], rebuilt[0].digest);
}

#[test]
fn changing_a_past_quarantine_rebuilds_the_projection() {
    let (store, catalog) = temporary(Counts::new().options());
    fill(&catalog, "a", 0..5);
    let whole = digests(&store)[&"counts".parse().unwrap()];
    catalog.quarantine(Counts::follower(), at(2), "a test stream").run().unwrap();
    assert_eq!(Counts::of_a(&store), Ok(Some(4)));
    catalog.lift_quarantine(Counts::follower(), at(2)).run().unwrap();
    assert_eq!(Counts::of_a(&store), Ok(Some(5)));
    let status = projection_status(&store, "counts");
    assert_eq!((status.digest, status.generation.get(), status.skipped), (Some(whole), 3, vec![]));

    let poisoned = create(&catalog, "a/bad");
    catalog.quarantine(Counts::follower(), poisoned, "cannot be counted").run().unwrap();
    assert_eq!(Counts::of_a(&store), Ok(Some(5)));
    catalog.lift_quarantine(Counts::follower(), poisoned).run().unwrap();
    assert_eq!(code(Counts::of_a(&store)), ErrorCode::Lagging);
    let status = projection_status(&store, "counts");
    assert_eq!((status.state, status.lag.applied.next()), (ProjectionState::Stopped, poisoned));
}

#[test]
fn a_built_in_projection_never_skips_but_stops_writes_and_says_why() {
    let dir = tempfile::tempdir().unwrap();
    let (store, catalog) = open(&dir, options());
    create(&catalog, "a/x");
    let skip = catalog.quarantine(Follower::Projection(BuiltIn::Catalog.into()), at(1), "why");
    assert_eq!(code(skip.run()), ErrorCode::InvalidArgument);
    let now = store.now();
    store.close().unwrap();
    append_directly(dir.path(), now, Event::LeaseReleased { consumer: mirror() });

    let why = "projection \"bookkeeping\" stopped at index 2: no earlier event wrote the row";
    for mode in [OpenMode::ReadOnly, OpenMode::Open, OpenMode::Open] {
        let (store, catalog) = open(&dir, Counts::new().options().with_mode(mode));
        assert_eq!(Counts::of_a(&store), Ok(Some(1)));
        // The entry that it could not apply might have dropped the stream.
        assert_eq!(code(catalog.stream_exists(&id("a/x"))), ErrorCode::Lagging);
        assert_eq!(code(catalog.open_writer(&id("a/x")).wait()), ErrorCode::Lagging);
        assert_eq!(catalog.list_streams("a").unwrap().index(), at(1));
        assert_eq!(code(store.wait_for(at(2), Duration::ZERO)), ErrorCode::Lagging);
        assert_eq!(indexes(&drain(catalog.watch(Family::All, at(0)))), [1]);
        let status = store.status().unwrap();
        assert_eq!(status.head.index, at(2));
        assert!(status.writes_stopped.unwrap().contains(why));
        for ProjectionStatus { name, state, lag, stopped, .. } in status.projections {
            assert_eq!(
                (state, lag.applied, lag.entries),
                (ProjectionState::Stopped, at(1), 1),
                "{name}"
            );
            assert!(stopped.unwrap().contains(why));
        }
        if mode == OpenMode::Open {
            let refusal = catalog.create_stream(id("a/y")).run().unwrap_err();
            assert!(matches!(&refusal, Error::WritesStopped(it) if it.contains(why)), "{refusal}");
            assert_eq!(code(store.rebuild().run()), ErrorCode::WritesStopped);
        }
    }
}

#[test]
fn a_damaged_entry_stops_its_followers_just_before_it_and_status_still_answers() {
    let dir = tempfile::tempdir().unwrap();
    fill(&open(&dir, options()).1, "a", 0..5);
    let log = rocksdb::DB::open_default(dir.path().join("log")).unwrap();
    let mut row = log.get(3u64.to_be_bytes()).unwrap().unwrap();
    *row.last_mut().unwrap() ^= 1;
    log.put(3u64.to_be_bytes(), row).unwrap();
    drop(log);

    let (store, catalog) = open(&dir, Counts::new().options());
    let is_the_damage =
        |it| matches!(it, Error::Damaged { place: Place::Entry(it), .. } if it == at(3));
    let [first, second, third] =
        Vec::from_iter(catalog.watch(Family::Streams, at(0)).unwrap()).try_into().unwrap();
    assert_eq!([first, second].map(|it| indexes(it.unwrap().envelopes())), [[1], [2]]);
    assert!(is_the_damage(third.unwrap_err()));
    assert!(is_the_damage(runner(&catalog).run(|_| Ok(())).unwrap_err()));
    assert!(is_the_damage(store.rebuild().run().unwrap_err()));
    assert_eq!(catalog.list_streams("a").unwrap().count(), 5);
    assert_eq!(code(Counts::of_a(&store)), ErrorCode::Lagging);

    let consumer = consumer_status(&catalog);
    let counts = projection_status(&store, "counts");
    assert_eq!((consumer.state, consumer.lag.applied), (ConsumerState::Stopped, at(2)));
    assert_eq!((counts.state, counts.lag.applied), (ProjectionState::Stopped, at(2)));
    for why in [consumer.diagnostic.unwrap().message, counts.stopped.unwrap()] {
        assert!(why.starts_with("the log at index 3 is damaged"), "{why}");
    }
}
