//! `batch`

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
        let (input, out) = (self.open()?, context.out);
        let mut printer = Printer { out, exit: Exit::Done, is_within_line: false };
        let batch = operations::Batch { warnings: true };
        match context.write()?.exchange(batch, input, &mut printer) {
            Ok(()) => Ok(printer.exit),
            // Nobody would have learnt what became of the remaining lines.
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
    is_within_line: bool,
}

/// A line that is no success.
#[derive(Deserialize)]
#[serde(untagged)]
enum Remark {
    Warning { warning: String },
    Failure { error: Coded },
}

#[derive(Deserialize)]
struct Coded {
    code: Code,
}

impl Printer<'_> {
    /// A fault of standard output shows at the last flush.
    fn is_heard(&self, _: Result<()>) -> io::Result<()> {
        if self.out.is_closed() { Err(io::ErrorKind::BrokenPipe.into()) } else { Ok(()) }
    }
}

impl LineSink for Printer<'_> {
    fn write_line(&mut self, text: &str) -> io::Result<()> {
        if !mem::take(&mut self.is_within_line) && !text.starts_with(r#"{"ok":true"#) {
            self.exit = self.exit.max(match serde_json::from_str(text) {
                Ok(Remark::Warning { warning }) => {
                    self.out.warn(warning);
                    return Ok(());
                }
                Ok(Remark::Failure { error }) => Exit::of(error.code),
                Err(_) => Exit::Fault,
            });
        }
        self.is_heard(self.out.json_line(text))
    }

    fn write_part(&mut self, text: &str) -> io::Result<()> {
        self.is_within_line = true;
        self.is_heard(self.out.json_part(text))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.is_heard(self.out.flush())
    }
}
