//! The names of streams, compressed in blocks that each cover a range of keys.

use std::{collections::BTreeMap, ops::ControlFlow};

use memchr::memmem::Finder;
use streambook_model::{
    Key, KeyRange, Match, Result, SearchText,
    internal::{MatchVisitor, StreamRows, View, fold_case},
};

/// A block ends once its names are this long. Each match costs a read of its block's rows.
const BLOCK_BYTES: usize = 8 * 1024;

/// Blocks by their first keys. They do not overlap, and a search reads the rows between them.
pub(super) struct Blocks {
    by_start: BTreeMap<Key, Block>,
    bytes: usize,
    bytes_max: usize,
}

/// Every name in a range of keys, and perhaps some that are no longer there.
struct Block {
    /// The first key past the range.
    end: Key,
    compressed: Box<[u8]>,
    uncompressed_bytes: usize,
    /// The names that were written since the block was made.
    added: Vec<u8>,
}

impl Blocks {
    pub(super) fn new(bytes_max: usize) -> Self {
        Self { by_start: BTreeMap::new(), bytes: 0, bytes_max }
    }

    pub(super) fn clear(&mut self) {
        *self = Self::new(self.bytes_max);
    }

    /// Adds the names of a row that was written. A block that has doubled is dropped, so that the next
    /// search splits it.
    pub(super) fn add(&mut self, key: &Key, row: &Match) {
        let covering = self.by_start.range::<Key, _>(..=key).next_back();
        let Some((start, _)) = covering.filter(|(_, block)| *key < block.end) else { return };
        let start = start.clone();
        let Some(mut block) = self.remove(&start) else { return };
        append_names(row, &mut block.added);
        if block.added.len() < BLOCK_BYTES {
            self.insert(start, block);
        }
    }

    /// Visits the rows that `text` finds, in key order, and caches the names of all that it reads.
    pub(super) fn search(
        &mut self,
        view: &View<'_>,
        rows: StreamRows,
        text: &SearchText,
        visit: &mut MatchVisitor<'_>,
    ) -> Result<()> {
        let range = KeyRange::under(&rows.prefix(view.tenant()));
        let end = range.end().expect("a prefix that ends with a text has an end");
        let finder = Finder::new(text.as_str());
        let mut start = range.start().clone();
        let mut flow = ControlFlow::Continue(());
        while flow.is_continue() {
            start = self.skip_misses(start, end, &finder);
            if start == *end {
                break;
            }
            // Making the block anew sheds the names that are gone.
            self.remove(&start);
            let next_start = self.by_start.range::<Key, _>(&start..end).next().map(|it| it.0);
            let block = Block::read(view, rows, &start, next_start.unwrap_or(end), |row| {
                if flow.is_continue() && row.is_found_by(text) {
                    flow = visit(row);
                }
            })?;
            let block_end = block.end.clone();
            self.insert(start, block);
            start = block_end;
        }
        Ok(())
    }

    /// Returns the first key from `start` on at which no block rules out a match.
    fn skip_misses(&self, start: Key, end: &Key, finder: &Finder<'_>) -> Key {
        let mut reached = &start;
        let mut buffer = Vec::new();
        for (block_start, block) in self.by_start.range::<Key, _>(&start..end) {
            if block_start != reached || block.may_match(finder, &mut buffer) {
                break;
            }
            reached = &block.end;
        }
        reached.clone()
    }

    /// Keeps a block if there is room. Evicting another would not help, since a search reads them all.
    fn insert(&mut self, start: Key, block: Block) {
        let bytes = self.bytes + block.bytes(&start);
        if bytes <= self.bytes_max {
            self.bytes = bytes;
            self.by_start.insert(start, block);
        }
    }

    fn remove(&mut self, start: &Key) -> Option<Block> {
        let block = self.by_start.remove(start)?;
        self.bytes -= block.bytes(start);
        Some(block)
    }
}

impl Block {
    /// Makes the block that begins at `start`, and ends at `end` or sooner. `visit` gets its rows.
    fn read(
        view: &View<'_>,
        rows: StreamRows,
        start: &Key,
        end: &Key,
        mut visit: impl FnMut(Match),
    ) -> Result<Self> {
        let mut names = Vec::new();
        let mut block_end = end.clone();
        view.scan_stream_rows(rows, start, end, |key, row| {
            if names.len() >= BLOCK_BYTES {
                block_end = Key::from_bytes(key);
                return ControlFlow::Break(());
            }
            append_names(&row, &mut names);
            visit(row);
            ControlFlow::Continue(())
        })?;
        let compressed = lz4_flex::block::compress(&names).into_boxed_slice();
        Ok(Self { end: block_end, compressed, uncompressed_bytes: names.len(), added: Vec::new() })
    }

    fn may_match(&self, finder: &Finder<'_>, buffer: &mut Vec<u8>) -> bool {
        buffer.resize(self.uncompressed_bytes, 0);
        let is_unreadable = lz4_flex::block::decompress_into(&self.compressed, buffer).is_err();
        is_unreadable || finder.find(buffer).is_some() || finder.find(&self.added).is_some()
    }

    fn bytes(&self, start: &Key) -> usize {
        let keys = start.len() + self.end.len();
        size_of::<(Key, Self)>() + keys + self.compressed.len() + self.added.capacity()
    }
}

/// Appends a row's names as they are compared, each on a line.
fn append_names(row: &Match, lines: &mut Vec<u8>) {
    let name = row.name();
    // A name often includes the logical name, which then adds nothing.
    let logical_name = row.logical_name().filter(|it| !name.contains(it));
    for name in logical_name.into_iter().chain([name.as_str()]) {
        lines.extend_from_slice(fold_case(name).as_bytes());
        lines.push(b'\n');
    }
}
