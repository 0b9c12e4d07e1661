//! Merges a feed's blocks in time order.

use std::{cmp::Reverse, collections::BinaryHeap, io};

use super::blocks::{Block, BlockStore, next_gap};

/// A position in a block that is being merged. Cursors are ordered by their current time.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct BlockCursor {
    time_ms: u64,
    /// The block's number. It is unique, so a comparison never reaches the later fields.
    number: usize,
    offset: usize,
    packed: Box<[u8]>,
}

/// Passes each gap between neighbouring times to `on_gap`, and returns the last time. A block is
/// read only once the merge reaches its first time.
pub(super) fn merge(
    mut blocks: Vec<&Block>,
    store: &BlockStore,
    mut on_gap: impl FnMut(u64),
) -> io::Result<Option<u64>> {
    blocks.sort_unstable_by_key(|block| block.first_ms);
    let mut last_ms = None;
    let mut unopened = blocks.into_iter().enumerate().peekable();
    let mut open = BinaryHeap::<Reverse<BlockCursor>>::new();
    loop {
        let earliest = |open: &BinaryHeap<Reverse<BlockCursor>>| {
            open.peek().map_or(u64::MAX, |it| it.0.time_ms)
        };
        while let Some((number, block)) = unopened.next_if(|(_, it)| it.first_ms < earliest(&open))
        {
            let packed = store.read(block)?.into();
            open.push(Reverse(BlockCursor { time_ms: block.first_ms, number, offset: 0, packed }));
        }
        let Some(Reverse(mut cursor)) = open.pop() else { return Ok(last_ms) };
        let until_ms = earliest(&open).min(unopened.peek().map_or(u64::MAX, |(_, it)| it.first_ms));
        if let Some(last_ms) = last_ms {
            on_gap(cursor.time_ms - last_ms);
        }
        // The merge stays in this block for as long as no other has an earlier time.
        loop {
            last_ms = Some(cursor.time_ms);
            let Some(gap) = next_gap(&cursor.packed, &mut cursor.offset) else { break };
            cursor.time_ms = cursor.time_ms.saturating_add(gap);
            if cursor.time_ms > until_ms {
                open.push(Reverse(cursor));
                break;
            }
            on_gap(gap);
        }
    }
}
