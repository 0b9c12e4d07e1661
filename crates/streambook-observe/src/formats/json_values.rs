//! Finds the records of JSON text without parsing them, so that it can be cut into chunks.

use std::{borrow::Cow, fmt, ops::Range};

use memchr::{memchr2, memmem, memrchr2};
use serde::{
    Deserialize, Serialize,
    de::{Deserializer, MapAccess, SeqAccess, Visitor},
};
use serde_json::value::RawValue;
use streambook_text::printable;

use super::line_ends::count_lines;

/// U+FEFF is white space between records, as in JavaScript. Concatenated files have it there.
const ZERO_WIDTH_NO_BREAK_SPACE: &[u8] = "\u{feff}".as_bytes();

/// How records follow one another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Framing {
    /// Each line holds one record.
    Lines,
    /// Each record spans several lines, as `jq` prints them.
    Sequence,
    /// The records are the items of an array.
    Array,
}

impl Framing {
    /// Returns the framing of the text that starts with `head`, or `None` if it is not JSON.
    pub fn detect(head: &[u8]) -> Option<Self> {
        let (first, rest) = head.trim_ascii_start().split_first()?;
        let ends_its_line =
            rest.iter().find(|byte| **byte != b' ').is_some_and(|it| b"\r\n".contains(it));
        match (first, rest.trim_ascii_start().first()) {
            (b'[', None | Some(b'{' | b'[' | b']')) => Some(Self::Array),
            (b'{', _) | (b'[', Some(b'"' | b'-' | b'0'..=b'9')) => {
                Some(if ends_its_line { Self::Sequence } else { Self::Lines })
            }
            _ => None,
        }
    }

    /// Returns how many bytes come before the first record.
    pub fn prefix_length(self, head: &[u8]) -> usize {
        if self == Self::Array { head.len() - head.trim_ascii_start().len() + 1 } else { 0 }
    }

    /// Returns the length of the complete records at the start of `text`.
    pub fn complete_length(self, text: &[u8]) -> usize {
        if self == Self::Lines {
            return memrchr2(b'\n', b'\r', text).map_or(0, |end| end + 1);
        }
        let mut length = 0;
        while let Some((range, true)) = self.next_record(text, length) {
            length = range.end;
        }
        length
    }

    /// Returns each record with its line, given the line that `text` starts on. The last record may
    /// be incomplete.
    pub fn records(
        self,
        text: &[u8],
        mut line: u64,
        line_end: u8,
    ) -> impl Iterator<Item = (u64, &[u8])> {
        let mut previous = 0..0;
        std::iter::from_fn(move || {
            let (range, _) = self.next_record(text, previous.end)?;
            let uncounted = if self == Self::Lines { previous.end } else { previous.start };
            line += count_lines(&text[uncounted..range.start], line_end);
            previous = range.clone();
            Some((line, &text[range]))
        })
    }

    /// Returns the range of the first record at or after `from`, and whether it is complete.
    fn next_record(self, text: &[u8], from: usize) -> Option<(Range<usize>, bool)> {
        let mut start = from;
        let mut is_closed = false;
        loop {
            match text.get(start)? {
                b',' if self != Self::Lines => {}
                // A file may hold one array after another.
                b']' if self == Self::Array && !is_closed => is_closed = true,
                b'[' if is_closed => is_closed = false,
                b' ' | b'\t' | b'\r' | b'\n' => {}
                byte if ZERO_WIDTH_NO_BREAK_SPACE.contains(byte) => {}
                _ => break,
            }
            start += 1;
        }
        let length = match (self, text[start]) {
            (Self::Sequence | Self::Array, b'{' | b'[') => container_length(&text[start..]),
            _ => memchr2(b'\n', b'\r', &text[start..]),
        };
        Some((start..length.map_or(text.len(), |length| start + length), length.is_some()))
    }
}

/// Returns the length of the object or array that `text` starts with, or `None` if it is not
/// closed.
fn container_length(text: &[u8]) -> Option<usize> {
    let mut depth = 0_usize;
    let mut at = 0;
    loop {
        match text.get(at)? {
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth == 1 => return Some(at + 1),
            b'}' | b']' => depth -= 1,
            b'"' => loop {
                at += 1 + memchr2(b'"', b'\\', text.get(at + 1..)?)?;
                if text[at] == b'"' {
                    break;
                }
                at += 1;
            },
            _ => {}
        }
        at += 1;
    }
}

/// Returns whether `record` opens an object or an array, and does not close it.
pub(crate) fn is_unfinished(record: &[u8]) -> bool {
    matches!(record, [b'{' | b'[', ..]) && container_length(record).is_none()
}

/// Replaces the `NaN` and `Infinity` that Python writes, and JSON lacks, with empty strings. They
/// are padded to the same length, so that offsets stay valid.
pub(crate) fn without_non_finite(text: &[u8]) -> Cow<'_, [u8]> {
    const WORDS: [&[u8]; 3] = [b"NaN", b"Infinity", b"-Infinity"];
    if WORDS[..2].iter().all(|word| memmem::find(text, word).is_none()) {
        return text.into();
    }
    let mut text = text.to_vec();
    let mut at = 0;
    let mut in_string = false;
    while let Some(byte) = text.get(at) {
        match byte {
            b'"' => in_string = !in_string,
            b'\n' => in_string = false,
            b'\\' => at += 1,
            b'N' | b'I' | b'-' if !in_string => {
                if let Some(word) = WORDS.iter().find(|word| text[at..].starts_with(word)) {
                    text[at..at + word.len()].copy_from_slice(&b"\"\"       "[..word.len()]);
                    at += 1;
                }
            }
            _ => {}
        }
        at += 1;
    }
    text.into()
}

pub(crate) fn describe_error(error: &serde_json::Error) -> String {
    let message = error.to_string();
    let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
    format!("the record is not a valid JSON object or array: {}", printable(cause))
}

/// Returns a value as text: a string without its quotes, `null` as empty, and any other as written.
pub(crate) fn cell(value: &RawValue) -> Cow<'_, str> {
    let text = value.get();
    match text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(inside) if inside.contains('\\') => {
            serde_json::from_str::<String>(text).unwrap_or_default().into()
        }
        Some(inside) => inside.trim_ascii().into(),
        None if text == "null" => "".into(),
        None => text.into(),
    }
}

/// The members of an object, or the unnamed items of an array, in the order written.
pub(crate) struct Members<'a>(pub Vec<(Option<String>, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Members(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a record")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((name, value)) = map.next_entry()? {
            self.0.push((Some(name), value));
        }
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(value) = items.next_element()? {
            self.0.push((None, value));
        }
        Ok(self)
    }
}
