//! Runs Streambook and its peers side by side. `docs/reference/performance.md` gives the method.

#![expect(clippy::print_stdout, clippy::print_stderr, reason = "a benchmark reports")]

mod appends;
mod cluster;
mod measure;
mod peers;
mod presence;
mod reads;
mod replay;
mod scale;
mod streams;
mod sweep;
mod watches;
mod workload;
mod writes;

use std::process::ExitCode;

type Result<T = ()> = std::result::Result<T, streambook::BoxError>;

/// A benchmark's name, what its size means, its default size, and the function that runs it.
type Benchmark = (&'static str, &'static str, u64, fn(u64) -> Result);

const BENCHMARKS: &[Benchmark] = &[
    ("writes", "streams held beforehand", 1_000_000, writes::run),
    ("cluster", "creates by each writer in a round", 500, cluster::run),
    ("reads", "streams", 1_000_000, reads::run),
    ("replay", "streams, each created and updated", 1_000_000, replay::run),
    ("watches", "entries of backlog", 1_000_000, watches::run),
    ("appends", "bytes in a payload", 1024, appends::run),
    ("presence", "declarations", 100_000, presence::run),
    ("scale", "entries at the end", 10_000_000, scale::run),
    ("sweep", "simulated hours", 24, sweep::run),
];

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let named = |name: &str| BENCHMARKS.iter().find(|it| it.0 == name);
    let outcome = match arguments.as_slice() {
        [] => Some(BENCHMARKS.iter().try_for_each(|&(.., size, run)| run(size))),
        [name] => named(name).map(|&(.., size, run)| run(size)),
        [name, store] if name == scale::CHILD => Some(scale::write_until_killed(store.as_ref())),
        [name, dir, node, peers] if name == cluster::MEMBER => {
            Some(cluster::run_member(dir, node, peers))
        }
        [name, size] => match (named(name), size.parse()) {
            (Some((.., run)), Ok(size)) if size > 0 => Some(run(size)),
            _ => None,
        },
        _ => None,
    };
    match outcome {
        Some(Ok(())) => return ExitCode::SUCCESS,
        Some(Err(error)) => eprintln!("error: {error}"),
        None => {
            eprintln!("usage: ./x bench [NAME [SIZE]]");
            for (name, size_means, default_size, _) in BENCHMARKS {
                eprintln!("  {name:8} SIZE is the {size_means}: {default_size} by default");
            }
        }
    }
    ExitCode::FAILURE
}
