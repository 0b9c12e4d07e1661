//! The keys of the database.
//!
//! | Column family | Key | Value |
//! |---|---|---|
//! | `default` | `00 "format"` | The format version |
//! | `default` | `01 STORE LOG` | The log's state |
//! | `contents` | `01 STORE LOG 01 NAME` | A cursor |
//! | `contents` | `01 STORE LOG 02 LAST` | The entry whose last record is `LAST` |
//!
//! States lie apart from payloads, so that summing up many logs reads few blocks, and a damaged
//! payload cannot stand in the way of an open or a fence. Keying an entry by its *last* record makes
//! a forward seek find the entry that covers an offset.

use rocksdb::{AsColumnFamilyRef, DB};
use streambook_model::{Error, Place, Result};

use crate::{entry::Offset, storage::LogKey};

pub(super) const FORMAT: &[u8] = b"\0format";

pub(super) const CONTENTS: &str = "contents";

const LOGS: u8 = 1;

const CURSOR: &[u8] = &[1];
const ENTRY: &[u8] = &[2];
const END: &[u8] = &[0xff];

/// The column family of cursors and entries.
pub(super) fn contents(db: &DB) -> Result<impl AsColumnFamilyRef> {
    let place = || Place::File(db.path().to_owned());
    db.cf_handle(CONTENTS).ok_or_else(|| Error::damaged(place(), "a column family is missing"))
}

fn key(log: LogKey, kind: &[u8], rest: &[u8]) -> Vec<u8> {
    [&[LOGS][..], log.store.as_bytes(), &log.log.get().to_be_bytes(), kind, rest].concat()
}

/// Returns the key of a log's state. It is also a bound before every cursor and entry of the log.
pub(super) fn state(log: LogKey) -> Vec<u8> {
    key(log, &[], &[])
}

pub(super) fn cursor(log: LogKey, name: &str) -> Vec<u8> {
    key(log, CURSOR, name.as_bytes())
}

pub(super) fn entry(log: LogKey, last_record: Offset) -> Vec<u8> {
    key(log, ENTRY, &last_record.get().to_be_bytes())
}

/// Returns a bound past every key of a log.
pub(super) fn end(log: LogKey) -> Vec<u8> {
    key(log, END, &[])
}

/// Returns the offset in `key`, if that is the key of an entry of `log`.
pub(super) fn last_record(log: LogKey, key: &[u8]) -> Option<Offset> {
    number_after(&entry(log, Offset::ZERO), key).map(Offset::new)
}

/// Decodes the number that `key` has in the place of the last eight bytes of `pattern`, provided
/// that the two agree before that.
pub(super) fn number_after(pattern: &[u8], key: &[u8]) -> Option<u64> {
    let (prefix, _) = pattern.split_last_chunk::<8>()?;
    key.strip_prefix(prefix)?.first_chunk().copied().map(u64::from_be_bytes)
}
