//! Consumer processes that are killed.

use std::{
    path::Path,
    sync::atomic::{AtomicU32, Ordering::SeqCst},
    thread,
    time::Duration,
};

use fastrand::Rng;
use parking_lot::Mutex;
use rusqlite::{Connection, TransactionBehavior};
use streambook::*;

use crate::support::*;

const KILLS: u32 = 200;

#[test]
fn a_consumer_killed_after_four_of_ten_events_resumes_at_the_fifth() {
    let named = |catalog: &Catalog| runner(catalog).with_owner("one".parse().unwrap());
    if let Some((dir, _)) = ChildProcess::role() {
        let outcome = named(&open(dir, options()).1).run(|batch| {
            assert_eq!(batch.envelopes().len(), 10);
            batch.checkpoint(&batch.envelopes()[3].cursor)?;
            ChildProcess::wait_to_be_killed()
        });
        return outcome.unwrap();
    }
    let dir = tempfile::tempdir().unwrap();
    let (store, catalog) = open(&dir, options());
    fill(&catalog, "a", 0..3);
    create_together(&catalog, &["a/fourth", "a/fifth"]);
    fill(&catalog, "b", 0..5);
    store.close().unwrap();
    let mut child = ChildProcess::spawn(dir.path(), "consume");
    child.wait_until_ready();
    child.kill();

    let (_store, catalog) = open(&dir, options());
    assert_eq!(consumer_status(&catalog).lag.applied, at(3));
    assert_eq!(consume(&named(&catalog)), [4, 5, 6, 7, 8, 9]);
}

/// Appends a line for each event, so that one applied twice, late or never shows. It keeps the
/// cursor and the fence with the lines, as an output must to get exactly once.
struct Output(Mutex<Connection>);

impl Output {
    fn open(path: &Path) -> Self {
        let db = Connection::open(path).unwrap();
        // A killed process loses nothing that the operating system has.
        let schema = "PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF; BEGIN;
            CREATE TABLE IF NOT EXISTS lines (line);
            CREATE TABLE IF NOT EXISTS state AS SELECT NULL AS cursor, 0 AS fence, 0 AS repeats;
            COMMIT;";
        db.execute_batch(schema).unwrap();
        Self(Mutex::new(db))
    }

    fn write(&self, batch: &Batch<'_>) -> Result<(), BoxError> {
        let fence = i64::try_from(batch.fence().get())?;
        for envelope in batch.envelopes() {
            let mut db = self.0.lock();
            let change = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            if change.execute("UPDATE state SET fence = ?1 WHERE fence <= ?1", [fence])? == 0 {
                return Err("a newer owner writes here".into());
            }
            if Self::cursor(&change).is_some_and(|done| done.covers(&envelope.cursor)) {
                change.execute("UPDATE state SET repeats = repeats + 1", [])?;
            } else {
                let line = format!("{} {} {}", envelope.index, envelope.kind, envelope.object);
                change.execute("INSERT INTO lines VALUES (?1)", [line])?;
                change.execute("UPDATE state SET cursor = ?1", [envelope.cursor.to_string()])?;
            }
            change.commit()?;
        }
        Ok(())
    }

    fn cursor(db: &Connection) -> Option<Cursor> {
        let token: Option<String> =
            db.query_row("SELECT cursor FROM state", [], |row| row.get(0)).unwrap();
        token.map(|token| token.parse().unwrap())
    }

    fn repeats(&self) -> i64 {
        self.0.lock().query_row("SELECT repeats FROM state", [], |row| row.get(0)).unwrap()
    }

    fn lines(&self) -> Vec<String> {
        let db = self.0.lock();
        let mut query = db.prepare("SELECT line FROM lines ORDER BY rowid").unwrap();
        query.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
    }
}

/// Returns a clock that is a day later for each run, so that the lease of the killed process has
/// expired.
fn clock_of(run_number: u32) -> ManualClock {
    ManualClock::new(START.plus(run_number * 24 * 60 * MINUTE))
}

/// Returns options with a custom projection, whose count shows if a kill made it skip or repeat an
/// entry.
fn options_at(clock: &ManualClock) -> Options {
    Counts::new().options().with_clock(clock.clone())
}

/// Writes and consumes until it is killed, while rivals keep taking the lease from live owners.
fn write_and_consume(dir: &Path, run_number: u32) {
    let clock = clock_of(run_number);
    let mut rng = Rng::with_seed(run_number.into());
    let (_store, catalog) = open(dir.join("store"), options_at(&clock));
    let output = Output::open(&dir.join("output"));
    let batches = AtomicU32::new(0);
    let ready_at = rng.u32(..4);
    let checkpoint = catalog.get_consumer(&mirror()).unwrap().and_then(|it| it.checkpoint);
    let consume_as_owner = || {
        let outcome = runner(&catalog).with_follow(true).with_batch_entries_max(3).run(|batch| {
            let first = &batch.envelopes()[0].cursor;
            assert!(checkpoint.as_ref().is_none_or(|it| !it.cursor.covers(first)), "went back");
            if batches.fetch_add(1, SeqCst) == ready_at {
                ChildProcess::say_ready();
            }
            output.write(batch)
        });
        assert!(matches!(code(outcome), ErrorCode::StaleFence | ErrorCode::LeaseHeld));
    };
    thread::scope(|scope| {
        scope.spawn(consume_as_owner);
        for n in 0.. {
            create_together(
                &catalog,
                &[&format!("a/{run_number}-{n}"), &format!("b/{run_number}-{n}")],
            );
            thread::sleep(Duration::from_micros(rng.u64(..3000)));
            if batches.load(SeqCst) > 0 && rng.bool() {
                clock.advance(MINUTE);
                scope.spawn(consume_as_owner);
            }
        }
    });
}

#[test]
fn a_consumer_killed_200_times_and_taken_over_ends_like_one_clean_run() {
    if let Some((dir, run_number)) = ChildProcess::role() {
        return write_and_consume(&dir, run_number.parse().unwrap());
    }
    let dir = tempfile::tempdir().unwrap();
    let mut rng = Rng::with_seed(200);
    let reopen = |run_number| open(dir.path().join("store"), options_at(&clock_of(run_number)));
    for run_number in 0..KILLS {
        // A clean close now and then keeps the recoveries short.
        if run_number % 20 == 0 {
            reopen(run_number).0.close().unwrap();
        }
        let mut child = ChildProcess::spawn(dir.path(), &run_number.to_string());
        // Most are killed at work, and the rest while they start. The last two assertions confirm
        // that these random moments hit the races.
        let delay_micros_max = if rng.u8(..8) == 0 {
            60_000
        } else {
            child.wait_until_ready();
            12_000
        };
        thread::sleep(Duration::from_micros(rng.u64(..delay_micros_max)));
        child.kill();
    }

    let (store, catalog) = reopen(KILLS);
    let (output, clean) = ["output", "clean"].map(|it| Output::open(&dir.path().join(it))).into();
    runner(&catalog).run(|batch| output.write(batch)).unwrap();
    let once = catalog.consumer(&"clean".parse().unwrap(), Family::Streams).with_follow(false);
    once.run(|batch| clean.write(batch)).unwrap();
    let streams = ["a", "b"].map(|it| catalog.list_streams(it).unwrap().count());
    assert_eq!(clean.lines().len(), streams[0] + streams[1]);
    assert_eq!(output.lines(), clean.lines());
    assert_eq!(Counts::of_a(&store), Ok(Some(streams[0] as u64)));
    assert_eq!(catalog.list_diagnostics().unwrap().into_vec().unwrap(), []);
    store.close().unwrap();

    let takeovers = with_log(&dir.path().join("store"), |log| {
        let records = log.records(log.base(), log.head().index);
        let events = records.flat_map(|it| it.unwrap().entry().unwrap().events);
        events
            .filter(
                |it| matches!(it, Event::LeaseAcquired { lease, .. } if lease.taken_from.is_some()),
            )
            .count()
    });
    println!(
        "{} events, {} repeated, {takeovers} takeovers",
        clean.lines().len(),
        output.repeats()
    );
    assert!(output.repeats() > 0, "no kill fell between the output and its checkpoint");
    assert!(takeovers > KILLS as usize, "only {takeovers} takeovers");
}
