//! The Merkle tree of RFC 6962: its hashes, the shapes of its paths, and their checks.
//!
//! Leaves count from 0, so leaf `n - 1` is entry `n`, and a tree's size is the index of its last entry.

use std::{fmt, ops::Range, str::FromStr};

use base64::{Engine, engine::general_purpose::STANDARD};
use ring::digest::{SHA256, digest};
use serde_with::{DeserializeFromStr, SerializeDisplay};
use streambook_model::{ChainHash, Error, Result};

const LEAF_PREFIX: u8 = 0;
const NODE_PREFIX: u8 = 1;

/// The SHA-256 hash of a leaf, a subtree or a whole tree. Its text form is Base64.
#[derive(Clone, Copy, derive_more::Debug, PartialEq, Eq, SerializeDisplay, DeserializeFromStr)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema), schema(value_type = String))]
#[debug("TreeHash({self})")]
pub struct TreeHash([u8; 32]);

impl TreeHash {
    /// Wraps plain bytes.
    pub const fn from_bytes(bytes: [u8; 32]) -> Self {
        Self(bytes)
    }

    /// The plain bytes.
    pub const fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }

    pub(crate) fn of_empty_tree() -> Self {
        Self(sha256(&[]))
    }

    fn of_pair(prefix: u8, left: &[u8; 32], right: &[u8; 32]) -> Self {
        let mut input = [prefix; 65];
        input[1..33].copy_from_slice(left);
        input[33..].copy_from_slice(right);
        Self(sha256(&input))
    }

    fn of_children(left: Self, right: Self) -> Self {
        Self::of_pair(NODE_PREFIX, &left.0, &right.0)
    }
}

impl fmt::Display for TreeHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&STANDARD.encode(self.0))
    }
}

impl FromStr for TreeHash {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bytes = STANDARD.decode(text).ok().and_then(|it| it.try_into().ok());
        bytes.map(Self).ok_or_else(|| Error::invalid("a hash must be 32 bytes in Base64"))
    }
}

pub(crate) fn sha256(bytes: &[u8]) -> [u8; 32] {
    let mut hash = [0; 32];
    hash.copy_from_slice(digest(&SHA256, bytes).as_ref());
    hash
}

/// Returns the hash of the leaf for an entry with these stored bytes.
pub fn leaf_hash(body: &[u8], chain_hash: ChainHash) -> TreeHash {
    TreeHash::of_pair(LEAF_PREFIX, &sha256(body), chain_hash.as_bytes())
}

/// The roots of the complete subtrees that make up a tree, largest first. They are all that is needed
/// to add a leaf, or to find the root.
#[derive(Clone, Debug, Default)]
pub struct Frontier {
    size: u64,
    roots: Vec<TreeHash>,
}

impl Frontier {
    /// Returns the frontier of `size` leaves. `subtree` gives the root of a complete subtree, from its
    /// first leaf and its height.
    ///
    /// # Errors
    /// `subtree` failed.
    pub fn load(size: u64, mut subtree: impl FnMut(u64, u32) -> Result<TreeHash>) -> Result<Self> {
        let mut frontier = Self::default();
        while let Some(height) = (size - frontier.size).checked_ilog2() {
            frontier.roots.push(subtree(frontier.size, height)?);
            frontier.size += 1 << height;
        }
        Ok(frontier)
    }

    /// Adds a leaf. `completed` gets the height and the root of each subtree that ends with it, starting
    /// with the leaf itself.
    pub fn push(&mut self, leaf: TreeHash, mut completed: impl FnMut(u32, TreeHash)) {
        let mut root = leaf;
        completed(0, root);
        let heights = self.size.trailing_ones();
        let siblings = self.roots.drain(self.roots.len() - heights as usize..);
        for (left, height) in siblings.rev().zip(1..) {
            root = TreeHash::of_children(left, root);
            completed(height, root);
        }
        self.roots.push(root);
        self.size += 1;
    }

    /// The root of the whole tree.
    pub fn root(&self) -> TreeHash {
        let roots = self.roots.iter().copied().rev();
        let root = roots.reduce(|right, left| TreeHash::of_children(left, right));
        root.unwrap_or_else(TreeHash::of_empty_tree)
    }
}

/// Returns the leaves under each hash of the path from `leaf` to the root. `leaf` must be below `size`.
pub fn inclusion_ranges(leaf: u64, size: u64) -> Vec<Range<u64>> {
    let (_, siblings) = descend(size, leaf, |subtree| subtree.end - subtree.start == 1);
    siblings
}

/// Returns the leaves under each hash of the path from a tree of `old` leaves to one of `new`. It is empty
/// unless the old tree has some of the new one's leaves, and not all.
pub fn consistency_ranges(old: u64, new: u64) -> Vec<Range<u64>> {
    if old == 0 || old >= new {
        return Vec::new();
    }
    let (start, mut siblings) = descend(new, old - 1, |subtree| subtree.end == old);
    // A subtree that is the whole old tree is left out, since the verifier has that root.
    if start.start > 0 {
        siblings.insert(0, start);
    }
    siblings
}

/// Goes from the root toward `leaf`, and returns the first subtree that `is_last`, with the siblings of
/// those on the way, lowest first.
fn descend(
    size: u64,
    leaf: u64,
    is_last: impl Fn(&Range<u64>) -> bool,
) -> (Range<u64>, Vec<Range<u64>>) {
    let mut subtree = 0..size;
    let mut siblings = Vec::new();
    while !is_last(&subtree) {
        let Range { start, end } = subtree;
        let middle = start + (1 << (end - start - 1).ilog2());
        let (own, sibling) =
            if leaf < middle { (start..middle, middle..end) } else { (middle..end, start..middle) };
        subtree = own;
        siblings.push(sibling);
    }
    siblings.reverse();
    (subtree, siblings)
}

/// Returns whether `path` leads from the `hash` of `leaf` to the `root` of a tree of `size` leaves.
pub fn is_included(
    leaf: u64,
    hash: TreeHash,
    path: &[TreeHash],
    size: u64,
    root: TreeHash,
) -> bool {
    if leaf >= size {
        return false;
    }
    let ranges = inclusion_ranges(leaf, size);
    let mut reached = hash;
    for (range, &sibling) in ranges.iter().zip(path) {
        reached = match range.start > leaf {
            true => TreeHash::of_children(reached, sibling),
            false => TreeHash::of_children(sibling, reached),
        };
    }
    ranges.len() == path.len() && reached == root
}

/// Returns whether `path` shows that a tree of `new` leaves starts with one of `old` leaves. As in RFC
/// 6962, the old tree must not be empty.
pub fn is_consistent(
    old: u64,
    old_root: &[u8],
    path: &[TreeHash],
    new: u64,
    new_root: &[u8],
) -> bool {
    let ranges = consistency_ranges(old, new);
    if old == 0 || old > new || ranges.len() != path.len() {
        return false;
    }
    if old == new {
        return old_root == new_root;
    }
    let mut siblings = ranges.iter().zip(path.iter().copied());
    let start = match old.is_power_of_two() {
        true => old_root.try_into().ok().map(TreeHash),
        false => siblings.next().map(|(_, hash)| hash),
    };
    let Some(start) = start else { return false };
    let (mut in_old, mut in_new) = (start, start);
    for (range, sibling) in siblings {
        if range.start >= old {
            in_new = TreeHash::of_children(in_new, sibling);
        } else {
            in_old = TreeHash::of_children(sibling, in_old);
            in_new = TreeHash::of_children(sibling, in_new);
        }
    }
    in_old.0 == old_root && in_new.0 == new_root
}
