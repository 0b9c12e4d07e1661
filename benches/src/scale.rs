//! Whether costs and memory stay flat while a store grows tenfold. Only Streambook runs here, so
//! the process's memory is all its own.

use std::{
    io::{BufRead, BufReader},
    path::Path,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use streambook::{Namespace, Policy, Store};

use crate::{
    Result,
    measure::{median, timed, with_peak_mb},
    replay::verify,
    streams::namespace,
    workload::{StreamGenerator, create_pipelined},
};

/// The first argument of the child that is killed.
pub const CHILD: &str = "write-until-killed";
const KILLS: u64 = 7;
const POLICY_CHANGES: u64 = 500;

pub fn run(entries: u64) -> Result {
    let dir = tempfile::tempdir()?;
    let generator = StreamGenerator::default();
    let path = dir.path().join("store");
    Store::open(&path)?.catalog().create_namespace(Namespace::new(namespace(0))).run()?;
    for size in [entries / 10, entries] {
        let store = Store::open(&path)?;
        let catalog = store.catalog();
        let timed_writes = size / 2;
        println!("\nAt {size} entries");
        let untimed = (size - timed_writes).saturating_sub(store.head()?.index.get());
        create_pipelined(&catalog, &generator, untimed)?;
        each("create", timed_writes, || create_pipelined(&catalog, &generator, timed_writes))?;
        each("rebuild", size, || Ok(store.rebuild().run().map(drop)?))?;
        each("verify", size, || verify(&store))?;

        let change = || {
            let policy = Policy::for_catalog(format!("lake-{}", fastrand::u32(..)));
            Ok(catalog.set_namespace_materialization(&namespace(0), policy).run()?)
        };
        println!("  policy change      {:.2?}", median(timed(POLICY_CHANGES, change)?));
        store.close()?;
        let opens = (0..KILLS).map(|_| open_after_kill(&path)).collect::<Result<_>>()?;
        println!("  open after a kill  {:.0?}", median(opens));
    }
    Ok(())
}

fn each(name: &str, count: u64, work: impl FnOnce() -> Result) -> Result {
    let started = Instant::now();
    let ((), peak) = with_peak_mb(work)?;
    let micros = started.elapsed().as_secs_f64() * 1e6 / count as f64;
    println!("  {name:18} {micros:.2} us each, peak {} MB", peak.unwrap_or_default());
    Ok(())
}

fn open_after_kill(path: &Path) -> Result<Duration> {
    let mut child = Command::new(std::env::current_exe()?)
        .arg(CHILD)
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
    let generator = StreamGenerator::from(fastrand::u64(1 << 40..1 << 62));
    create_pipelined(&catalog, &generator, 20_000)?;
    println!("writing");
    create_pipelined(&catalog, &generator, 10_000_000)
}
