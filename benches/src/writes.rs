//! Durable creates: Streambook, bare RocksDB, SQLite and etcd.

use std::time::Duration;

use crossbeam_channel::{Sender, bounded};
use streambook::{NewStream, Store};

use crate::{
    Result,
    measure::{Sample, compare, timed},
    peers::{Bare, Sqlite, etcd::Etcd, log_row_of},
    streams::new_stream,
    workload::{IN_FLIGHT, StreamGenerator, WRITERS, create_pipelined},
};

const ALONE: u64 = 2000;
const EACH: u64 = 500;
const PIPELINED: u64 = 100_000;

pub fn run(held: u64) -> Result {
    let dir = tempfile::tempdir()?;
    let catalog = Store::open(dir.path().join("store"))?.catalog();
    let ours = StreamGenerator::default();
    create_pipelined(&catalog, &ours, held)?;
    let bare = Bare::create(&dir.path().join("bare"))?;
    let row = log_row_of(new_stream(0));
    let etcd = Etcd::start(dir.path(), 1)?;
    let in_etcd = StreamGenerator::default();
    etcd.fill(&in_etcd, held)?;
    let mut sqlite = Sqlite::open(&dir.path().join("sqlite.db"))?;
    let theirs = StreamGenerator::default();
    sqlite.create((0..held).map(|_| theirs.stream()))?;

    let create = || Ok(catalog.create_stream(ours.stream()).run().map(drop)?);
    compare(
        "Durable creates, 1 writer",
        &mut [
            ("Streambook", &mut || Sample::of(ALONE, || timed(ALONE, create))),
            ("bare RocksDB", &mut || Sample::of(ALONE, || timed(ALONE, || bare.write(&row, 1)))),
            ("SQLite", &mut || {
                Sample::of(ALONE, || timed(ALONE, || sqlite.create([theirs.stream()].into_iter())))
            }),
        ],
    )?;
    compare(
        "Durable creates, 64 writers",
        &mut [
            ("Streambook", &mut || Sample::of_threads(WRITERS, EACH, |_| timed(EACH, create))),
            ("bare RocksDB", &mut || {
                Sample::of_threads(WRITERS, EACH, |_| timed(EACH, || bare.write(&row, 1)))
            }),
            ("SQLite, group commit", &mut || group_commit(&mut sqlite, &theirs)),
            ("etcd", &mut || etcd.sample(&in_etcd, WRITERS, EACH / 2)),
        ],
    )?;
    let batches = |write: &mut dyn FnMut() -> Result| {
        Sample::of_all(PIPELINED, || timed(PIPELINED / IN_FLIGHT as u64, write))
    };
    compare(
        "Durable creates, one caller with 1,000 in flight",
        &mut [
            ("Streambook", &mut || {
                Sample::of_all(PIPELINED, || create_pipelined(&catalog, &ours, PIPELINED))
            }),
            ("bare RocksDB, batches", &mut || batches(&mut || bare.write(&row, IN_FLIGHT as u64))),
            ("SQLite, batches", &mut || {
                batches(&mut || sqlite.create((0..IN_FLIGHT).map(|_| theirs.stream())))
            }),
        ],
    )
}

/// SQLite has one writer, so one thread commits whatever the others have queued.
fn group_commit(sqlite: &mut Sqlite, generator: &StreamGenerator) -> Result<Sample> {
    let (queue, queued) = bounded::<(NewStream, Sender<()>)>(IN_FLIGHT);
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
        let sample = Sample::of_threads(WRITERS, EACH, |_| {
            let (caller, committed) = bounded(1);
            timed(EACH, || {
                queue.send((generator.stream(), caller.clone()))?;
                Ok(committed.recv_timeout(Duration::from_mins(1))?)
            })
        });
        drop(queue);
        committer.join().map_err(|_| "the committer panicked")?.and(sample)
    })
}
