//! One partition's log: appending, reading and trimming. Searches and cursors have their own files.

use std::ops::Range;

use bytes::Bytes;
use streambook_model::{LogId, Result};

use super::handle::{Handle, LogAccess};
use crate::{
    call::Call,
    condition::Condition,
    entry::{Entry, EntryHeader, NewEntry, Offset},
    handles::Tail,
    plane_state::HandleGuard,
    storage::{ReadRequest, Trim},
};

/// An open log. Several handles may write to one log, and threads may share a handle.
///
/// Each call starts when it is made, and finishes even if it is dropped. Appends land in the order
/// in which they were made, so many can be in flight, and then they share a sync.
///
/// # Errors
/// Any call fails with `closed` once the handle is, or with a fault of the storage: `damaged`,
/// `newer_format`, `io` or `unavailable`, and for a write `outcome_unknown`. A method names the
/// refusals that are particular to it.
#[derive(Debug)]
pub struct Log {
    pub(super) handle: Handle,
    id: LogId,
}

impl Log {
    pub(crate) fn new(guard: HandleGuard, id: LogId) -> Self {
        Self { handle: Handle::new("the log", guard), id }
    }

    /// The log's id.
    pub fn id(&self) -> LogId {
        self.id
    }

    /// Appends one entry of `number_of_records` records, and completes when it is durable.
    ///
    /// # Errors
    /// `log_fenced`, `invalid_argument` for no records, or `limit_exceeded`.
    pub fn append(&self, number_of_records: u32, payload: impl Into<Bytes>) -> Call<EntryHeader> {
        self.append_entry(NewEntry::new(number_of_records, payload))
    }

    /// Appends an entry that may carry event times.
    ///
    /// # Errors
    /// As [`append`](Self::append).
    pub fn append_entry(&self, entry: NewEntry) -> Call<EntryHeader> {
        self.append_if(entry, Condition::default())
    }

    /// Appends an entry, provided that `condition` holds.
    ///
    /// # Errors
    /// As [`append`](Self::append), and those that [`Condition`] names. `unsupported` if the storage
    /// cannot check one, and `upgrade_required` for an epoch in a store of format 1.
    pub fn append_if(&self, entry: NewEntry, condition: Condition) -> Call<EntryHeader> {
        match self.handle.gate.enter(self.id) {
            Ok(access) => access.append(entry, condition),
            Err(error) => Call::ready(Err(error)),
        }
    }

    /// Reads whole entries, starting with the one that covers `start` or the trim mark. The first
    /// is returned even if it exceeds a limit. A `max_bytes` of 0 sets no limit.
    pub fn read_entries(
        &self,
        start: Offset,
        max_records: u64,
        max_bytes: u64,
    ) -> Call<Vec<Entry>> {
        self.read(ReadRequest::new(start).with_max_records(max_records).with_max_bytes(max_bytes))
    }

    /// Reads with every option, such as an end offset or soft-trimmed entries.
    pub fn read(&self, request: ReadRequest) -> Call<Vec<Entry>> {
        self.call(move |log| log.read(request))
    }

    /// The visible entry that covers `offset`.
    pub fn read_entry(&self, offset: Offset) -> Call<Option<Entry>> {
        self.call(move |log| async move { log.entry(offset).await })
    }

    /// The header of the visible entry that covers `offset`.
    pub fn get_entry_metadata(&self, offset: Offset) -> Call<Option<EntryHeader>> {
        self.call(move |log| async move {
            let mark = log.state().await?.trim_mark();
            Ok(log.header(offset).await?.filter(|header| header.end() > mark))
        })
    }

    /// The headers of the visible entries that overlap `range`, as many as one read returns.
    pub fn get_entry_metadata_range(&self, range: Range<Offset>) -> Call<Vec<EntryHeader>> {
        let read = self.read(ReadRequest::new(range.start).with_end(range.end));
        Call::new(async move { Ok(read.await?.iter().map(|entry| entry.header).collect()) })
    }

    /// The header of the first visible entry, or with `include_trimmed` of the first stored one.
    pub fn first_offset(&self, include_trimmed: bool) -> Call<Option<EntryHeader>> {
        let read = self.read(ReadRequest::one(Offset::ZERO).with_include_trimmed(include_trimmed));
        Call::new(async move { Ok(read.await?.pop().map(|entry| entry.header)) })
    }

    /// The header of the last entry, if any is visible.
    pub fn last_offset(&self) -> Call<Option<EntryHeader>> {
        self.call(|log| async move { log.last_visible().await })
    }

    /// The offset that the next record will get.
    pub fn end_offset(&self) -> Call<Offset> {
        self.call(|log| async move { Ok(log.state().await?.end()) })
    }

    /// Hides the records through `offset_included`, but never the last entry, and returns the trim
    /// mark: the first visible offset. The mark never moves back.
    pub fn soft_trim(&self, offset_included: Offset) -> Call<Offset> {
        self.call(move |log| async move {
            let last_entry = log.state().await?.last.map_or(Offset::ZERO, |last| last.offset);
            trim(&log, Trim::soft(offset_included.plus(1).min(last_entry))).await
        })
    }

    /// Hides the records before `offset_excluded`, removes the entries that lie wholly there, even
    /// the last, and returns the trim mark.
    pub fn hard_trim(&self, offset_excluded: Offset) -> Call<Offset> {
        self.call(move |log| async move {
            let end = log.state().await?.end();
            trim(&log, Trim::hard(offset_excluded.min(end))).await
        })
    }

    /// Follows the log from the entry that covers `start`.
    pub fn tail(&self, start: Offset) -> Tail {
        Tail::new(&self.handle, self.id, start)
    }

    /// Makes later appends and opens of this log, through any handle, give `LogFenced`. Reads go
    /// on. This fence is in memory only: it lasts until the store is closed, and other members of a
    /// cluster do not see it. An [epoch](Condition::epoch) stops a writer everywhere.
    ///
    /// # Errors
    /// The handle is closed.
    pub fn fence(&self) -> Result<()> {
        self.handle.gate.enter(self.id)?.plane().fence_in_memory(self.id);
        Ok(())
    }

    /// Refuses new calls, ends the tails, and waits for accepted calls and open cursors, at most
    /// for [`HANDLE_CLOSE_TIMEOUT`](crate::limits::HANDLE_CLOSE_TIMEOUT). The call is idempotent.
    /// Dropping the handle closes it without waiting.
    ///
    /// # Errors
    /// `timed_out`.
    pub fn close(&self) -> Call<()> {
        self.handle.close()
    }

    pub(super) fn call<T: Send + 'static, Work: Future<Output = Result<T>> + Send + 'static>(
        &self,
        work: impl FnOnce(LogAccess) -> Work,
    ) -> Call<T> {
        self.handle.gate.call(self.id, work)
    }
}

async fn trim(log: &LogAccess, trim: Trim) -> Result<Offset> {
    let first = log.entry(trim.before).await?;
    let first_event = first.and_then(|entry| entry.times_from(trim.before).iter().copied().min());
    log.storage().trim(log.key(), Trim { first_event, ..trim }).await
}
