//! Removing the entries that a bucket has from `log/`, and reading them from there instead.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::SeqCst},
};

use parking_lot::RwLock;
use rocksdb::{CompactionDecision, Options, Range};
use streambook_model::{Error, LogIndex, Place, Position, Result};

use super::log::{SourceLog, key};
use crate::{
    bucket::Buckets,
    database::fault,
    directory::Directory,
    offload::{OffloadState, OffloadedLog},
};

/// Where a log's entries are offloaded to, if anywhere.
pub(super) struct Offloading {
    buckets: Buckets,
    current: RwLock<Option<(OffloadState, Arc<OffloadedLog>)>>,
    /// Compactions drop the entries through this index.
    dropped_through: Arc<AtomicU64>,
}

impl Offloading {
    pub(super) fn read(directory: &Directory, buckets: &Buckets) -> Result<Self> {
        let current = OffloadState::read(directory.root())?.map(|state| {
            let log = OffloadedLog::new(buckets, &state.url, state.fork);
            (state, Arc::new(log))
        });
        let (buckets, current) = (buckets.clone(), current.into());
        Ok(Self { buckets, current, dropped_through: Arc::default() })
    }

    pub(super) fn trimmed(&self) -> Option<Position> {
        self.current.read().as_ref().map(|(state, _)| state.trimmed)
    }

    /// A range tombstone would share a table with the newest entries, and so make RocksDB rewrite all
    /// tables in between.
    pub(super) fn drop_trimmed_in_compactions(&self, options: &mut Options) {
        let through = Arc::clone(&self.dropped_through);
        options.set_periodic_compaction_seconds(0);
        options.set_compaction_filter("trim", move |_level, key: &[u8], _row: &[u8]| {
            match key.try_into().map(u64::from_be_bytes) {
                Ok(index) if index <= through.load(SeqCst) => CompactionDecision::Remove,
                _ => CompactionDecision::Keep,
            }
        });
    }
}

impl SourceLog {
    /// The entries through this position are only in the bucket. It is the base if there are none.
    pub fn trimmed(&self) -> Position {
        self.offloading.trimmed().unwrap_or(self.base)
    }

    /// Where the entries are offloaded to, and how far that has got.
    pub fn offload_state(&self) -> Option<OffloadState> {
        self.offloading.current.read().as_ref().map(|(state, _)| state.clone())
    }

    /// The entries in the bucket.
    pub fn offloaded(&self) -> Option<Arc<OffloadedLog>> {
        self.offloading.current.read().as_ref().map(|(_, log)| Arc::clone(log))
    }

    /// If the entry at `index` is trimmed, returns its bucket and the last entry that is trimmed.
    pub(super) fn bucket_with(&self, index: LogIndex) -> Option<(Arc<OffloadedLog>, Position)> {
        let current = self.offloading.current.read();
        let (state, log) = current.as_ref().filter(|(state, _)| index <= state.trimmed.index)?;
        Some((Arc::clone(log), state.trimmed))
    }

    /// Durably records `state`. From then on, the entries that it calls trimmed are read from its
    /// bucket, and [`free_trimmed`](Self::free_trimmed) removes them.
    ///
    /// # Errors
    /// The store is read-only, or a file operation failed.
    pub fn record_offload(&self, directory: &Directory, state: OffloadState) -> Result<()> {
        directory.require_writable()?;
        state.write(directory.root())?;
        let mut current = self.offloading.current.write();
        let log = match current.take() {
            Some((old, log)) if (&old.url, old.fork) == (&state.url, state.fork) => log,
            _ => Arc::new(OffloadedLog::new(&self.offloading.buckets, &state.url, state.fork)),
        };
        *current = Some((state, log));
        Ok(())
    }

    /// Frees the space of the entries that are trimmed.
    ///
    /// # Errors
    /// The storage failed.
    pub fn free_trimmed(&self) -> Result<()> {
        let trimmed = self.trimmed().index;
        if self.offloading.dropped_through.fetch_max(trimmed.get(), SeqCst) >= trimmed.get() {
            return Ok(());
        }
        // These bounds leave out the replicator's note.
        let (first, last) = (key(LogIndex::ZERO), key(trimmed));
        self.db.delete_file_in_range(first, last).map_err(|cause| self.failed(&cause))?;
        self.db.compact_range(Some(first), Some(last));
        Ok(())
    }

    /// If the entries take more than `bytes_max`, returns the index through which they must be trimmed
    /// to take somewhat less.
    ///
    /// # Errors
    /// The storage failed.
    pub fn excess_over(&self, bytes_max: u64) -> Result<Option<LogIndex>> {
        let property = |name| self.db.property_int_value(name).map_err(|cause| self.failed(&cause));
        let in_tables = property("rocksdb.live-sst-files-size")?.unwrap_or(0);
        let in_memory = property("rocksdb.cur-size-all-mem-tables")?.unwrap_or(0);
        let (mut low, mut high) = (self.trimmed().index.get(), self.head().index.get());
        if in_tables + in_memory <= bytes_max || low == high {
            return Ok(None);
        }
        // Only tables can be measured, and a flush also frees the write-ahead log.
        self.db.flush().map_err(|cause| self.failed(&cause))?;
        let end = key(LogIndex::new(u64::MAX));
        while low < high {
            let middle = low.midpoint(high);
            let first_kept = key(LogIndex::new(middle + 1));
            let sizes = self.db.get_approximate_sizes(&[Range::new(&first_kept, &end)]);
            // The margin spares the next few writes another trim.
            if sizes.iter().sum::<u64>() < bytes_max / 8 * 7 {
                high = middle;
            } else {
                low = middle + 1;
            }
        }
        Ok(Some(LogIndex::new(low)))
    }

    /// The entry before the first that `log/` has. It lies past [`trimmed`](Self::trimmed) only if
    /// `offload.json` was lost, or entries were.
    pub fn before_first_stored(&self) -> LogIndex {
        let mut rows = self.db.raw_iterator();
        rows.seek(key(self.trimmed().index.next()));
        let first = rows.key().and_then(|key| key.try_into().ok()).map(u64::from_be_bytes);
        first.map_or(self.trimmed().index, |first| LogIndex::new(first).previous())
    }

    fn failed(&self, cause: &rocksdb::Error) -> Error {
        fault(Place::File(self.path.clone()), cause)
    }
}
