//! Appending to the source log and reading it.

use std::{
    fmt,
    path::PathBuf,
    sync::{Mutex, MutexGuard, PoisonError},
};

use rocksdb::{DB, WriteBatch, WriteOptions};
use streambook_model::{ChainHash, Error, LogIndex, Place, Position, Result};

use super::{records::Records, trim::Offloading};
use crate::{
    database::{OpenDirectory, fault},
    directory::Directory,
    record::Record,
};

/// A store's log of entries, from which everything else in the catalog is derived.
pub struct SourceLog {
    pub(super) db: DB,
    pub(super) path: PathBuf,
    pub(super) base: Position,
    /// The head moves only once an entry is durable. It has a lock of its own, so that no reader
    /// waits for a sync.
    pub(super) head: Mutex<Position>,
    /// This lock is held across an append. Once a sync has failed, it holds the cause.
    pub(super) failure: Mutex<Option<String>>,
    /// The damage that the open found in the database itself.
    pub(super) damage: Option<Error>,
    /// How the log contradicts its witness, or why the witness is unreadable.
    pub(super) witness_mismatch: Option<Error>,
    /// Damage in the write-ahead log or the MANIFEST, which hides any number of later entries.
    pub(super) tail_damage: Option<Error>,
    /// Whether entries are durable in a cluster before they get here.
    pub(super) is_replica: bool,
    pub(super) offloading: Offloading,
    /// Only a writer has this.
    pub(super) open_directory: Option<OpenDirectory>,
}

impl SourceLog {
    /// Checks that a writer's log is still where the next open will look for it.
    ///
    /// # Errors
    /// As [`OpenDirectory::require_in_place`].
    pub fn require_in_place(&self) -> Result<()> {
        self.open_directory.as_ref().map_or(Ok(()), OpenDirectory::require_in_place)
    }

    /// Wraps an open database. The head is at the last trimmed entry until `find_head` has run.
    pub(super) fn new(db: DB, directory: &Directory, offloading: Offloading) -> Self {
        let manifest = directory.manifest();
        Self {
            db,
            path: directory.log_path(),
            base: manifest.base,
            head: Mutex::new(offloading.trimmed().unwrap_or(manifest.base)),
            failure: Mutex::new(None),
            damage: None,
            witness_mismatch: None,
            tail_damage: None,
            is_replica: manifest.member.is_some(),
            offloading,
            open_directory: None,
        }
    }

    /// The position before the first entry.
    pub fn base(&self) -> Position {
        self.base
    }

    /// The last durable entry.
    pub fn head(&self) -> Position {
        *lock(&self.head)
    }

    /// Appends a group with one sync, provided that it is chained on from the head.
    ///
    /// On a single store, this is the only way in which entries become durable.
    ///
    /// # Errors
    /// [`Error::OutcomeUnknown`] if the write failed: the entries may yet appear after a reopen.
    /// From then on, [`Error::WritesStopped`].
    pub fn append(&self, after: Position, records: &[Record]) -> Result<()> {
        self.write(after, records, WriteBatch::default(), true)
    }

    /// Writes `records` in one batch with what `batch` already holds.
    pub(super) fn write(
        &self,
        after: Position,
        records: &[Record],
        mut batch: WriteBatch,
        sync: bool,
    ) -> Result<()> {
        let mut failure = lock(&self.failure);
        if let Some(cause) = &*failure {
            return Err(Error::WritesStopped(cause.clone()));
        }
        let is_gapless =
            records.iter().zip(1..).all(|(it, n)| it.position().index.since(after.index) == n);
        if after != self.head() || !is_gapless {
            return Err(Error::invalid(format!(
                "entries chained on from {after} do not follow the head"
            )));
        }
        if records.is_empty() && batch.is_empty() {
            return Ok(());
        }

        let mut row = Vec::new();
        for record in records {
            row.clear();
            row.extend_from_slice(record.position().hash.as_bytes());
            row.extend_from_slice(record.body());
            batch.put(key(record.position().index), &row);
        }
        let mut options = WriteOptions::default();
        options.set_sync(sync);
        options.set_memtable_insert_hint_per_batch(true);
        if let Err(cause) = self.db.write_opt(batch, &options) {
            let cause = failure.insert(format!("the log could not be synced ({cause})"));
            return Err(Error::OutcomeUnknown(cause.clone()));
        }
        *lock(&self.head) = records.last().map_or(after, Record::position);
        Ok(())
    }

    /// The position stored at `index`, or `None` past the head.
    ///
    /// # Errors
    /// The entry is missing or unreadable.
    pub fn position_at(&self, index: LogIndex) -> Result<Option<Position>> {
        if index > self.head().index {
            return Ok(None);
        }
        self.stored_position(index).map(Some)
    }

    /// Whether the log has an entry with the index and the chain hash of `position`.
    ///
    /// # Errors
    /// As [`position_at`](Self::position_at).
    pub fn contains(&self, position: Position) -> Result<bool> {
        Ok(self.position_at(position.index)? == Some(position))
    }

    /// One entry, checked against the hash stored before it.
    ///
    /// # Errors
    /// There is no such entry, or it is damaged.
    pub fn record(&self, index: LogIndex) -> Result<Record> {
        if index <= self.base.index || index > self.head().index {
            return Err(Error::invalid(format!("the log has no entry {index}")));
        }
        self.read(index)
    }

    /// The entries after `after`, through `through` or the head, each checked against the chain.
    pub fn records(&self, after: Position, through: LogIndex) -> Records<'_> {
        self.scan(after, through.min(self.head().index))
    }

    /// As [`records`](Self::records), but also past a head that damage has held back.
    pub fn scan(&self, after: Position, through: LogIndex) -> Records<'_> {
        Records::new(self, after, through)
    }

    pub(super) fn read(&self, index: LogIndex) -> Result<Record> {
        let stored = || {
            let previous = self.stored_position(index.previous())?;
            self.with_row(index, |hash, body| {
                Record::verified(previous, hash, body.to_vec().into())
            })?
        };
        self.stored_or_offloaded(index, stored, |record| record)
    }

    pub(super) fn stored_position(&self, index: LogIndex) -> Result<Position> {
        if let Some(known) = [self.base, self.trimmed()].into_iter().find(|it| it.index == index) {
            return Ok(known);
        }
        let stored = || self.with_row(index, |hash, _| Position { index, hash });
        self.stored_or_offloaded(index, stored, |record| record.position())
    }

    fn stored_or_offloaded<T>(
        &self,
        index: LogIndex,
        stored: impl FnOnce() -> Result<T>,
        of_record: impl FnOnce(Record) -> T,
    ) -> Result<T> {
        let (bucket, trimmed) = match self.bucket_with(index) {
            Some(found) => found,
            None => match stored() {
                Ok(value) => return Ok(value),
                // A trim may have removed the row meanwhile.
                Err(fault) => self.bucket_with(index).ok_or(fault)?,
            },
        };
        bucket.entry(index, trimmed).map(of_record)
    }

    pub(super) fn with_row<T>(
        &self,
        index: LogIndex,
        read: impl FnOnce(ChainHash, &[u8]) -> T,
    ) -> Result<T> {
        let row =
            self.db.get_pinned(key(index)).map_err(|cause| fault(Place::Entry(index), &cause))?;
        let row = row.ok_or_else(|| missing_entry(index))?;
        let (hash, body) = split_row(index, &row)?;
        Ok(read(hash, body))
    }
}

impl fmt::Debug for SourceLog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SourceLog").field("path", &self.path).finish_non_exhaustive()
    }
}

pub(super) fn key(index: LogIndex) -> [u8; 8] {
    index.get().to_be_bytes()
}

/// Splits the row of an entry into its chain hash and its bytes.
pub(super) fn split_row(index: LogIndex, row: &[u8]) -> Result<(ChainHash, &[u8])> {
    let (hash, body) = row
        .split_first_chunk()
        .ok_or_else(|| Error::damaged(Place::Entry(index), "it is cut short"))?;
    Ok((ChainHash::from_bytes(*hash), body))
}

pub(super) fn missing_entry(index: LogIndex) -> Error {
    Error::damaged(Place::Entry(index), "the entry is missing")
}

/// Locks a mutex of the log. Poisoning is ignored, since neither guards anything that a panic could
/// leave half changed.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
