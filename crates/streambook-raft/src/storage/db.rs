//! The RocksDB under `raft/`. An entry's key is `e` and its index; the other rows have names.

use std::{
    ops::Range,
    path::{Path, PathBuf},
};

use rocksdb::{
    BlockBasedOptions, Cache, DB, DBCompressionType, DBRecoveryMode, Options, WriteBatch,
    WriteOptions,
};
use serde::de::DeserializeOwned;
use streambook::{Error, Place, Result};
use streambook_log::database::{self, Writes};

use super::codec::{decode, encode};
use crate::types::{Acknowledged, Entry, LogId, Vote, entry_bytes};

const ACKNOWLEDGED: &[u8] = b"members";
const HALTED: &[u8] = b"halted";
const INCARNATION: &[u8] = b"incarnation";
const PURGED: &[u8] = b"purged";
const VOTE: &[u8] = b"vote";
const ENTRY_PREFIX: u8 = b'e';
const MIB: usize = 1024 * 1024;
/// Entries are read, sent and applied in chunks of about this size.
pub(super) const READ_BYTES: usize = MIB;

/// A change to the database. Changes are written in the order in which they were made.
pub(super) enum Change {
    Append(Vec<Entry>),
    Vote(Vote),
    /// Removes the entries from this index on.
    Truncate(u64),
    /// Removes the entries through this one.
    Purge(LogId),
    Acknowledged(Acknowledged),
    /// Records why this member must not take part again.
    Halt(String),
}

pub(super) struct RaftDb {
    db: DB,
    path: PathBuf,
}

impl RaftDb {
    /// Opens the database for writing, or creates it. That may delete files, so check it first.
    pub(super) fn open(path: &Path) -> Result<Self> {
        let mut options = options();
        options.create_if_missing(true);
        let db = DB::open(&options, path).map_err(|cause| fault(path, &cause))?;
        let opened = Self { db, path: path.to_owned() };
        if opened.incarnation()?.is_none() {
            opened.draw_incarnation()?;
        }
        Ok(opened)
    }

    /// Opens the database only for reading, provided that its files have lost nothing.
    pub(super) fn open_checked(path: &Path, witness: &Path) -> Result<Self> {
        let db = database::open_checked(path, Writes::Synced, witness, || {
            DB::open_for_read_only(&options(), path, false).map_err(|cause| fault(path, &cause))
        })?;
        Ok(Self { db, path: path.to_owned() })
    }

    pub(super) fn rocksdb(&self) -> &DB {
        &self.db
    }

    /// Draws a random incarnation. It is stored here, so that it is lost exactly when the votes and
    /// entries are.
    fn draw_incarnation(&self) -> Result<()> {
        let drawn =
            getrandom::u64().map_err(|cause| Error::io_from("get random bytes", cause))?.max(1);
        let mut batch = WriteBatch::default();
        batch.put(INCARNATION, encode(&drawn)?);
        self.commit(batch)
    }

    pub(super) fn incarnation(&self) -> Result<Option<u64>> {
        self.get(INCARNATION)
    }

    pub(super) fn acknowledged(&self) -> Result<Acknowledged> {
        self.get(ACKNOWLEDGED).map(Option::unwrap_or_default)
    }

    pub(super) fn halted(&self) -> Result<Option<String>> {
        self.get(HALTED)
    }

    pub(super) fn vote(&self) -> Result<Option<Vote>> {
        self.get(VOTE)
    }

    pub(super) fn purged(&self) -> Result<Option<LogId>> {
        self.get(PURGED)
    }

    /// Returns the id of the last entry, which may have been purged.
    pub(super) fn last(&self) -> Result<Option<LogId>> {
        let mut rows = self.db.raw_iterator();
        rows.seek_for_prev(key(u64::MAX));
        rows.status().map_err(|cause| fault(&self.path, &cause))?;
        let row = rows.item().filter(|(key, _)| key.first() == Some(&ENTRY_PREFIX));
        match row {
            // An entry starts with its id, and the rest need not be decoded.
            Some((_, value)) => self.decode(value).map(Some),
            None => self.purged(),
        }
    }

    /// Reads the entries in `range`, and stops once they take up `bytes`.
    pub(super) fn read(&self, range: Range<u64>, bytes: usize) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        let mut taken = 0;
        let mut rows = self.db.raw_iterator();
        rows.seek(key(range.start));
        while let Some((_, value)) = rows.item().filter(|(found, _)| **found < key(range.end)[..]) {
            let entry = self.decode(value)?;
            taken += entry_bytes(&entry);
            entries.push(entry);
            if taken >= bytes {
                break;
            }
            rows.next();
        }
        rows.status().map_err(|cause| fault(&self.path, &cause))?;
        Ok(entries)
    }

    /// Writes the changes atomically, and syncs.
    pub(super) fn write(&self, changes: &[Change]) -> Result<()> {
        let mut batch = WriteBatch::default();
        for change in changes {
            match change {
                Change::Append(entries) => {
                    for entry in entries {
                        batch.put(key(entry.log_id.index), encode(entry)?);
                    }
                }
                Change::Vote(vote) => batch.put(VOTE, encode(vote)?),
                Change::Acknowledged(members) => batch.put(ACKNOWLEDGED, encode(members)?),
                Change::Halt(cause) => batch.put(HALTED, encode(cause)?),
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

fn options() -> Options {
    let mut table = BlockBasedOptions::default();
    // The version is fixed, so that a newer RocksDB writes nothing that an older release cannot
    // read.
    table.set_format_version(7);
    table.set_block_cache(&Cache::new_lru_cache(MIB));
    let mut options = Options::default();
    // The default would drop a vote or an entry after a bad record, silently.
    options.set_wal_recovery_mode(DBRecoveryMode::TolerateCorruptedTailRecords);
    options.set_block_based_table_factory(&table);
    options.set_compression_type(DBCompressionType::Lz4);
    options.set_write_buffer_size(8 * MIB);
    options.set_max_write_buffer_number(4);
    options.set_max_open_files(64);
    options.set_keep_log_file_num(3);
    options.set_max_log_file_size(MIB);
    options
}

fn key(index: u64) -> [u8; 9] {
    let mut key = [ENTRY_PREFIX; 9];
    key[1..].copy_from_slice(&index.to_be_bytes());
    key
}

fn fault(path: &Path, cause: &rocksdb::Error) -> Error {
    database::fault(Place::File(path.to_owned()), cause)
}
