//! Holds the result of a listing, which may be too long for memory.

use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};

use serde::Serialize;
use streambook::{Error, Listing, Result};
use tempfile::SpooledTempFile;

use super::limits::CHUNK_BYTES_MAX;
use crate::json;

/// Items in JSON, one on each line. All are read before any is printed, so that a fault is an error
/// rather than half a result, and a slow reader keeps no snapshot open.
pub struct Spool {
    lines: SpooledTempFile,
    pub bytes: usize,
}

impl Spool {
    pub fn from_listing<T: Serialize>(listing: Listing<T>, show_secrets: bool) -> Result<Self> {
        let mut lines = BufWriter::new(SpooledTempFile::new(CHUNK_BYTES_MAX));
        let mut bytes = 0;
        for item in listing {
            let line = json::print(&serde_json::json!(item?), show_secrets) + "\n";
            bytes += line.len();
            lines.write_all(line.as_bytes()).map_err(failed)?;
        }
        let mut lines = lines.into_inner().map_err(|it| failed(it.into_error()))?;
        lines.rewind().map_err(failed)?;
        Ok(Self { lines, bytes })
    }

    pub fn items(self) -> impl Iterator<Item = Result<String>> {
        BufReader::new(self.lines).lines().map(|line| line.map_err(failed))
    }
}

fn failed(cause: io::Error) -> Error {
    Error::io_from("keep a listing in a temporary file", cause)
}
