//! The one thread that writes: it judges a group of jobs in order, syncs once, and then replies.

use std::{
    collections::{HashMap, hash_map},
    sync::Arc,
    time::{Duration, Instant},
};

use crossbeam_channel::Sender;
use rocksdb::{DB, WriteBatch, WriteOptions};
use streambook_log::database::{OpenDirectory, Witness, fault};
use streambook_model::{Error, Place, Result};

use super::{
    closed,
    database::Database,
    keys,
    queue::{Change, GROUP_MAX, Job, Queue, Tip},
    read,
    reclaim::{Deleted, flush},
};
use crate::{LogKey, LogState, Offset};

/// The states of this many logs are kept from one group to the next.
const STATES_KEPT_MAX: usize = 4096;

/// How often the witness is synced, and the directory is looked at.
const WITNESS_INTERVAL: Duration = Duration::from_secs(1);

/// Each log's state, and whether the current group has written to the log.
type States = HashMap<LogKey, (LogState, bool)>;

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

    pub fn run(mut self, queue: &Queue) {
        let _refuse_the_rest = RefuseOnExit(queue);
        let mut due = Instant::now() + WITNESS_INTERVAL;
        while queue.wait(due.saturating_duration_since(Instant::now())) {
            let jobs = Vec::from(queue.take(GROUP_MAX));
            if Instant::now() >= due {
                self.sync_witness();
                due = Instant::now() + WITNESS_INTERVAL;
            }
            self.commit(jobs);
            if self.states.len() > STATES_KEPT_MAX {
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
        self.sync_witness();
    }

    /// Also stops writes if the directory is gone, since they would be acknowledged and lost.
    fn sync_witness(&mut self) {
        if self.database.stopped().is_some() {
            return;
        }
        let in_place = self.directory.require_in_place();
        match in_place.and_then(|()| self.database.with(|db| self.witness.sync(db))) {
            Ok(()) => {}
            Err(damage @ Error::Damaged { .. }) => drop(self.database.stop(damage.to_string())),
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
        // A refusal may rest on a fence of this same group, so it is no surer than the sync.
        let outcomes = outcomes.unwrap_or_else(|failure| vec![Err(failure); replies.len()]);
        for ((log, deletes, reply), outcome) in replies.into_iter().zip(outcomes) {
            match outcome {
                Ok(tip) if deletes && tip.last.is_some() => {
                    drop(self.reclaims.send(Deleted { log, tip, reply }))
                }
                outcome => drop(reply.send(outcome)),
            }
        }
    }

    fn stage_and_write(&mut self, changes: Vec<(LogKey, Change)>) -> Result<Vec<Result<Tip>>> {
        if let Some(stopped) = self.database.stopped() {
            return Err(stopped);
        }
        let (outcomes, batch) = self.database.with(|db| {
            let (batch, states) = (WriteBatch::default(), &mut self.states);
            let mut group = Group { db, batch, states, changed: Vec::new() };
            let outcomes = changes.into_iter().map(|(log, change)| group.stage(log, change));
            Ok((outcomes.collect(), group.finish()))
        })?;
        if batch.is_empty() {
            return Ok(outcomes);
        }
        let mut written = self.write(&batch);
        if let Err(damage @ Error::Damaged { .. }) = &written {
            // An earlier compaction met the damage. Writing a batch twice does no harm.
            written = self.database.reopen_past(damage).and_then(|()| self.write(&batch));
        }
        written.map(|()| outcomes).map_err(|error| {
            let cause = format!("the partition logs could not be synced: {error}");
            self.database.stop(cause.clone());
            Error::OutcomeUnknown(cause)
        })
    }

    fn write(&mut self, batch: &WriteBatch) -> Result<()> {
        self.database.with(|db| {
            write_synced(db, WriteBatch::from_data(batch.data()))
                .map_err(|cause| fault(Place::File(db.path().to_owned()), &cause))?;
            // The write is durable whatever becomes of this. The next sync tries again, and warns.
            let _ = self.witness.record(db);
            Ok(())
        })
    }
}

/// Should the committer panic, nobody is left waiting for it.
struct RefuseOnExit<'a>(&'a Queue);

impl Drop for RefuseOnExit<'_> {
    fn drop(&mut self) {
        self.0.close(closed());
        drop(self.0.take_all());
    }
}

struct Group<'a> {
    db: &'a DB,
    batch: WriteBatch,
    states: &'a mut States,
    changed: Vec<LogKey>,
}

impl Group<'_> {
    fn stage(&mut self, log: LogKey, change: Change) -> Result<Tip> {
        let (state, changed) = match self.states.entry(log) {
            hash_map::Entry::Occupied(known) => known.into_mut(),
            hash_map::Entry::Vacant(unknown) => unknown.insert((read::state(self.db, log)?, false)),
        };
        let (batch, contents) = (&mut self.batch, &keys::contents(self.db)?);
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
                // Range tombstones slow every read until they are compacted, so write no idle one.
                let has_entries = state.end() > Offset::ZERO;
                if !state.is_deleted()
                    && (has_entries || *changed || !read::cursor_names(self.db, log)?.is_empty())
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
        if !std::mem::replace(changed, true) {
            self.changed.push(log);
        }
        Ok(Tip { last: state.last, trim_mark: state.trim_mark() })
    }

    fn finish(mut self) -> WriteBatch {
        for log in self.changed {
            if let Some((state, changed)) = self.states.get_mut(&log) {
                self.batch.put(keys::state(log), state.encode(log));
                *changed = false;
            }
        }
        self.batch
    }
}

pub(super) fn write_synced(db: &DB, batch: WriteBatch) -> Result<(), rocksdb::Error> {
    let mut options = WriteOptions::default();
    options.set_sync(true);
    db.write_opt(batch, &options)
}
