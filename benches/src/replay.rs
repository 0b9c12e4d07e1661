//! Reading the whole log back: the chain check, a rebuild and a verification.

use std::path::Path;

use streambook::{Catalog, Options, Store, audit::Verdict};
use streambook_log::{Access, Directory, SourceLog};

use crate::{
    Result,
    measure::{Sample, compare, compare_in},
    peers::{Bare, Sqlite},
    streams::stream_id,
    workload::{StreamGenerator, create_pipelined, pipeline},
};

pub fn run(streams: u64) -> Result {
    let dir = tempfile::tempdir()?;
    let entries = 2 * streams;
    let path = dir.path().join("store");
    fill(&Store::open(&path)?.catalog(), streams)?;
    let mut sqlite = Sqlite::open(&dir.path().join("sqlite.db"))?;
    check_chain(&path, entries, &mut sqlite)?;

    let store = Store::open(&path)?;
    compare_in(
        3,
        &format!("Entries replayed, of {streams} creates and as many updates"),
        &mut [
            ("Streambook, rebuild", &mut || {
                Sample::of_all(entries, || Ok(store.rebuild().run()?))
            }),
            ("SQLite, rebuild", &mut || Sample::of_all(entries, || sqlite.rebuild())),
            ("Streambook, verify", &mut || Sample::of_all(entries, || verify(&store))),
        ],
    )
}

pub fn verify(store: &Store) -> Result {
    let report = store.audit().verify(&[]);
    if report.verdict == Verdict::Ok { Ok(()) } else { Err(format!("{report:?}").into()) }
}

fn fill(catalog: &Catalog, streams: u64) -> Result {
    create_pipelined(catalog, &StreamGenerator::default(), streams)?;
    let properties = [("owner", "ingest"), ("tier", "silver")];
    pipeline(
        (0..streams).map(|it| catalog.replace_stream_properties(&stream_id(it), properties, 1)),
    )
}

/// Times the check of the chain, and copies the entries to `sqlite`.
fn check_chain(path: &Path, entries: u64, sqlite: &mut Sqlite) -> Result {
    let directory = Directory::open(path, Access::ReadOnly, Options::default().lock_wait)?;
    let log = SourceLog::open(&directory)?;
    let bare = Bare::open_read_only(&directory.log_path())?;
    let records = || log.records(log.base(), log.head().index);
    sqlite.log(records().map(|record| Ok(record?.body().to_vec())))?;
    compare(
        &format!("Entries read, of {entries}"),
        &mut [
            // With no projection, a replay only checks the chain and decodes.
            ("Streambook, checked", &mut || {
                Sample::of_all(entries, || Ok(streambook_projector::replay(&mut [], records())?))
            }),
            ("bare RocksDB", &mut || Sample::of_all(entries, || bare.scan())),
        ],
    )
}
