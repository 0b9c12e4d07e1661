//! The proof that one signed head extends another, as a C2SP `tlog-witness` is sent it.

use std::{fmt, str::FromStr};

use streambook_model::{Error, LogIndex, Result};

use crate::{
    head::{SignedHead, TreeHead},
    key::VerifierKey,
    text::{Lines, write_path},
    tree::TreeHash,
};

const OLD_PREFIX: &str = "old ";

/// A signed head, with the hashes that show it to extend an older one. Whoever checks it must have kept
/// that older head. It holds no entry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConsistencyProof {
    old_size: LogIndex,
    path: Vec<TreeHash>,
    head: SignedHead,
}

impl ConsistencyProof {
    /// The text of a proof is never longer than this.
    pub const BYTES_MAX: usize = 2 * SignedHead::BYTES_MAX;

    /// Puts a proof together. It checks no signature.
    ///
    /// # Errors
    /// `proof_failed`, unless `path` shows that `head` extends `old`.
    pub fn new(old: &TreeHead, path: Vec<TreeHash>, head: SignedHead) -> Result<Self> {
        head.unverified().require_extends(old, &path)?;
        Ok(Self { old_size: old.size, path, head })
    }

    /// Returns the new head, if it extends `old` and `key` has signed both.
    ///
    /// # Errors
    /// `proof_failed`.
    pub fn verify(&self, old: &SignedHead, key: &VerifierKey) -> Result<&TreeHead> {
        let (old, new) = (old.verify(key)?, self.head.verify(key)?);
        if old.size != self.old_size {
            return Err(Error::ProofFailed(format!(
                "the proof starts from a head at index {}, and not from this one at {}",
                self.old_size, old.size
            )));
        }
        new.require_extends(old, &self.path)?;
        Ok(new)
    }

    /// The hashes that lead from the old root to the new.
    pub fn path(&self) -> &[TreeHash] {
        &self.path
    }

    /// The new head, to keep for the next proof.
    pub fn signed_head(&self) -> &SignedHead {
        &self.head
    }
}

impl fmt::Display for ConsistencyProof {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{OLD_PREFIX}{}", self.old_size)?;
        write_path(f, &self.path)?;
        self.head.fmt(f)
    }
}

impl FromStr for ConsistencyProof {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut lines = Lines::of("a consistency proof", text, Self::BYTES_MAX)?;
        let old_size = LogIndex::new(lines.number(OLD_PREFIX, "the old head's size")?);
        let path = lines.path()?;
        Ok(Self { old_size, path, head: SignedHead::read(lines)? })
    }
}
