//! Durable creates in embedded stores: Streambook, bare RocksDB and SQLite.

use std::{
    iter::repeat_with,
    path::Path,
    time::{Duration, Instant},
};

use crossbeam_channel::{Sender, bounded};
use streambook::{NewStream, Store};

use crate::{
    Result,
    contest::{Contestant, Fixture, Table, Turn},
    measure::{REST, Sample, Work},
    peers::{Bare, Sqlite, log_row_of},
    report::Figures,
    streams::new_stream,
    workload::{self, IN_FLIGHT, WRITERS, create_all, fresh_stream},
};

const OURS: Fixture = Fixture { name: "streambook-written", fill: workload::fill };
const BARE: Fixture = Fixture { name: "bare-written", fill: fill_bare };
const SQLITE: Fixture = Fixture { name: "sqlite-written", fill: Sqlite::fill };

#[derive(Clone, Copy)]
enum Writers {
    /// Each thread waits for its write before it makes the next.
    Threads(usize),
    /// One caller has a thousand writes in flight, or in a batch.
    Pipelined,
}

pub fn tables() -> Vec<Table> {
    let mut tables = Vec::new();
    for (store, is_filled) in [("empty", false), ("filled", true)] {
        for (name, title, writers) in [
            ("one", "1 writer", Writers::Threads(1)),
            ("many", "64 writers", Writers::Threads(WRITERS)),
            ("pipelined", "1,000 in flight", Writers::Pipelined),
        ] {
            let contestant = |name, fixture, run: fn(&Turn, Writers) -> Result<Figures>| {
                Contestant::new(name, is_filled.then_some(fixture), move |turn| run(turn, writers))
            };
            tables.push(Table::new(
                format!("writes/{store}/{name}"),
                format!("Embedded creates, {title}, {store} store"),
                [
                    contestant("Streambook", OURS, ours),
                    contestant("Bare RocksDB", BARE, bare),
                    contestant("SQLite", SQLITE, sqlite),
                ],
            ));
        }
    }
    tables
}

fn ours(turn: &Turn, writers: Writers) -> Result<Figures> {
    let store = Store::open(&turn.dir)?;
    let catalog = store.catalog();
    let create = || Ok(catalog.create_stream(fresh_stream()).run().map(drop)?);
    let sample = Sample::timed(turn, |duration| match writers {
        Writers::Threads(threads) => Work::on_threads(threads, |_| Work::repeat(duration, create)),
        Writers::Pipelined => Work::in_bulk(|| {
            let end = Instant::now() + duration;
            create_all(&catalog, repeat_with(fresh_stream).take_while(|_| Instant::now() < end))
        }),
    })?;
    sample.then_idle(REST)?.then_close(|| Ok(store.close()?))?.figures()
}

fn bare(turn: &Turn, writers: Writers) -> Result<Figures> {
    let bare = Bare::open(&turn.dir)?;
    let row = log_row_of(new_stream(0));
    let write = |duration, rows| Work::repeat(duration, || bare.write(&row, rows));
    let sample = Sample::timed(turn, |duration| match writers {
        Writers::Threads(threads) => Work::on_threads(threads, |_| write(duration, 1)),
        Writers::Pipelined => Ok(write(duration, IN_FLIGHT)?.in_batches_of(IN_FLIGHT)),
    })?;
    sample.then_idle(REST)?.then_close(|| bare.close())?.figures()
}

fn fill_bare(dir: &Path, rows: u64) -> Result {
    let bare = Bare::open(dir)?;
    let row = log_row_of(new_stream(0));
    (0..rows / IN_FLIGHT).try_for_each(|_| bare.write(&row, IN_FLIGHT))
}

fn sqlite(turn: &Turn, writers: Writers) -> Result<Figures> {
    let mut sqlite = Sqlite::open(&turn.dir)?;
    if let Writers::Threads(_) = writers {
        // Small commits are faster in a short log, which SQLite then overwrites instead of growing.
        sqlite.connection.execute_batch("PRAGMA wal_autocheckpoint = 10000")?;
    }
    let sample = Sample::timed(turn, |duration| {
        let mut create =
            |count| Work::repeat(duration, || sqlite.create((0..count).map(|_| fresh_stream())));
        match writers {
            Writers::Threads(1) => create(1),
            Writers::Threads(threads) => group_commit(&mut sqlite, threads, duration),
            Writers::Pipelined => Ok(create(IN_FLIGHT)?.in_batches_of(IN_FLIGHT)),
        }
    })?;
    sample.then_close(|| sqlite.close())?.figures()
}

/// SQLite has one writer, so one thread commits whatever the others have queued.
fn group_commit(sqlite: &mut Sqlite, threads: usize, duration: Duration) -> Result<Work> {
    let (queue, queued) = bounded::<(NewStream, Sender<()>)>(threads);
    std::thread::scope(|scope| {
        let committer = scope.spawn(move || -> Result {
            while let Ok(first) = queued.recv() {
                let (streams, callers): (Vec<_>, Vec<_>) =
                    [first].into_iter().chain(queued.try_iter()).unzip();
                sqlite.create(streams.into_iter())?;
                for caller in callers.iter() {
                    caller.send(())?;
                }
            }
            Ok(())
        });
        let work = Work::on_threads(threads, |_| {
            let (caller, committed) = bounded(1);
            Work::repeat(duration, || {
                queue.send((fresh_stream(), caller.clone()))?;
                Ok(committed.recv_timeout(Duration::from_mins(1))?)
            })
        });
        drop(queue);
        committer.join().map_err(|_| "the committer panicked")?.and(work)
    })
}
