//! The one thread that writes: it checks a group of jobs in order, syncs once, and then replies.

use std::{
    collections::{HashMap, hash_map},
    sync::Arc,
    time::{Duration, Instant},
};

use crossbeam_channel::Sender;
use rocksdb::{DB, WriteBatch};
use streambook_log::database::{OpenDirectory, Witness, fault};
use streambook_model::{Error, Place, Result};

use super::{
    database::{Database, closed},
    keys,
    open::write_synced,
    queue::{Change, GROUP_MAX, Job, LogBounds, Queue},
    read,
    reclaim::{Deleted, flush},
};
use crate::{
    entry::Offset,
    storage::{LogKey, LogState},
};

/// The states of this many logs are kept from one group to the next.
const CACHED_STATES_MAX: usize = 4096;

/// How often the witness is synced, and the directory is checked to be in place.
const WITNESS_INTERVAL: Duration = Duration::from_secs(1);

type States = HashMap<LogKey, CachedState>;

struct CachedState {
    state: LogState,
    /// Whether the current group has written to the log.
    is_changed: bool,
}

pub(super) struct Committer {
    database: Arc<Database>,
    directory: Arc<OpenDirectory>,
    witness: Witness,
    reclaims: Sender<Deleted>,
    states: States,
}

impl Committer {
    pub fn new(
        database: Arc<Database>,
        directory: Arc<OpenDirectory>,
        witness: Witness,
        reclaims: Sender<Deleted>,
    ) -> Self {
        Self { database, directory, witness, reclaims, states: States::new() }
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
            if self.states.len() > CACHED_STATES_MAX {
                self.states = States::new();
            }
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
        let mut replies = Vec::with_capacity(jobs.len());
        let mut changes = Vec::with_capacity(jobs.len());
        for Job { log, change, reply } in jobs {
            replies.push((log, matches!(change, Change::Delete), reply));
            changes.push((log, change));
        }
        let outcomes = self.stage_and_write(changes);
        // A refusal may depend on a fence in this same group, so a failed sync fails the refusals
        // too.
        let outcomes = outcomes.unwrap_or_else(|failure| vec![Err(failure); replies.len()]);
        for ((log, is_delete, reply), outcome) in replies.into_iter().zip(outcomes) {
            match outcome {
                Ok(bounds) if is_delete && bounds.last.is_some() => {
                    // The reclaimer replies, once it has freed the space.
                    let _ = self.reclaims.send(Deleted { log, bounds, reply });
                }
                outcome => {
                    let _ = reply.send(outcome);
                }
            }
        }
    }

    /// Returns the outcome of each change, or an error that holds for all of them.
    fn stage_and_write(
        &mut self,
        changes: Vec<(LogKey, Change)>,
    ) -> Result<Vec<Result<LogBounds>>> {
        if let Some(stopped) = self.database.stopped() {
            return Err(stopped);
        }
        let (outcomes, batch) = self.database.with(|db| {
            let mut group = Group {
                db,
                batch: WriteBatch::default(),
                states: &mut self.states,
                changed: Vec::new(),
            };
            let mut outcomes = Vec::with_capacity(changes.len());
            for (log, change) in changes {
                outcomes.push(group.stage(log, change));
            }
            Ok((outcomes, group.finish()))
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

/// Closes and empties the queue when it is dropped, so that nobody waits for a committer that has
/// panicked.
struct CloseOnExit<'a>(&'a Queue);

impl Drop for CloseOnExit<'_> {
    fn drop(&mut self) {
        self.0.close(closed());
        drop(self.0.take_all());
    }
}

/// The write batch of one group, while it is being built.
struct Group<'a> {
    db: &'a DB,
    batch: WriteBatch,
    states: &'a mut States,
    changed: Vec<LogKey>,
}

impl Group<'_> {
    fn stage(&mut self, log: LogKey, change: Change) -> Result<LogBounds> {
        let CachedState { state, is_changed } = match self.states.entry(log) {
            hash_map::Entry::Occupied(known) => known.into_mut(),
            hash_map::Entry::Vacant(unknown) => {
                unknown.insert(CachedState { state: read::state(self.db, log)?, is_changed: false })
            }
        };
        let batch = &mut self.batch;
        let contents = &keys::contents(self.db)?;
        match change {
            Change::Append(entry, now) => {
                let entry = state.append(log, entry, now)?;
                batch.put_cf(
                    contents,
                    keys::entry(log, entry.header.last_record()),
                    entry.encode(log),
                );
            }
            Change::Trim(trim) => {
                let from = state.stored_from();
                state.trim(log, trim)?;
                if from < state.stored_from() {
                    batch.delete_range_cf(
                        contents,
                        keys::entry(log, from),
                        keys::entry(log, state.stored_from()),
                    );
                }
            }
            Change::Fence => state.fence(),
            Change::Delete => {
                // Range tombstones slow every read until they are compacted, so none is written for
                // a log without rows.
                let has_entries = state.end() > Offset::ZERO;
                if !state.is_deleted()
                    && (has_entries || *is_changed || !read::cursor_names(self.db, log)?.is_empty())
                {
                    batch.delete_range_cf(contents, keys::state(log), keys::end(log));
                }
                state.delete();
            }
            Change::Cursor(name, bytes) => {
                state.check_undeleted(log)?;
                match bytes {
                    Some(bytes) => batch.put_cf(contents, keys::cursor(log, &name), bytes),
                    None => batch.delete_cf(contents, keys::cursor(log, &name)),
                }
            }
        }
        if !*is_changed {
            *is_changed = true;
            self.changed.push(log);
        }
        Ok(LogBounds { last: state.last, trim_mark: state.trim_mark() })
    }

    /// Adds the new state of each changed log to the batch.
    fn finish(mut self) -> WriteBatch {
        for log in self.changed {
            if let Some(CachedState { state, is_changed }) = self.states.get_mut(&log) {
                self.batch.put(keys::state(log), state.encode(log));
                *is_changed = false;
            }
        }
        self.batch
    }
}
