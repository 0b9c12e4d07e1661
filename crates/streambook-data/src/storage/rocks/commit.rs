//! The one thread that writes: it checks a group of jobs in order, syncs once, and then replies.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use crossbeam_channel::Sender;
use rocksdb::{DB, WriteBatch};
use streambook_log::database::{OpenDirectory, Witness, fault};
use streambook_model::{Error, Place, Result};

use super::{
    database::Database,
    keys,
    open::write_synced,
    read,
    reclaim::{Deleted, flush},
};
use crate::storage::{
    Change, Changed, LogKey, LogState,
    queue::{CloseOnExit, GROUP_MAX, Job, Queue, fail_all},
    rows::{Edit, Staged, Stager, StoredRows},
};

/// The states of this many logs are kept from one group to the next.
const CACHED_STATES_MAX: usize = 4096;

/// How often the witness is synced, and the directory is checked to be in place.
const WITNESS_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Committer {
    database: Arc<Database>,
    directory: Arc<OpenDirectory>,
    witness: Witness,
    reclaims: Sender<Deleted>,
    stager: Stager,
}

impl Committer {
    pub fn new(
        database: Arc<Database>,
        directory: Arc<OpenDirectory>,
        witness: Witness,
        reclaims: Sender<Deleted>,
    ) -> Self {
        Self { database, directory, witness, reclaims, stager: Stager::new(CACHED_STATES_MAX) }
    }

    pub fn run(mut self, queue: &Queue) -> Witness {
        let _close_on_exit = CloseOnExit(queue);
        let mut due = Instant::now() + WITNESS_INTERVAL;
        while queue.wait(due.saturating_duration_since(Instant::now())) {
            let jobs = Vec::from(queue.take(GROUP_MAX));
            if Instant::now() >= due {
                self.sync_witness();
                due = Instant::now() + WITNESS_INTERVAL;
            }
            self.commit(jobs);
        }
        self.sync_witness();
        // The next open then has no WAL to replay.
        if self.database.stopped().is_none()
            && let Err(error) = self.database.with(flush)
        {
            tracing::warn!(%error, "the partition logs were closed without a flush");
        }
        self.witness
    }

    /// Syncs the witness. It also stops writes if the directory is gone, since they would be
    /// acknowledged and lost.
    fn sync_witness(&mut self) {
        if self.database.stopped().is_some() {
            return;
        }
        let in_place = self.directory.require_in_place();
        match in_place.and_then(|()| self.database.with(|db| self.witness.sync(db))) {
            Ok(()) => {}
            Err(damage @ Error::Damaged { .. }) => self.database.stop(damage.to_string()),
            Err(error) => {
                tracing::warn!(%error, "the witness of the partition logs is out of date")
            }
        }
    }

    /// Commits one group and replies to all of it.
    fn commit(&mut self, jobs: Vec<Job>) {
        let (changes, replies): (Vec<_>, Vec<_>) = jobs.into_iter().unzip();
        let logs: Vec<_> = changes.iter().map(|(log, _)| *log).collect();
        let outcomes = match self.stage_and_write(changes) {
            Ok(outcomes) => outcomes,
            // A refusal may depend on a fence in this same group, so a failed sync fails the refusals
            // too.
            Err(failure) => return fail_all(replies, &failure),
        };
        for ((log, reply), outcome) in logs.into_iter().zip(replies).zip(outcomes) {
            if matches!(outcome, Ok(Changed::Emptied)) {
                // The reclaimer replies, once it has freed the space.
                let _ = self.reclaims.send(Deleted { log, reply });
            } else {
                let _ = reply.send(outcome);
            }
        }
    }

    /// Returns the outcome of each change, or an error that holds for all of them.
    fn stage_and_write(&mut self, changes: Vec<(LogKey, Change)>) -> Result<Vec<Result<Changed>>> {
        if let Some(stopped) = self.database.stopped() {
            return Err(stopped);
        }
        let (outcomes, batch) = self.database.with(|db| {
            let contents = &keys::contents(db)?;
            let Staged { outcomes, edits, states } = self.stager.stage(changes, db);
            let mut batch = WriteBatch::default();
            for edit in edits {
                match edit {
                    Edit::Put(key, value) => batch.put_cf(contents, key, value),
                    Edit::Delete(key) => batch.delete_cf(contents, key),
                    Edit::DeleteRange(from, to) => batch.delete_range_cf(contents, from, to),
                }
            }
            for (key, state) in states {
                batch.put(key, state);
            }
            Ok((outcomes, batch))
        })?;
        if batch.is_empty() {
            return Ok(outcomes);
        }
        let mut written = self.write(&batch);
        if let Err(damage @ Error::Damaged { .. }) = &written {
            // An earlier compaction met the damage. Writing a batch twice does no harm.
            written =
                self.database.reopen_without_compactions(damage).and_then(|()| self.write(&batch));
        }
        if let Err(error) = written {
            let cause = format!("the partition logs could not be synced: {error}");
            self.database.stop(cause.clone());
            return Err(Error::OutcomeUnknown(cause));
        }
        Ok(outcomes)
    }

    fn write(&mut self, batch: &WriteBatch) -> Result<()> {
        self.database.with(|db| {
            write_synced(db, WriteBatch::from_data(batch.data()))
                .map_err(|cause| fault(Place::File(db.path().to_owned()), &cause))?;
            // The write is durable even if this fails. The next sync of the witness tries again,
            // and warns.
            let _ = self.witness.record(db);
            Ok(())
        })
    }
}

impl StoredRows for DB {
    fn state(&self, log: LogKey) -> Result<LogState> {
        read::state(self, log)
    }

    fn cursor(&self, log: LogKey, name: &str) -> Result<Option<Bytes>> {
        read::cursor(self, log, name)
    }

    fn may_have_cursors(&self, log: LogKey) -> Result<bool> {
        Ok(!read::cursor_names(self, log)?.is_empty())
    }
}
