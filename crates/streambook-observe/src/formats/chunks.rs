//! Cuts text into chunks of whole records, for several threads to parse.

use std::io::{ErrorKind, Read};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{
    job::FileJob,
    line_ends::{count_lines, detect_line_end},
};
use crate::{
    error::FileError,
    input::Reader,
    layout::Layout,
    limits::RECORD_BYTES_MAX,
    parallel::on_threads,
    scan::{result::ScanResult, sink::RowSink},
    summary::feeds::FeedId,
    warning::{Warning, WarningKind},
};

/// A chunk is small enough to stay in a core's cache between the read and the parse.
const CHUNK_BYTES: usize = 256 * 1024;
/// A format is detected from this many bytes, if they hold enough records. It is less than a chunk,
/// because a file can be resumed only if it is longer than the bytes that gave its format.
pub(crate) const HEAD_BYTES: usize = 16 * 1024;

/// A text format whose layout is known.
pub(super) trait Format: Sync {
    fn layout(&self) -> &Layout;

    /// Returns the length of the complete records at the start of `text`.
    fn complete_length(&self, text: &[u8]) -> usize;

    /// Parses complete records, the first of which is on `line`.
    fn parse(&self, text: &[u8], line: u64, sink: &mut RowSink);

    /// Returns whether `tail`, which follows the last complete record, is a record that is still
    /// being written. `feeds` are those of the records before it.
    fn is_half_written(&self, tail: &[u8], feeds: &[FeedId], job: &FileJob) -> bool;
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Reading,
    Ended,
    /// A compressed stream ended before its trailer.
    Truncated,
    /// A read or a row failed, so the rest of the text is not read.
    Aborted,
}

/// The line on which some text starts.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Position {
    pub line: u64,
    line_end: u8,
}

/// A reader of text, and the text that it has read but not yet handed out.
pub(super) struct Chunks<'a> {
    reader: Reader<'a>,
    buffer: Vec<u8>,
    state: State,
    /// The line number of the first byte in the buffer.
    line: u64,
    line_end: u8,
}

impl<'a> Chunks<'a> {
    /// Starts at the beginning of a file.
    pub fn new(reader: Reader<'a>) -> Result<Self, FileError> {
        let mut chunks = Self::at(reader, Position { line: 1, line_end: b'\n' })?;
        if !chunks.buffer.contains(&b'\n') {
            chunks.extend_head()?;
        }
        chunks.line_end = detect_line_end(&chunks.buffer);
        Ok(chunks)
    }

    /// Starts between two records.
    pub fn at(reader: Reader<'a>, position: Position) -> Result<Self, FileError> {
        let Position { line, line_end } = position;
        let mut chunks = Self { reader, buffer: Vec::new(), state: State::Reading, line, line_end };
        chunks.fill(HEAD_BYTES)?;
        Ok(chunks)
    }

    /// Returns the position of the head.
    pub fn position(&self) -> Position {
        Position { line: self.line, line_end: self.line_end }
    }

    /// Makes the head as long as a chunk.
    pub fn extend_head(&mut self) -> Result<(), FileError> {
        self.fill(CHUNK_BYTES)
    }

    /// Returns the buffered start of the remaining text.
    pub fn head(&self) -> &[u8] {
        &self.buffer
    }

    pub fn line_end(&self) -> u8 {
        self.line_end
    }

    /// Returns whether the head is all of the remaining text.
    pub fn is_all_read(&self) -> bool {
        self.state != State::Reading
    }

    /// Reads until the head holds a complete record, and returns the length of all complete ones.
    pub fn fill_records(
        &mut self,
        complete_length: impl Fn(&[u8]) -> usize,
    ) -> Result<usize, FileError> {
        loop {
            let length = complete_length(&self.buffer);
            if length > 0 || self.is_all_read() {
                return Ok(length);
            }
            if self.buffer.len() > RECORD_BYTES_MAX {
                let what = "bytes in one line or record";
                let error =
                    FileError::limit(what, self.buffer.len() as u64, RECORD_BYTES_MAX as u64);
                return Err(error.at(self.line));
            }
            self.fill((2 * self.buffer.len()).clamp(CHUNK_BYTES, RECORD_BYTES_MAX + 1))?;
        }
    }

    /// Drops the first bytes of the head.
    pub fn skip(&mut self, length: usize) {
        self.line += count_lines(&self.buffer[..length], self.line_end);
        self.buffer.drain(..length);
    }

    /// Parses the remaining complete records, on several threads if there may be many. The head is
    /// then the text after the last of them.
    pub fn read_records(&mut self, format: &dyn Format, job: &FileJob, result: &mut ScanResult) {
        let threads = if self.is_all_read() { 1 } else { job.threads };
        let shared = Mutex::new(self);
        for part in on_threads(threads, || Self::parse_chunks(&shared, format, job)) {
            result.merge(part);
        }
    }

    /// Parses the text after the last complete record, unless it is still being written.
    pub fn read_tail(self, format: &dyn Format, job: &FileJob, result: &mut ScanResult) {
        if self.state == State::Aborted {
            return;
        }
        if self.state == State::Truncated
            || format.is_half_written(&self.buffer, &result.feeds, job)
        {
            result.warnings.push(self.half_written_warning());
        } else if !self.buffer.is_empty() {
            let mut sink = RowSink::new(job.context, format.layout());
            format.parse(&self.buffer, self.line, &mut sink);
            result.merge(sink.finish());
        }
    }

    /// Returns the result for a text that has no complete record.
    pub fn without_rows(&self, is_half_written: bool) -> ScanResult {
        let mut result = ScanResult::default();
        if is_half_written || self.state == State::Truncated {
            result.warnings.push(self.half_written_warning());
        }
        result
    }

    fn half_written_warning(&self) -> Warning {
        let blank =
            self.buffer.iter().take_while(|byte| byte.is_ascii_whitespace() || **byte == b',');
        let line = self.line + count_lines(&self.buffer[..blank.count()], self.line_end);
        let message = "the file is incomplete, as if still being written: any half-written last record is left out";
        Warning::new(WarningKind::HalfWritten, message).at(line)
    }

    fn parse_chunks(shared: &Mutex<&mut Self>, format: &dyn Format, job: &FileJob) -> ScanResult {
        let mut sink = RowSink::new(job.context, format.layout());
        let mut chunk = Vec::new();
        while !sink.should_stop() {
            let next = shared.lock().next(format, &mut chunk);
            match next {
                Ok(Some(line)) => format.parse(&chunk, line, &mut sink),
                Ok(None) => return sink.finish(),
                Err(error) => sink.result.fail(error),
            }
        }
        shared.lock().state = State::Aborted;
        sink.finish()
    }

    /// Puts the next records in `chunk`, and returns the line that they start on.
    fn next(&mut self, format: &dyn Format, chunk: &mut Vec<u8>) -> Result<Option<u64>, FileError> {
        if self.state == State::Aborted {
            return Ok(None);
        }
        self.fill(CHUNK_BYTES)?;
        let length = self.fill_records(|text| format.complete_length(text))?;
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

    /// Reads until the buffer holds `wanted` bytes, or the input ends.
    fn fill(&mut self, wanted: usize) -> Result<(), FileError> {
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
                    self.state = State::Truncated
                }
                Err(error) => {
                    self.state = State::Aborted;
                    outcome = Err(error.into());
                }
            }
        }
        self.buffer.truncate(length);
        outcome
    }
}
