//! Reads, which see only what is in the bucket. The rows of a deleted log or a trimmed entry stay until
//! a compaction, so each read goes by the log's state.

use std::ops::Range;

use slatedb::{
    DbIterator, ErrorKind, KeyValue,
    config::{DurabilityLevel, ReadOptions, ScanOptions},
};
use streambook::{Error, Place, Result};
use streambook_data::{Bytes, Entry, LogKey, LogState, Offset, ReadRequest, Taken, rows::keys};

use super::database::Database;

/// A read of many entries fetches this much with each GET.
const READ_AHEAD_BYTES: usize = 1024 * 1024;

impl Database {
    pub(super) async fn state(&self, log: LogKey) -> Result<LogState> {
        let bytes = self.get(log, keys::state(log)).await?;
        bytes.map_or(Ok(LogState::default()), |bytes| LogState::decode(log, &bytes))
    }

    /// Starts over if entries were removed between its read of the state and its read of them.
    pub(super) async fn entries(&self, log: LogKey, request: ReadRequest) -> Result<Vec<Entry>> {
        let mut state = self.state(log).await?;
        loop {
            let damage = match self.entries_of(log, request, &state).await {
                Err(damage @ Error::Damaged { .. }) => damage,
                read => return read,
            };
            let stored_from = state.stored_from();
            state = self.state(log).await?;
            if state.stored_from() == stored_from {
                return Err(damage);
            }
        }
    }

    async fn entries_of(
        &self,
        log: LogKey,
        request: ReadRequest,
        state: &LogState,
    ) -> Result<Vec<Entry>> {
        let Some(mut next) = request.start_in(state) else { return Ok(Vec::new()) };
        let read_ahead = if request.max_entries > 1 { READ_AHEAD_BYTES } else { 1 };
        let stored = keys::entry(log, next)..keys::entry(log, state.end());
        let mut rows = self.scan(log, next, stored, read_ahead).await?;
        let mut taken = Taken::new(request);
        while next < state.end() {
            let Some(KeyValue { value, .. }) = self.answer(log, next, rows.next()).await? else {
                return Err(damaged(log, next, "the entry is missing"));
            };
            let entry = Entry::decode(log, next, &value)?;
            next = entry.header.end();
            if !taken.offer(entry) {
                break;
            }
        }
        Ok(taken.entries)
    }

    pub(super) async fn cursor(&self, log: LogKey, name: &str) -> Result<Option<Bytes>> {
        let bytes = self.get(log, keys::cursor(log, name)).await?;
        Ok(if self.state(log).await?.is_deleted() { None } else { bytes })
    }

    pub(super) async fn cursor_names(&self, log: LogKey) -> Result<Vec<String>> {
        let cursors = keys::cursor(log, "")..keys::entry(log, Offset::ZERO);
        let mut rows = self.scan(log, Offset::ZERO, cursors, 1).await?;
        let mut names = Vec::new();
        while let Some(row) = self.answer(log, Offset::ZERO, rows.next()).await? {
            names.push(keys::cursor_name(log, &row.key)?);
        }
        Ok(if self.state(log).await?.is_deleted() { Vec::new() } else { names })
    }

    async fn get(&self, log: LogKey, key: Vec<u8>) -> Result<Option<Bytes>> {
        let options = ReadOptions::new().with_durability_filter(DurabilityLevel::Remote);
        self.answer(log, Offset::ZERO, self.db.get_with_options(key, &options)).await
    }

    async fn scan(
        &self,
        log: LogKey,
        offset: Offset,
        keys: Range<Vec<u8>>,
        read_ahead: usize,
    ) -> Result<DbIterator> {
        let options = ScanOptions::new()
            .with_durability_filter(DurabilityLevel::Remote)
            .with_read_ahead_bytes(read_ahead)
            .with_cache_blocks(true);
        self.answer(log, offset, self.db.scan_with_options(keys, &options)).await
    }

    async fn answer<T>(
        &self,
        log: LogKey,
        offset: Offset,
        request: impl Future<Output = Result<T, slatedb::Error>>,
    ) -> Result<T> {
        self.location.in_time(request).await?.map_err(|cause| match cause.kind() {
            ErrorKind::Data => damaged(log, offset, self.location.describe(&cause)),
            _ => self.location.unavailable(&cause),
        })
    }
}

fn damaged(log: LogKey, offset: Offset, cause: impl std::fmt::Display) -> Error {
    Error::damaged(Place::Payload(log.log, offset.get()), cause)
}
