//! Loads and resolutions.

use std::hint::black_box;

use streambook::{Policy, Store, StreamIdentifier, TableCatalog, TableCatalogType, TableNaming};

use crate::{
    Result,
    measure::{Sample, compare},
    peers::Sqlite,
    streams::{new_stream, stream_id},
    workload::{StreamGenerator, create_pipelined},
};

const HOT: u64 = 10_000;
const READS: u64 = 100_000;
const TEMPLATE: &str = "${stream.logicalName}_v1";

type Read<'a> = &'a dyn Fn(&StreamIdentifier) -> Result;

pub fn run(streams: u64) -> Result {
    let dir = tempfile::tempdir()?;
    let catalog = Store::open(dir.path().join("store"))?.catalog();
    create_pipelined(&catalog, &StreamGenerator::default(), streams)?;
    catalog.register_table_catalog(TableCatalog::new("lake", TableCatalogType::Iceberg)).run()?;
    let policy = Policy::for_catalog("lake").with_table_naming(TableNaming::new(TEMPLATE));
    catalog.set_cluster_default_materialization(policy).run()?;

    let mut sqlite = Sqlite::open(&dir.path().join("sqlite.db"))?;
    sqlite.create((0..streams).map(new_stream))?;
    sqlite.set_default_policy("lake", TEMPLATE)?;

    let load = |id: &StreamIdentifier| used(catalog.load_stream(id)?);
    let resolve =
        |id: &StreamIdentifier| used(catalog.resolve_materialization(id)?.ok_or("no table")?);
    // The hot streams need many passes, or a run would be too short to time.
    for (among, passes) in [(HOT.min(streams), 200_u64), (streams, 1)] {
        let table = |title: &str, ours: &(dyn Fn(&StreamIdentifier) -> Result + Sync), theirs| {
            compare(
                &format!("{title}, uniform over {among} streams"),
                &mut [
                    ("Streambook", &mut || alone(among, passes, ours)),
                    ("SQLite", &mut || alone(among, passes.div_ceil(10), theirs)),
                    ("Streambook, 2 threads", &mut || {
                        let picks = [pick(among), pick(among)];
                        Sample::of_threads(2, passes * among.min(READS), |thread| {
                            read_all(&picks[thread as usize], passes, ours)
                        })
                    }),
                ],
            )
        };
        let select = |id: &_| used(sqlite.load(id)?);
        let join = |id: &_| used(sqlite.resolve(id)?);
        table("Loads", &load, &select as Read<'_>)?;
        table("Resolutions", &resolve, &join as Read<'_>)?;
    }
    Ok(())
}

/// Keeps the optimiser from leaving a read out.
fn used<T>(value: T) -> Result {
    black_box(value);
    Ok(())
}

/// Returns distinct streams, in random order.
fn pick(among: u64) -> Vec<StreamIdentifier> {
    let mut numbers = Vec::from_iter(0..among);
    fastrand::shuffle(&mut numbers);
    numbers.into_iter().take(READS as usize).map(stream_id).collect()
}

fn alone(among: u64, passes: u64, read: Read<'_>) -> Result<Sample> {
    let picks = pick(among);
    Sample::of(passes * picks.len() as u64, || read_all(&picks, passes, read))
}

/// A hot read takes little longer than looking at the clock, so there are no latencies.
fn read_all(
    picks: &[StreamIdentifier],
    passes: u64,
    read: Read<'_>,
) -> Result<Vec<std::time::Duration>> {
    for _ in 0..passes {
        for id in picks {
            read(id)?;
        }
    }
    Ok(Vec::new())
}
