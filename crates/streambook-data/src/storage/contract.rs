//! The trait that a storage of partition logs implements.

use std::{fmt, future};

use bytes::Bytes;
use derive_setters::Setters;
use streambook_model::{Error, UnixMs};

use super::{
    key::LogKey,
    read::ReadRequest,
    single_writer::SingleWriter,
    state::{LogState, Trim},
};
use crate::{
    call::Call,
    condition::Condition,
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
/// - Every write but an append can be repeated without harm: recovery does so.
/// - A log that was never written to is empty, not an error.
///
/// # In a cluster
///
/// Each member has an instance of its own. A storage keeps them consistent in one of two ways.
///
/// - It is [shareable](Capabilities::shareable). Then every instance sees each write that any has
///   acknowledged, a write checks and stores the state in one atomic step, and the storage overrides
///   [`append_if`](Self::append_if), [`replace_cursor`](Self::replace_cursor) and
///   [`listen`](Self::listen).
/// - It has a [single writer](Self::single_writer). Then only the leader's instance is called.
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

    /// Why this storage cannot be reached for now, if it knows that. A store's status shows it, but a
    /// server stays ready, since the catalog goes on. It must answer at once.
    fn outage(&self) -> Option<Error> {
        None
    }

    /// How this storage passes from one process to the next, if only one at a time may use it. It must
    /// not change while a store is open.
    fn single_writer(&self) -> Option<&dyn SingleWriter> {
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

    /// Appends an entry if `condition` holds: see [`LogState::append_if`]. By default this gives
    /// [`Error::Unsupported`].
    fn append_if(
        &self,
        log: LogKey,
        entry: NewEntry,
        condition: Condition,
        now: UnixMs,
    ) -> Call<EntryHeader> {
        let _ = (log, entry, condition, now);
        let cause = "the log storage cannot append at an expected offset or with an epoch";
        Call::ready(Err(Error::Unsupported(cause.to_owned())))
    }

    /// Completes once another instance has appended to `log`, fenced it or deleted it, at any time
    /// after this method was *called*. Tails call it before each read, and mostly drop the call.
    ///
    /// It may complete early, so a storage that has no notifications can return a timer. By default it
    /// never completes.
    fn listen(&self, log: LogKey) -> Call<()> {
        let _ = log;
        Call::new(future::pending())
    }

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
    ///
    /// No call shows them once this completes. Their bytes are gone by then too, unless the storage's
    /// documentation states a delay, such as until its next compaction.
    fn delete(&self, log: LogKey) -> Call<()>;

    /// The bytes last saved for a cursor.
    fn load_cursor(&self, log: LogKey, name: &str) -> Call<Option<Bytes>>;

    /// The names of a log's cursors, in order.
    fn list_cursors(&self, log: LogKey) -> Call<Vec<String>>;

    /// Replaces the bytes of a cursor, or with `None` removes it. This works on a fenced log, but
    /// gives [`Error::LogFenced`] on a deleted one.
    fn save_cursor(&self, log: LogKey, name: &str, bytes: Option<Bytes>) -> Call<()>;

    /// Saves the bytes of a cursor only if it still has those `expected`, where `None` means that it
    /// does not exist, and says whether it did. A handle that loses reads the cursor again and repeats
    /// its change, so no instance moves a cursor back. Fences count as in
    /// [`save_cursor`](Self::save_cursor).
    ///
    /// By default this gives [`Error::Unsupported`]. Handles then compare and save in two calls, which
    /// is safe only within one store.
    fn replace_cursor(
        &self,
        log: LogKey,
        name: &str,
        expected: Option<Bytes>,
        bytes: Bytes,
    ) -> Call<bool> {
        let _ = (log, name, expected, bytes);
        let cause = "the log storage cannot replace a cursor atomically";
        Call::ready(Err(Error::Unsupported(cause.to_owned())))
    }
}

/// What a storage can do, and what it needs. By default, nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Setters)]
#[setters(prefix = "with_")]
#[non_exhaustive]
pub struct Capabilities {
    /// A fence lasts as long as the entries do. Without this, no log is opened or dropped.
    pub durable_fencing: bool,
    /// A log must be [provisioned](LogStorage::provision) before it is used.
    pub needs_provisioning: bool,
    /// Several live instances may use the same logs: see [`LogStorage`](LogStorage#in-a-cluster).
    pub shareable: bool,
}

/// What a queued call is taken to cost besides its payload, so that one bound in bytes also limits
/// the number of calls.
pub(crate) const CALL_OVERHEAD_BYTES: usize = 4096;
