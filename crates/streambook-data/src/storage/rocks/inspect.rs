//! Finding what is damaged in a store's partition logs, without changing them.

use std::path::{Path, PathBuf};

use rocksdb::DB;
use streambook_log::{
    Directory,
    database::{self, Writes, fault},
};
use streambook_model::{Error, LogId, Place, Result, StoreId};

use super::{
    keys,
    open::{self, Location},
    read,
    recover::RecoveredLogs,
    views::{Gap, Part, Views},
};
use crate::storage::{LogKey, LogState};

/// The files of a store's partition logs while nobody writes to them. They may be damaged or gone.
#[derive(Clone, Debug)]
pub struct IdleLogs {
    pub(super) path: PathBuf,
    pub(super) witness: PathBuf,
    pub(super) store: StoreId,
}

impl IdleLogs {
    /// Refers to the logs under a store's `data/`.
    pub fn of(store: &Directory) -> Self {
        let Location { path, witness } = Location::in_store(store);
        Self { path, witness, store: store.manifest().store_id }
    }

    /// Refers to the logs of a [checkpoint](crate::RocksLogStorage::checkpoint), which has no
    /// witness.
    pub fn of_checkpoint(path: &Path, store: StoreId) -> Self {
        Self { path: path.to_owned(), witness: path.with_extension("witness"), store }
    }

    /// The directory of the logs.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Checks that no file is missing or cut, and reads every log's state, but no payload.
    ///
    /// # Errors
    /// They are damaged, or could not be read.
    pub fn check_structure(&self) -> Result<()> {
        check_tables(&self.open()?, self.store)
    }

    /// Reads every payload and cursor, and returns the number of entries that are sound. It tells
    /// `visit` of each gap that a salvage would leave, and needs scratch space if there is damage.
    ///
    /// # Errors
    /// They could not be read, or they have damage that costs no entry.
    pub fn read_payloads(&self, mut visit: impl FnMut(Gap)) -> Result<u64> {
        let damage = match self.read_sound() {
            Ok((entries, recorded)) => {
                recorded.into_iter().for_each(visit);
                return Ok(entries);
            }
            Err(damage @ Error::Damaged { .. }) => damage,
            Err(fault) => return Err(fault),
        };
        let recovered = self.recover()?;
        let views = recovered.views();
        let mut entries = 0;
        // The damage is explained once it shows as a gap that no earlier salvage recorded.
        let mut is_explained = false;
        for log in views.logs()? {
            views.walk(log, &views.state(log), |part| {
                match part {
                    Part::Entry(_) => entries += 1,
                    Part::Gap(gap) => {
                        is_explained |= !gap.is_recorded;
                        visit(gap);
                    }
                }
                Ok(())
            })?;
        }
        if is_explained { Ok(entries) } else { Err(damage) }
    }

    /// Reads everything, up to the first damage. Returns the number of entries and the recorded gaps.
    pub(super) fn read_sound(&self) -> Result<(u64, Vec<Gap>)> {
        let db = self.open()?;
        let views = Views { dbs: vec![&db], store: self.store };
        let mut entries = 0;
        let mut recorded = Vec::new();
        for_each_state(&db, self.store, |log, state| {
            for name in read::cursor_names(&db, log)? {
                read::cursor(&db, log, &name)?;
            }
            views.walk(log, &state, |part| {
                match part {
                    Part::Entry(_) => entries += 1,
                    Part::Gap(gap) if gap.is_recorded => recorded.push(gap),
                    Part::Gap(gap) => {
                        return Err(log.damaged(gap.offsets.start, "it cannot be read"));
                    }
                }
                Ok(())
            })
        })?;
        check_tables(&db, self.store)?;
        Ok((entries, recorded))
    }

    pub(super) fn recover(&self) -> Result<RecoveredLogs> {
        RecoveredLogs::open(&self.path, &self.witness, self.store)
    }

    pub(super) fn open(&self) -> Result<DB> {
        open::for_reading(&self.location())
    }

    pub(super) fn location(&self) -> Location {
        Location { path: self.path.clone(), witness: self.witness.clone() }
    }
}

/// Checks what [`IdleLogs::check_structure`] does, on a database that is being written to.
pub(super) fn check_live_structure(db: &DB, location: &Location, store: StoreId) -> Result<()> {
    let Location { path, witness } = location;
    let failed = |cause| fault(Place::File(path.clone()), &cause);
    // Deletions are paused, or a file that a compaction has just replaced would seem lost.
    db.disable_file_deletions().map_err(failed)?;
    let files = database::check(path, Writes::Synced, Some(witness))
        .and_then(|()| database::require_table_files(db));
    db.enable_file_deletions().map_err(failed)?;
    files?;
    check_tables(db, store)
}

/// Reads every state, and has RocksDB open each table of payloads.
fn check_tables(db: &DB, store: StoreId) -> Result<()> {
    let contents = keys::contents(db)?;
    let failed = |cause| damage_in(db, &cause);
    for table in db.live_files().map_err(failed)? {
        // No row has this key, so the table's filter answers for it, and no payload is read.
        let absent = [table.start_key.unwrap_or_default(), vec![0]].concat();
        db.get_pinned_cf(&contents, absent).map_err(failed)?;
    }
    for_each_state(db, store, |_, _| Ok(()))
}

pub(super) fn for_each_state(
    db: &DB,
    store: StoreId,
    mut visit: impl FnMut(LogKey, LogState) -> Result<()>,
) -> Result<()> {
    let first = keys::state(LogKey::new(store, LogId::new(0)));
    let mut rows = db.raw_iterator();
    rows.seek_to_first();
    while let Some((key, bytes)) = rows.item() {
        if key != keys::FORMAT {
            let foreign =
                || Error::damaged(Place::File(db.path().into()), "it is of another store");
            let log = LogKey::new(
                store,
                LogId::new(keys::number_after(&first, key).ok_or_else(foreign)?),
            );
            visit(log, LogState::decode(log, bytes)?)?;
        }
        rows.next();
    }
    rows.status().map_err(|cause| damage_in(db, &cause))
}

fn damage_in(db: &DB, cause: &rocksdb::Error) -> Error {
    fault(Place::File(db.path().to_owned()), cause)
}
