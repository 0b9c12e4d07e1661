//! Many operations, pipelined.
//!
//! One thread parses lines and submits them. Another waits for each result in turn and prints it.
//! Writes of one [`Lane`] overlap; anything else first waits for all the lines before it.

mod fields;
mod line;
mod printer;

use std::{
    collections::HashMap,
    mem,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
};

use crossbeam_channel::{Sender, bounded};
use serde::Deserializer;
use serde_json::{Value, value::RawValue};
use streambook::{
    Catalog, Command, Error, StreamIdentifier,
    data::{StreamWriter, limits::PAYLOAD_BYTES_MAX},
    limits,
};
use streambook_observe::LineReader;

use self::{
    line::{Line, Write},
    printer::{Answer, Chunk, Printer},
};
use super::prelude::*;
use crate::{
    Problem,
    api::{
        json,
        route::{Dialogue, Input, Lines, Verb},
    },
};

/// Room for the largest payload in Base64.
const LINE_BYTES_MAX: usize = 2 * PAYLOAD_BYTES_MAX;
/// Together these bound the memory of the lines that are in flight.
const CHUNK_LINES_MAX: usize = 256;
const CHUNK_BYTES_MAX: usize = 256 * 1024;
const CHUNKS_MAX: usize = 32;
const OPEN_WRITERS_MAX: usize = 10_000;

pub(super) fn endpoints() -> Vec<Endpoint> {
    vec![Endpoint::dialogue::<Batch>(), Endpoint::operation::<CommitAtomically>()]
}

/// Run operations from JSON Lines, in order and pipelined.
///
/// Each line is answered with one line once it is durable. A refused line does not stop the rest.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Batch {
    /// Also send a line `{"warning": TEXT}` for each of the first hundred warnings.
    pub warnings: bool,
}

impl Routed for Batch {
    const ROUTE: Route = Route::action("batch");
}

impl Dialogue for Batch {
    fn hold(self, session: &Session, input: Input, output: &mut dyn Lines) -> Result<()> {
        let (catalog, is_unheard) = (session.catalog()?, &AtomicBool::new(false));
        let printer = Printer { session, output, is_unheard, warnings: self.warnings.then_some(0) };
        let (chunks, to_print) = bounded(CHUNKS_MAX);
        thread::scope(|scope| {
            let printing = thread::Builder::new().name("streambook-batch".to_owned());
            let printing = printing.spawn_scoped(scope, move || printer.print_all(&to_print));
            printing.map_err(|cause| Error::io("start a thread", cause))?;
            let submitter = Submitter {
                catalog: &catalog,
                session,
                is_unheard,
                chunks,
                chunk: Chunk::default(),
                chunk_bytes: 0,
                lane: None,
                writers: HashMap::new(),
            };
            Ok(submitter.submit_all(LineReader::new(input).with_line_bytes_max(LINE_BYTES_MAX))?)
        })
    }
}

/// Commit several writes as one entry. Each sees those before it, and one refusal refuses them all.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CommitAtomically {
    /// Each as a line of a batch.
    #[schema(value_type = Vec<Object>)]
    #[serde(deserialize_with = "few_enough")]
    pub operations: Vec<Box<RawValue>>,
}

/// Keeps one more than an entry can hold, which is enough to refuse the rest unbuilt.
fn few_enough<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Box<RawValue>>, D::Error> {
    let all = Vec::<&RawValue>::deserialize(from)?;
    Ok(all.into_iter().take(limits::ATOMIC_COMMANDS_MAX + 1).map(ToOwned::to_owned).collect())
}

/// For each operation: null, a boolean, a stream's record or a tally.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Replies(pub Vec<Value>);

impl Routed for CommitAtomically {
    const ROUTE: Route = Route::write(Verb::Post, "atomic");
}

impl Operation for CommitAtomically {
    type Output = Written<Replies>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        limits::check("commands in an entry", self.operations.len(), limits::ATOMIC_COMMANDS_MAX)?;
        let step = |(at, operation): (usize, &RawValue)| {
            let cause = match Line::parse(operation.get()) {
                Ok(Line::Write(Write { step, idempotency_key: None })) => return Ok(step),
                Ok(Line::Write(_)) => {
                    "the Idempotency-Key header covers the whole entry".to_owned()
                }
                Ok(_) => "only a write to the catalog can be part of an entry".to_owned(),
                Err(error) => error.to_string(),
            };
            Err(Problem::invalid(format!("operations[{at}]: {cause}")))
        };
        let steps: Vec<_> =
            self.operations.iter().map(Box::as_ref).enumerate().map(step).collect::<Result<_>>()?;
        let Written { result, index, warnings } = session.write(|it| it.atomically(steps))?;
        let result = Replies(result.iter().map(|it| serde_json::json!(it)).collect());
        Ok(Written { result, index, warnings })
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
    session: &'a Session,
    is_unheard: &'a AtomicBool,
    chunks: Sender<Chunk>,
    chunk: Chunk,
    chunk_bytes: usize,
    /// The lane of the lines that may still be in flight.
    lane: Option<Lane>,
    writers: HashMap<StreamIdentifier, StreamWriter>,
}

impl Submitter<'_> {
    fn submit_all(mut self, mut lines: LineReader) -> streambook::Result<()> {
        // Before any read that may fail or wait, the chunk has been sent.
        while let Some(line) = lines.next_line()? {
            if self.is_unheard.load(Relaxed) {
                // Nobody would learn what became of the remaining lines, so they are not run.
                return Err(Error::Closed("the output"));
            }
            self.chunk_bytes += line.text.as_ref().map_or(0, |text| text.len());
            let located = |cause| Error::invalid(format!("line {}: {cause}", line.number));
            let parse = |text| {
                Line::parse(text).map_err(|error| match error {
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
        Ok(())
    }

    fn start(&mut self, operation: Line) -> streambook::Result<Answer> {
        match operation {
            Line::Write(write) => Ok(self.write(write)),
            Line::Append(id, key, entry) => {
                self.enter(Some(Lane::Appends));
                Ok(Answer::Appending(self.writer(&id)?.write_entry(key, entry)))
            }
            Line::Read(query) => {
                self.enter(None);
                let result = query(self.catalog)?;
                let text = json::print(&result, self.session.common.show_secrets);
                self.chunk_bytes += text.len();
                Ok(Answer::Ready(text))
            }
        }
    }

    fn write(&mut self, Write { step, idempotency_key }: Write) -> Answer {
        let command = &step.command;
        let is_drop = matches!(command, Command::DropStream { .. });
        self.enter(Some(if is_drop { Lane::Drops } else { Lane::Catalog }));
        if let Command::DropStream { id, .. } | Command::IncreasePartitions { id, .. } = command {
            // A writer keeps the layout that it was opened with.
            self.writers.remove(id);
        }
        let mutation = self.catalog.execute(step);
        let mutation =
            self.session.common.reason.iter().fold(mutation, |it, reason| it.reason(reason));
        let mutation =
            idempotency_key.into_iter().fold(mutation, |it, key| it.idempotency_key(key));
        Answer::Writing(mutation.submit())
    }

    fn writer(&mut self, id: &StreamIdentifier) -> streambook::Result<&StreamWriter> {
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
        // Only a printer that panicked is gone, and the scope says so.
        let _ = self.chunks.send(mem::take(&mut self.chunk));
    }
}
