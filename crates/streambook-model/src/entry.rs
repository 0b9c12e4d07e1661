//! One entry of the source log.

use serde::{Deserialize, Serialize};

use crate::{
    codec::{self, DecodeError},
    error::{Place, Result},
    event::{Event, EventInternals},
    format::Format,
    ids::{Actor, Digest, LogIndex, MutationId, TenantName, UnixMs},
    secrets::{is_secret, redact_text},
    types::Families,
};

/// The events of one mutation, with who made it, when and why.
#[derive(Clone, derive_more::Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Entry {
    /// Its place in the log, gapless from 1.
    pub index: LogIndex,
    /// Never earlier than that of the entry before. To measure an age, use [`Entry::decided_at`].
    pub committed_at: UnixMs,
    /// The catalog that it belongs to.
    pub tenant: TenantName,
    /// Who asked for it.
    pub actor: Actor,
    /// The reason that the actor gave.
    #[debug("{:?}", reason.as_deref().map(redact_text))]
    pub reason: Option<String>,
    /// Unique to this entry, even across forks of history.
    pub mutation_id: MutationId,
    /// Set when an event holds a secret, so that the entry's hashes do not allow guessing it.
    #[serde(skip)]
    pub(crate) salt: Option<Salt>,
    /// The format that the store had with this entry.
    #[serde(skip)]
    pub(crate) format: Format,
    /// What happened, in order.
    pub events: Vec<Event>,
}

/// Random bytes that are stored but never shown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Salt(pub(crate) [u8; 16]);

impl Salt {
    /// Wraps bytes, which must be unpredictable.
    pub const fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(bytes)
    }
}

impl std::fmt::Debug for Salt {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Salt(..)")
    }
}

/// The first fields of an entry, which can be read without decoding its events.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct EntryHeader {
    /// The format that the store had with this entry.
    pub format: Format,
    /// How many log ids its runs stand for.
    pub ids_in_runs: usize,
    /// Its place in the log.
    pub index: LogIndex,
    /// When it was committed.
    pub committed_at: UnixMs,
    /// The families of its events.
    pub families: Families,
    /// The catalog that it belongs to.
    pub tenant: TenantName,
}

impl Entry {
    /// An entry of the tenant `default`, with no reason, for tests and tools that build their own.
    pub fn new(index: LogIndex, committed_at: UnixMs, events: Vec<Event>) -> Self {
        Self {
            index,
            committed_at,
            tenant: TenantName::default(),
            actor: Actor::default(),
            reason: None,
            mutation_id: MutationId::default(),
            salt: None,
            format: Format::LATEST,
            events,
        }
    }

    /// When this was decided, by the store's clock. That is the commit time, unless an earlier write
    /// under a wrong clock had put the commit time [ahead](UnixMs::is_ahead_of).
    pub fn decided_at(&self) -> UnixMs {
        self.clock_reading().unwrap_or(self.committed_at)
    }
}

impl EntryHeader {
    /// Reads the start of the stored bytes of the entry at `index`.
    ///
    /// # Errors
    /// As [`Entry::decode`].
    pub fn decode(index: LogIndex, body: &[u8]) -> Result<Self> {
        let located = |error: DecodeError| error.at(Place::Entry(index));
        let header: Self = codec::decode_start(body).map_err(located)?;
        codec::expect_index(index, header.index).map_err(located)?;
        Ok(header)
    }

    /// Returns the format that the stored bytes of an entry name, if this release reads it.
    pub fn format_of(body: &[u8]) -> Option<Format> {
        codec::decode_start(body).ok()
    }

    /// Returns about the size that an entry would have without runs of log ids. Its memory is in
    /// proportion to that, and not to its stored size.
    pub fn expanded_bytes(body: &[u8]) -> usize {
        codec::expanded_bytes(body)
    }
}

/// The methods of [`Entry`] that only Streambook's own crates may call.
pub trait EntryInternals: Sized {
    /// Returns the clock reading that the entry records if its commit time was ahead of the clock.
    fn clock_reading(&self) -> Option<UnixMs>;

    /// The bytes that are stored and hashed.
    fn encode(&self) -> Vec<u8>;

    /// Reads the stored bytes of the entry at `index`.
    ///
    /// # Errors
    /// They are damaged, belong to another index, or were written by a newer version.
    fn decode(index: LogIndex, body: &[u8]) -> Result<Self>;

    /// The hash of stored bytes on their own, outside the chain.
    fn payload_hash(body: &[u8]) -> Digest;

    /// The salt, which an entry has if one of its events holds a secret.
    fn salt(&self) -> Option<Salt>;

    /// Returns whether an event or the reason spells out something that looks like a secret.
    fn holds_secret(&self) -> bool;

    /// Returns whether the stored bytes of the entry at `index` spell out something that looks like
    /// a secret. Most entries need not be decoded for that.
    fn has_inline_secret(index: LogIndex, body: &[u8]) -> bool;

    /// Replaces the salt.
    fn set_salt(&mut self, salt: Option<Salt>);

    /// The format that the store had with this entry.
    fn format(&self) -> Format;

    /// Replaces the format.
    fn set_format(&mut self, format: Format);
}

impl EntryInternals for Entry {
    fn clock_reading(&self) -> Option<UnixMs> {
        self.events.last()?.clock_reading()
    }

    fn encode(&self) -> Vec<u8> {
        codec::encode(self)
    }

    fn decode(index: LogIndex, body: &[u8]) -> Result<Self> {
        let located = |error: DecodeError| error.at(Place::Entry(index));
        let entry: Self = codec::decode(body).map_err(located)?;
        codec::expect_index(index, entry.index).map_err(located)?;
        Ok(entry)
    }

    fn payload_hash(body: &[u8]) -> Digest {
        Digest::from_bytes(blake3::derive_key("streambook payload 1", body))
    }

    fn salt(&self) -> Option<Salt> {
        self.salt
    }

    fn holds_secret(&self) -> bool {
        self.events.iter().any(Event::holds_secret)
            || self.reason.as_deref().is_some_and(|it| is_secret("", it))
    }

    fn has_inline_secret(index: LogIndex, body: &[u8]) -> bool {
        // An entry may be salted only for its fingerprint, which is a mere hash.
        codec::is_salted(body).is_ok_and(|is_salted| is_salted)
            && Self::decode(index, body).is_ok_and(|entry| entry.holds_secret())
    }

    fn set_salt(&mut self, salt: Option<Salt>) {
        self.salt = salt;
    }

    fn format(&self) -> Format {
        self.format
    }

    fn set_format(&mut self, format: Format) {
        self.format = format;
    }
}
