//! The source log: one row for each entry, keyed by index, holding its chain hash and its bytes.

mod damage;
mod repair;
mod replica;
mod tuning;

use std::{
    fmt,
    path::PathBuf,
    sync::{Mutex, MutexGuard, PoisonError},
};

use rocksdb::{DB, DBRawIterator, WriteBatch, WriteOptions};
use streambook_model::{ChainHash, Error, LogIndex, Place, Position, Result};

use crate::{
    Access, Directory, Record, create_private_dir,
    database::{self, OpenDirectory, Writes, fault},
};

/// The only truth of a store.
pub struct SourceLog {
    db: DB,
    path: PathBuf,
    base: Position,
    /// Moves only once an entry is durable, and has a lock of its own so that nobody waits for a
    /// sync to read it.
    head: Mutex<Position>,
    /// Held across an append. Once a sync has failed, it holds why.
    failure: Mutex<Option<String>>,
    damage: Option<Error>,
    unwitnessed: Option<Error>,
    /// Damage in the write-ahead log or the MANIFEST, which hides however many entries came after it.
    torn: Option<Error>,
    /// Whether entries are durable in a cluster before they get here.
    is_replica: bool,
    /// Held by a writer.
    open_directory: Option<OpenDirectory>,
}

impl SourceLog {
    /// Makes an empty log in a store that is being created.
    ///
    /// # Errors
    /// The storage failed.
    pub fn create(directory: &Directory) -> Result<Self> {
        let mut options = tuning::strict();
        options.create_if_missing(true);
        options.set_error_if_exists(true);
        let path = directory.log_path();
        create_private_dir(&path)?;
        Self::for_writing(&options, directory)
    }

    /// Opens the log, and checks it against the witness.
    ///
    /// # Errors
    /// It is damaged or behind its witness. A read-only open instead shows what is left, and keeps
    /// the error as [`damage`](Self::damage).
    pub fn open(directory: &Directory) -> Result<Self> {
        let path = directory.log_path();
        let failed = |cause| fault(Place::File(path.clone()), &cause);
        // Opening to write replays the WAL and deletes it, which would destroy the evidence of a
        // cut tail. So look first.
        let (options, writes) = match directory.manifest().member {
            Some(_) => (tuning::replica().map_err(failed)?, Writes::Unsynced),
            None => (tuning::strict(), Writes::Synced),
        };
        let lost = match database::check(&path, writes, None) {
            Ok(()) => None,
            Err(lost @ Error::Damaged { .. }) => Some(lost),
            Err(error) => return Err(error),
        };
        database::require_openable(&path)?;
        let (db, refusal) = match DB::open_for_read_only(&options, &path, false) {
            Ok(db) => (db, None),
            Err(cause) => {
                let db = DB::open_for_read_only(&tuning::lenient(), &path, false);
                let unopened = |_| lost.clone().unwrap_or_else(|| failed(cause.clone()));
                (db.map_err(unopened)?, Some(cause))
            }
        };
        let (mut log, damage) = (Self::over(db, directory), refusal.clone().map(failed));
        log.torn = refusal.filter(|cause| !cause.as_ref().contains(".sst")).map(failed).or(lost);
        log.damage = (log.find_head().err().or(damage).or(log.torn.clone()))
            .or_else(|| database::require_table_files(&log.db).err());
        log.unwitnessed = directory.witness().and_then(|it| log.check_witness(it)).err();
        if directory.access() == Access::ReadOnly {
            return Ok(log);
        }
        log.damage().cloned().map_or(Ok(()), Err)?;
        drop(log);

        let log = Self::for_writing(&options, directory)?;
        log.find_head()?;
        tuning::merge_small_files(&log.db).map_err(failed)?;
        Ok(log)
    }

    fn for_writing(options: &rocksdb::Options, directory: &Directory) -> Result<Self> {
        let path = directory.log_path();
        let open_directory = Some(OpenDirectory::hold(&path)?);
        let db = DB::open(options, &path).map_err(|cause| fault(Place::File(path), &cause))?;
        Ok(Self { open_directory, ..Self::over(db, directory) })
    }

    /// Checks that a writer's log is still where the next open will look for it.
    ///
    /// # Errors
    /// As [`OpenDirectory::require_in_place`].
    pub fn require_in_place(&self) -> Result<()> {
        self.open_directory.as_ref().map_or(Ok(()), OpenDirectory::require_in_place)
    }

    fn over(db: DB, directory: &Directory) -> Self {
        let (path, base) = (directory.log_path(), directory.manifest().base);
        let (head, failure) = (Mutex::new(base), Mutex::new(None));
        let is_replica = directory.manifest().member.is_some();
        Self {
            db,
            path,
            base,
            head,
            failure,
            damage: None,
            unwitnessed: None,
            torn: None,
            is_replica,
            open_directory: None,
        }
    }

    /// The position before the first entry.
    pub fn base(&self) -> Position {
        self.base
    }

    /// The last durable entry.
    pub fn head(&self) -> Position {
        *locked(&self.head)
    }

    /// Appends a group with one sync, provided that it is chained on from the head.
    ///
    /// This is the one seam through which entries become durable.
    ///
    /// # Errors
    /// [`Error::OutcomeUnknown`] if the write failed: the entries may yet appear after a reopen.
    /// From then on, [`Error::WritesStopped`].
    pub fn append(&self, after: Position, records: &[Record]) -> Result<()> {
        self.write(after, records, WriteBatch::default(), true)
    }

    /// Writes `records` in one batch with what `batch` already holds.
    fn write(
        &self,
        after: Position,
        records: &[Record],
        mut batch: WriteBatch,
        sync: bool,
    ) -> Result<()> {
        let mut failure = locked(&self.failure);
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
        *locked(&self.head) = records.last().map_or(after, Record::position);
        Ok(())
    }

    /// The position stored at `index`, or `None` past the head.
    ///
    /// # Errors
    /// The entry is missing or unreadable.
    pub fn position_at(&self, index: LogIndex) -> Result<Option<Position>> {
        (index <= self.head().index).then(|| self.stored_position(index)).transpose()
    }

    /// Whether this log holds that very history.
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
        let mut rows = self.db.raw_iterator();
        rows.seek(key(after.index.next()));
        Records { log: self, rows, previous: after, through }
    }

    fn read(&self, index: LogIndex) -> Result<Record> {
        let previous = self.stored_position(index.previous())?;
        self.with_row(index, |hash, body| Record::verified(previous, hash, body.to_vec()))?
    }

    fn stored_position(&self, index: LogIndex) -> Result<Position> {
        if index == self.base.index {
            return Ok(self.base);
        }
        self.with_row(index, |hash, _| Position { index, hash })
    }

    fn with_row<T>(&self, index: LogIndex, read: impl FnOnce(ChainHash, &[u8]) -> T) -> Result<T> {
        let row =
            self.db.get_pinned(key(index)).map_err(|cause| fault(Place::Entry(index), &cause))?;
        let (hash, body) = split(index, row.as_deref())?;
        Ok(read(hash, body))
    }
}

impl fmt::Debug for SourceLog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SourceLog").field("path", &self.path).finish_non_exhaustive()
    }
}

/// A run of entries. It ends after its first error, which names the first bad index.
pub struct Records<'a> {
    log: &'a SourceLog,
    rows: DBRawIterator<'a>,
    previous: Position,
    through: LogIndex,
}

impl Records<'_> {
    fn read(&mut self, index: LogIndex) -> Result<Record> {
        let Some((found, row)) = self.rows.item() else {
            // An iterator that has failed looks like one that has ended, and it fails on a bad file
            // even if that holds only later entries. A lookup opens just the file with this one.
            let verify = |hash, body: &[u8]| Record::verified(self.previous, hash, body.to_vec());
            return self.log.with_row(index, verify)?;
        };
        let (hash, body) = split(index, (found == key(index)).then_some(row))?;
        let record = Record::verified(self.previous, hash, body.to_vec())?;
        self.rows.next();
        Ok(record)
    }
}

impl Iterator for Records<'_> {
    type Item = Result<Record>;

    fn next(&mut self) -> Option<Self::Item> {
        let record =
            (self.previous.index < self.through).then(|| self.read(self.previous.index.next()))?;
        match &record {
            Ok(record) => self.previous = record.position(),
            Err(_) => self.through = LogIndex::ZERO,
        }
        Some(record)
    }
}

impl fmt::Debug for Records<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Records").field("previous", &self.previous).finish_non_exhaustive()
    }
}

fn key(index: LogIndex) -> [u8; 8] {
    index.get().to_be_bytes()
}

fn split(index: LogIndex, row: Option<&[u8]>) -> Result<(ChainHash, &[u8])> {
    let parts = row.ok_or_else(|| missing(index))?.split_first_chunk();
    let (hash, body) =
        parts.ok_or_else(|| Error::damaged(Place::Entry(index), "it is cut short"))?;
    Ok((ChainHash::from_bytes(*hash), body))
}

fn missing(index: LogIndex) -> Error {
    Error::damaged(Place::Entry(index), "the entry is missing")
}

/// Neither lock guards anything that a panic could leave half changed.
fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
