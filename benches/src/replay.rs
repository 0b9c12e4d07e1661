//! Reading the whole log back: the chain check, a rebuild and a verification.

use std::path::Path;

use streambook::{Options, Store, audit::Verdict};
use streambook_log::{Access, Directory, SourceLog};

use crate::{
    Result,
    contest::{Contestant, Fixture, Table, Turn},
    measure::{REST, Sample, Work},
    peers::{Bare, Sqlite},
    report::Figures,
    streams::{new_stream, stream_id},
    workload::{create_all, pipeline},
};

/// Our store, and beside it a SQLite database with the same log.
const LOGS: Fixture = Fixture { name: "replayed", fill };
const STORE: &str = "store";

pub fn tables() -> Vec<Table> {
    let contestant =
        |name, turn: fn(&Turn) -> Result<Figures>| Contestant::new(name, Some(LOGS), turn);
    vec![
        Table::new(
            "replay/chain",
            "Entries whose chain is checked and that are decoded, or only scanned",
            [contestant("Streambook", check_chain), contestant("Bare RocksDB", scan)],
        ),
        Table::new(
            "replay/rebuild",
            "Entries from which every projection is rebuilt",
            [contestant("Streambook", rebuild), contestant("SQLite", rebuild_sqlite)],
        ),
        Table::new(
            "replay/verify",
            "Entries verified",
            [contestant("Streambook", |turn| {
                let store = Store::open(turn.dir.join(STORE))?;
                Sample::once(|| verify(&store).map(|()| turn.size))?.figures()
            })],
        ),
    ]
}

pub fn verify(store: &Store) -> Result {
    let report = store.audit().verify(&[]);
    if report.verdict == Verdict::Ok { Ok(()) } else { Err(format!("{report:?}").into()) }
}

/// Half of the entries create a stream, and the other half update one.
fn fill(dir: &Path, entries: u64) -> Result {
    let catalog = Store::open(dir.join(STORE))?.catalog();
    let properties = [("owner", "ingest"), ("tier", "silver")];
    let update = |number| catalog.replace_stream_properties(&stream_id(number), properties, 1);
    create_all(&catalog, (0..entries.div_ceil(2)).map(new_stream))?;
    pipeline((0..entries / 2).map(update))?;
    catalog.store().close()?;
    // An open moves the write-ahead log into tables, which the read-only opens then all see.
    Store::open(dir.join(STORE))?.close()?;

    let directory = open_directory(dir)?;
    let log = SourceLog::open(&directory, &Default::default())?;
    let records = log.records(log.base(), log.head().index);
    Sqlite::open(dir)?.log(records.map(|record| Ok(record?.body().to_vec())))
}

fn open_directory(dir: &Path) -> Result<Directory> {
    Ok(Directory::open(&dir.join(STORE), Access::ReadOnly, Options::default().lock_wait)?)
}

fn check_chain(turn: &Turn) -> Result<Figures> {
    let directory = open_directory(&turn.dir)?;
    let log = SourceLog::open(&directory, &Default::default())?;
    // With no projection, a replay only checks the chain and decodes.
    passes(turn, || {
        streambook_projector::replay(&mut [], log.records(log.base(), log.head().index))?;
        Ok(())
    })
}

fn scan(turn: &Turn) -> Result<Figures> {
    let bare = Bare::open_read_only(&open_directory(&turn.dir)?.log_path())?;
    passes(turn, || if bare.scan()? >= turn.size { Ok(()) } else { Err("rows are missing".into()) })
}

fn passes(turn: &Turn, pass: impl Fn() -> Result) -> Result<Figures> {
    let work = |duration| Ok(Work::repeat(duration, &pass)?.in_batches_of(turn.size));
    Sample::timed(turn, work)?.figures()
}

fn rebuild(turn: &Turn) -> Result<Figures> {
    let store = Store::open(turn.dir.join(STORE))?;
    let sample = Sample::once(|| Ok(store.rebuild().run().map(|_| turn.size)?))?;
    sample.then_idle(REST)?.then_close(|| Ok(store.close()?))?.figures()
}

fn rebuild_sqlite(turn: &Turn) -> Result<Figures> {
    let mut sqlite = Sqlite::open(&turn.dir)?;
    let sample = Sample::once(|| sqlite.rebuild().map(|()| turn.size))?;
    sample.then_close(|| sqlite.close())?.figures()
}
