//! The one thread that writes: it judges a group of jobs in order, syncs once, and then replies.

use std::collections::{HashMap, hash_map};

use crossbeam_channel::Sender;
use rocksdb::{DB, WriteBatch, WriteOptions};
use streambook_model::{Error, Result};

use super::{
    keys,
    queue::{Change, Job, Queue, Tip},
    read,
    reclaim::{Deleted, flush},
};
use crate::{LogKey, LogState, Offset};

/// The states of this many logs are kept from one group to the next.
const STATES_KEPT_MAX: usize = 4096;

/// Each log's state, and whether the current group has written to the log.
type States = HashMap<LogKey, (LogState, bool)>;

pub(super) fn run(db: &DB, queue: &Queue, reclaims: &Sender<Deleted>) {
    let _refuse_the_rest = RefuseOnExit(queue);
    // RocksDB resumes by itself once a full disk has room, but the failed group may or may not be
    // in its WAL, and offsets given out from here on could collide with it.
    let mut stopped: Option<String> = None;
    let mut states = States::new();
    while let Some(jobs) = queue.next_group() {
        if let Some(cause) = &stopped {
            for job in jobs {
                let _ = job.reply.send(Err(Error::WritesStopped(cause.clone())));
            }
        } else {
            stopped = commit(db, &mut states, jobs, reclaims).err();
            if states.len() > STATES_KEPT_MAX {
                states = States::new();
            }
        }
    }
    // A cut WAL looks like a crash, but damage to a table is always noticed. So rest in tables.
    if let Err(error) = flush(db) {
        tracing::warn!(%error, "the partition logs were closed without a flush");
    }
}

/// Should the committer panic, nobody is left waiting for it.
struct RefuseOnExit<'a>(&'a Queue);

impl Drop for RefuseOnExit<'_> {
    fn drop(&mut self) {
        self.0.close();
        while self.0.next_group().is_some() {}
    }
}

/// Commits one group and replies to all of it. The error is why the write failed.
fn commit(
    db: &DB,
    states: &mut States,
    jobs: Vec<Job>,
    reclaims: &Sender<Deleted>,
) -> Result<(), String> {
    let mut group = Group { db, batch: WriteBatch::default(), states, changed: Vec::new() };
    let mut replies = Vec::with_capacity(jobs.len());
    for Job { log, change, reply } in jobs {
        let deletes = matches!(change, Change::Delete);
        replies.push((log, deletes, group.stage(log, change), reply));
    }
    let written = group.write().map_err(|error| {
        tracing::error!(%error, "writes to the partition logs are stopped");
        format!("the partition logs could not be synced: {error}")
    });
    for (log, deletes, outcome, reply) in replies {
        // A refusal may rest on a fence of this same group, so it is no surer than the sync.
        match written.clone().map_err(Error::OutcomeUnknown).and(outcome) {
            Ok(tip) if deletes && tip.last.is_some() => {
                drop(reclaims.send(Deleted { log, tip, reply }))
            }
            outcome => drop(reply.send(outcome)),
        }
    }
    written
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
                if has_entries || *changed || !read::cursor_names(self.db, log)?.is_empty() {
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

    fn write(mut self) -> Result<(), rocksdb::Error> {
        for log in self.changed {
            if let Some((state, changed)) = self.states.get_mut(&log) {
                self.batch.put(keys::state(log), state.encode(log));
                *changed = false;
            }
        }
        if self.batch.is_empty() { Ok(()) } else { write_synced(self.db, self.batch) }
    }
}

pub(super) fn write_synced(db: &DB, batch: WriteBatch) -> Result<(), rocksdb::Error> {
    let mut options = WriteOptions::default();
    options.set_sync(true);
    db.write_opt(batch, &options)
}
