//! An entry as it is stored: its bytes, and its place in the chain.

use std::fmt;

use bytes::Bytes;
use streambook_model::{
    ChainHash, Entry, Error, Format, Place, Position, Result,
    internal::{EntryHeader, EntryInternals, PositionInternals},
};

/// The stored bytes of one entry, checked against the chain.
#[derive(Clone, PartialEq, Eq)]
pub struct Record {
    position: Position,
    /// Records that were read together share one buffer.
    body: Bytes,
}

impl Record {
    /// Links new bytes into the chain after `previous`.
    pub fn chained(previous: Position, body: impl Into<Bytes>) -> Self {
        let body = body.into();
        Self { position: previous.followed_by(&body), body }
    }

    /// Accepts stored bytes only if they and `previous` give the hash stored with them.
    ///
    /// # Errors
    /// The hash does not match.
    pub fn verified(previous: Position, stored_hash: ChainHash, body: Bytes) -> Result<Self> {
        let record = Self::chained(previous, body);
        if record.position.hash != stored_hash {
            let cause = "its chain hash does not match its bytes and the entry before it";
            return Err(Error::damaged(Place::Entry(record.position.index), cause));
        }
        Ok(record)
    }

    /// Its index and chain hash.
    #[inline]
    pub fn position(&self) -> Position {
        self.position
    }

    /// The bytes that the hash covers.
    #[inline]
    pub fn body(&self) -> &[u8] {
        &self.body
    }

    /// The size to count toward a bound on memory. See [`EntryHeader::expanded_bytes`].
    #[inline]
    pub fn expanded_bytes(&self) -> usize {
        EntryHeader::expanded_bytes(&self.body)
    }

    /// The entry's format, if this release reads it.
    pub fn format(&self) -> Option<Format> {
        EntryHeader::format_of(&self.body)
    }

    /// Decodes only the entry's first fields.
    ///
    /// # Errors
    /// As [`Entry::decode`].
    pub fn header(&self) -> Result<EntryHeader> {
        EntryHeader::decode(self.position.index, &self.body)
    }

    /// Decodes the entry.
    ///
    /// # Errors
    /// As [`Entry::decode`].
    #[inline]
    pub fn entry(&self) -> Result<Entry> {
        Entry::decode(self.position.index, &self.body)
    }
}

/// The bytes are left out, since they may hold secrets.
impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Record").field("position", &self.position).finish_non_exhaustive()
    }
}
