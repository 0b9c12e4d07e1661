//! The size and the seal of a block, on which the reader and the writer agree.

use streambook_model::limits::ENTRY_BYTES_MAX;

/// A block ends once it holds this much. Damage costs a salvage the whole block.
pub(super) const BLOCK_BYTES: usize = 256 * 1024;
/// The largest content of a block: almost full, then the largest entry, its length and the hash.
pub(super) const CONTENT_BYTES_MAX: usize = BLOCK_BYTES + ENTRY_BYTES_MAX + 4 + 32;

pub(super) type Seal = [u8; 32];

/// Computes the seal of a block. It covers the compressed bytes, since two different zstd frames
/// can hold the same content.
pub(super) fn seal_block(previous: &Seal, lengths: &[u8], frame: &[u8]) -> Seal {
    blake3::Hasher::new_keyed(previous).update(lengths).update(frame).finalize().into()
}
