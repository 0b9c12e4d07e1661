//! The open database, which readers and the two writing threads share.

use std::sync::OnceLock;

use parking_lot::RwLock;
use rocksdb::DB;
use streambook_log::database::Witness;
use streambook_model::{Error, Result};

use super::open::{self, Compactions, Location};
use crate::storage::queue::closed;

pub(super) struct Database {
    pub location: Location,
    /// The database, or why there is none any more.
    db: RwLock<Result<DB>>,
    /// Why writes are refused. It is never cleared: RocksDB resumes by itself once a full disk has
    /// room, but the failed group may or may not be in its WAL, and later offsets could collide.
    stopped: OnceLock<String>,
    /// The damage that a compaction met.
    damage: OnceLock<Error>,
}

impl Database {
    pub fn new(location: Location, db: DB) -> Self {
        Self {
            location,
            db: RwLock::new(Ok(db)),
            stopped: OnceLock::new(),
            damage: OnceLock::new(),
        }
    }

    /// Runs `work` on the database. `work` must not call this again, or it could wait for ever
    /// behind a reopen.
    pub fn with<T>(&self, work: impl FnOnce(&DB) -> Result<T>) -> Result<T> {
        work(self.db.read().as_ref().map_err(Clone::clone)?)
    }

    /// Refuses all later writes. The first cause is the one that is reported.
    pub fn stop(&self, cause: String) {
        self.stopped.get_or_init(|| {
            tracing::error!(cause, "writes to the partition logs are stopped");
            cause
        });
    }

    pub fn stopped(&self) -> Option<Error> {
        self.stopped.get().cloned().map(Error::WritesStopped)
    }

    pub fn damage(&self) -> Option<Error> {
        self.damage.get().cloned()
    }

    /// Once a compaction has met a damaged block, RocksDB refuses every write until it is reopened.
    /// So this reopens it without compactions of its own, and one stream's damage stops no other.
    pub fn reopen_without_compactions(&self, damage: &Error) -> Result<()> {
        tracing::error!(%damage, "the partition logs go on without compactions; salvage the store");
        self.damage.get_or_init(|| damage.clone());
        let mut db = self.db.write();
        if let Some(stopped) = self.stopped() {
            return Err(stopped);
        }
        // The old one must be closed first.
        *db = Err(closed());
        *db = open::existing_for_writing(&self.location, Compactions::OnRequest);
        let Err(error) = &*db else { return Ok(()) };
        self.stop(format!("the partition logs could not be reopened: {error}"));
        Err(error.clone())
    }

    /// Waits for running calls, fails all later ones, and closes the database. A writer passes its
    /// witness, which is synced one last time.
    pub fn close(&self, witness: Option<Witness>) {
        let mut guard = self.db.write();
        let Ok(db) = std::mem::replace(&mut *guard, Err(closed())) else { return };
        match witness {
            Some(mut witness) if self.stopped().is_none() => {
                // The last flush may have started a compaction, which adds to the MANIFEST.
                db.cancel_all_background_work(true);
                if let Err(error) = witness.sync(&db) {
                    tracing::warn!(%error, "the witness of the partition logs is out of date");
                }
            }
            // After a full disk RocksDB's close waits for its own recovery, which only this ends.
            _ => db.cancel_all_background_work(false),
        }
    }
}
