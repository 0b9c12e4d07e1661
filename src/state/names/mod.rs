//! Searches streams and tombstones through a cache of their names.
//!
//! Reading a million rows takes over a second. The cache only says which ranges of keys cannot match,
//! and every match is read from the image, so an answer is never stale. The first search fills it.

mod blocks;

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use streambook_model::{
    Key, Result, SearchText, TenantName,
    internal::{MatchVisitor, PerBuiltIn, Run, StreamRows},
};

use self::blocks::Blocks;
use super::image::Image;

/// This part of the cache's memory holds the rows that were written since the last search.
const WRITTEN_SHARE: usize = 8;

pub(super) struct NameCache {
    /// Searches take turns at this lock. A writer never takes it.
    blocks: Mutex<Blocks>,
    /// This is `None` while writes go unrecorded: before the first search, and once too many have
    /// followed the last. The next search then starts afresh.
    written: Mutex<Option<Written>>,
    written_bytes_max: usize,
}

/// The rows that were written since the last search.
#[derive(Default)]
pub(super) struct Written {
    rows: Vec<(StreamRows, Key, Vec<u8>)>,
    bytes: usize,
}

/// Searches one image, with a cache that covers every name in it.
pub(crate) struct NameSearch<'a> {
    image: Arc<Image>,
    blocks: MutexGuard<'a, Blocks>,
}

impl NameCache {
    pub(super) fn new(bytes_max: usize) -> Self {
        let written_bytes_max = bytes_max / WRITTEN_SHARE;
        let blocks = Mutex::new(Blocks::new(bytes_max - written_bytes_max));
        Self { blocks, written: Mutex::new(None), written_bytes_max }
    }

    /// Keeps the rows of a delta for the next search. The caller holds the image's write lock.
    pub(super) fn record(&self, delta: &PerBuiltIn<Run>) {
        let mut guard = self.written.lock();
        let Some(written) = guard.as_mut() else { return };
        for rows in [StreamRows::Records, StreamRows::Tombstones] {
            let table = rows.prefix(&TenantName::default())[0];
            for (key, change) in delta[rows.projection()].iter() {
                // A deleted row can stay in its block, where it costs one needless read.
                let Some(bytes) = change.filter(|_| key.first() == Some(&table)) else { continue };
                written.bytes += size_of::<(StreamRows, Key, Vec<u8>)>() + key.len() + bytes.len();
                if written.bytes > self.written_bytes_max {
                    *guard = None;
                    return;
                }
                written.rows.push((rows, Key::from_bytes(key), bytes.to_vec()));
            }
        }
    }

    /// Makes the next search start afresh, for an image in which any row may differ.
    pub(super) fn clear(&self) {
        *self.written.lock() = None;
    }

    /// Returns what was written since the last call. The caller holds the image's read lock.
    pub(super) fn take_written(&self) -> Option<Written> {
        self.written.lock().replace(Written::default())
    }

    /// Waits for any other search to end. `latest` returns the image, with the rows that lead up to it.
    pub(super) fn begin_search(
        &self,
        latest: impl FnOnce() -> Result<(Arc<Image>, Option<Written>)>,
    ) -> Result<NameSearch<'_>> {
        let mut blocks = self.blocks.lock();
        let (image, written) = latest()?;
        let Some(written) = written else {
            blocks.clear();
            return Ok(NameSearch { image, blocks });
        };
        for (rows, key, bytes) in written.rows {
            match rows.decode(&key, &bytes) {
                Ok(found) => blocks.add(&key, &found),
                // The search then reads the row itself, and reports the damage.
                Err(_) => blocks.clear(),
            }
        }
        Ok(NameSearch { image, blocks })
    }
}

impl NameSearch<'_> {
    /// Visits a tenant's rows that `text` finds, in key order.
    pub(crate) fn run(
        &mut self,
        tenant: &TenantName,
        rows: StreamRows,
        text: &SearchText,
        visit: &mut MatchVisitor<'_>,
    ) -> Result<()> {
        self.image.view(tenant, |view| self.blocks.search(view, rows, text, visit))
    }

    /// Lets the next search begin, and returns the image that was searched.
    pub(crate) fn finish(self) -> Arc<Image> {
        self.image
    }
}
