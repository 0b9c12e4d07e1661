//! The Merkle tree over the log, which is derived data. `docs/reference/format.md` has its layout.
//!
//! Only the frontier in memory is trusted. Whatever is read from the files is checked against it, so a
//! damaged file never gives a wrong root.

mod cache;
mod level;
mod scan;

use std::{
    ops::Range,
    path::{Path, PathBuf},
    sync::Arc,
};

use streambook_model::{Error, LogIndex, Place, Position, Result};
use streambook_proof::{
    TreeHash,
    internal::{
        Frontier, consistency_ranges, inclusion_ranges, is_consistent, is_included, leaf_hash,
    },
};

use self::level::Level;
pub use self::{
    cache::{TreeCache, TreeSource},
    scan::TreeScan,
};
use crate::{
    files::{create_private_dir, read_if_present, remove_dir_if_present, remove_if_present},
    lock::Access,
    publish::replace_file,
    record::Record,
};

const CURSOR_FILE: &str = "cursor";
/// Every eighth height is stored. The root of a subtree in between costs at most 127 hashes.
const HEIGHTS_PER_LEVEL: u32 = 8;
const LEVELS: usize = 4;
/// This many leaves are written at once.
const CHUNK_LEAVES: usize = 4096;

/// The tree over the entries through a position. A clone is cheap, and stays at that position.
#[derive(Clone, Debug)]
pub struct Tree {
    head: Position,
    frontier: Frontier,
    levels: Arc<[Level]>,
    /// Where the tree is saved. Only a writer's tree has this.
    dir: Option<PathBuf>,
}

impl Tree {
    /// Returns an empty tree that leaves no file behind. `base` is the position before entry 1.
    pub fn temporary(base: Position) -> Self {
        let levels = (0..LEVELS).map(|_| Level::temporary()).collect();
        Self { head: base, frontier: Frontier::default(), levels, dir: None }
    }

    /// Replaces any tree in `dir` with an empty one. Clones of the old one keep their files.
    fn create(dir: &Path, base: Position) -> Result<Self> {
        remove_if_present(&dir.join(CURSOR_FILE))?;
        remove_dir_if_present(dir)?;
        create_private_dir(dir)?;
        Self::of_files(dir, base, Access::ReadWrite)
    }

    /// Opens the tree that is saved in `dir`, if there is one. It may be of another history.
    ///
    /// # Errors
    /// `damaged`, or a file operation failed.
    pub fn open(dir: &Path, access: Access) -> Result<Option<Self>> {
        let path = dir.join(CURSOR_FILE);
        let Some(cursor) = read_if_present(&path)? else { return Ok(None) };
        let parse = || -> Option<(Position, TreeHash)> {
            let (head, root) = str::from_utf8(&cursor).ok()?.trim_end().split_once(' ')?;
            // No log is this long, and offsets in the files would overflow.
            let head = head.parse().ok().filter(|it: &Position| it.index.get() < 1 << 48)?;
            Some((head, root.parse().ok()?))
        };
        let damaged = |cause| Error::damaged(Place::File(path.clone()), cause);
        let (head, root) = parse().ok_or_else(|| damaged("it is not INDEX:HASH ROOT"))?;
        let tree = Self::of_files(dir, head, access)?;
        if tree.frontier.root() != root {
            return Err(damaged("the hashes beside it give another root"));
        }
        Ok(Some(tree))
    }

    fn of_files(dir: &Path, head: Position, access: Access) -> Result<Self> {
        let open = |level| {
            let count = count_in(level, head.index.get());
            Level::open(dir.join(format!("height-{}", height_of(level))), count, access)
        };
        let levels = (0..LEVELS).map(open).collect::<Result<_>>()?;
        let dir = (access == Access::ReadWrite).then(|| dir.to_owned());
        let tree = Self { head, frontier: Frontier::default(), levels, dir };
        Ok(Self { frontier: tree.frontier_of(0..head.index.get())?, ..tree })
    }

    /// The last entry that the tree has.
    pub fn head(&self) -> Position {
        self.head
    }

    /// Adds the entries that follow the head. Only one clone may do so.
    ///
    /// # Errors
    /// An entry is unreadable, or a file operation failed. Some of the entries may have been added.
    pub fn extend(&mut self, mut records: impl Iterator<Item = Result<Record>>) -> Result<()> {
        loop {
            let (mut head, mut frontier) = (self.head, self.frontier.clone());
            let mut added: [Vec<u8>; LEVELS] = Default::default();
            for record in records.by_ref().take(CHUNK_LEAVES) {
                let record = record?;
                head = record.position();
                frontier.push(leaf_of(&record), |height, hash| {
                    if let Some(level) = level_at(height) {
                        added[level].extend_from_slice(hash.as_bytes());
                    }
                });
            }
            if head == self.head {
                return Ok(());
            }
            for (level, hashes) in added.iter().enumerate() {
                self.levels[level].write(count_in(level, self.head.index.get()), hashes)?;
            }
            (self.head, self.frontier) = (head, frontier);
        }
    }

    /// Makes a writer's tree durable. The cursor goes last, so a crash leaves the tree that was saved before.
    fn save(&self) -> Result<()> {
        let Some(dir) = &self.dir else { return Ok(()) };
        self.levels.iter().try_for_each(Level::sync)?;
        let cursor = format!("{} {}\n", self.head, self.frontier.root());
        replace_file(&dir.join(CURSOR_FILE), cursor.as_bytes())
    }

    /// Returns the root that the tree had at `size`, which must not lie past its head.
    ///
    /// # Errors
    /// The files are damaged or unreadable.
    pub fn root_at(&self, size: LogIndex) -> Result<TreeHash> {
        let (size, own_size, own_root) = (size.get(), self.head.index.get(), self.frontier.root());
        if size == own_size {
            return Ok(own_root);
        }
        let root = self.frontier_of(0..size)?.root();
        let path = self.roots_of(consistency_ranges(size, own_size))?;
        self.require(
            size == 0 || is_consistent(size, root.as_bytes(), &path, own_size, own_root.as_bytes()),
        )?;
        Ok(root)
    }

    /// Returns the path from `record` to the root at `size`, which must not lie before it.
    ///
    /// # Errors
    /// As [`root_at`](Self::root_at).
    pub fn inclusion_path(&self, record: &Record, size: LogIndex) -> Result<Vec<TreeHash>> {
        let leaf = record.position().index.previous().get();
        let path = self.roots_of(inclusion_ranges(leaf, size.get()))?;
        self.require(is_included(leaf, leaf_of(record), &path, size.get(), self.root_at(size)?))?;
        Ok(path)
    }

    /// Returns the path from the root at `old` to that at `new`, which must not be the smaller.
    ///
    /// # Errors
    /// As [`root_at`](Self::root_at).
    pub fn consistency_path(&self, old: LogIndex, new: LogIndex) -> Result<Vec<TreeHash>> {
        let path = self.roots_of(consistency_ranges(old.get(), new.get()))?;
        if !path.is_empty() {
            let (old_root, new_root) = (self.root_at(old)?, self.root_at(new)?);
            let (old_root, new_root) = (old_root.as_bytes(), new_root.as_bytes());
            self.require(is_consistent(old.get(), old_root, &path, new.get(), new_root))?;
        }
        Ok(path)
    }

    fn require(&self, is_sound: bool) -> Result<()> {
        let cause = "a hash in it, or in a file beside it, does not lead to the root";
        if is_sound { Ok(()) } else { Err(self.levels[0].damaged(cause)) }
    }

    fn roots_of(&self, ranges: Vec<Range<u64>>) -> Result<Vec<TreeHash>> {
        ranges.into_iter().map(|leaves| Ok(self.frontier_of(leaves)?.root())).collect()
    }

    fn frontier_of(&self, leaves: Range<u64>) -> Result<Frontier> {
        Frontier::load(leaves.end - leaves.start, |offset, height| {
            let level = ((height / HEIGHTS_PER_LEVEL) as usize).min(LEVELS - 1);
            let first = count_in(level, leaves.start + offset);
            let mut subtree = Frontier::default();
            for hash in self.levels[level].read(first, count_in(level, 1 << height))? {
                subtree.push(hash, |_, _| ());
            }
            Ok(subtree.root())
        })
    }
}

fn leaf_of(record: &Record) -> TreeHash {
    leaf_hash(record.body(), record.position().hash)
}

fn height_of(level: usize) -> u32 {
    level as u32 * HEIGHTS_PER_LEVEL
}

/// Returns the level that stores the subtrees of this height, if any does.
fn level_at(height: u32) -> Option<usize> {
    (0..LEVELS).find(|&level| height_of(level) == height)
}

/// Returns how many hashes a level has in a tree of `leaves`.
fn count_in(level: usize, leaves: u64) -> u64 {
    leaves >> height_of(level)
}
