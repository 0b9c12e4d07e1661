//! The calls to a storage that a member of a cluster forwards to its leader, and their answers.
//!
//! They are never stored. Fields and variants are encoded by position, so adding or reordering one takes
//! a new version of the cluster protocol.

use std::collections::BTreeSet;

use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::DeserializeOwned};
use streambook_model::{Error, LogId, Result, internal::wire};

use super::{
    LogKey, LogStorage, ReadRequest,
    change::{Change, Changed},
};
use crate::{call::Call, entry::Entry};

/// What a member asks of its leader.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Makes changes in this order. The answer is [`Written`].
    Write(Vec<(LogId, Change)>),
    /// Reads. The answer is [`Read`].
    Read(LogId, Query),
    /// Waits a while for a change after this one. The answer is [`Changes`].
    Listen(Option<ChangeCount>),
}

/// The outcome of each change.
pub type Written = Vec<Result<Changed, SentError>>;

/// The outcome of a query.
pub type Read = Result<Answer, SentError>;

/// How many changes the leader of a term has made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChangeCount {
    /// The term.
    pub term: u64,
    /// The count.
    pub count: u64,
}

/// Which logs have changed.
#[derive(Debug, Serialize, Deserialize)]
pub struct Changes {
    /// What to listen after next.
    pub through: ChangeCount,
    /// `None` means that any may have.
    pub logs: Option<BTreeSet<LogId>>,
}

/// One call of a method that reads.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each is the method of that name")]
pub enum Query {
    State,
    Read(#[serde(with = "remote::ReadRequest")] ReadRequest),
    LoadCursor(String),
    ListCursors,
}

/// The result of a [`Query`].
#[derive(Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "they are in the order of the queries")]
pub enum Answer {
    /// The state, as it is stored.
    State(Vec<u8>),
    Entries(Vec<SentEntry>),
    Cursor(Option<Bytes>),
    Names(Vec<String>),
}

impl Query {
    /// Calls the method that this stands for.
    pub fn ask(&self, storage: &dyn LogStorage, log: LogKey) -> Call<Answer> {
        let entries = |read: Vec<_>| Answer::Entries(read.into_iter().map(SentEntry).collect());
        match self {
            Self::State => storage.state(log).map(move |it| Answer::State(it.encode(log))),
            Self::Read(request) => storage.read(log, *request).map(entries),
            Self::LoadCursor(name) => storage.load_cursor(log, name).map(Answer::Cursor),
            Self::ListCursors => storage.list_cursors(log).map(Answer::Names),
        }
    }
}

/// An entry in a message.
#[derive(Debug, Serialize, Deserialize)]
pub struct SentEntry(#[serde(with = "remote::Entry")] pub Entry);

/// An error in a message, which keeps its type.
#[derive(Debug)]
pub struct SentError(pub Error);

impl Serialize for SentError {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&wire::write_error(&self.0))
    }
}

impl<'de> Deserialize<'de> for SentError {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Bytes::deserialize(deserializer).map(|bytes| Self(wire::read_error(&bytes)))
    }
}

/// Encodes a request or an answer.
///
/// # Errors
/// `io`, which no message of this module causes.
pub fn encode(message: &impl Serialize) -> Result<Vec<u8>> {
    postcard::to_allocvec(message).map_err(|cause| Error::io("encode a message", cause))
}

/// Decodes what [`encode`] wrote.
///
/// # Errors
/// `io`: the bytes are something else.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(|cause| Error::io("decode a member's message", cause))
}

/// The fields of public types, which have no serde form of their own to keep stable.
pub(super) mod remote {
    use bytes::Bytes;
    use serde::{Deserialize, Serialize};
    use streambook_model::UnixMs;

    use crate::{condition::Epoch, entry::Offset};

    #[derive(Serialize, Deserialize)]
    #[serde(remote = "crate::Condition")]
    pub struct Condition {
        expected_offset: Option<Offset>,
        epoch: Option<Epoch>,
    }

    #[derive(Serialize, Deserialize)]
    #[serde(remote = "crate::NewEntry")]
    pub struct NewEntry {
        number_of_records: u32,
        payload: Bytes,
        event_times: Vec<UnixMs>,
    }

    #[derive(Serialize, Deserialize)]
    #[serde(remote = "crate::EntryHeader")]
    pub struct EntryHeader {
        offset: Offset,
        number_of_records: u32,
        timestamp: UnixMs,
        entry_size: u64,
        cumulative_size: u64,
    }

    #[derive(Serialize, Deserialize)]
    #[serde(remote = "crate::Entry")]
    pub struct Entry {
        #[serde(with = "EntryHeader")]
        header: crate::EntryHeader,
        payload: Bytes,
        event_times: Vec<UnixMs>,
    }

    #[derive(Serialize, Deserialize)]
    #[serde(remote = "crate::Trim")]
    pub struct Trim {
        before: Offset,
        remove: bool,
        first_event: Option<UnixMs>,
    }

    #[derive(Serialize, Deserialize)]
    #[serde(remote = "crate::ReadRequest")]
    pub struct ReadRequest {
        start: Offset,
        end: Offset,
        max_entries: usize,
        max_records: u64,
        max_bytes: u64,
        include_trimmed: bool,
    }
}
