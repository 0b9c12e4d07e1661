//! Cuts text into chunks of whole records, for several threads to parse.

use std::io::{ErrorKind, Read};

use parking_lot::Mutex;

use super::{count_lines, line_end};
use crate::{
    Warning, WarningKind,
    fault::Fault,
    file::Job,
    layout::Layout,
    limits::RECORD_BYTES_MAX,
    parallel::on_threads,
    source::Reader,
    summary::{FeedId, Sink, Tally},
};

/// Small enough to stay in a core's cache between the read and the parse.
const CHUNK_BYTES: usize = 256 * 1024;

/// A text format whose layout is known.
pub(super) trait Format: Sync {
    fn layout(&self) -> &Layout;

    /// How many bytes at the start of `text` are records that have certainly ended.
    fn whole_records(&self, text: &[u8]) -> usize;

    /// Parses whole records, the first of which is on `line`.
    fn parse(&self, text: &[u8], line: u64, sink: &mut Sink);

    /// Whether what follows the last certain record is a record that is still being written.
    fn is_half_written(&self, tail: &[u8], feeds: &[FeedId], job: &Job) -> bool;
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Reading,
    Ended,
    /// A compressed stream stopped short of its end.
    CutOff,
    Stopped,
}

pub(super) struct Chunks<'a> {
    reader: Reader<'a>,
    buffer: Vec<u8>,
    state: State,
    /// Of the first byte in the buffer.
    line: u64,
    line_end: u8,
}

impl<'a> Chunks<'a> {
    pub fn new(reader: Reader<'a>) -> Result<Self, Fault> {
        let mut chunks =
            Self { reader, buffer: Vec::new(), state: State::Reading, line: 1, line_end: b'\n' };
        chunks.fill(CHUNK_BYTES)?;
        chunks.line_end = line_end(&chunks.buffer);
        Ok(chunks)
    }

    /// The start of the text that is left.
    pub fn head(&self) -> &[u8] {
        &self.buffer
    }

    pub fn line_end(&self) -> u8 {
        self.line_end
    }

    /// Whether the head is all that is left.
    pub fn is_all_read(&self) -> bool {
        self.state != State::Reading
    }

    /// Reads until the head holds a whole record, and returns the length of all whole ones.
    pub fn fill_records(&mut self, whole_records: impl Fn(&[u8]) -> usize) -> Result<usize, Fault> {
        self.fill(CHUNK_BYTES)?;
        loop {
            let length = whole_records(&self.buffer);
            if length > 0 || self.is_all_read() {
                return Ok(length);
            } else if self.buffer.len() > RECORD_BYTES_MAX {
                let (actual, limit) = (self.buffer.len() as u64, RECORD_BYTES_MAX as u64);
                return Err(
                    Fault::limit("bytes in one line or record", actual, limit).at(self.line)
                );
            }
            self.fill((2 * self.buffer.len()).min(RECORD_BYTES_MAX + 1))?;
        }
    }

    /// Drops the first bytes of the head.
    pub fn skip(&mut self, length: usize) {
        self.line += count_lines(&self.buffer[..length], self.line_end);
        self.buffer.drain(..length);
    }

    /// Parses all that is left.
    pub fn read(self, format: &impl Format, job: &Job) -> Tally {
        let threads = if self.is_all_read() { 1 } else { job.threads };
        let shared = Mutex::new(self);
        let mut tally = Tally::default();
        for part in on_threads(threads, || Self::parse_chunks(&shared, format, job)) {
            tally.merge(part);
        }
        tally.warnings.extend(format.layout().warnings.iter().cloned());
        let rest = shared.into_inner();
        if rest.state == State::Stopped {
            return tally;
        }
        if rest.state == State::CutOff || format.is_half_written(&rest.buffer, &tally.feeds, job) {
            tally.warnings.push(rest.half_written());
        } else if !rest.buffer.is_empty() {
            let mut sink = Sink::new(job.context, format.layout());
            format.parse(&rest.buffer, rest.line, &mut sink);
            tally.merge(sink.finish());
        }
        tally
    }

    /// The tally of a text in which no record has been finished.
    pub fn without_rows(&self, is_half_written: bool) -> Tally {
        let mut tally = Tally::default();
        if is_half_written || self.state == State::CutOff {
            tally.warnings.push(self.half_written());
        }
        tally
    }

    fn half_written(&self) -> Warning {
        let blank =
            self.buffer.iter().take_while(|byte| byte.is_ascii_whitespace() || **byte == b',');
        let line = self.line + count_lines(&self.buffer[..blank.count()], self.line_end);
        let message = "the file is incomplete, as if still being written: any half-written last record is left out";
        Warning::new(WarningKind::HalfWritten, message).at(line)
    }

    fn parse_chunks(shared: &Mutex<Self>, format: &impl Format, job: &Job) -> Tally {
        let mut sink = Sink::new(job.context, format.layout());
        let mut chunk = Vec::new();
        while !sink.should_stop() {
            let next = shared.lock().next(format, &mut chunk);
            match next {
                Ok(Some(line)) => format.parse(&chunk, line, &mut sink),
                Ok(None) => return sink.finish(),
                Err(fault) => sink.tally.fail(fault),
            }
        }
        shared.lock().state = State::Stopped;
        sink.finish()
    }

    /// Puts the next records in `chunk`, and returns the line that they start on.
    fn next(&mut self, format: &impl Format, chunk: &mut Vec<u8>) -> Result<Option<u64>, Fault> {
        if self.state == State::Stopped {
            return Ok(None);
        }
        let length = self.fill_records(|text| format.whole_records(text))?;
        if length == 0 {
            return Ok(None);
        }
        std::mem::swap(&mut self.buffer, chunk);
        self.buffer.clear();
        self.buffer.extend_from_slice(&chunk[length..]);
        chunk.truncate(length);
        let line = self.line;
        self.line += count_lines(chunk, self.line_end);
        Ok(Some(line))
    }

    fn fill(&mut self, wanted: usize) -> Result<(), Fault> {
        let mut length = self.buffer.len();
        if self.is_all_read() || length >= wanted {
            return Ok(());
        }
        self.buffer.resize(wanted, 0);
        let mut outcome = Ok(());
        while length < wanted && self.state == State::Reading {
            match self.reader.read(&mut self.buffer[length..]) {
                Ok(0) => self.state = State::Ended,
                Ok(read) => length += read,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                    self.state = State::CutOff
                }
                Err(error) => (self.state, outcome) = (State::Stopped, Err(error.into())),
            }
        }
        self.buffer.truncate(length);
        outcome
    }
}
