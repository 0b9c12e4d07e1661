//! Archives: a run of the log in one compressed file that notices any change to itself.
//!
//! A header is followed by blocks, and each of them ends in a seal that also covers the seal
//! before it. `docs/archives.md` has the layout.

mod header;
mod reader;
mod writer;

use streambook_model::limits::ENTRY_BYTES_MAX;

pub use self::{header::ArchiveHeader, reader::ArchiveReader, writer::write_archive};

/// A block ends once it holds this much. Damage costs a salvage the whole block.
const BLOCK_BYTES: usize = 256 * 1024;
/// The largest content of a block: almost full, then the largest entry, its length and the hash.
const CONTENT_BYTES_MAX: usize = BLOCK_BYTES + ENTRY_BYTES_MAX + 4 + 32;

type Seal = [u8; 32];

/// Covers the compressed bytes, since two different zstd frames can hold the same content.
fn seal_block(previous: &Seal, lengths: &[u8], frame: &[u8]) -> Seal {
    blake3::Hasher::new_keyed(previous).update(lengths).update(frame).finalize().into()
}
