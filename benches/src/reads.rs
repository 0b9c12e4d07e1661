//! Loads and resolutions, and reading the whole log back.

use std::{hint::black_box, time::Instant};

use streambook::{
    LogIndex, Policy, Store, StreamIdentifier, TableCatalog, TableCatalogType, TableNaming,
};

use crate::{
    Result,
    measure::{Sample, compare},
    peers::Sqlite,
    workload::{Fresh, create_pipelined, new_stream, stream_id},
};

const HOT: u64 = 10_000;
const READS: u64 = 100_000;

pub fn run(streams: u64) -> Result {
    let dir = tempfile::tempdir()?;
    let store = Store::open(dir.path().join("store"))?;
    let catalog = store.catalog();
    create_pipelined(&catalog, &Fresh::default(), streams)?;
    catalog.register_table_catalog(TableCatalog::new("lake", TableCatalogType::Iceberg)).run()?;
    let policy =
        Policy::for_catalog("lake").with_table_naming(TableNaming::new("${stream.logicalName}_v1"));
    catalog.set_cluster_default_materialization(policy).run()?;

    let started = Instant::now();
    let rebuilt = store.rebuild().run()?.len();
    println!(
        "Rebuilt and hashed {rebuilt} projections of {streams} streams in {:.1?}",
        started.elapsed()
    );

    let mut sqlite = Sqlite::open(&dir.path().join("sqlite.db"))?;
    sqlite.create((0..streams).map(new_stream))?;
    for among in [HOT.min(streams), streams] {
        let load = |id: &StreamIdentifier, _| used(catalog.load_stream(id)?);
        let resolve = |id: &StreamIdentifier, _| {
            used(catalog.resolve_materialization(id)?.ok_or("it has no table")?)
        };
        let select = |id: &StreamIdentifier, index| used(sqlite.load(id, index)?);
        compare(
            &format!("Reads, uniform over {among} streams"),
            &mut [
                ("Streambook, load", &mut || alone(among, load)),
                ("SQLite, load", &mut || alone(among, select)),
                ("Streambook, resolve", &mut || alone(among, resolve)),
                ("Streambook, load, 2 threads", &mut || {
                    let picks = [pick(among), pick(among)];
                    Sample::of_threads(2, READS, |thread| read_all(&picks[thread as usize], load))
                }),
            ],
        )?;
    }
    Ok(())
}

/// Keeps the optimiser from leaving a read out.
fn used<T>(value: T) -> Result {
    black_box(value);
    Ok(())
}

type Picks = Vec<(StreamIdentifier, LogIndex)>;

fn pick(among: u64) -> Picks {
    (0..READS)
        .map(|_| fastrand::u64(..among))
        .map(|it| (stream_id(it), LogIndex::new(it + 1)))
        .collect()
}

fn alone(among: u64, read: impl Fn(&StreamIdentifier, LogIndex) -> Result) -> Result<Sample> {
    let picks = pick(among);
    Sample::of(READS, || read_all(&picks, read))
}

/// A hot read takes little longer than looking at the clock, so there are no latencies.
fn read_all(
    picks: &Picks,
    read: impl Fn(&StreamIdentifier, LogIndex) -> Result,
) -> Result<Vec<std::time::Duration>> {
    picks.iter().try_for_each(|(id, index)| read(id, *index)).map(|()| Vec::new())
}
