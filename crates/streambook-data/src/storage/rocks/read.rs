//! Reads. RocksDB shows a synced write only after its sync, so all that they see is durable.

use bytes::Bytes;
use rocksdb::{DB, DBRawIterator, ErrorKind, ReadOptions};
use streambook_model::{Error, Result};

use super::{inspect::recorded_loss, keys};
use crate::{Entry, LogKey, LogState, Offset, ReadRequest};

pub(super) fn state(db: &DB, log: LogKey) -> Result<LogState> {
    let bytes = db.get_pinned(keys::state(log)).map_err(failed(log, Offset::ZERO))?;
    bytes.map_or(Ok(LogState::default()), |bytes| LogState::decode(log, &bytes))
}

/// Takes no snapshot, which would make a concurrent delete keep the data. Instead it starts over if
/// entries were removed between its look at the state and its look at them.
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
    request.take(std::iter::from_fn(|| {
        (next < state.end()).then(|| {
            if next == start {
                rows.seek(keys::entry(log, start))
            } else {
                rows.next()
            }
            rows.status().map_err(failed(log, next))?;
            let bytes = rows.value().ok_or_else(|| log.damaged(next, "the entry is missing"))?;
            if bytes.is_empty() {
                return Err(recorded_loss(log, next, &rows));
            }
            let entry = Entry::decode(log, next, bytes)?;
            next = entry.header.end();
            Ok(entry)
        })
    }))
}

pub(super) fn cursor(db: &DB, log: LogKey, name: &str) -> Result<Option<Bytes>> {
    let bytes = db.get_cf(&keys::contents(db)?, keys::cursor(log, name));
    Ok(bytes.map_err(failed(log, Offset::ZERO))?.map(Bytes::from))
}

pub(super) fn cursor_names(db: &DB, log: LogKey) -> Result<Vec<String>> {
    let prefix = keys::cursor(log, "");
    let mut rows = rows_before(db, keys::entry(log, Offset::ZERO))?;
    let mut names = Vec::new();
    rows.seek(&prefix);
    while let Some(key) = rows.key() {
        let name = key.strip_prefix(prefix.as_slice()).and_then(|name| str::from_utf8(name).ok());
        let malformed = || log.damaged(Offset::ZERO, "the name of a cursor is malformed");
        names.push(name.ok_or_else(malformed)?.to_owned());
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
        _ => Error::io(format!("read log {} at offset {offset}", log.log), error),
    }
}
