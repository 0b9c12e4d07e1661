//! Runs Streambook and its peers side by side. `docs/reference/performance.md` gives the method.

#![expect(clippy::print_stdout, clippy::print_stderr, reason = "a benchmark reports")]

mod appends;
mod bucket;
mod clients;
mod contest;
mod keys;
mod measure;
mod offload;
mod peers;
mod plan;
mod presence;
mod process;
mod proofs;
mod reads;
mod replay;
mod report;
mod scale;
mod search;
mod served;
mod servers;
mod streams;
mod sweep;
mod tables;
mod updates;
mod uptime;
mod watches;
mod workload;
mod writes;

use std::{path::PathBuf, process::ExitCode};

use clap::Parser;

use self::contest::Table;

type Result<T = ()> = std::result::Result<T, streambook::BoxError>;

/// These take minutes for each turn, or need an S3 server, so they run only when named.
const SLOW: [&str; 7] = ["bucket", "offload", "proofs", "scale", "sweep", "tables", "uptime"];

/// Measures Streambook beside its peers, and prints Markdown tables.
///
/// STREAMBOOK names the binary that serves, and STREAMBOOK_POSTGRES the directory in which
/// PostgreSQL is installed. ./x sets both unless they are set. etcd is found on the PATH.
#[derive(Parser)]
#[command(bin_name = "./x bench", after_help = list_tables())]
struct Arguments {
    /// The tables to measure, by the start of their names [default: all but bucket, offload, proofs, scale, sweep, tables and uptime]
    tables: Vec<String>,
    /// Only the contestants whose names contain this, such as Streambook
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,
    /// How many turns each contestant gets
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// How long a turn is timed, after a warm-up of a quarter of that
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u64).range(1..=3600))]
    seconds: u64,
    /// The streams or entries in a filled store
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u64).range(1000..))]
    size: u64,
    /// Keep the filled stores here for later runs. Creates add to them
    #[arg(long)]
    dir: Option<PathBuf>,
    /// Take the turn of the one contestant that is named exactly, on the store in this directory.
    #[arg(long, hide = true)]
    turn: Option<PathBuf>,
    /// Be the writer that `scale` kills.
    #[arg(long, hide = true)]
    write_until_killed: Option<PathBuf>,
}

fn tables() -> impl Iterator<Item = Table> {
    let benchmarks = [
        served::tables,
        keys::tables,
        watches::tables,
        writes::tables,
        reads::tables,
        search::tables,
        replay::tables,
        presence::tables,
        appends::tables,
        bucket::tables,
        plan::tables,
        offload::tables,
        proofs::tables,
        scale::tables,
        sweep::tables,
        tables::tables,
        uptime::tables,
    ];
    benchmarks.into_iter().flat_map(|tables| tables())
}

fn list_tables() -> String {
    let lines = tables().map(|table| format!("\n  {:24} {}", table.name, table.title));
    format!("Tables:{}", lines.collect::<String>())
}

fn main() -> ExitCode {
    match run(&Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(arguments: &Arguments) -> Result {
    if let Some(store) = &arguments.write_until_killed {
        return scale::write_until_killed(store);
    }
    if let Some(dir) = &arguments.turn {
        let table = tables().find(|it| arguments.tables.contains(&it.name));
        return table.ok_or("no such table")?.take_turn(arguments, dir);
    }
    let chosen = choose(arguments)?;
    let temporary = tempfile::tempdir()?;
    let scratch = std::path::absolute(arguments.dir.as_deref().unwrap_or(temporary.path()))?;
    report::print_header(arguments);
    // One table that cannot be measured, say for lack of a peer, does not cost the others.
    let mut outcome = Ok(());
    for table in chosen {
        if let Err(error) = table.measure(arguments, &scratch) {
            eprintln!("error: {}: {error}", table.name);
            outcome = Err("not every table was measured".into());
        }
    }
    outcome
}

fn choose(arguments: &Arguments) -> Result<Vec<Table>> {
    let mut chosen = Vec::new();
    if arguments.tables.is_empty() {
        chosen.extend(tables().filter(|it| !SLOW.iter().any(|slow| it.name.starts_with(slow))));
    }
    for start in &arguments.tables {
        let before = chosen.len();
        chosen.extend(tables().filter(|it| it.name.starts_with(start)));
        if chosen.len() == before {
            return Err(format!("no table's name starts with {start:?}: see --help").into());
        }
    }
    if let Some(text) = &arguments.only {
        for table in &mut chosen {
            table.contestants.retain(|it| it.name.contains(text));
        }
        chosen.retain(|table| !table.contestants.is_empty());
        if chosen.is_empty() {
            return Err(format!("no contestant's name contains {text:?}").into());
        }
    }
    Ok(chosen)
}
