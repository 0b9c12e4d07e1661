//! `batch`: many operations, pipelined.
//!
//! One thread parses lines and submits them. Another waits for each result in turn and prints it.
//! Writes of one [`Lane`] overlap; anything else first waits for all the lines before it.

mod fields;
mod operation;
mod printer;

use std::{collections::HashMap, mem, thread};

use clap::Args;
use crossbeam_channel::{Sender, bounded};
use streambook::{
    Catalog, Command, Error, Result, Step, StreamIdentifier,
    data::{StreamWriter, limits::PAYLOAD_BYTES_MAX},
};
use streambook_observe::{Input, LineReader};

use self::{
    operation::{Operation, Write},
    printer::{Answer, Chunk},
};
use crate::{
    context::Context,
    failure::{Exit, Failure, Outcome},
    output::Output,
};

/// Room for the largest payload in Base64.
const LINE_BYTES_MAX: usize = 2 * PAYLOAD_BYTES_MAX;
/// Together these bound the memory of the lines that are in flight.
const CHUNK_LINES_MAX: usize = 256;
const CHUNK_BYTES_MAX: usize = 256 * 1024;
const CHUNKS_MAX: usize = 32;
const OPEN_WRITERS_MAX: usize = 10_000;

#[derive(Debug, Args)]
pub struct Batch {
    /// JSON Lines, one operation on each; `-` for standard input
    file: Input,
}

impl Batch {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let lines = LineReader::open(&self.file).map_err(Failure::input)?;
        let catalog = context.write()?;
        let (out, reason) = (context.out, context.globals.reason.as_deref());
        let (chunks, to_print) = bounded(CHUNKS_MAX);
        thread::scope(|scope| {
            let printer = scope.spawn(move || printer::print(out, &to_print));
            let submitter = Submitter {
                catalog: &catalog,
                out,
                reason,
                chunks,
                chunk: Chunk::default(),
                chunk_bytes: 0,
                lane: None,
                writers: HashMap::new(),
            };
            let submitted = submitter.submit_all(lines.with_line_bytes_max(LINE_BYTES_MAX));
            let printed = printer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            Ok(printed?.max(submitted?))
        })
    }
}

/// Operations that the store keeps in order among themselves.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Lane {
    Catalog,
    /// A drop or a purge is answered only after further work, which later lines must not overtake.
    Drops,
    Appends,
}

struct Submitter<'a> {
    catalog: &'a Catalog,
    out: &'a Output,
    reason: Option<&'a str>,
    chunks: Sender<Chunk>,
    chunk: Chunk,
    chunk_bytes: usize,
    /// The lane of the lines that may still be in flight.
    lane: Option<Lane>,
    writers: HashMap<StreamIdentifier, StreamWriter>,
}

impl Submitter<'_> {
    fn submit_all(mut self, mut lines: LineReader) -> Outcome {
        // Before any read that may fail or wait, the chunk has been sent.
        while let Some(line) = lines.next_line().map_err(Failure::input)? {
            if self.out.is_closed() {
                // Nobody would learn what became of the remaining lines, so they are not run.
                return Ok(Exit::Fault);
            }
            self.chunk_bytes += line.text.as_ref().map_or(0, |text| text.len());
            let located = |cause| Error::invalid(format!("line {}: {cause}", line.number));
            let parse = |text| {
                Operation::parse(text).map_err(|error| match error {
                    Error::InvalidArgument(cause) => located(cause),
                    other => other,
                })
            };
            let answer = line.text.and_then(parse).and_then(|operation| self.start(operation));
            self.chunk.answers.push((line.number, answer));
            if !lines.has_line_ready()
                || self.chunk.answers.len() >= CHUNK_LINES_MAX
                || self.chunk_bytes >= CHUNK_BYTES_MAX
            {
                self.send();
            }
        }
        self.send();
        Ok(Exit::Done)
    }

    fn start(&mut self, operation: Operation) -> Result<Answer> {
        match operation {
            Operation::Write(write) => Ok(self.write(write)),
            Operation::Append(id, key, entry) => {
                self.enter(Some(Lane::Appends));
                Ok(Answer::Appending(self.writer(&id)?.write_entry(key, entry)))
            }
            Operation::Read(query) => {
                self.enter(None);
                let result = query(self.catalog)?;
                let text = self.out.to_json(&result).map_err(|failure| failure.error)?;
                self.chunk_bytes += text.len();
                Ok(Answer::Ready(text))
            }
        }
    }

    fn write(&mut self, Write { command, idempotency_key, expected_version }: Write) -> Answer {
        let is_drop = matches!(command, Command::DropStream { .. });
        self.enter(Some(if is_drop { Lane::Drops } else { Lane::Catalog }));
        if let Command::DropStream { id, .. } | Command::IncreasePartitions { id, .. } = &command {
            // A writer keeps the layout that it was opened with.
            self.writers.remove(id);
        }
        let mut step = Step::from(command);
        step.expected_version = expected_version;
        let mutation = self.catalog.execute(step);
        let mutation = self.reason.into_iter().fold(mutation, |it, reason| it.reason(reason));
        let mutation =
            idempotency_key.into_iter().fold(mutation, |it, key| it.idempotency_key(key));
        Answer::Writing(mutation.submit())
    }

    fn writer(&mut self, id: &StreamIdentifier) -> Result<&StreamWriter> {
        if !self.writers.contains_key(id) {
            if self.writers.len() >= OPEN_WRITERS_MAX {
                self.enter(None);
                self.writers.clear();
                self.enter(Some(Lane::Appends));
            }
            self.writers.insert(id.clone(), self.catalog.open_writer(id).wait()?);
        }
        Ok(&self.writers[id])
    }

    /// Waits for the lines in flight, unless they are of this lane.
    fn enter(&mut self, lane: Option<Lane>) {
        if mem::replace(&mut self.lane, lane).is_some_and(|before| Some(before) != lane) {
            let (settled, wait) = bounded(0);
            self.chunk.settled = Some(settled);
            self.send();
            // The printer answers by dropping its end.
            let _ = wait.recv();
        }
    }

    fn send(&mut self) {
        self.chunk_bytes = 0;
        // Only a printer that panicked is gone, and joining it says so.
        let _ = self.chunks.send(mem::take(&mut self.chunk));
    }
}
