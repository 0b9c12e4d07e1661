//! Archives: a range of the log in one compressed file, in which any change is detected.
//!
//! A header is followed by blocks. Each of them ends in a seal, which is a hash that also covers
//! the seal before it. `docs/reference/format.md` has the layout.

mod block;
mod header;
mod reader;
mod writer;

pub(crate) use self::writer::encode_archive;
pub use self::{header::ArchiveHeader, reader::ArchiveReader, writer::write_archive};
