//! Text from a file or a pipe, one line at a time.

use std::{
    fmt,
    io::{self, BufRead, BufReader, Read},
};

use streambook_model::{Error, Result};

use crate::{Input, fault::Fault, limits::RECORD_BYTES_MAX, source};

const BUFFER_BYTES: usize = 256 * 1024;

/// One line that is not blank.
#[derive(Debug)]
#[non_exhaustive]
pub struct Line<'a> {
    /// Its number in the input, from 1.
    pub number: u64,
    /// Its text without the line end, or why it has none: it is too long, or is not UTF-8.
    pub text: Result<&'a str>,
}

/// Reads lines of UTF-8, or of UTF-16 with a byte-order mark, that end in LF, CRLF or CR.
///
/// It never waits for input beyond the line that it returns, and a bad line does not stop it.
pub struct LineReader {
    name: String,
    reader: BufReader<Box<dyn Read + Send>>,
    line: Vec<u8>,
    line_bytes_max: usize,
    number: u64,
    /// The last line ended in CR, so an LF that follows belongs to it.
    after_cr: bool,
    /// The rest of this line is to be dropped: it was reported as too long.
    overlong: bool,
}

impl fmt::Debug for LineReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LineReader").field("name", &self.name).finish_non_exhaustive()
    }
}

impl LineReader {
    /// Opens a file or standard input, without reading from it.
    ///
    /// # Errors
    /// The file cannot be opened.
    pub fn open(input: &Input) -> Result<Self> {
        let name = input.to_string();
        match source::open(input) {
            Ok(reader) => Ok(Self { name, ..Self::new(reader) }),
            Err(error) => Err(Fault::from(error).in_file(&name)),
        }
    }

    /// Reads from anything.
    pub fn new(reader: impl Read + Send + 'static) -> Self {
        let reader = Box::new(source::Text::new(reader));
        Self {
            name: "the input".to_owned(),
            reader: BufReader::with_capacity(BUFFER_BYTES, reader),
            line: Vec::new(),
            line_bytes_max: RECORD_BYTES_MAX,
            number: 1,
            after_cr: false,
            overlong: false,
        }
    }

    /// Sets the longest line, which is [`RECORD_BYTES_MAX`] by default.
    pub fn with_line_bytes_max(self, line_bytes_max: usize) -> Self {
        Self { line_bytes_max, ..self }
    }

    /// True if [`next_line`](Self::next_line) is sure not to wait for input.
    pub fn has_line_ready(&self) -> bool {
        let buffered = self.reader.buffer().trim_ascii_start();
        !self.overlong && memchr::memchr2(b'\n', b'\r', buffered).is_some()
    }

    /// The next line that is not blank, or `None` at the end.
    ///
    /// # Errors
    /// The input itself failed, so that no more can be read.
    pub fn next_line(&mut self) -> Result<Option<Line<'_>>> {
        let number = loop {
            let number = self.number;
            let more = self.read_line().map_err(|it| Fault::from(it).in_file(&self.name))?;
            if self.overlong || !self.line.trim_ascii().is_empty() {
                break number;
            } else if !more {
                return Ok(None);
            }
        };
        let text = if self.overlong {
            let (actual, limit) = (self.line.len() as u64, self.line_bytes_max as u64);
            Err(Error::LimitExceeded { what: format!("bytes in line {number}"), actual, limit })
        } else {
            // Files that were joined keep a byte-order mark each.
            let text = str::from_utf8(&self.line).map(|it| it.trim_start_matches('\u{feff}'));
            text.map_err(|_| Error::invalid(format!("line {number} is not UTF-8")))
        };
        Ok(Some(Line { number, text }))
    }

    /// Reads to the end of the line, or until it is too long. False at the end of the input.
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
                self.overlong = false;
                return Ok(false);
            };
            if std::mem::take(&mut self.after_cr) && first == b'\n' {
                self.reader.consume(1);
                continue;
            }
            let end = memchr::memchr2(b'\n', b'\r', buffered);
            let length = end.unwrap_or(buffered.len());
            if !self.overlong {
                self.line.extend_from_slice(&buffered[..length]);
            }
            if self.line.len() > self.line_bytes_max {
                self.overlong = true;
                self.reader.consume(length);
                return Ok(true);
            }
            self.after_cr = buffered.get(length) == Some(&b'\r');
            self.reader.consume(length + usize::from(end.is_some()));
            if end.is_some() {
                self.number += 1;
                self.overlong = false;
                return Ok(true);
            }
        }
    }
}
