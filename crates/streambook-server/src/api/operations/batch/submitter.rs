//! Starts each line's operation. Writes of one [`Lane`] overlap; anything else first waits for all
//! the lines before it.

use std::{
    collections::{HashMap, HashSet},
    mem,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use crossbeam_channel::{Sender, bounded};
use streambook::{
    Catalog, Command, Error, StreamIdentifier,
    data::{RoutingKey, StreamWriter},
    internal::StoreInternals,
};
use streambook_observe::internal::LineReader;

use super::{
    CHUNK_BYTES_MAX, CHUNK_LINES_MAX, MEMORY_WAIT_MAX,
    line::{Line, Write},
    printer::{Answer, Chunk},
    record_sizes::RecordSizes,
};
use crate::{
    Code,
    api::{
        Result,
        cost::{self, RecordSize},
        session::Session,
    },
};

/// Past this much memory, a batch waits for its lines in flight before it starts another.
const IN_FLIGHT_BYTES_MAX: usize = 16 * 1024 * 1024;
/// Past this much memory, a batch closes its writers.
const WRITERS_BYTES_MAX: usize = 8 * 1024 * 1024;
const UNFINISHED_MAX: usize = 10_000;

/// Operations that the store keeps in order among themselves.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Lane {
    Catalog,
    /// A drop or a purge is answered only after further work, which later lines must not overtake.
    Drops,
    Appends,
}

pub struct Submitter<'a> {
    catalog: &'a Catalog,
    session: &'a Session,
    is_unheard: &'a AtomicBool,
    chunks: Sender<Chunk>,
    chunk: Chunk,
    chunk_bytes: usize,
    /// What the current line has added to the account.
    line_cost: usize,
    /// The lane of the lines that may still be in flight.
    lane: Option<Lane>,
    writers: HashMap<StreamIdentifier, StreamWriter>,
    writers_bytes: usize,
    record_sizes: RecordSizes,
    /// The streams with a change in flight that takes several entries. The store would run a later
    /// line between those.
    unfinished: HashSet<StreamIdentifier>,
}

impl<'a> Submitter<'a> {
    pub fn new(
        catalog: &'a Catalog,
        session: &'a Session,
        is_unheard: &'a AtomicBool,
        chunks: Sender<Chunk>,
    ) -> Self {
        Self {
            catalog,
            session,
            is_unheard,
            chunks,
            chunk: Chunk::default(),
            chunk_bytes: 0,
            line_cost: 0,
            lane: None,
            writers: HashMap::new(),
            writers_bytes: 0,
            record_sizes: RecordSizes::default(),
            unfinished: HashSet::new(),
        }
    }

    pub fn submit_all(mut self, mut lines: LineReader) -> Result<()> {
        // Before any read that may fail or wait, the chunk has been sent.
        while let Some(line) = lines.next_line()? {
            if self.is_unheard.load(Relaxed) {
                // Nobody would learn what became of the remaining lines, so they are not run.
                return Err(Error::Closed("the output".into()).into());
            }
            self.chunk_bytes += line.text.as_ref().map_or(0, |text| text.len());
            let located = |cause| Error::invalid(format!("line {}: {cause}", line.number));
            let parse = |text| {
                Line::parse(text).map_err(|error| match error {
                    Error::InvalidArgument(cause) => located(cause),
                    other => other,
                })
            };
            let answer = line.text.map_err(Into::into).and_then(|text| {
                self.reserve(cost::of_json(text.as_bytes())?)?;
                self.start(parse(text)?)
            });
            if let Some(refusal) =
                answer.as_ref().err().filter(|it| it.code == Code::TooManyRequests)
            {
                // Later lines may depend on this one, which was not judged, so the batch ends here.
                self.send();
                return Err(refusal.clone());
            }
            let answer_bytes = answer.as_ref().map_or(0, Answer::bytes);
            self.chunk_bytes += answer_bytes;
            self.chunk.cost += mem::take(&mut self.line_cost);
            self.chunk.answers.push((line.number, answer));
            if answer_bytes > CHUNK_BYTES_MAX || self.session.memory.bytes() > IN_FLIGHT_BYTES_MAX {
                // A slow reader must not make long answers pile up.
                self.settle();
            } else if !lines.has_line_ready()
                || self.chunk.answers.len() >= CHUNK_LINES_MAX
                || self.chunk_bytes >= CHUNK_BYTES_MAX
            {
                self.send();
            }
        }
        self.send();
        Ok(())
    }

    /// Adds to the account what the current line takes until it is printed.
    fn reserve(&mut self, bytes: usize) -> Result<()> {
        if self.session.memory.try_add(bytes).is_err() {
            // This frees all that the earlier lines hold, which other requests may be waiting for.
            self.settle();
            self.session.memory.add_within(bytes, MEMORY_WAIT_MAX)?;
        }
        self.line_cost += bytes;
        Ok(())
    }

    fn start(&mut self, operation: Line) -> Result<Answer> {
        match operation {
            Line::Write(write) => {
                if self.record_sizes.len() >= UNFINISHED_MAX {
                    self.settle();
                    self.record_sizes = RecordSizes::default();
                }
                let record = self.record_sizes.of_reply(self.catalog, &write.step.command);
                self.reserve(record.map_or(0, RecordSize::cost))?;
                Ok(self.write(write))
            }
            Line::Append(id, key, entry) => {
                self.enter(Some(Lane::Appends));
                Ok(Answer::Appending(self.writer(&id, key)?.write_entry(key, entry)))
            }
            Line::Query(query) => {
                self.enter(None);
                query(self.catalog, self.session, &mut |bytes| self.reserve(bytes))
            }
        }
    }

    fn write(&mut self, Write { step, idempotency_key }: Write) -> Answer {
        let command = &step.command;
        let is_drop = matches!(command, Command::DropStream { .. });
        self.enter(Some(if is_drop { Lane::Drops } else { Lane::Catalog }));
        if let Some(id) = command.stream() {
            if self.unfinished.contains(id) || self.unfinished.len() >= UNFINISHED_MAX {
                self.settle();
            }
            let adds_logs =
                matches!(command, Command::CreateStream(_) | Command::IncreasePartitions { .. });
            if is_drop || (adds_logs && self.catalog.store().provisions_logs()) {
                self.unfinished.insert(id.clone());
            }
        }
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

    fn writer(&mut self, id: &StreamIdentifier, key: RoutingKey) -> Result<&StreamWriter> {
        let lacks_partition = |writer: &StreamWriter| matches!(key, RoutingKey::Partition(index) if writer.layout().log_of(index).is_err());
        match self.writers.get(id) {
            // Someone else may have grown the stream since.
            Some(writer) if lacks_partition(writer) => self.settle(),
            Some(_) => return Ok(&self.writers[id]),
            None if self.writers_bytes >= WRITERS_BYTES_MAX => {
                self.settle();
                self.writers.clear();
                self.session.memory.remove(mem::take(&mut self.writers_bytes));
            }
            None => {}
        }
        let writer = self.catalog.open_writer(id).wait()?;
        // It holds its layout, and stays open after this line.
        let bytes = RecordSize::of_partitions(writer.layout().log_count()).bytes();
        self.reserve(bytes)?;
        (self.line_cost, self.writers_bytes) = (self.line_cost - bytes, self.writers_bytes + bytes);
        self.writers.insert(id.clone(), writer);
        Ok(&self.writers[id])
    }

    /// Waits for the lines in flight, unless they are of this lane.
    fn enter(&mut self, lane: Option<Lane>) {
        if mem::replace(&mut self.lane, lane).is_some_and(|before| Some(before) != lane) {
            self.settle();
        }
    }

    /// Waits until every line so far is answered.
    fn settle(&mut self) {
        let (settled, wait) = bounded(0);
        self.chunk.settled = Some(settled);
        self.send();
        // The printer answers by dropping its end.
        let _ = wait.recv();
        self.unfinished.clear();
    }

    fn send(&mut self) {
        self.chunk_bytes = 0;
        // Only a printer that panicked is gone, and the scope says so.
        let _ = self.chunks.send(mem::take(&mut self.chunk));
    }
}
