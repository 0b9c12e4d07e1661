//! Reads event rows from a text file, in whichever format it is.

use streambook_text::decode_reader;

use super::{chunks::Chunks, delimited, detect::TextFormat, job::FileJob, json};
use crate::{error::FileError, input::Reader, scan::result::ScanResult};

pub(crate) fn read(reader: Reader, job: &FileJob) -> Result<ScanResult, FileError> {
    let chunks = Chunks::new(Box::new(decode_reader(reader)))?;
    match TextFormat::detect(chunks.head())? {
        TextFormat::Json(framing) => json::read(chunks, framing, job),
        TextFormat::Delimited => delimited::read(chunks, job),
    }
}
