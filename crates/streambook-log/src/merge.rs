//! When to merge a series of small pieces, such as segments, that grows at its end.

/// A merge takes at least this many pieces.
const PIECES_MIN: usize = 8;
/// A merge is at least this many times larger than its first piece, so no byte is rewritten often.
const GROWTH_MIN: u64 = 4;

/// Returns where the last pieces start that should be merged, given the size of each.
pub fn merge_start(sizes: &[u64]) -> Option<usize> {
    (0..=sizes.len().checked_sub(PIECES_MIN)?).find(|&start| {
        // Only the first counts, or one large piece would shield any number of small ones before it.
        sizes[start].saturating_mul(GROWTH_MIN) <= sizes[start..].iter().sum()
    })
}
