//! Parses each line and starts its work.
//!
//! Consecutive writes of one [`WriteKind`] overlap. Any other line first waits until all earlier
//! lines are answered.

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
use streambook_text::LineReader;

use super::{
    limits::{CHUNK_BYTES_MAX, CHUNK_LINES_MAX, MEMORY_WAIT_MAX},
    line::{Answer, Line, Write},
    printer::Chunk,
    record_sizes::RecordSizes,
    table,
};
use crate::{
    cost::{self, RecordSize},
    operations::partitions::explain_fence,
    problem::{Code, Result},
    session::Session,
};

/// Past this much memory, a batch waits for its lines in flight before it starts another.
const IN_FLIGHT_BYTES_MAX: usize = 16 * 1024 * 1024;
/// Past this much memory, a batch closes its writers.
const WRITERS_BYTES_MAX: usize = 8 * 1024 * 1024;
/// Past this many tracked streams, a batch waits for its lines in flight and forgets the streams.
const TRACKED_STREAMS_MAX: usize = 10_000;

/// A class of writes that the store keeps in order among themselves.
#[derive(Clone, Copy, PartialEq, Eq)]
enum WriteKind {
    Catalog,
    /// A drop or a purge is answered only after further work, which later lines must not overtake.
    Drop,
    Append,
}

pub struct Submitter<'a> {
    catalog: &'a Catalog,
    session: &'a Session,
    is_output_closed: &'a AtomicBool,
    printer: Sender<Chunk>,
    chunk: Chunk,
    chunk_bytes: usize,
    /// The bytes that the current line has charged to the account.
    line_cost: usize,
    /// The kind of the writes that may still be in flight.
    in_flight: Option<WriteKind>,
    writers: HashMap<StreamIdentifier, StreamWriter>,
    writers_bytes: usize,
    record_sizes: RecordSizes,
    /// The streams with a change in flight that takes several entries. The store would run a later
    /// line between those entries.
    unfinished: HashSet<StreamIdentifier>,
}

impl<'a> Submitter<'a> {
    pub fn new(
        catalog: &'a Catalog,
        session: &'a Session,
        is_output_closed: &'a AtomicBool,
        printer: Sender<Chunk>,
    ) -> Self {
        Self {
            catalog,
            session,
            is_output_closed,
            printer,
            chunk: Chunk::default(),
            chunk_bytes: 0,
            line_cost: 0,
            in_flight: None,
            writers: HashMap::new(),
            writers_bytes: 0,
            record_sizes: RecordSizes::default(),
            unfinished: HashSet::new(),
        }
    }

    pub fn submit_all(mut self, mut lines: LineReader) -> Result<()> {
        // The chunk is always sent before a read that may fail or wait.
        while let Some(line) = lines.next_line()? {
            if self.is_output_closed.load(Relaxed) {
                // The results of the remaining lines could not be reported, so they are not run.
                return Err(Error::Closed("the output".into()).into());
            }
            let number = line.number;
            let answer = match line.text {
                Ok(text) => self.submit(number, text),
                Err(error) => Err(error.into()),
            };
            if let Err(refusal) = &answer
                && refusal.code == Code::TooManyRequests
            {
                // Later lines may depend on this one, which was not run, so the batch ends here.
                self.send_chunk();
                return Err(refusal.clone());
            }
            let answer_bytes = answer.as_ref().map_or(0, Answer::bytes);
            self.chunk_bytes += answer_bytes;
            self.chunk.cost += mem::take(&mut self.line_cost);
            self.chunk.answers.push((number, answer));
            if answer_bytes > CHUNK_BYTES_MAX || self.session.memory.bytes() > IN_FLIGHT_BYTES_MAX {
                // A slow reader must not make long answers pile up.
                self.drain();
            } else if !lines.has_line_ready()
                || self.chunk.answers.len() >= CHUNK_LINES_MAX
                || self.chunk_bytes >= CHUNK_BYTES_MAX
            {
                self.send_chunk();
            }
        }
        self.send_chunk();
        Ok(())
    }

    fn submit(&mut self, number: u64, text: &str) -> Result<Answer> {
        self.chunk_bytes += text.len();
        self.reserve(cost::of_json(text.as_bytes())?)?;
        let line = table::parse(text).map_err(|error| match error {
            Error::InvalidArgument(cause) => Error::invalid(format!("line {number}: {cause}")),
            other => other,
        })?;
        match line {
            Line::Write(write) => {
                self.reserve_reply(&write.step.command)?;
                Ok(self.submit_write(write))
            }
            Line::Append { id, key, entry, condition } => {
                self.switch_to(Some(WriteKind::Append));
                Ok(Answer::Appending(self.writer(&id, key)?.write_if(key, entry, condition)))
            }
            Line::Query(query) => {
                self.switch_to(None);
                query(self.catalog, self.session, &mut |bytes| self.reserve(bytes))
            }
        }
    }

    /// Charges memory that the current line holds until it is printed.
    fn reserve(&mut self, bytes: usize) -> Result<()> {
        if self.session.memory.try_add(bytes).is_err() {
            // This frees all that the earlier lines hold, which other requests may be waiting for.
            self.drain();
            self.session.memory.add_blocking(bytes, MEMORY_WAIT_MAX)?;
        }
        self.line_cost += bytes;
        Ok(())
    }

    fn reserve_reply(&mut self, command: &Command) -> Result<()> {
        if self.record_sizes.len() >= TRACKED_STREAMS_MAX {
            self.drain();
            self.record_sizes = RecordSizes::default();
        }
        let record = self.record_sizes.of_reply(self.catalog, command);
        self.reserve(record.map_or(0, RecordSize::cost))
    }

    fn submit_write(&mut self, Write { step, idempotency_key }: Write) -> Answer {
        let command = &step.command;
        let is_drop = matches!(command, Command::DropStream { .. });
        self.switch_to(Some(if is_drop { WriteKind::Drop } else { WriteKind::Catalog }));
        if let Some(id) = command.stream() {
            if self.unfinished.contains(id) || self.unfinished.len() >= TRACKED_STREAMS_MAX {
                self.drain();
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
        let mut mutation = self.catalog.execute(step);
        if let Some(reason) = &self.session.common.reason {
            mutation = mutation.reason(reason);
        }
        if let Some(key) = idempotency_key {
            mutation = mutation.idempotency_key(key);
        }
        Answer::Writing(mutation.submit())
    }

    /// Returns a writer that can route `key`, and opens one if need be.
    fn writer(&mut self, id: &StreamIdentifier, key: RoutingKey) -> Result<&StreamWriter> {
        match self.writers.get(id) {
            Some(writer) if has_partition(writer, key) => return Ok(&self.writers[id]),
            // Another client may have grown the stream since the writer was opened.
            Some(_) => self.drain(),
            None if self.writers_bytes >= WRITERS_BYTES_MAX => {
                self.drain();
                self.writers.clear();
                self.session.memory.remove(mem::take(&mut self.writers_bytes));
            }
            None => {}
        }
        let writer = self
            .catalog
            .open_writer(id)
            .wait()
            .map_err(|it| explain_fence(self.catalog, id, it))?;
        // The writer holds its layout and outlives this line, so the charge moves off the line.
        let bytes = RecordSize::of_partitions(writer.layout().log_count()).bytes();
        self.reserve(bytes)?;
        self.line_cost -= bytes;
        self.writers_bytes += bytes;
        self.writers.insert(id.clone(), writer);
        Ok(&self.writers[id])
    }

    /// Waits for the writes in flight, unless they are of this kind. `None` stands for a query.
    fn switch_to(&mut self, kind: Option<WriteKind>) {
        if self.in_flight.is_some() && self.in_flight != kind {
            self.drain();
        }
        self.in_flight = kind;
    }

    /// Waits until every line so far is answered.
    fn drain(&mut self) {
        let (sender, printed) = bounded(0);
        self.chunk.printed = Some(sender);
        self.send_chunk();
        // This returns when the printer drops the sender.
        let _ = printed.recv();
        self.unfinished.clear();
    }

    fn send_chunk(&mut self) {
        self.chunk_bytes = 0;
        // This fails only if the printer has panicked, which the thread scope reports.
        let _ = self.printer.send(mem::take(&mut self.chunk));
    }
}

fn has_partition(writer: &StreamWriter, key: RoutingKey) -> bool {
    match key {
        RoutingKey::Partition(index) => writer.layout().log_of(index).is_ok(),
        _ => true,
    }
}
