//! Splits delimited text into records and cells, in place.
//!
//! The `csv` crate copies every byte through a state machine, and cannot say where a chunk may be
//! cut or that a quote was never closed. This parser looks at 64 bytes at a time and copies
//! nothing. A test checks that the two give the same answers.

use std::{borrow::Cow, cmp::Reverse, ops::Range};

use memchr::{memchr, memchr2, memrchr2};
use serde::{Deserialize, Serialize};

use super::line_ends::{count_lines, detect_line_end};
use crate::{limits::COLUMNS_MAX, options::values::Delimiter};

/// This many records are sampled to find a file's delimiter and header.
pub(crate) const SAMPLE_RECORDS: usize = 40;
/// This many bytes are searched at once. Most records fit, so they all take the same branches.
const WINDOW_BYTES: usize = 64;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Dialect {
    pub delimiter: u8,
    pub line_end: u8,
}

impl Dialect {
    /// Returns the dialect, and the length of Excel's `sep=;` line if the text starts with one.
    pub fn detect(head: &[u8], given: Option<Delimiter>) -> (Self, usize) {
        let line_end = detect_line_end(head);
        let (declared, length) = match head {
            [b's', b'e', b'p', b'=', delimiter @ ..0x80, b'\r' | b'\n', ..] => {
                (Some(*delimiter), 5)
            }
            _ => (None, 0),
        };
        let most_consistent = || {
            let present = b"\t;,|".iter().copied().filter(|it| memchr(*it, head).is_some());
            present.min_by_key(|&delimiter| {
                Reverse(Self { delimiter, line_end }.consistent_records(head))
            })
        };
        let delimiter = given.map(|it| it.0).or(declared).or_else(most_consistent).unwrap_or(b',');
        (Self { delimiter, line_end }, length)
    }

    /// Returns whether a whole sample of records ends within `head`.
    pub fn holds_sample(self, head: &[u8]) -> bool {
        let mut records = Records::new(head, 1, self);
        let mut count = 0;
        while count <= SAMPLE_RECORDS && records.advance() {
            count += usize::from(!records.is_blank() && !records.is_comment());
        }
        count > SAMPLE_RECORDS
    }

    /// Counts the first records that this dialect splits into the same number of fields, above one.
    /// A wrong delimiter also leaves quotes in the middle of fields, so such records do not count.
    fn consistent_records(self, head: &[u8]) -> usize {
        let mut records = Records::new(head, 1, self);
        let mut widths = Vec::new();
        while widths.len() < SAMPLE_RECORDS && records.advance() {
            if !records.is_blank() && !records.is_comment() {
                widths.push(if records.has_stray_quote() { 0 } else { records.width() });
            }
        }
        most_common(widths.into_iter().filter(|width| *width > 1)).1
    }

    /// Returns the length of the records at the start of `text` that have a line end outside
    /// quotes.
    pub fn complete_length(self, text: &[u8]) -> usize {
        let mut complete = 0;
        let mut at = 0;
        loop {
            let quote = memchr(b'"', &text[at..]).map_or(text.len(), |found| at + found);
            if let Some(end) = memrchr2(b'\n', b'\r', &text[at..quote]) {
                complete = at + end + 1;
            }
            if quote == text.len() {
                return complete;
            }
            at = quote + 1;
            if self.opens_field(text, quote) {
                let Some(closing) = closing_quote(text, quote) else { return complete };
                at = closing + 1;
            }
        }
    }

    /// Returns whether the quote at this offset starts a field. Elsewhere a quote is an ordinary
    /// character.
    fn opens_field(self, text: &[u8], quote: usize) -> bool {
        let before = text[..quote].iter().rfind(|byte| **byte != b' ' || self.delimiter == b' ');
        before.is_none_or(|byte| [self.delimiter, b'\n', b'\r'].contains(byte))
    }
}

/// Returns the most common value and how often it occurs. On a tie, the greater value wins.
pub(crate) fn most_common(values: impl Iterator<Item = usize>) -> (usize, usize) {
    let mut values: Vec<_> = values.collect();
    values.sort_unstable();
    let runs = values.chunk_by(|a, b| a == b).map(|run| (run[0], run.len()));
    runs.max_by_key(|(_, count)| *count).unwrap_or_default()
}

fn closing_quote(text: &[u8], opening: usize) -> Option<usize> {
    let mut at = opening + 1;
    loop {
        at += memchr(b'"', &text[at..])?;
        if text.get(at + 1) != Some(&b'"') {
            return Some(at);
        }
        at += 2;
    }
}

/// A cursor over records. It skips empty lines.
pub(crate) struct Records<'a> {
    text: &'a [u8],
    dialect: Dialect,
    /// The offset of each field of the current record, and the offset that one more would have.
    starts: Vec<usize>,
    next: usize,
    next_line: u64,
    /// The line on which the current record starts.
    pub line: u64,
    /// What is wrong with the current record, if it is malformed.
    pub error: Option<&'static str>,
}

impl<'a> Records<'a> {
    pub fn new(text: &'a [u8], line: u64, dialect: Dialect) -> Self {
        Self {
            text,
            dialect,
            starts: Vec::with_capacity(32),
            next: 0,
            next_line: line,
            line,
            error: None,
        }
    }

    /// Moves to the next record, if there is one.
    #[inline(always)]
    pub fn advance(&mut self) -> bool {
        while let Some(&byte @ (b'\n' | b'\r')) = self.text.get(self.next) {
            self.next_line += u64::from(byte == self.dialect.line_end);
            self.next += 1;
        }
        if self.next >= self.text.len() {
            return false;
        }
        self.line = self.next_line;
        self.error = None;
        self.starts.clear();
        self.starts.push(self.next);
        self.next = self.split();
        self.starts.push(self.next + 1);
        if self.width() > COLUMNS_MAX {
            self.error = Some("the row has more than 16,384 fields");
        }
        true
    }

    /// Records where the fields start, and returns where the record ends.
    #[inline(always)]
    fn split(&mut self) -> usize {
        let text = self.text;
        let delimiter = self.dialect.delimiter;
        let mut at = self.next;
        'windows: while at < text.len() {
            let mut special_bytes = special_bytes(&text[at..], delimiter);
            while special_bytes != 0 {
                let found = at + special_bytes.trailing_zeros() as usize;
                special_bytes &= special_bytes - 1;
                match text[found] {
                    byte if byte == delimiter => self.starts.push(found + 1),
                    b'\n' | b'\r' => return found,
                    b'"' if self.dialect.opens_field(text, found) => {
                        let end = self.skip_quoted(found);
                        if end >= at + WINDOW_BYTES {
                            at = end;
                            continue 'windows;
                        }
                        special_bytes &= u64::MAX << (end - at);
                    }
                    _ => {}
                }
            }
            at += WINDOW_BYTES;
            if self.starts.len() > COLUMNS_MAX {
                // The row will be refused, so its other fields need no memory.
                return memchr2(b'\n', b'\r', &text[at.min(text.len())..])
                    .map_or(text.len(), |end| at + end);
            }
        }
        text.len()
    }

    /// Returns where the quoted text ends.
    fn skip_quoted(&mut self, opening: usize) -> usize {
        let Some(closing) = closing_quote(self.text, opening) else {
            self.error = Some("a quote is never closed");
            return self.text.len();
        };
        let inside = &self.text[opening..closing];
        if inside.iter().any(|byte| matches!(byte, b'\n' | b'\r')) {
            self.next_line += count_lines(inside, self.dialect.line_end);
            // Two stray quotes would otherwise hide all rows between them.
            let after = self.text[closing + 1..].iter().find(|byte| **byte != b' ');
            if after.is_some_and(|byte| ![self.dialect.delimiter, b'\n', b'\r'].contains(byte)) {
                self.error = Some("a stray quote swallows the lines after it");
            }
        }
        closing + 1
    }

    /// Returns the number of fields in the record.
    #[inline]
    pub fn width(&self) -> usize {
        self.starts.len() - 1
    }

    /// Returns the record's offset in the text.
    pub fn start(&self) -> usize {
        self.starts[0]
    }

    /// Returns the whole record, as written.
    pub fn text(&self) -> &'a [u8] {
        &self.text[self.start()..self.next]
    }

    /// Returns a range of fields as written, as far as the record has them.
    #[inline]
    pub fn span(&self, fields: &Range<usize>) -> &'a [u8] {
        let [start, next] = [fields.start, fields.end].map(|it| self.starts[it.min(self.width())]);
        self.text.get(start..next.saturating_sub(1)).unwrap_or_default()
    }

    /// Returns a field without its quotes and the spaces around it. A missing field is empty.
    #[inline(always)]
    pub fn cell(&self, index: usize) -> Cow<'a, [u8]> {
        let Some(&[start, next]) = self.starts.get(index..index + 2) else {
            return Cow::Borrowed(&[]);
        };
        match self.text[start..next - 1].trim_ascii() {
            [b'"', inside @ .., b'"'] if inside.contains(&b'"') => {
                Cow::Owned(unescaped(inside.trim_ascii()))
            }
            [b'"', inside @ .., b'"'] => Cow::Borrowed(inside.trim_ascii()),
            plain => Cow::Borrowed(plain),
        }
    }

    pub fn cells(&self) -> impl Iterator<Item = Cow<'a, [u8]>> {
        (0..self.width()).map(|index| self.cell(index))
    }

    fn has_stray_quote(&self) -> bool {
        let mut fields = self.starts.windows(2).map(|it| self.text[it[0]..it[1] - 1].trim_ascii());
        self.error.is_some()
            || fields.any(|field| field.contains(&b'"') && !matches!(field, [b'"', .., b'"']))
    }

    pub fn is_blank(&self) -> bool {
        // DOS ends a text file with control-Z.
        self.cells().all(|cell| matches!(*cell, [] | [0x1a]))
    }

    /// Returns whether this is a comment or the fence of a Markdown code block. `#N/A,1` is a row.
    pub fn is_comment(&self) -> bool {
        let text = self.text();
        text.starts_with(b"# ")
            || text.starts_with(b"```")
            || (text.starts_with(b"#") && self.width() == 1)
    }
}

/// Replaces each pair of quotes with one quote.
#[cold]
fn unescaped(inside: &[u8]) -> Vec<u8> {
    let mut text = Vec::with_capacity(inside.len());
    let mut is_after_quote = false;
    for &byte in inside {
        let is_second_quote = is_after_quote && byte == b'"';
        if !is_second_quote {
            text.push(byte);
        }
        is_after_quote = byte == b'"' && !is_second_quote;
    }
    text
}

/// Returns a bit for each of the next [`WINDOW_BYTES`] bytes. It is set if the byte is the delimiter
/// or is no greater than `"`, which covers quotes and line ends.
#[inline(always)]
fn special_bytes(text: &[u8], delimiter: u8) -> u64 {
    let window = text.first_chunk().copied().unwrap_or_else(|| {
        let mut padded = [0xff; WINDOW_BYTES];
        padded[..text.len()].copy_from_slice(text);
        padded
    });
    let mut flags = [0; WINDOW_BYTES];
    for (flag, byte) in flags.iter_mut().zip(window) {
        *flag = u8::from(byte == delimiter || byte <= b'"');
    }
    let mut mask = 0;
    for eight in flags.as_chunks().0.iter().rev() {
        // The product has the lowest bits of eight bytes side by side in its top byte.
        let bits = u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56;
        mask = (mask << 8) | bits;
    }
    mask
}
