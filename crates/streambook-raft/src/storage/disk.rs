//! The RocksDB under `raft/`. An entry's key is `e` and its index; the other rows have names.

use std::{
    ops::Range,
    path::{Path, PathBuf},
};

use rocksdb::{
    BlockBasedOptions, Cache, DB, DBCompressionType, DBRecoveryMode, ErrorKind, Options,
    WriteBatch, WriteOptions,
};
use serde::de::DeserializeOwned;
use streambook::{Error, Place, Result};

use crate::types::{Entry, LogId, Vote, decode, encode, weight};

const INCARNATION: &[u8] = b"incarnation";
const PURGED: &[u8] = b"purged";
const VOTE: &[u8] = b"vote";
const ENTRY_PREFIX: u8 = b'e';
const MIB: usize = 1024 * 1024;

/// A change to the database. They are written in the order in which they were made.
pub(super) enum Change {
    Append(Vec<Entry>),
    Vote(Vote),
    /// Removes the entries from this index on.
    Truncate(u64),
    /// Removes the entries through this one.
    Purge(LogId),
}

pub(super) struct Disk {
    db: DB,
    path: PathBuf,
}

impl Disk {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let mut table = BlockBasedOptions::default();
        // Named, so that a newer RocksDB writes nothing that an older release cannot read.
        table.set_format_version(7);
        table.set_block_cache(&Cache::new_lru_cache(MIB));
        let mut options = Options::default();
        options.create_if_missing(true);
        // The default would drop a vote or an entry after a bad record, silently.
        options.set_wal_recovery_mode(DBRecoveryMode::TolerateCorruptedTailRecords);
        options.set_block_based_table_factory(&table);
        options.set_compression_type(DBCompressionType::Lz4);
        options.set_write_buffer_size(8 * MIB);
        options.set_max_write_buffer_number(4);
        options.set_max_open_files(64);
        options.set_keep_log_file_num(3);
        options.set_max_log_file_size(MIB);
        let db = DB::open(&options, path).map_err(|cause| fault(path, &cause))?;
        // RocksDB syncs the names within its directory, but not the directory's own.
        let parent = std::fs::File::open(path.join("..")).and_then(|it| it.sync_all());
        parent.map_err(|cause| Error::io(format_args!("sync {}", path.display()), cause))?;
        Ok(Self { db, path: path.to_owned() })
    }

    /// Drawn once, so that it is lost exactly when the votes and entries are.
    pub(super) fn incarnation(&self) -> Result<u64> {
        if let Some(incarnation) = self.get(INCARNATION)? {
            return Ok(incarnation);
        }
        let drawn = getrandom::u64().map_err(|cause| Error::io("get random bytes", cause))?.max(1);
        let mut batch = WriteBatch::default();
        batch.put(INCARNATION, encode(&drawn)?);
        self.commit(batch).map(|()| drawn)
    }

    pub(super) fn vote(&self) -> Result<Option<Vote>> {
        self.get(VOTE)
    }

    pub(super) fn purged(&self) -> Result<Option<LogId>> {
        self.get(PURGED)
    }

    pub(super) fn last(&self) -> Result<Option<Entry>> {
        let mut rows = self.db.raw_iterator();
        rows.seek_for_prev(key(u64::MAX));
        rows.status().map_err(|cause| fault(&self.path, &cause))?;
        let row = rows.item().filter(|(key, _)| key.first() == Some(&ENTRY_PREFIX));
        row.map(|(_, value)| self.decode(value)).transpose()
    }

    /// The entries in `range`, until they weigh `bytes`.
    pub(super) fn read(&self, range: Range<u64>, bytes: usize) -> Result<Vec<Entry>> {
        let (mut entries, mut taken, mut rows) = (Vec::<Entry>::new(), 0, self.db.raw_iterator());
        rows.seek(key(range.start));
        while let Some((_, value)) = rows.item().filter(|it| *it.0 < key(range.end)[..]) {
            let entry = self.decode(value)?;
            taken += weight(&entry);
            entries.push(entry);
            if taken >= bytes {
                break;
            }
            rows.next();
        }
        rows.status().map_err(|cause| fault(&self.path, &cause))?;
        Ok(entries)
    }

    /// Writes all of these or none, and syncs.
    pub(super) fn write<'a>(&self, changes: impl Iterator<Item = &'a Change>) -> Result<()> {
        let mut batch = WriteBatch::default();
        for change in changes {
            match change {
                Change::Append(entries) => {
                    for entry in entries {
                        batch.put(key(entry.log_id.index), encode(entry)?);
                    }
                }
                Change::Vote(vote) => batch.put(VOTE, encode(vote)?),
                Change::Truncate(first) => batch.delete_range(key(*first), key(u64::MAX)),
                Change::Purge(last) => {
                    batch.put(PURGED, encode(last)?);
                    batch.delete_range(key(0), key(last.index.saturating_add(1)));
                }
            }
        }
        self.commit(batch)
    }

    pub(super) fn damaged(&self, cause: impl std::fmt::Display) -> Error {
        Error::damaged(Place::File(self.path.clone()), cause)
    }

    fn commit(&self, batch: WriteBatch) -> Result<()> {
        let mut synced = WriteOptions::default();
        synced.set_sync(true);
        self.db.write_opt(batch, &synced).map_err(|cause| fault(&self.path, &cause))
    }

    fn get<T: DeserializeOwned>(&self, key: &[u8]) -> Result<Option<T>> {
        let row = self.db.get_pinned(key).map_err(|cause| fault(&self.path, &cause))?;
        row.map(|row| self.decode(&row)).transpose()
    }

    fn decode<T: DeserializeOwned>(&self, row: &[u8]) -> Result<T> {
        decode(row, &self.path)
    }
}

fn key(index: u64) -> [u8; 9] {
    let mut key = [ENTRY_PREFIX; 9];
    key[1..].copy_from_slice(&index.to_be_bytes());
    key
}

fn fault(path: &Path, cause: &rocksdb::Error) -> Error {
    match cause.kind() {
        ErrorKind::Corruption => Error::damaged(Place::File(path.to_owned()), cause),
        _ => Error::io(format_args!("access {}", path.display()), cause),
    }
}
