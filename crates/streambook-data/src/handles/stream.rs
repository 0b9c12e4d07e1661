//! Handles on all the logs of a stream. Each keeps the layout that it was opened with.

use std::collections::HashSet;

use bytes::Bytes;
use streambook_model::{Error, LogId, Result, StreamLayout};

use super::{handle::Handle, routing::not_in_layout};
use crate::{
    call::Call,
    condition::Condition,
    entry::{Entry, EntryHeader, NewEntry, Offset},
    handles::{Router, RoutingKey, StreamPosition, Tail},
    plane_state::HandleGuard,
    storage::ReadRequest,
};

/// Routes entries to the partitions of a stream. Reopen it to reach added partitions.
///
/// As with a [`Log`](crate::Log), writes start when they are made, and land in that order.
///
/// # Errors
/// A write can fail as [`Log::append`](crate::Log::append) can. A partition outside the layout is
/// `invalid_argument`.
#[derive(Debug)]
pub struct StreamWriter {
    handle: Handle,
    router: Router,
}

impl StreamWriter {
    pub(crate) fn new(guard: HandleGuard, layout: StreamLayout) -> Self {
        Self { handle: Handle::new("the writer", guard), router: Router::new(layout) }
    }

    /// The layout that it was opened with.
    pub fn layout(&self) -> &StreamLayout {
        self.router.layout()
    }

    /// Appends one entry to the partition that `key` chooses, and returns its first record's position.
    pub fn write(
        &self,
        key: RoutingKey,
        number_of_records: u32,
        payload: impl Into<Bytes>,
    ) -> Call<StreamPosition> {
        self.write_entry(key, NewEntry::new(number_of_records, payload))
    }

    /// Writes an entry that may carry event times.
    pub fn write_entry(&self, key: RoutingKey, entry: NewEntry) -> Call<StreamPosition> {
        self.write_if(key, entry, Condition::default())
    }

    /// Writes an entry, provided that `condition` holds, as [`Log::append_if`](crate::Log::append_if)
    /// does. In a stream of several partitions, an expected offset needs a key that names one.
    pub fn write_if(
        &self,
        key: RoutingKey,
        entry: NewEntry,
        condition: Condition,
    ) -> Call<StreamPosition> {
        let is_ambiguous = key == RoutingKey::RoundRobin && self.layout().log_ids.len() > 1;
        if is_ambiguous && condition.expected_offset.is_some() {
            return Call::ready(Err(Error::invalid("an expected offset needs a partition")));
        }
        let log = match self.router.resolve_for_write(key).and_then(|id| self.handle.gate.enter(id))
        {
            Ok(log) => log,
            Err(error) => return Call::ready(Err(error)),
        };
        let log_id = log.log;
        let append = log.append(entry, condition);
        Call::new(async move { Ok(StreamPosition { log_id, offset: append.await?.offset }) })
    }

    /// Refuses new writes, and waits for the accepted ones, as [`Log::close`](crate::Log::close)
    /// does.
    pub fn close(&self) -> Call<()> {
        self.handle.close()
    }
}

/// Reads the partitions of a stream. A fence does not stop it.
///
/// # Errors
/// Any call can fail as those of a [`Log`](crate::Log) can. A log outside the layout is
/// `invalid_argument`.
#[derive(Debug)]
pub struct StreamReader {
    handle: Handle,
    layout: StreamLayout,
    log_ids: HashSet<LogId>,
}

/// What a [`StreamReader`] read.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReadResult {
    /// Whole, consecutive entries.
    pub entries: Vec<Entry>,
    /// Where to read next: the end of the last entry, or the start if there was none.
    pub next_offset: Offset,
}

impl StreamReader {
    pub(crate) fn new(guard: HandleGuard, layout: StreamLayout) -> Self {
        let log_ids = layout.log_ids.iter().copied().collect();
        Self { handle: Handle::new("the reader", guard), layout, log_ids }
    }

    /// The layout that it was opened with.
    pub fn layout(&self) -> &StreamLayout {
        &self.layout
    }

    /// Reads a log of the layout, as [`Log::read_entries`](crate::Log::read_entries) does.
    pub fn read(
        &self,
        log: LogId,
        start: Offset,
        max_records: u64,
        max_bytes: u64,
    ) -> Call<ReadResult> {
        let request =
            ReadRequest::new(start).with_max_records(max_records).with_max_bytes(max_bytes);
        let in_layout = self.check_in_layout(log);
        self.handle.gate.call(log, move |log| async move {
            in_layout?;
            let entries = log.read(request).await?;
            let next_offset = entries.last().map_or(start, |last| last.header.end());
            Ok(ReadResult { entries, next_offset })
        })
    }

    /// The offset that the next record of a log will get.
    pub fn end_offset(&self, log: LogId) -> Call<Offset> {
        let in_layout = self.check_in_layout(log);
        self.handle.gate.call(log, move |log| async move {
            in_layout?;
            Ok(log.state().await?.end())
        })
    }

    /// The header of a log's last entry, if any is visible.
    pub fn last_offset(&self, log: LogId) -> Call<Option<EntryHeader>> {
        let in_layout = self.check_in_layout(log);
        self.handle.gate.call(log, move |log| async move {
            in_layout?;
            log.last_visible().await
        })
    }

    /// Follows a log from the entry that covers `start`.
    ///
    /// # Errors
    /// The log is not in the layout.
    pub fn tail(&self, log: LogId, start: Offset) -> Result<Tail> {
        self.check_in_layout(log)?;
        Ok(Tail::new(&self.handle, log, start))
    }

    /// Refuses new reads, ends the tails, and waits for the accepted reads, as
    /// [`Log::close`](crate::Log::close) does.
    pub fn close(&self) -> Call<()> {
        self.handle.close()
    }

    fn check_in_layout(&self, log: LogId) -> Result<()> {
        if self.log_ids.contains(&log) { Ok(()) } else { Err(not_in_layout(log)) }
    }
}
