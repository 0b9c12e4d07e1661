//! Reads event rows from a text file, in whichever format it is, from its start or a checkpoint.

use serde::{Deserialize, Serialize};
use streambook_text::decode_reader;

use super::{
    chunks::{Chunks, Format, Position},
    delimited::Delimited,
    detect::TextFormat,
    job::FileJob,
    json::Json,
    json_values::is_unfinished,
};
use crate::{error::FileError, input::Reader, scan::result::ScanResult, summary::blocks::Block};

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Parser {
    Delimited(Delimited),
    Json(Json),
}

/// The state of a scan after a file's last complete record.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    parser: Parser,
    position: Position,
    /// What the complete records gave, apart from their blocks.
    pub scan: ScanResult,
    /// How many of the file's blocks, from the first, hold the complete records. The others hold a
    /// last row without a line end, which may yet grow.
    pub block_count: usize,
    /// How many bytes followed the last complete record.
    pub tail_bytes: u64,
}

/// Reads a whole text. There is no checkpoint if more text could change its format.
pub(crate) fn read(
    reader: Reader,
    job: &FileJob,
) -> Result<(ScanResult, Option<Checkpoint>), FileError> {
    let mut chunks = Chunks::new(Box::new(decode_reader(reader)))?;
    let mut result = ScanResult::default();
    let parser = match TextFormat::detect(chunks.head())? {
        TextFormat::Json(framing) => match Json::detect(&mut chunks, framing, job)? {
            Some(json) => Parser::Json(json),
            None => {
                let is_half_written = is_unfinished(chunks.head().trim_ascii_start());
                return Ok((chunks.without_rows(is_half_written), None));
            }
        },
        TextFormat::Delimited => match Delimited::detect(&mut chunks, job)? {
            Some((delimited, titles)) => {
                result.skipped_lines = titles;
                Parser::Delimited(delimited)
            }
            None => return Ok((chunks.without_rows(false), None)),
        },
    };
    let is_format_final = !chunks.is_all_read();
    let (result, checkpoint) = scan(chunks, &parser, result, job);
    Ok((result, checkpoint.filter(|_| is_format_final)))
}

/// Reads the text after `checkpoint`, and returns the result for the whole file, whose blocks were
/// `blocks`.
pub(crate) fn resume(
    reader: Reader,
    checkpoint: &Checkpoint,
    blocks: &[Block],
    job: &FileJob,
) -> Result<(ScanResult, Option<Checkpoint>), FileError> {
    let mut result = checkpoint.scan.clone();
    result.blocks = blocks[..checkpoint.block_count].to_vec();
    Ok(scan(Chunks::at(reader, checkpoint.position)?, &checkpoint.parser, result, job))
}

fn scan(
    mut chunks: Chunks,
    parser: &Parser,
    mut result: ScanResult,
    job: &FileJob,
) -> (ScanResult, Option<Checkpoint>) {
    let format: &dyn Format = match parser {
        Parser::Delimited(delimited) => delimited,
        Parser::Json(json) => json,
    };
    chunks.read_records(format, job, &mut result);
    let checkpoint = result.snapshot().map(|scan| Checkpoint {
        parser: parser.clone(),
        position: chunks.position(),
        scan,
        block_count: result.blocks.len(),
        tail_bytes: chunks.head().len() as u64,
    });
    result.warnings.extend(format.layout().warnings.iter().cloned());
    chunks.read_tail(format, job, &mut result);
    (result, checkpoint)
}
