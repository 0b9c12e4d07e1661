//! Runs Streambook and its peers side by side. `docs/performance.md` gives the method.

#![expect(clippy::print_stdout, clippy::print_stderr, reason = "a benchmark reports")]

mod measure;
mod peers;
mod reads;
mod sweep;
mod watches;
mod workload;
mod writes;

use std::process::ExitCode;

type Result<T = ()> = std::result::Result<T, streambook::BoxError>;

struct Benchmark {
    name: &'static str,
    size_means: &'static str,
    default_size: u64,
    run: fn(u64) -> Result,
}

const BENCHMARKS: [Benchmark; 4] = [
    Benchmark {
        name: "writes",
        size_means: "streams held beforehand",
        default_size: 1_000_000,
        run: writes::run,
    },
    Benchmark { name: "reads", size_means: "streams", default_size: 1_000_000, run: reads::run },
    Benchmark {
        name: "watches",
        size_means: "entries of backlog",
        default_size: 800_000,
        run: watches::run,
    },
    Benchmark { name: "sweep", size_means: "simulated hours", default_size: 24, run: sweep::run },
];

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let named = |name: &str| BENCHMARKS.iter().find(|it| it.name == name);
    let outcome = match arguments.as_slice() {
        [] => Some(BENCHMARKS.iter().try_for_each(|it| (it.run)(it.default_size))),
        [name] => named(name).map(|it| (it.run)(it.default_size)),
        [name, size] => named(name)
            .zip(size.parse().ok().filter(|&size| size > 0))
            .map(|(it, size)| (it.run)(size)),
        _ => None,
    };
    match outcome {
        Some(Ok(())) => return ExitCode::SUCCESS,
        Some(Err(error)) => eprintln!("error: {error}"),
        None => {
            eprintln!("usage: ./x bench [NAME [SIZE]]");
            for Benchmark { name, size_means, default_size, .. } in BENCHMARKS {
                eprintln!("  {name:8} SIZE is the {size_means}: {default_size} by default");
            }
        }
    }
    ExitCode::FAILURE
}
