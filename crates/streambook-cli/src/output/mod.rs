//! Everything that is printed goes through here: JSON lines for scripts, tables for people.
//!
//! Secrets are redacted, and no text from a user can control a terminal. When the reader of
//! standard output goes away, printing quietly stops and the command keeps its own exit status.

mod csv;
pub mod effects;
pub mod human;
mod progress;
mod record;
mod table;
mod text;

use std::{
    fmt::Display,
    io::{self, BufWriter, ErrorKind, Stdout, Write},
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;
use serde::Serialize;
use serde_json::Value;
use streambook::{Error, secrets};
use streambook_operations::json;

pub use self::csv::Format;
use self::progress::ProgressLine;
pub use self::text::{printable, safe_toml};
use crate::failure::{Exit, Failure, Outcome, Result};

const BUFFER_BYTES: usize = 64 * 1024;

/// Standard output, buffered, and standard error.
#[derive(Debug)]
pub struct Output {
    pub progress: ProgressLine,
    json: bool,
    show_secrets: bool,
    is_silent: bool,
    stdout: Mutex<BufWriter<Stdout>>,
    is_closed: AtomicBool,
    /// Why standard output is closed, unless the reader just went away.
    fault: OnceLock<Failure>,
}

impl Output {
    pub fn new(json: bool, show_secrets: bool) -> Self {
        let stdout = Mutex::new(BufWriter::with_capacity(BUFFER_BYTES, io::stdout()));
        Self {
            progress: ProgressLine::default(),
            json,
            show_secrets,
            is_silent: false,
            stdout,
            is_closed: AtomicBool::new(false),
            fault: OnceLock::new(),
        }
    }

    /// Returns an output that prints nothing.
    pub fn silent() -> Self {
        Self { is_silent: true, is_closed: AtomicBool::new(true), ..Self::new(false, false) }
    }

    /// Returns whether `--json` was given.
    pub fn is_json(&self) -> bool {
        self.json
    }

    /// Returns whether nothing more can be printed, in which case a long command can stop.
    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Relaxed)
    }

    /// Prints one line of JSON, with or without `--json`.
    pub fn json(&self, value: &impl Serialize) -> Result<()> {
        self.line(&self.to_json(value)?)
    }

    /// Prints a line for people. With `--json` it prints nothing.
    pub fn say(&self, text: impl Display) -> Result<()> {
        if self.json { Ok(()) } else { self.line(&printable(&text.to_string())) }
    }

    /// Prints `value` for scripts, or `text` for people.
    pub fn report(&self, value: &impl Serialize, text: impl Display) -> Outcome {
        if self.json { self.json(value) } else { self.say(text) }?;
        Ok(Exit::Done)
    }

    /// Prints a warning on standard error.
    pub fn warn(&self, text: impl Display) {
        self.note(format_args!("warning: {text}"));
    }

    /// Prints a line on standard error, after all that is waiting for standard output.
    pub fn note(&self, text: impl Display) {
        self.write_error(&(printable(&text.to_string()) + "\n"));
    }

    /// Like [`note`](Self::note), for text that is already escaped. It adds no line end.
    pub fn write_error(&self, text: &str) {
        if self.is_silent {
            return;
        }
        // The last flush reports a fault of standard output. One of standard error is ignored.
        let _ = self.flush();
        let _ = io::stderr().write_all(text.as_bytes());
    }

    /// Hands what is buffered to the reader.
    pub fn flush(&self) -> Result<()> {
        self.write(BufWriter::flush)
    }

    /// Prints the failure, if there is one, and returns the exit status.
    pub fn finish(&self, outcome: Outcome) -> Exit {
        outcome.and_then(|exit| self.flush().map(|()| exit)).unwrap_or_else(|failure| {
            if !self.json || self.json(&failure).and_then(|()| self.flush()).is_err() {
                self.note(format_args!("error: {failure}"));
            }
            failure.exit
        })
    }

    /// Returns one line of JSON, redacted and safe for a terminal.
    pub fn to_json(&self, value: &impl Serialize) -> Result<String> {
        Ok(text::safe_json(&json::print(value, self.show_secrets)).into_owned())
    }

    /// Like [`to_json`](Self::to_json), for a value that is known to hold no secret.
    pub fn to_plain_json(&self, value: &impl Serialize) -> Result<String> {
        text::json(value).map_err(unprintable)
    }

    /// Prints a line of JSON that is already redacted.
    pub fn json_line(&self, text: &str) -> Result<()> {
        self.line(&text::safe_json(text))
    }

    /// Prints part of a line of JSON that is already redacted.
    pub fn json_part(&self, text: &str) -> Result<()> {
        self.bytes(text::safe_json(text).as_bytes())
    }

    /// Prints bytes without escaping them, so they must hold no raw text from a user.
    pub fn bytes(&self, bytes: &[u8]) -> Result<()> {
        self.write(|stdout| stdout.write_all(bytes))
    }

    /// Returns the JSON form of `value`, redacted.
    pub fn to_redacted_value(&self, value: &impl Serialize) -> Result<Value> {
        let mut value = to_value(value)?;
        if !self.show_secrets {
            secrets::redact_json(&mut value);
        }
        Ok(value)
    }

    /// Prints text that is already redacted and escaped.
    pub fn line(&self, text: &str) -> Result<()> {
        self.write(|stdout| {
            stdout.write_all(text.as_bytes()).and_then(|()| stdout.write_all(b"\n"))
        })
    }

    fn write(&self, write: impl FnOnce(&mut BufWriter<Stdout>) -> io::Result<()>) -> Result<()> {
        self.progress.clear();
        let mut stdout = self.stdout.lock();
        if !self.is_closed()
            && let Err(cause) = write(&mut stdout)
        {
            if cause.kind() != ErrorKind::BrokenPipe {
                self.fault.get_or_init(|| unprintable(cause));
            }
            self.is_closed.store(true, Relaxed);
        }
        self.fault.get().cloned().map_or(Ok(()), Err)
    }
}

fn to_value(value: &impl Serialize) -> Result<Value> {
    serde_json::to_value(value).map_err(unprintable)
}

fn unprintable(cause: impl Display) -> Failure {
    Error::io("write to standard output", cause).into()
}
