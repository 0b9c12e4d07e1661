//! Tells JSON from delimited text by the start of a file, and refuses binary files.

use super::json_values::Framing;
use crate::error::FileError;

pub(crate) enum TextFormat {
    Json(Framing),
    Delimited,
}

impl TextFormat {
    pub fn detect(head: &[u8]) -> Result<Self, FileError> {
        if is_binary(head) {
            return Err(FileError::new(
                "it is not text, or another supported format; if it is meant to be text, save it as \
                 UTF-8, or as UTF-16 with a byte-order mark",
            ));
        }
        let comment_bytes = leading_comment_bytes(head);
        match Framing::detect(&head[comment_bytes..]) {
            None => Ok(Self::Delimited),
            Some(framing) if comment_bytes == 0 => Ok(Self::Json(framing)),
            Some(_) => Err(FileError::new("JSON allows no comment or code fence; remove it").at(1)),
        }
    }
}

/// Any bytes can be split at commas, so without this a binary file would get a puzzling error.
fn is_binary(head: &[u8]) -> bool {
    let start = &head[..head.len().min(512)];
    let controls = start.iter().filter(|byte| matches!(byte, 0..=8 | 14..=26 | 28..=31)).count();
    controls > 2 && controls > start.len() / 20
}

fn leading_comment_bytes(head: &[u8]) -> usize {
    let is_comment =
        |line: &&[u8]| [&b"//"[..], b"```", b"# "].iter().any(|it| line.starts_with(it));
    head.split_inclusive(|byte| *byte == b'\n').take_while(is_comment).map(<[u8]>::len).sum()
}
