//! How soon a watcher receives a commit, catching up with a backlog, and what stalled watchers cost
//! a writer.

use std::time::Instant;

use streambook::{Catalog, Family, LogIndex, Start, Store, Watch};

use crate::{
    Result,
    measure::{Sample, compare, memory_mb, timed},
    peers::etcd::Etcd,
    workload::{StreamGenerator, create_pipelined},
};

const STALLED: usize = 200;
const ALONE: u64 = 3000;
const PIPELINED: u64 = 50_000;

pub fn run(backlog: u64) -> Result {
    let catalog = Store::temporary()?.catalog();
    let generator = StreamGenerator::default();
    create_pipelined(&catalog, &generator, backlog)?;
    compare_latency(&catalog, &generator, backlog)?;
    let head = catalog.store().head()?.index.get();

    let catch_up = |entries: u64| {
        let watch = catalog.watch(Family::Streams, LogIndex::new(head - entries))?.until_head()?;
        Sample::of(entries, || {
            let delivered =
                watch.map(|it| Ok(it?.envelopes().len() as u64)).sum::<Result<u64>>()?;
            if delivered == entries { Ok(Vec::new()) } else { Err("the watch lost entries".into()) }
        })
    };
    compare(
        &format!("Entries delivered, from a backlog of up to {backlog}"),
        &mut [
            ("a sixteenth of it", &mut || catch_up(backlog / 16)),
            ("a quarter of it", &mut || catch_up(backlog / 4)),
            ("all of it", &mut || catch_up(backlog)),
        ],
    )?;

    let before = memory_mb("VmRSS");
    let stalled = stall(&catalog)?;
    if let Some((before, after)) = before.zip(memory_mb("VmRSS")) {
        println!(
            "\n{STALLED} stalled watchers with full buffers: {before} MB before, {after} MB after"
        );
    }
    drop(stalled);

    let alone = || {
        Sample::of(ALONE, || {
            timed(ALONE, || Ok(catalog.create_stream(generator.stream()).run().map(drop)?))
        })
    };
    let pipelined =
        || Sample::of_all(PIPELINED, || create_pipelined(&catalog, &generator, PIPELINED));
    for (title, write) in
        [("1 writer", &alone as &dyn Fn() -> Result<Sample>), ("1,000 in flight", &pipelined)]
    {
        compare(
            &format!("Durable creates, {title}"),
            &mut [
                ("200 stalled watchers", &mut || stall(&catalog).and_then(|_stalled| write())),
                ("no watcher", &mut || write()),
            ],
        )?;
    }
    Ok(())
}

fn compare_latency(catalog: &Catalog, generator: &StreamGenerator, held: u64) -> Result {
    let dir = tempfile::tempdir()?;
    let etcd = Etcd::start(dir.path(), 1)?;
    let in_etcd = StreamGenerator::default();
    etcd.fill(&in_etcd, held)?;
    compare(
        "Creates, from their submission until a watcher has them",
        &mut [
            ("Streambook", &mut || sample_watched(catalog, generator)),
            ("etcd", &mut || etcd.sample_watched(&in_etcd, ALONE)),
        ],
    )
}

fn sample_watched(catalog: &Catalog, generator: &StreamGenerator) -> Result<Sample> {
    let watch = catalog.watch(Family::Streams, catalog.store().head()?.index)?;
    let (sender, seen) = crossbeam_channel::bounded(1);
    let watcher = std::thread::spawn(move || {
        let creates = watch.filter(|it| !it.as_ref().is_ok_and(|it| it.envelopes().is_empty()));
        creates.take(ALONE as usize).try_for_each(|it| sender.send(it.map(|_| Instant::now())))
    });
    let once = |_| {
        let started = Instant::now();
        catalog.create_stream(generator.stream()).run()?;
        Ok(seen.recv()?? - started)
    };
    let sample = Sample::of(ALONE, || (0..ALONE).map(once).collect())?;
    watcher.join().map_err(|_| "the watcher panicked")??;
    Ok(sample)
}

/// Opens watches that have filled their buffers, and never read again.
fn stall(catalog: &Catalog) -> Result<Vec<Watch>> {
    let stalled = |_| {
        let mut watch = catalog.watch(Family::All, Start::Beginning)?;
        watch.next().transpose()?;
        Ok(watch)
    };
    (0..STALLED).map(stalled).collect()
}
