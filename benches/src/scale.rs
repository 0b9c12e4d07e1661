//! Whether costs and memory stay flat while a store grows tenfold.

use std::{
    io::{BufRead, BufReader},
    path::Path,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use streambook::{Catalog, Namespace, Policy, Store};

use crate::{
    Result,
    contest::{Contestant, Table},
    measure::{Work, percentiles_ms},
    process::peak_mb,
    replay::verify,
    report::{Figures, figures},
    streams::namespace,
    workload::{create_all, fresh_stream},
};

const KILLS: u64 = 7;

pub fn tables() -> Vec<Table> {
    let grown = |name, times| Contestant::new(name, None, move |it| grow(&it.dir, times * it.size));
    let contestants = [grown("Streambook", 1), grown("Streambook, 10 times the size", 10)];
    vec![Table::new("scale", "Costs for each entry, and the process's peak so far", contestants)]
}

fn grow(dir: &Path, entries: u64) -> Result<Figures> {
    let store = Store::open(dir)?;
    let catalog = store.catalog();
    catalog.create_namespace(Namespace::new(namespace(0))).run()?;
    create(&catalog, entries / 2)?;
    let mut all = [
        each("Create", || create(&catalog, entries / 2))?,
        each("Rebuild", || Ok(store.rebuild().run().map(|_| entries)?))?,
        each("Verify", || verify(&store).map(|()| entries))?,
    ]
    .concat();

    let mut changes = Work::repeat(Duration::from_millis(500), || {
        let policy = Policy::for_catalog(format!("lake-{}", fastrand::u32(..)));
        Ok(catalog.set_namespace_materialization(&namespace(0), policy).run()?)
    })?;
    store.close()?;
    let mut opens = (0..KILLS).map(|_| open_after_kill(dir)).collect::<Result<Vec<_>>>()?;
    let [[change], [open]] =
        [&mut changes.latencies, &mut opens].map(|it| percentiles_ms(it, [50]));
    all.extend(figures([("Policy change, ms", change), ("Open after a kill, ms", open)]));
    Ok(all)
}

fn create(catalog: &Catalog, count: u64) -> Result<u64> {
    create_all(catalog, (0..count).map(|_| fresh_stream()))
}

fn each(step: &str, work: impl FnOnce() -> Result<u64>) -> Result<Figures> {
    let work = Work::in_bulk(work)?;
    let micros = work.elapsed.as_secs_f64() * 1e6 / work.operations as f64;
    Ok(vec![(format!("{step}, µs"), micros), (format!("{step}, peak MB"), peak_mb()?)])
}

fn open_after_kill(path: &Path) -> Result<Duration> {
    let mut child = Command::new(std::env::current_exe()?)
        .arg("--write-until-killed")
        .arg(path)
        .stdout(Stdio::piped())
        .spawn()?;
    let first_line = child.stdout.take().and_then(|output| BufReader::new(output).lines().next());
    child.kill().and_then(|()| child.wait())?;
    first_line.ok_or("the writer ended by itself")??;
    let started = Instant::now();
    let _store = Store::open(path)?;
    Ok(started.elapsed())
}

/// Prints a line once it has written enough to leave a tail to replay, and keeps writing.
pub fn write_until_killed(path: &Path) -> Result {
    let catalog = Store::open(path)?.catalog();
    create(&catalog, 20_000)?;
    println!("writing");
    create(&catalog, 10_000_000).map(drop)
}
