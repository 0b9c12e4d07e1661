//! The keys of a database of logs.
//!
//! | Column family in RocksDB | Key | Value |
//! |---|---|---|
//! | `default` | `00 "format"` | The format version |
//! | `default` | `01 STORE LOG` | The log's state |
//! | `contents` | `01 STORE LOG 01 NAME` | A cursor |
//! | `contents` | `01 STORE LOG 02 LAST` | The entry whose last record is `LAST` |
//!
//! States lie apart from payloads, so that summing up many logs reads few blocks, and a damaged
//! payload cannot stand in the way of an open or a fence. Keying an entry by its *last* record makes
//! a forward seek find the entry that covers an offset.

use streambook_model::{LogId, Result, StoreId};

use crate::{entry::Offset, storage::LogKey};

/// The key of the format version.
pub const FORMAT: &[u8] = b"\0format";

const LOGS: u8 = 1;

const CURSOR: &[u8] = &[1];
const ENTRY: &[u8] = &[2];
const END: &[u8] = &[0xff];

fn key(log: LogKey, kind: &[u8], rest: &[u8]) -> Vec<u8> {
    [&[LOGS][..], log.store.as_bytes(), &log.log.get().to_be_bytes(), kind, rest].concat()
}

/// Returns the key of a log's state. It is also a bound before every cursor and entry of the log.
pub fn state(log: LogKey) -> Vec<u8> {
    key(log, &[], &[])
}

/// Returns the key of a cursor.
pub fn cursor(log: LogKey, name: &str) -> Vec<u8> {
    key(log, CURSOR, name.as_bytes())
}

/// Returns the key of an entry.
pub fn entry(log: LogKey, last_record: Offset) -> Vec<u8> {
    key(log, ENTRY, &last_record.get().to_be_bytes())
}

/// Returns a bound past every key of a log.
pub fn end(log: LogKey) -> Vec<u8> {
    key(log, END, &[])
}

/// Returns the log whose state, cursor or entry has `key`.
pub fn log_of(key: &[u8]) -> Option<LogKey> {
    let (store, rest) = key.strip_prefix(&[LOGS])?.split_first_chunk()?;
    let log = u64::from_be_bytes(*rest.first_chunk()?);
    Some(LogKey::new(StoreId::from_bytes(*store), LogId::new(log)))
}

/// Returns the name in the key of a cursor of `log`.
///
/// # Errors
/// The key is damaged.
pub fn cursor_name(log: LogKey, key: &[u8]) -> Result<String> {
    let name = key.strip_prefix(cursor(log, "").as_slice()).and_then(|it| str::from_utf8(it).ok());
    let malformed = || log.damaged(Offset::ZERO, "the name of a cursor is malformed");
    name.map(str::to_owned).ok_or_else(malformed)
}

/// Returns the offset in `key`, if that is the key of an entry of `log`.
pub fn last_record(log: LogKey, key: &[u8]) -> Option<Offset> {
    number_after(&entry(log, Offset::ZERO), key).map(Offset::new)
}

/// Decodes the number that `key` has in the place of the last eight bytes of `pattern`, provided
/// that the two agree before that.
pub(crate) fn number_after(pattern: &[u8], key: &[u8]) -> Option<u64> {
    let (prefix, _) = pattern.split_last_chunk::<8>()?;
    key.strip_prefix(prefix)?.first_chunk().copied().map(u64::from_be_bytes)
}
