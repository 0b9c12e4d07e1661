//! Computes the tree from entries as they are read, and compares a saved one with it.

use std::vec;

use streambook_model::{LogIndex, Position, Result};
use streambook_proof::{TreeHash, internal::Frontier};

use super::{CHUNK_LEAVES, LEVELS, Tree, count_in, leaf_of, level_at};
use crate::record::Record;

/// The tree over the entries that have been pushed. It writes nothing.
#[derive(Debug)]
pub struct TreeScan {
    frontier: Frontier,
    /// The saved tree, until its end or its first fault.
    saved: Option<Tree>,
    /// The saved hashes that come next, for each level.
    read_ahead: [vec::IntoIter<TreeHash>; LEVELS],
    outcome: Result<()>,
}

impl TreeScan {
    /// Starts after `start`. If that is not 0, `saved` must reach it, and is trusted that far.
    ///
    /// # Errors
    /// The saved tree is damaged or unreadable.
    pub fn new(saved: Option<Tree>, start: LogIndex) -> Result<Self> {
        let frontier = match &saved {
            Some(tree) => tree.root_at(start).and_then(|_| tree.frontier_of(0..start.get()))?,
            None => Frontier::default(),
        };
        let saved = saved.filter(|it| it.head.index > start);
        Ok(Self { frontier, saved, read_ahead: Default::default(), outcome: Ok(()) })
    }

    /// Adds the next entry.
    pub fn push(&mut self, record: &Record) {
        let Self { frontier, saved, read_ahead, outcome } = self;
        let Position { index, .. } = record.position();
        frontier.push(leaf_of(record), |height, hash| {
            if let (Some(tree), Some(level), Ok(())) = (&*saved, level_at(height), &*outcome) {
                *outcome = compare(tree, level, index, hash, &mut read_ahead[level]);
            }
        });
        saved.take_if(|it| it.head.index == index || outcome.is_err());
    }

    /// Returns whether the saved tree has hashes that are still to be compared.
    pub fn is_comparing(&self) -> bool {
        self.saved.is_some()
    }

    /// The root over the entries so far.
    pub fn root(&self) -> TreeHash {
        self.frontier.root()
    }

    /// Returns the first fault of the saved tree so far.
    ///
    /// # Errors
    /// `damaged` for a wrong or missing hash, or a file could not be read.
    pub fn outcome(&self) -> Result<()> {
        self.outcome.clone()
    }
}

/// Compares the last hash that `level` has in a tree of `size`.
fn compare(
    tree: &Tree,
    level: usize,
    size: LogIndex,
    expected: TreeHash,
    read_ahead: &mut vec::IntoIter<TreeHash>,
) -> Result<()> {
    let file = &tree.levels[level];
    if read_ahead.len() == 0 {
        let first = count_in(level, size.get()) - 1;
        let left = count_in(level, tree.head.index.get()) - first;
        *read_ahead = file.read(first, left.min(CHUNK_LEAVES as u64))?.into_iter();
    }
    if read_ahead.next() == Some(expected) {
        return Ok(());
    }
    Err(file
        .damaged(&format!("its hash that ends at entry {size} is not the one that the log gives")))
}
