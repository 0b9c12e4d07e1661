//! Declared streams are observed without being asked.

use std::time::Duration;

use streambook::{
    Presence::{Absent, Present, Stale},
    data::*,
    *,
};

use crate::support::*;

const SWEEP: Duration = Duration::from_secs(10);

fn feed(name: &str) -> FeedKey {
    FeedKey::new("shop", "web", name, "events")
}

fn declare(catalog: &Catalog, name: &str) -> Result<()> {
    catalog.declare([Declaration::new(feed(name)).with_stream(id(name))]).run().map(drop)
}

/// Creates and declares a stream of one record.
fn producer(catalog: &Catalog, name: &str) -> Result<Log> {
    catalog.create_stream(id(name)).run()?;
    let log = catalog.open_partition(&id(name), 0).wait()?;
    log.append(1, "record").wait()?;
    declare(catalog, name).map(|()| log)
}

fn verdicts(catalog: &Catalog) -> Result<Vec<Presence>> {
    catalog.presence(PresenceFilter::default())?.map(|row| Ok(row?.presence)).collect()
}

fn observation(catalog: &Catalog, name: &str) -> Result<Option<Observation>> {
    Ok(catalog.get_feed(&feed(name))?.and_then(|it| it.observation))
}

/// Advances the clock by `pause`, sweeps, and returns how many entries that logged.
fn sweep_after(rig: &Rig, pause: Duration) -> Result<u64> {
    let head = rig.head();
    rig.clock.advance(pause);
    rig.store().run_until_idle()?;
    Ok(rig.head() - head)
}

#[test]
fn the_background_finds_a_producer_that_stopped_or_never_started() -> Outcome {
    on_each_storage_with(in_the_background, |rig| {
        let log = producer(rig, "busy")?;
        rig.create_stream(id("silent")).run()?;
        declare(rig, "silent")?;
        declare(rig, "unknown")?;
        wait_until("the last feed is observed", || observation(rig, "unknown").unwrap().is_some());
        assert_eq!(verdicts(rig)?, [Present, Absent, Absent]);
        rig.clock.advance(Duration::from_secs(61));
        wait_until("the feed is stale", || verdicts(rig).unwrap() == [Stale, Absent, Absent]);
        log.append(1, "back").wait()?;
        wait_until("the feed is back", || verdicts(rig).unwrap() == [Present, Absent, Absent]);
        Ok(())
    })
}

#[test]
fn a_sweep_logs_only_a_change_or_a_row_five_minutes_old() -> Outcome {
    let rig = Rig::built_in()?;
    let logs = [producer(&rig, "a")?, producer(&rig, "b")?];
    assert_eq!(sweep_after(&rig, Duration::ZERO)?, 1, "the feeds share an entry");
    let mut logged_at_s = Vec::new();
    for second in (10..=1000).step_by(10) {
        if second <= 610 {
            for log in logs.iter() {
                log.append(1, "record").wait()?;
            }
        }
        if sweep_after(&rig, SWEEP)? > 0 {
            logged_at_s.push(second);
        }
    }
    // The last record is of second 600, and 60 s of silence is still present.
    assert_eq!(logged_at_s, [300, 600, 670, 970]);
    assert_eq!(verdicts(&rig)?, [Stale; 2]);
    assert_eq!(envelopes(&rig, Family::Presence)?.len(), 2 * 3);
    Ok(())
}

#[test]
fn an_observation_sums_the_partitions_and_prefers_event_times() -> Outcome {
    on_each_storage(|rig| {
        let ago = |ms| UnixMs::new(START.get() - ms);
        rig.create(2)?;
        declare(rig, "clicks")?;
        let writer = rig.open_writer(&clicks()).wait()?;
        for times in [[90_000, 89_000], [89_500, 88_500]] {
            let entry = NewEntry::new(2, "records").with_event_times(times.map(ago));
            writer.write_entry(RoutingKey::RoundRobin, entry).wait()?;
        }
        rig.store().run_until_idle()?;
        let expected = Observation::new(feed("clicks"))
            .with_row_count(4)
            .with_first_seen_ms(ago(90_000))
            .with_last_seen_ms(ago(88_500))
            .with_measured_cadence_ms(500);
        assert_eq!(observation(rig, "clicks")?, Some(expected.with_observed_at(START)));
        assert_eq!(verdicts(rig)?, [Stale]);
        Ok(())
    })
}

#[test]
fn a_trim_and_a_drop_lower_the_row_count() -> Outcome {
    on_each_storage(|rig| {
        let rows = || -> Result<u64> {
            assert_eq!(rig.refresh_observations()?.logged, 1);
            Ok(observation(rig, "a")?.unwrap().row_count)
        };
        let log = producer(rig, "a")?;
        log.append(4, "records").wait()?;
        log.append(2, "records").wait()?;
        assert_eq!(rows()?, 7);
        log.soft_trim(Offset::new(2)).wait()?;
        assert_eq!(rows()?, 4);
        rig.drop_stream(&id("a"), true).run()?;
        assert_eq!((rows()?, verdicts(rig)?), (0, vec![Absent]));
        Ok(())
    })
}

#[test]
fn a_sweep_reads_no_entry_and_skips_what_is_not_active() -> Outcome {
    let (rig, storage) = Rig::staged()?;
    let other = rig.store().initialize(&"other".parse()?)?;
    let watched = producer(&other, "watched")?.id();
    producer(&rig, "released")?;
    rig.release([feed("released")], None).run()?;
    rig.declare([Declaration::new(feed("by-hand"))]).run()?;
    let calls = storage.calls().len();
    rig.store().run_until_idle()?;
    let asked: Vec<_> = storage.calls()[calls..].iter().map(|it| (it.op, it.log.log)).collect();
    assert_eq!(asked, [(StorageOp::State, watched)]);
    assert_eq!((verdicts(&other)?, observation(&rig, "by-hand")?), (vec![Present], None));
    Ok(())
}

#[test]
fn an_unreadable_stream_is_not_refreshed_and_so_fails_the_check() -> Outcome {
    let (rig, storage) = Rig::staged()?;
    let broken = producer(&rig, "broken")?;
    let sound = producer(&rig, "sound")?;
    rig.store().run_until_idle()?;
    let before = observation(&rig, "broken")?;
    storage.fail(Fault::on(StorageOp::State).for_log(broken.id()).always());
    rig.clock.advance(Duration::from_mins(16));
    sound.append(1, "record").wait()?;

    assert_eq!(code(rig.store().run_until_idle()), ErrorCode::Io);
    assert_eq!(observation(&rig, "broken")?, before);
    let rows = rig.presence(PresenceFilter::default())?.into_vec()?;
    let health: Vec<_> = rows.iter().map(|row| (row.observation_stale, row.is_healthy())).collect();
    assert_eq!(health, [(true, false), (false, true)]);
    let Refreshed { examined, logged, failed, failures, .. } = rig.refresh_observations()?;
    assert_eq!((examined, logged, failed, &failures[0].0), (2, 1, 1, &feed("broken")));
    Ok(())
}

#[test]
fn a_stream_whose_storage_never_answers_holds_up_no_other() -> Outcome {
    let storage = FaultyLogStorage::default();
    let rig = Rig::with(Some(storage.clone()), in_the_background)?;
    let hung = rig.create_stream(id("hung")).run()?.layout.log_of(0)?;
    let _pause = storage.pause(Fault::on(StorageOp::State).for_log(hung).always());
    declare(&rig, "hung")?;
    producer(&rig, "sound")?;
    wait_until("the sound feed is present", || verdicts(&rig).unwrap() == [Absent, Present]);
    assert_eq!(rig.refresh_observations()?.failures[0].1.code(), ErrorCode::TimedOut);
    assert_eq!(observation(&rig, "hung")?, None);
    Ok(())
}

#[test]
fn closing_does_not_wait_for_a_sweep_that_the_storage_holds() -> Outcome {
    let storage = FaultyLogStorage::default();
    let hourly = |it: Options| it.with_upkeep_interval(Some(Duration::from_hours(1)));
    let mut rig = Rig::with(Some(storage.clone()), hourly)?;
    producer(&rig, "hung")?;
    let pause = storage.pause(Fault::on(StorageOp::State));
    let catalog = Catalog::clone(&rig);
    let sweep = std::thread::spawn(move || catalog.refresh_observations());
    pause.reached(TIMEOUT).wait()?;
    rig.reopen()?;
    assert_eq!(code(sweep.join().unwrap()), ErrorCode::Closed);
    Ok(())
}
