//! Reads. RocksDB shows a synced write only after its sync, so all that they see is durable.

use bytes::Bytes;
use rocksdb::{DB, DBRawIterator, ErrorKind, ReadOptions};
use streambook_model::{Error, Result};

use super::keys;
use crate::{
    entry::{Entry, Offset},
    storage::{LogKey, LogState, ReadRequest},
};

pub(super) fn state(db: &DB, log: LogKey) -> Result<LogState> {
    let bytes = db.get_pinned(keys::state(log)).map_err(failed(log, Offset::ZERO))?;
    bytes.map_or(Ok(LogState::default()), |bytes| LogState::decode(log, &bytes))
}

/// Reads entries. It takes no RocksDB snapshot, which would make a concurrent delete keep the data.
/// Instead it starts over if entries were removed between its read of the state and its read of
/// them.
pub(super) fn entries(db: &DB, log: LogKey, request: ReadRequest) -> Result<Vec<Entry>> {
    loop {
        let before = state(db, log)?;
        match entries_of(db, log, request, &before) {
            Err(Error::Damaged { .. }) if state(db, log)?.stored_from() > before.stored_from() => {}
            read => return read,
        }
    }
}

fn entries_of(db: &DB, log: LogKey, request: ReadRequest, state: &LogState) -> Result<Vec<Entry>> {
    let Some(start) = request.start_in(state) else { return Ok(Vec::new()) };
    let mut rows = rows_before(db, keys::end(log))?;
    let mut next = start;
    // The iterator moves only when `take` asks for another entry, so a read touches no later block.
    request.take(std::iter::from_fn(|| {
        if next >= state.end() {
            return None;
        }
        if next == start {
            rows.seek(keys::entry(log, start));
        } else {
            rows.next();
        }
        let entry = current_entry(&rows, log, next);
        if let Ok(entry) = &entry {
            next = entry.header.end();
        }
        Some(entry)
    }))
}

/// Decodes the row that `rows` is at, which must be the entry that covers `offset`.
fn current_entry(rows: &DBRawIterator<'_>, log: LogKey, offset: Offset) -> Result<Entry> {
    rows.status().map_err(failed(log, offset))?;
    match rows.value() {
        None => Err(log.damaged(offset, "the entry is missing")),
        Some([]) => Err(recorded_loss(log, offset, rows)),
        Some(bytes) => Entry::decode(log, offset, bytes),
    }
}

pub(super) fn cursor(db: &DB, log: LogKey, name: &str) -> Result<Option<Bytes>> {
    let bytes = db.get_cf(&keys::contents(db)?, keys::cursor(log, name));
    Ok(bytes.map_err(failed(log, Offset::ZERO))?.map(Bytes::from))
}

pub(super) fn cursor_names(db: &DB, log: LogKey) -> Result<Vec<String>> {
    let mut rows = rows_before(db, keys::entry(log, Offset::ZERO))?;
    let mut names = Vec::new();
    rows.seek(keys::cursor(log, ""));
    while let Some(key) = rows.key() {
        names.push(keys::cursor_name(log, key)?);
        rows.next();
    }
    rows.status().map_err(failed(log, Offset::ZERO))?;
    Ok(names)
}

fn rows_before(db: &DB, end: Vec<u8>) -> Result<DBRawIterator<'_>> {
    let mut options = ReadOptions::default();
    options.set_iterate_upper_bound(end);
    Ok(db.raw_iterator_cf_opt(&keys::contents(db)?, options))
}

fn failed(log: LogKey, offset: Offset) -> impl Fn(rocksdb::Error) -> Error {
    move |error| match error.kind() {
        ErrorKind::Corruption => log.damaged(offset, error),
        _ => Error::io_from(format!("read log {} at offset {offset}", log.log), error),
    }
}

/// Returns the error for a read of `offset` that has come to a salvage's record of lost offsets.
fn recorded_loss(log: LogKey, offset: Offset, rows: &DBRawIterator<'_>) -> Error {
    let end = rows.key().and_then(|key| keys::last_record(log, key)).unwrap_or(offset).plus(1);
    log.damaged(offset, format!("a salvage found it lost; the log goes on at offset {end}"))
}
