//! A reader for each kind of file. Each feeds rows to sinks, and returns their tally.

mod chunks;
mod delimited;
mod json;
pub(crate) mod json_values;
pub(crate) mod parquet;
pub(crate) mod records;
mod table;

use self::chunks::Chunks;
use crate::{
    fault::Fault,
    file::Job,
    source::{Reader, Text, check_is_text},
    summary::Tally,
};

/// Reads CSV, TSV or JSON, whichever the text is.
pub(crate) fn read_text(reader: Reader, job: &Job) -> Result<Tally, Fault> {
    let chunks = Chunks::new(Box::new(Text::new(reader)))?;
    check_is_text(chunks.head())?;
    match json_values::Framing::of(chunks.head())? {
        Some(framing) => json::read(chunks, framing, job),
        None => delimited::read(chunks, job),
    }
}

/// The byte that lines are counted by: LF, unless the text has only CR.
pub(crate) fn line_end(head: &[u8]) -> u8 {
    if memchr::memchr(b'\n', head).is_none() && head.contains(&b'\r') { b'\r' } else { b'\n' }
}

pub(crate) fn count_lines(text: &[u8], line_end: u8) -> u64 {
    memchr::memchr_iter(line_end, text).count() as u64
}
