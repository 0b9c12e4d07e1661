//! Loads and resolutions in embedded stores, and a watch that catches up.

use std::{hint::black_box, path::Path, time::Duration};

use streambook::{
    Family, Policy, Start, Store, StreamIdentifier, TableCatalog, TableCatalogType, TableNaming,
};

use crate::{
    Result,
    contest::{Contestant, Fixture, Table, Turn},
    measure::{Sample, Work},
    peers::Sqlite,
    report::Figures,
    streams::stream_id,
    workload,
};

const OURS: Fixture = Fixture { name: "streambook-read", fill: fill_ours };
const SQLITE: Fixture = Fixture { name: "sqlite-read", fill: fill_sqlite };
const TEMPLATE: &str = "${stream.logicalName}_v1";
/// A hot read takes little longer than looking at the clock, so reads are timed in batches.
const BATCH: u64 = 1000;

/// The streams over which reads are uniform.
#[derive(Clone, Copy)]
pub enum Among {
    All,
    Hot,
}

impl Among {
    /// Each with its part of a table's name, and of its title.
    pub const EACH: [(Self, &str, &str); 2] =
        [(Self::All, "all", "all streams"), (Self::Hot, "hot", "10,000 streams")];

    pub fn count(self, size: u64) -> u64 {
        match self {
            Self::All => size,
            Self::Hot => size.min(10_000),
        }
    }
}

#[derive(Clone, Copy)]
enum Read {
    Load,
    Resolve,
}

pub fn tables() -> Vec<Table> {
    let mut tables = Vec::new();
    for (read, kind) in [(Read::Load, "loads"), (Read::Resolve, "resolutions")] {
        for (among, name, title) in Among::EACH {
            let on = |threads| move |turn: &Turn| ours(turn, read, among, threads);
            tables.push(Table::new(
                format!("{kind}/{name}"),
                format!("Embedded {kind}, uniform over {title}"),
                [
                    Contestant::new("Streambook", Some(OURS), on(1)),
                    Contestant::new("SQLite", Some(SQLITE), move |turn| sqlite(turn, read, among)),
                    Contestant::new("Streambook, 2 threads", Some(OURS), on(2)),
                ],
            ));
        }
    }
    let watch = Contestant::new("Streambook", Some(OURS), catch_up);
    tables.push(Table::new("catch-up", "Entries that an embedded watch catches up on", [watch]));
    tables
}

fn fill_ours(dir: &Path, streams: u64) -> Result {
    workload::fill(dir, streams)?;
    let catalog = Store::open(dir)?.catalog();
    catalog.register_table_catalog(TableCatalog::new("lake", TableCatalogType::Iceberg)).run()?;
    let policy = Policy::for_catalog("lake").with_table_naming(TableNaming::new(TEMPLATE));
    catalog.set_cluster_default_materialization(policy).run()?;
    Ok(catalog.store().close()?)
}

fn fill_sqlite(dir: &Path, streams: u64) -> Result {
    Sqlite::fill(dir, streams)?;
    Sqlite::open(dir)?.set_default_policy("lake", TEMPLATE)
}

fn ours(turn: &Turn, read: Read, among: Among, threads: usize) -> Result<Figures> {
    let catalog = Store::open(&turn.dir)?.catalog();
    let read = |id: &StreamIdentifier| match read {
        Read::Load => used(catalog.load_stream(id)?),
        Read::Resolve => used(catalog.resolve_materialization(id)?.ok_or("no table")?),
    };
    let streams = among.count(turn.size);
    Work::on_threads(threads, |thread| {
        Work::in_bulk(|| read_each((thread as u64..streams).step_by(threads), read))
    })?;
    let work = |duration| Work::on_threads(threads, |_| read_at_random(duration, streams, read));
    Sample::timed(turn, work)?.figures()
}

fn sqlite(turn: &Turn, read: Read, among: Among) -> Result<Figures> {
    let sqlite = Sqlite::open(&turn.dir)?;
    let read = |id: &StreamIdentifier| match read {
        Read::Load => used(sqlite.load(id)?),
        Read::Resolve => used(sqlite.resolve(id)?),
    };
    let streams = among.count(turn.size);
    read_each(0..streams, read)?;
    Sample::timed(turn, |duration| read_at_random(duration, streams, read))?.figures()
}

/// Keeps the optimiser from leaving a read out.
fn used<T>(value: T) -> Result {
    black_box(value);
    Ok(())
}

fn read_each(
    mut numbers: impl Iterator<Item = u64>,
    read: impl Fn(&StreamIdentifier) -> Result,
) -> Result<u64> {
    numbers.try_fold(0, |count, number| read(&stream_id(number)).map(|()| count + 1))
}

fn read_at_random(
    duration: Duration,
    streams: u64,
    read: impl Fn(&StreamIdentifier) -> Result,
) -> Result<Work> {
    let batch = || read_each((0..BATCH).map(|_| fastrand::u64(..streams)), &read).map(drop);
    Ok(Work::repeat(duration, batch)?.in_batches_of(BATCH))
}

fn catch_up(turn: &Turn) -> Result<Figures> {
    let catalog = Store::open(&turn.dir)?.catalog();
    let deliver = || {
        let watch = catalog.watch(Family::Streams, Start::Beginning)?.until_head()?;
        let delivered = watch.map(|it| Ok(it?.envelopes().len() as u64)).sum::<Result<u64>>()?;
        if delivered == turn.size { Ok(delivered) } else { Err("the watch lost entries".into()) }
    };
    Sample::once(deliver)?.figures()
}
