//! `demo`: a tour that runs the real commands over made-up streams and feeds.

mod files;

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde_json::json;
use streambook::{
    Declaration, Error, ErrorCode, LogIndex, Observation, OpenMode, Position, Presence,
    PresenceRow, internal::scratch,
};
use streambook_operations::ListPresence;

use crate::{
    context::Context,
    failure::{Exit, Outcome, Result},
    globals::Globals,
    output::Output,
};

const DEFAULT_DIR: &str = "streambook-demo";
const FILES: &str = "synthetic";
const STREAM: &str = "web/clicks";

/// Parses and runs one command line, given without the program's name.
pub type RunCommand = fn(&[&str], &Context<'_>) -> Outcome;

pub fn run(context: &Context<'_>, run_command: RunCommand) -> Outcome {
    let context = &context.on_this_machine()?;
    let dir = unused_dir(context.globals.dir.as_deref().unwrap_or(Path::new(DEFAULT_DIR)));
    let globals = Globals { dir: Some(dir.clone()), ..context.globals.clone() };
    let silent = Output::silent();
    let out = if context.out.is_json() { &silent } else { context.out };
    let tour = Tour { context: Context::new(globals, out), dir: &dir, run_command };

    tour.narrate("Make a store. Its log is the only source of truth.")?;
    tour.run(&["init"])?;
    let before_drop = tour.show_a_stream()?;
    tour.show_feeds()?;
    let is_same = tour.show_a_rebuild()?;
    if !tour.show_tampering(before_drop)? {
        return Err(Error::invalid("`verify` did not notice the tampering").into());
    }

    let result = json!({"dir": dir.display().to_string(), "same_answers": is_same});
    context.out.say("")?;
    context.out.report(&result, "The store itself is whole, and yours to play with:")?;
    for command in ["verify", "presence --check", "log dump", "serve"] {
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

struct Tour<'a> {
    context: Context<'a>,
    dir: &'a Path,
    run_command: RunCommand,
}

impl Tour<'_> {
    /// Returns the last index at which the stream existed.
    fn show_a_stream(&self) -> Result<LogIndex> {
        self.narrate("Create a stream. The policy of its namespace gives it a table.")?;
        self.run(&["table-catalog", "register", "lake", "--type", "iceberg"])?;
        self.run(&["namespace", "create", "web"])?;
        self.run(&["policy", "set", "--namespace", "web", "--catalog", "lake"])?;
        self.run(&["stream", "create", STREAM, "--partitions", "4"])?;
        let before_drop = self.head()?.index;

        self.narrate("Drop it. Its name can never be used again.")?;
        self.run(&["stream", "drop", STREAM, "--yes", "--reason", "a mistake"])?;
        match self.run(&["stream", "create", STREAM]) {
            Err(refusal) if refusal.code == ErrorCode::StreamPermanentlyDeleted => {
                self.context.out.say(format!("error: {refusal}"))?;
            }
            other => drop(other?),
        }

        self.narrate("Ask who dropped it, and which table it had before.")?;
        self.run(&["stream", "history", STREAM])?;
        self.run(&["table", "list", "--at-index", &before_drop.to_string()])?;
        Ok(before_drop)
    }

    fn show_feeds(&self) -> Result<()> {
        files::write(&self.dir.join(FILES), self.context.open(OpenMode::ReadOnly)?.now())?;
        self.narrate("Declare four feeds, and observe their files, which are synthetic.")?;
        self.run(&["declare", &self.file("feeds.csv")])?;
        self.run(&["observe", &self.file("captures"), "--path-pattern", files::PATH_PATTERN])?;
        self.narrate("SOL-USD never started, and ETH-USD has gone quiet.")?;
        self.run(&["presence"]).map(drop)
    }

    /// Returns whether the answers are the same after the rebuild.
    fn show_a_rebuild(&self) -> Result<bool> {
        let before = self.answers()?;
        let derived = self.dir.join("derived");
        self.narrate("Throw away everything but the log, and ask again.")?;
        self.prompt(&["rm", "-r", &derived.to_string_lossy()])?;
        fs::remove_dir_all(&derived).map_err(|cause| Error::io("remove derived/", cause))?;
        // A read does not write derived/, so the store is opened for writing to restore it.
        drop(Context::new(self.context.globals.clone(), &Output::silent()).write()?);
        let is_same = self.answers()? == before;
        let verdict = if is_same { "The answers are the same" } else { "THE ANSWERS DIFFER" };
        self.context.out.say(format!("{verdict} after a rebuild from the log."))?;
        Ok(is_same)
    }

    /// Returns whether `verify` caught it.
    fn show_tampering(&self, before_drop: LogIndex) -> Result<bool> {
        // An archive may not lie inside its store.
        let scratch = scratch::directory()?;
        let forged = &scratch.path().join("forged.log").display().to_string();
        let anchor = &self.head()?.to_string();
        self.narrate("Keep the log's head as an anchor. It exposes a copy that hides the drop.")?;
        self.run(&["log", "head"])?;
        self.run(&["log", "export", forged, "--to", &before_drop.to_string()])?;
        Ok(self.run(&["verify", "--archive", forged, "--anchor", anchor])? == Exit::Refused)
    }

    fn head(&self) -> Result<Position> {
        Ok(self.context.open(OpenMode::ReadOnly)?.head()?)
    }

    fn narrate(&self, text: &str) -> Result<()> {
        self.context.out.say("")?;
        self.context.out.say(format!("# {text}"))
    }

    fn prompt(&self, words: &[&str]) -> Result<()> {
        let typed: Vec<_> = words.iter().map(|word| quoted(word)).collect();
        self.context.out.say(format!("$ {}", typed.join(" ")))
    }

    fn run(&self, words: &[&str]) -> Outcome {
        self.prompt(&[&["streambook"], words].concat())?;
        (self.run_command)(words, &self.context)
    }

    fn file(&self, name: &str) -> String {
        self.dir.join(FILES).join(name).display().to_string()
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
