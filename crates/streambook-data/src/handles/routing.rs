//! Which log of a stream a write goes to.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde::Serialize;
use streambook_model::{Error, LogId, Result, StreamLayout};

use crate::entry::Offset;

/// Chooses a partition. Keys are never hashed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum RoutingKey {
    /// Each partition in turn, starting with 0.
    #[default]
    RoundRobin,
    /// The partition with this index.
    Partition(u32),
}

impl From<Option<u32>> for RoutingKey {
    fn from(index_hint: Option<u32>) -> Self {
        index_hint.map_or(Self::RoundRobin, Self::Partition)
    }
}

/// The position of a record in a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[non_exhaustive]
pub struct StreamPosition {
    /// The log of its partition.
    pub log_id: LogId,
    /// Its offset in that log.
    pub offset: Offset,
}

/// A layout, with its own round-robin counter.
#[derive(Debug)]
pub struct Router {
    layout: StreamLayout,
    counter: AtomicU64,
}

impl Router {
    /// Routes over `layout`.
    pub fn new(layout: StreamLayout) -> Self {
        Self { layout, counter: AtomicU64::new(0) }
    }

    /// The layout.
    pub fn layout(&self) -> &StreamLayout {
        &self.layout
    }

    /// The log for a write. Only [`RoutingKey::RoundRobin`] advances the counter.
    ///
    /// # Errors
    /// The partition lies outside the layout.
    pub fn resolve_for_write(&self, key: RoutingKey) -> Result<LogId> {
        let count = self.layout.log_count().max(1) as u64;
        self.layout.log_of(match key {
            RoutingKey::Partition(index) => index,
            RoutingKey::RoundRobin => (self.counter.fetch_add(1, Relaxed) % count) as u32,
        })
    }

    /// Pairs a log with an offset, and checks neither.
    pub fn position(&self, log_id: LogId, offset: Offset) -> StreamPosition {
        StreamPosition { log_id, offset }
    }
}

pub(super) fn not_in_layout(log: LogId) -> Error {
    Error::invalid(format!("log {log} is not in the stream's layout"))
}
