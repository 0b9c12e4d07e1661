//! A log in memory, and a tree over it that follows the recursive definitions of RFC 6962.

use ring::digest::{SHA256, digest};
use streambook_model::{Position, StoreId, UnixMs, internal::*};
use streambook_proof::{internal::*, *};

/// Go's `sumdb/note` made this key and the next.
pub const SIGNING_KEY: &str =
    "PRIVATE+KEY+example.com/test+6e01ecbf+AciTwBtuC+FKqJVJAlw7+VQ21rX15MAjp+9rHtaxqSMf";
pub const VERIFIER_KEY: &str =
    "example.com/test+6e01ecbf+AQrw67R4rt84kX3KET/PFUzGn3RoPnG9cfY5lbk/OkBW";

pub fn hash(parts: &[&[u8]]) -> TreeHash {
    TreeHash::from_bytes(digest(&SHA256, &parts.concat()).as_ref().try_into().unwrap())
}

fn split(leaves: &[TreeHash]) -> (&[TreeHash], &[TreeHash]) {
    leaves.split_at(leaves.len().next_power_of_two() / 2)
}

pub fn root(leaves: &[TreeHash]) -> TreeHash {
    match leaves {
        [] => hash(&[]),
        [leaf] => *leaf,
        _ => hash(&[&[1], root(split(leaves).0).as_bytes(), root(split(leaves).1).as_bytes()]),
    }
}

pub fn inclusion_path(leaf: usize, leaves: &[TreeHash]) -> Vec<TreeHash> {
    match split(leaves) {
        ([], _) => Vec::new(),
        (left, right) if leaf < left.len() => {
            [inclusion_path(leaf, left), vec![root(right)]].concat()
        }
        (left, right) => [inclusion_path(leaf - left.len(), right), vec![root(left)]].concat(),
    }
}

pub fn consistency_path(old: usize, leaves: &[TreeHash], is_whole: bool) -> Vec<TreeHash> {
    let (left, right) = split(leaves);
    if old == leaves.len() {
        if is_whole { Vec::new() } else { vec![root(leaves)] }
    } else if old <= left.len() {
        [consistency_path(old, left, is_whole), vec![root(right)]].concat()
    } else {
        [consistency_path(old - left.len(), right, false), vec![root(left)]].concat()
    }
}

pub struct Log {
    pub key: SigningKey,
    entries: Vec<(Position, Vec<u8>)>,
    leaves: Vec<TreeHash>,
}

impl Log {
    pub fn of(count: u64) -> Self {
        let mut log = Self { key: SIGNING_KEY.parse().unwrap(), entries: vec![], leaves: vec![] };
        let mut position = Position::genesis(StoreId::default());
        for index in (1..=count).map(LogIndex::new) {
            let body = Entry::new(index, UnixMs::new(1000), vec![Event::TenantCreated]).encode();
            position = position.followed_by(&body);
            log.leaves.push(hash(&[&[0], hash(&[&body]).as_bytes(), position.hash.as_bytes()]));
            log.entries.push((position, body));
        }
        log
    }

    pub fn head(&self, size: usize) -> SignedHead {
        let origin = Origin::new(StoreId::default(), Position::genesis(StoreId::default()));
        let root = root(&self.leaves[..size]);
        self.key.sign_unchecked(TreeHead::new(origin, LogIndex::new(size as u64), root))
    }

    pub fn entry_proof(&self, index: usize, size: usize) -> EntryProof {
        let (position, body) = &self.entries[index - 1];
        let path = inclusion_path(index - 1, &self.leaves[..size]);
        EntryProof::new(*position, body, path, self.head(size)).unwrap()
    }

    pub fn consistency_proof(&self, old: usize, size: usize) -> ConsistencyProof {
        let path =
            if old == 0 { vec![] } else { consistency_path(old, &self.leaves[..size], true) };
        ConsistencyProof::new(self.head(old).unverified(), path, self.head(size)).unwrap()
    }
}
