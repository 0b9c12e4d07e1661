//! The embedded peers, and the bytes that every peer stores.

mod bare;
mod sqlite;

use std::sync::Arc;

use streambook::{
    Clock, Entry, Event, LogId, LogIndex, NewStream, Position, StreamIdentifier, StreamMetadata,
    SystemClock,
    internal::{EntryInternals, PositionInternals},
};

pub use self::{bare::Bare, sqlite::Sqlite};
use crate::streams::stream_named;

/// Returns the entry that Streambook would log for this create.
fn entry_of(index: LogIndex, stream: NewStream) -> Entry {
    let log_ids = (0..4).map(|partition| LogId::new(4 * index.get() + partition)).collect();
    let stream = Arc::new(StreamMetadata::new(stream, log_ids));
    Entry::new(index, SystemClock.now(), vec![Event::StreamCreated { stream }])
}

/// Returns what a served peer stores for a stream.
pub fn record_of(id: StreamIdentifier) -> Vec<u8> {
    entry_of(LogIndex::new(1_000_000), stream_named(id)).encode()
}

/// Returns the row that Streambook's log would hold for this create.
pub fn log_row_of(stream: NewStream) -> Vec<u8> {
    let body = entry_of(LogIndex::new(1_000_000), stream).encode();
    [&Position::default().followed_by(&body).hash.as_bytes()[..], &body].concat()
}
