//! The proof that an entry is in a signed history: a C2SP `tlog-proof`.

use std::{fmt, str::FromStr};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::Serialize;
use streambook_model::{
    ChainHash, Entry, Error, LogIndex, Position, Result, internal::EntryInternals,
    limits::ENTRY_BYTES_MAX,
};

use crate::{
    head::{SignedHead, TreeHead},
    key::VerifierKey,
    text::{Lines, write_path},
    tree::{TreeHash, is_included, leaf_hash},
};

const FIRST_LINE: &str = "c2sp.org/tlog-proof@v1";
const EXTRA_PREFIX: &str = "extra ";
const INDEX_PREFIX: &str = "index ";

/// One whole entry, with the hashes that lead from it to a signed head. Of other entries it has only
/// hashes, but its text form holds this one's secrets.
#[derive(Clone, derive_more::Debug, PartialEq, Eq)]
pub struct EntryProof {
    position: Position,
    #[debug(skip)]
    body: Vec<u8>,
    path: Vec<TreeHash>,
    head: SignedHead,
}

/// An entry whose proof holds. Its JSON form has any secret as it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ProvenEntry {
    /// The signed history that has the entry.
    pub head: TreeHead,
    /// The entry.
    pub entry: Entry,
    /// Its chain hash.
    pub hash: ChainHash,
}

impl EntryProof {
    /// The text of a proof is never longer than this: the largest entry in Base64, and two heads' worth.
    pub const BYTES_MAX: usize = ENTRY_BYTES_MAX.div_ceil(3) * 4 + 2 * SignedHead::BYTES_MAX;

    /// Returns the entry, if it is in a history that `key` has signed.
    ///
    /// # Errors
    /// `proof_failed`, or `newer_format` if the proof holds but this release cannot read the entry.
    pub fn verify(&self, key: &VerifierKey) -> Result<ProvenEntry> {
        let head = self.head.verify(key)?.clone();
        self.require_included()?;
        Ok(ProvenEntry { head, entry: self.unverified_entry()?, hash: self.position.hash })
    }

    /// The hashes that lead from the entry to the root.
    pub fn path(&self) -> &[TreeHash] {
        &self.path
    }

    fn require_included(&self) -> Result<()> {
        let Position { index, hash } = self.position;
        let &TreeHead { size, root, .. } = self.head.unverified();
        let leaf = leaf_hash(&self.body, hash);
        if is_included(index.previous().get(), leaf, &self.path, size.get(), root) {
            return Ok(());
        }
        Err(Error::ProofFailed(format!(
            "the hashes do not lead from entry {index} to the root of the signed head"
        )))
    }
}

/// The methods of [`EntryProof`] that only Streambook's own crates may call.
pub trait EntryProofInternals: Sized {
    /// Puts a proof together.
    ///
    /// # Errors
    /// `proof_failed`, unless `path` leads from the entry to `head`.
    fn new(position: Position, body: &[u8], path: Vec<TreeHash>, head: SignedHead) -> Result<Self>;

    /// The entry's stored bytes.
    fn body(&self) -> &[u8];

    /// Decodes the entry, without checking the proof.
    ///
    /// # Errors
    /// The bytes are no entry of this index, or one of a newer format.
    fn unverified_entry(&self) -> Result<Entry>;
}

impl EntryProofInternals for EntryProof {
    fn new(position: Position, body: &[u8], path: Vec<TreeHash>, head: SignedHead) -> Result<Self> {
        let proof = Self { position, body: body.to_vec(), path, head };
        proof.require_included()?;
        Ok(proof)
    }

    fn body(&self) -> &[u8] {
        &self.body
    }

    fn unverified_entry(&self) -> Result<Entry> {
        Entry::decode(self.position.index, &self.body)
    }
}

impl fmt::Display for EntryProof {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Position { index, hash } = self.position;
        let extra = STANDARD.encode([hash.as_bytes(), &self.body[..]].concat());
        writeln!(f, "{FIRST_LINE}\n{EXTRA_PREFIX}{extra}\n{INDEX_PREFIX}{}", index.previous())?;
        write_path(f, &self.path)?;
        self.head.fmt(f)
    }
}

impl FromStr for EntryProof {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut lines = Lines::of("the proof of an entry", text, Self::BYTES_MAX)?;
        if lines.next() != Some(FIRST_LINE) {
            return Err(lines.malformed(format_args!("its first line is not {FIRST_LINE}")));
        }
        let extra = lines.require("its entry")?.strip_prefix(EXTRA_PREFIX);
        let extra = extra.and_then(|it| STANDARD.decode(it).ok()).unwrap_or_default();
        let Some((&hash, body)) = extra.split_first_chunk() else {
            return Err(lines.malformed("its second line is not `extra` and an entry in Base64"));
        };
        let index = lines.number(INDEX_PREFIX, "its index")?.checked_add(1);
        let index = LogIndex::new(index.ok_or_else(|| lines.malformed("its index is too large"))?);
        let position = Position { index, hash: ChainHash::from_bytes(hash) };
        let path = lines.path()?;
        Ok(Self { position, body: body.to_vec(), path, head: SignedHead::read(lines)? })
    }
}
