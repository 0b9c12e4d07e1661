//! `demo`: a tour that runs the real commands over made-up files.

use std::{
    fmt::Write,
    fs,
    path::{Path, PathBuf},
};

use serde_json::json;
use streambook::{Declaration, Error, Observation, OpenMode, Presence, PresenceRow, UnixMs};
use streambook_operations::ListPresence;

use crate::{
    context::Context,
    failure::{Exit, Outcome, Result},
    globals::Globals,
    output::Output,
};

const DEFAULT_DIR: &str = "streambook-demo";
const FILES: &str = "synthetic";
const PATH_PATTERN: &str = "{exchange}/{market_type}/{datatype}/{symbol}.csv";
const NOTICE: &str = "`streambook demo` made these files up. They are not market data.\n";
const FEEDS: &str = "\
exchange,market_type,symbol,datatype,kind,cadence,stale_after
acme,spot,BTC-USD,trades,event,,1m
acme,spot,BTC-USD,candles,state,1m,3m
acme,spot,ETH-USD,trades,event,,1m
acme,spot,SOL-USD,trades,event,,1m
";
/// Each capture's name, its rows, the milliseconds between them, and those since the last.
const CAPTURES: [(&str, u64, u64, u64); 3] = [
    ("trades/BTC-USD", 2400, 250, 2000),
    ("candles/BTC-USD", 60, 60_000, 20_000),
    ("trades/ETH-USD", 900, 1000, 42 * 60_000),
];

/// Parses and runs one command line, given without the program's name.
pub type RunCommand = fn(&[&str], &Context<'_>) -> Outcome;

pub fn run(context: &Context<'_>, run_command: RunCommand) -> Outcome {
    let context = &context.on_this_machine()?;
    let dir = unused_dir(context.globals.dir.as_deref().unwrap_or(Path::new(DEFAULT_DIR)));
    let globals = Globals { dir: Some(dir.clone()), ..context.globals.clone() };
    let silent = Output::silent();
    let out = if context.out.is_json() { &silent } else { context.out };
    let tour = Tour { context: Context::new(globals, out), run_command };
    let files = dir.join(FILES);
    let path = |name| files.join(name).display().to_string();

    tour.step("Make a store. Its log is the only source of truth.", &["init"])?;
    write_files(&files, tour.context.open(OpenMode::ReadOnly)?.now())?;
    tour.context
        .out
        .say(format!("The files in {} are synthetic: made up just now.", files.display()))?;
    tour.step("Declare the four feeds that should be arriving.", &["declare", &path("feeds.csv")])?;
    let observe = ["observe", &path("captures"), "--path-pattern", PATH_PATTERN];
    tour.step("Observe what did arrive.", &observe)?;
    tour.step("SOL-USD never started, and ETH-USD has gone quiet.", &["presence"])?;

    let before = tour.answers()?;
    let derived = dir.join("derived");
    tour.heading("Throw away everything but the log.", format!("rm -r {}", derived.display()))?;
    fs::remove_dir_all(&derived).map_err(|cause| Error::io("remove derived/", cause))?;
    tour.step("Ask again. The answers are rebuilt from the log.", &["presence"])?;
    // A read does not write derived/, so the store is opened for writing to restore it.
    drop(Context::new(tour.context.globals.clone(), &silent).write()?);
    let is_same = tour.answers()? == before;

    let verdict = if is_same { "The answers are the same" } else { "THE ANSWERS DIFFER" };
    let result = json!({"dir": dir.display().to_string(), "same_answers": is_same});
    context.out.say("")?;
    context.out.report(&result, format!("{verdict}. The store is yours to play with:"))?;
    for command in ["presence --check", "watch presence", "status"] {
        context
            .out
            .say(format!("  streambook --dir {} {command}", quoted(&dir.to_string_lossy())))?;
    }
    Ok(if is_same { Exit::Done } else { Exit::Refused })
}

/// Returns the first of `wanted`, `wanted-2`, `wanted-3` and so on that is missing or empty.
fn unused_dir(wanted: &Path) -> PathBuf {
    let is_free = |dir: &Path| match fs::read_dir(dir) {
        Ok(mut entries) => entries.next().is_none(),
        Err(_) => !dir.exists(),
    };
    let stem = std::path::absolute(wanted).ok().filter(|_| wanted.file_name().is_none());
    let stem: PathBuf = stem.as_deref().unwrap_or(wanted).components().collect();
    let numbered = (2..).map(|number| {
        let mut name = stem.clone().into_os_string();
        name.push(format!("-{number}"));
        PathBuf::from(name)
    });
    let mut candidates = std::iter::once(wanted.to_owned()).chain(numbered);
    candidates.find(|dir| is_free(dir)).unwrap_or_default()
}

fn write_files(folder: &Path, now: UnixMs) -> Result<()> {
    let captures = folder.join("captures/acme/spot");
    let write = || {
        fs::create_dir_all(captures.join("trades"))?;
        fs::create_dir_all(captures.join("candles"))?;
        fs::write(folder.join("README.txt"), NOTICE)?;
        fs::write(folder.join("feeds.csv"), FEEDS)?;
        CAPTURES.into_iter().try_for_each(|(name, rows, gap_ms, silent_ms)| {
            let mut text = "timestamp,synthetic_price\n".to_owned();
            for left in (0..rows).rev() {
                let time = now.get().saturating_sub(silent_ms + left * gap_ms);
                let _ = writeln!(text, "{time},{}", 100 + left % 7);
            }
            fs::write(captures.join(format!("{name}.csv")), text)
        })
    };
    write().map_err(|cause| Error::io(format!("write to {}", folder.display()), cause).into())
}

struct Tour<'a> {
    context: Context<'a>,
    run_command: RunCommand,
}

impl Tour<'_> {
    fn step(&self, narration: &str, words: &[&str]) -> Outcome {
        let typed: Vec<_> = words.iter().map(|word| quoted(word)).collect();
        self.heading(narration, format!("streambook {}", typed.join(" ")))?;
        (self.run_command)(words, &self.context)
    }

    fn heading(&self, narration: &str, command: String) -> Result<()> {
        let lines = [String::new(), format!("# {narration}"), format!("$ {command}")];
        lines.iter().try_for_each(|line| self.context.out.say(line))
    }

    /// Returns the presence view, without the ages that move with the clock.
    fn answers(&self) -> Result<Vec<(Declaration, Option<Observation>, Presence)>> {
        let rows =
            self.context.read()?.list(ListPresence::default()).collect::<Result<Vec<_>, _>>()?;
        let timeless = |row: PresenceRow| (row.declaration, row.observation, row.presence);
        Ok(rows.into_iter().map(timeless).collect())
    }
}

fn quoted(word: &str) -> String {
    shlex::try_quote(word).map_or_else(|_| word.to_owned(), Into::into)
}
