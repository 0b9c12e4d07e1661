//! Reads text from a file or a pipe, one line at a time.

use std::{
    fmt,
    io::{self, BufRead, BufReader, Read},
};

use streambook_model::{Error, Result};

use crate::decode::{IncrementalDecoder, MALFORMED, decode_utf8};

const BUFFER_BYTES: usize = 256 * 1024;
const LINE_BYTES_MAX_DEFAULT: usize = 16 * 1024 * 1024;

/// One line that is not blank.
#[derive(Debug)]
#[non_exhaustive]
pub struct Line<'a> {
    /// The line's number in the input, from 1.
    pub number: u64,
    /// The text without its line end, or an error if the line is too long or is not UTF-8.
    pub text: Result<&'a str>,
}

/// Reads lines of UTF-8, or of UTF-16 with a byte order mark, that end in LF, CRLF or CR.
///
/// It never waits for input beyond the line that it returns, and a bad line does not stop it.
pub struct LineReader {
    reader: BufReader<IncrementalDecoder<Box<dyn Read + Send>>>,
    line: Vec<u8>,
    line_bytes_max: usize,
    number: u64,
    /// The last line ended in CR, so an LF that follows belongs to it.
    is_after_cr: bool,
    /// The current line is too long. It is reported once, and the rest of it is dropped.
    is_too_long: bool,
}

impl fmt::Debug for LineReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LineReader").field("number", &self.number).finish_non_exhaustive()
    }
}

impl LineReader {
    /// Wraps `input`, without reading from it.
    pub fn new(input: impl Read + Send + 'static) -> Self {
        let input: Box<dyn Read + Send> = Box::new(input);
        let decoder = IncrementalDecoder::new(BufReader::with_capacity(BUFFER_BYTES, input));
        Self {
            reader: BufReader::with_capacity(BUFFER_BYTES, decoder),
            line: Vec::new(),
            line_bytes_max: LINE_BYTES_MAX_DEFAULT,
            number: 1,
            is_after_cr: false,
            is_too_long: false,
        }
    }

    /// Sets the length of the longest line, which is 16 MiB by default.
    pub fn with_line_bytes_max(self, line_bytes_max: usize) -> Self {
        Self { line_bytes_max, ..self }
    }

    /// Returns true if [`next_line`](Self::next_line) is sure not to wait for input.
    pub fn has_line_ready(&self) -> bool {
        let buffered = self.reader.buffer().trim_ascii_start();
        !self.is_too_long && memchr::memchr2(b'\n', b'\r', buffered).is_some()
    }

    /// Returns the next line that is not blank, or `None` at the end of the input.
    ///
    /// # Errors
    /// The input itself failed, so that no more can be read.
    pub fn next_line(&mut self) -> Result<Option<Line<'_>>> {
        loop {
            let number = self.number;
            let has_more = self
                .read_line()
                .map_err(|error| Error::invalid(format!("the input: cannot be read: {error}")))?;
            if self.is_too_long || !self.line.trim_ascii().is_empty() {
                return Ok(Some(Line { number, text: self.text(number) }));
            }
            if !has_more {
                return Ok(None);
            }
        }
    }

    /// Returns the text of the line that was just read.
    fn text(&self, number: u64) -> Result<&str> {
        if self.is_too_long {
            return Err(Error::LimitExceeded {
                what: format!("bytes in line {number}"),
                actual: self.line.len() as u64,
                limit: self.line_bytes_max as u64,
            });
        }
        let not_utf8 = || Error::invalid(format!("line {number} is not UTF-8"));
        // `decode_utf8` would refuse it too, but only after making a copy of the line.
        if self.line.contains(&MALFORMED) {
            return Err(not_utf8());
        }
        // In concatenated files, any line may start with a byte order mark.
        decode_utf8(&self.line).ok_or_else(not_utf8)
    }

    /// Reads until the line ends or is too long. Returns false at the end of the input.
    fn read_line(&mut self) -> io::Result<bool> {
        self.line.clear();
        // A long-lived reader must not keep the memory of its longest line.
        self.line.shrink_to(BUFFER_BYTES);
        loop {
            let buffered = match self.reader.fill_buf() {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                buffered => buffered?,
            };
            let Some(&first) = buffered.first() else {
                self.is_too_long = false;
                return Ok(false);
            };
            let completes_crlf = self.is_after_cr && first == b'\n';
            self.is_after_cr = false;
            if completes_crlf {
                self.reader.consume(1);
                continue;
            }
            let end = memchr::memchr2(b'\n', b'\r', buffered);
            let length = end.unwrap_or(buffered.len());
            if !self.is_too_long {
                self.line.extend_from_slice(&buffered[..length]);
            }
            if self.line.len() > self.line_bytes_max {
                self.is_too_long = true;
                self.reader.consume(length);
                return Ok(true);
            }
            if end.is_none() {
                self.reader.consume(length);
                continue;
            }
            self.is_after_cr = buffered[length] == b'\r';
            self.reader.consume(length + 1);
            self.number += 1;
            self.is_too_long = false;
            return Ok(true);
        }
    }
}
