//! The `batch` command.

use std::{fs::File, io, mem, path::PathBuf};

use clap::Args;
use serde::Deserialize;
use streambook::ErrorCode;
use streambook_operations::{
    self as operations,
    operation::{Input, LineSink},
    problem::Code,
};

use crate::{
    context::Context,
    failure::{Exit, Failure, Outcome, Result},
    output::Output,
};

#[derive(Debug, Args)]
pub struct Batch {
    /// JSON Lines, one operation on each; `-` for standard input
    file: PathBuf,
}

impl Batch {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let input = self.open()?;
        let out = context.out;
        let mut printer = Printer { out, exit: Exit::Done, is_mid_line: false };
        let batch = operations::Batch { warnings: true };
        match context.write()?.exchange(batch, input, &mut printer) {
            Ok(()) => Ok(printer.exit),
            // The batch stopped early, because its results could not be printed.
            Err(_) if out.is_closed() => Ok(Exit::Fault),
            Err(problem) if problem.code == ErrorCode::InvalidArgument => {
                Err(Failure::usage(format!("{}: {problem}", self.file.display())))
            }
            Err(problem) => Err(problem.into()),
        }
    }

    fn open(&self) -> Result<Input> {
        if self.file.as_os_str() == "-" {
            return Ok(Box::new(io::stdin()));
        }
        let unreadable = |cause| format!("{}: cannot be read: {cause}", self.file.display());
        Ok(Box::new(File::open(&self.file).map_err(unreadable).map_err(Failure::usage)?))
    }
}

struct Printer<'a> {
    out: &'a Output,
    exit: Exit,
    is_mid_line: bool,
}

/// A line of the answer that does not report a success.
#[derive(Deserialize)]
#[serde(untagged)]
enum OtherLine {
    Warning { warning: String },
    Failure { error: ErrorBody },
}

#[derive(Deserialize)]
struct ErrorBody {
    code: Code,
}

impl Printer<'_> {
    /// Fails once standard output is closed. The cause is left for the last flush to report.
    fn check_open(&self) -> io::Result<()> {
        if self.out.is_closed() { Err(io::ErrorKind::BrokenPipe.into()) } else { Ok(()) }
    }
}

impl LineSink for Printer<'_> {
    fn write_line(&mut self, text: &str) -> io::Result<()> {
        // Only a successful answer comes in parts.
        let is_success = mem::take(&mut self.is_mid_line) || text.starts_with(r#"{"ok":true"#);
        if !is_success {
            let exit = match serde_json::from_str(text) {
                Ok(OtherLine::Warning { warning }) => {
                    self.out.warn(warning);
                    return Ok(());
                }
                Ok(OtherLine::Failure { error }) => Exit::of(error.code),
                Err(_) => Exit::Fault,
            };
            self.exit = self.exit.max(exit);
        }
        let _ = self.out.json_line(text);
        self.check_open()
    }

    fn write_part(&mut self, text: &str) -> io::Result<()> {
        self.is_mid_line = true;
        let _ = self.out.json_part(text);
        self.check_open()
    }

    fn flush(&mut self) -> io::Result<()> {
        let _ = self.out.flush();
        self.check_open()
    }
}
