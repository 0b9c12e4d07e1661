//! The segments that were read last. Readers of old entries come back for a few at a time.

use std::{collections::VecDeque, sync::Arc};

use parking_lot::Mutex;
use streambook_model::LogIndex;

use super::segment::SegmentEntries;

/// The cache holds this much, or one segment if that is larger.
const BYTES_MAX: usize = 32 * 1024 * 1024;

/// The most recently used segment comes first. Each is kept with its size.
#[derive(Debug, Default)]
pub(super) struct SegmentCache(Mutex<VecDeque<(Arc<SegmentEntries>, usize)>>);

impl SegmentCache {
    /// Returns a segment that holds the entry at `index`.
    pub(super) fn get(&self, index: LogIndex) -> Option<Arc<SegmentEntries>> {
        let mut segments = self.0.lock();
        let found = segments.iter().position(|(it, _)| !it.starting_at(index).is_empty())?;
        let (segment, bytes) = segments.remove(found)?;
        segments.push_front((Arc::clone(&segment), bytes));
        Some(segment)
    }

    pub(super) fn insert(&self, segment: &Arc<SegmentEntries>) {
        let bytes = segment.memory_bytes();
        let mut segments = self.0.lock();
        segments.push_front((Arc::clone(segment), bytes));
        while segments.len() > 1 && segments.iter().map(|it| it.1).sum::<usize>() > BYTES_MAX {
            segments.pop_back();
        }
    }

    pub(super) fn clear(&self) {
        self.0.lock().clear();
    }
}
