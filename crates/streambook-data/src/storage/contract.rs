//! The trait that a storage of partition logs implements.

use std::fmt;

use bytes::Bytes;
use derive_setters::Setters;
use streambook_model::{Error, UnixMs};

use super::{
    key::LogKey,
    read::ReadRequest,
    state::{LogState, Trim},
};
use crate::{
    call::Call,
    entry::{Entry, EntryHeader, NewEntry, Offset},
};

/// Keeps the entries and cursors of partition logs.
///
/// The rules of a log are in [`LogState`]. An implementation keeps one for each log, lets it check
/// each write, and stores it atomically with that write. [`conformance`](crate::conformance) checks
/// the result.
///
/// - A write is durable before its call completes, and no read shows it earlier.
/// - Writes to one log take effect in the order in which these methods were *called*, whether or
///   not, and in whatever order, their calls are polled.
/// - Every write but `append` can be repeated without harm: recovery does so.
/// - A log that was never written to is empty, not an error.
///
/// # Under tokio
///
/// These methods are called, and their calls polled, on Streambook's own threads, outside any
/// runtime. Keep a `tokio::runtime::Handle`, run the I/O with `handle.spawn(..)`, and return a
/// [`Call`] that only awaits the `JoinHandle` or a channel. Spawned tasks run in any order, so send
/// a log's writes through a channel to one task. Never block on the network in a method or a poll.
pub trait LogStorage: fmt::Debug + Send + Sync + 'static {
    /// What this storage can do, and what it needs. It must not change while a store is open.
    fn capabilities(&self) -> Capabilities;

    /// Why this storage refuses every write, if it does. A store's status shows it, and a server
    /// is then not ready. It must answer at once.
    fn write_failure(&self) -> Option<Error> {
        None
    }

    /// Damage that this storage has met, and that has not stopped it. A store's status shows it. It
    /// must answer at once.
    fn known_damage(&self) -> Option<Error> {
        None
    }

    /// Prepares a log for its first append. Repeating it keeps the entries and any fence.
    ///
    /// `label` is for people, and identifies nothing. Only storage that
    /// [needs provisioning](Capabilities::needs_provisioning) gets this call.
    fn provision(&self, log: LogKey, label: &str) -> Call<()> {
        let _ = (log, label);
        Call::ready(Ok(()))
    }

    /// The state of a log, without reading its entries. Opens and summaries rely on it being cheap.
    fn state(&self, log: LogKey) -> Call<LogState>;

    /// Appends an entry at the write time `now`: see [`LogState::append`].
    fn append(&self, log: LogKey, entry: NewEntry, now: UnixMs) -> Call<EntryHeader>;

    /// Reads consecutive entries: see [`ReadRequest::start_in`] and [`ReadRequest::take`].
    fn read(&self, log: LogKey, request: ReadRequest) -> Call<Vec<Entry>>;

    /// The header of the stored entry that covers `offset`, even if it is soft-trimmed.
    ///
    /// Searches call this often. Override it if a header is cheaper to fetch than its entry.
    fn header(&self, log: LogKey, offset: Offset) -> Call<Option<EntryHeader>> {
        let read = self.read(log, ReadRequest::one(offset).with_include_trimmed(true));
        Call::new(async move {
            Ok(read.await?.pop().map(|entry| entry.header).filter(|header| header.covers(offset)))
        })
    }

    /// Applies [`LogState::trim`], removes the entries that end at or before
    /// [`LogState::stored_from`], and returns the trim mark.
    fn trim(&self, log: LogKey, trim: Trim) -> Call<Offset>;

    /// Ends a log for good. Once this completes, the log never grows again, even after a restart:
    /// each append either took effect before, or fails with [`Error::LogFenced`]. Reads go on.
    ///
    /// The log need not have been provisioned.
    fn fence(&self, log: LogKey) -> Call<()>;

    /// Fences a log, removes its entries and cursors, and frees their space. The fence stays.
    fn delete(&self, log: LogKey) -> Call<()>;

    /// The bytes last saved for a cursor.
    fn load_cursor(&self, log: LogKey, name: &str) -> Call<Option<Bytes>>;

    /// The names of a log's cursors, in order.
    fn list_cursors(&self, log: LogKey) -> Call<Vec<String>>;

    /// Replaces the bytes of a cursor, or with `None` removes it. This works on a fenced log, but
    /// gives [`Error::LogFenced`] on a deleted one.
    fn save_cursor(&self, log: LogKey, name: &str, bytes: Option<Bytes>) -> Call<()>;
}

/// What a storage can do, and what it needs. By default, neither.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Setters)]
#[setters(prefix = "with_")]
#[non_exhaustive]
pub struct Capabilities {
    /// A fence lasts as long as the entries do. Without this, no log is opened or dropped.
    pub durable_fencing: bool,
    /// A log must be [provisioned](LogStorage::provision) before it is used.
    pub needs_provisioning: bool,
}

/// What a queued call is taken to cost besides its payload, so that one bound in bytes also limits
/// the number of calls.
pub(crate) const CALL_OVERHEAD_BYTES: usize = 4096;
