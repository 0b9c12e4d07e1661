//! The keys of the database.
//!
//! | Key | Value |
//! |---|---|
//! | `00 "format"` | The format version |
//! | `01 STORE LOG` | The log's state |
//! | `02 STORE LOG 01 NAME` | A cursor |
//! | `02 STORE LOG 02 LAST` | The entry whose last record is `LAST` |
//!
//! States lie apart from payloads, so that summing up many logs reads few blocks. Keying an entry
//! by its *last* record makes a forward seek find the entry that covers an offset.

use crate::{LogKey, Offset};

pub(super) const FORMAT: &[u8] = b"\0format";

const STATES: u8 = 1;
const CONTENTS: u8 = 2;

const CURSOR: &[u8] = &[1];
const ENTRY: &[u8] = &[2];
const END: &[u8] = &[0xff];

fn key(region: u8, log: LogKey, kind: &[u8], rest: &[u8]) -> Vec<u8> {
    [&[region][..], log.store.as_bytes(), &log.log.get().to_be_bytes(), kind, rest].concat()
}

pub(super) fn state(log: LogKey) -> Vec<u8> {
    key(STATES, log, &[], &[])
}

/// Before every cursor and entry of a log.
pub(super) fn start(log: LogKey) -> Vec<u8> {
    key(CONTENTS, log, &[], &[])
}

pub(super) fn cursor(log: LogKey, name: &str) -> Vec<u8> {
    key(CONTENTS, log, CURSOR, name.as_bytes())
}

pub(super) fn entry(log: LogKey, last_record: Offset) -> Vec<u8> {
    key(CONTENTS, log, ENTRY, &last_record.get().to_be_bytes())
}

/// Past every key of a log.
pub(super) fn end(log: LogKey) -> Vec<u8> {
    key(CONTENTS, log, END, &[])
}
