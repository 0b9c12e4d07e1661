//! A member's store, as its replicator sees it.

use std::{
    fmt,
    path::PathBuf,
    sync::{Arc, Weak, atomic::Ordering::SeqCst},
};

use futures_channel::oneshot;
use parking_lot::Mutex;
use streambook_data::Call;
use streambook_log::{Record, SourceLog, offload::OffloadState};
use streambook_model::{Error, Format, LogIndex, Place, Position, Request, Result, internal::wire};

use super::{Replication, Replicator, run, unavailable};
use crate::{
    pipeline::submission::{Outcome, Submission},
    state::image::Files,
};

/// Takes the entries that a cluster has committed into a member's log. It keeps the directory locked while it lives.
pub struct Replica {
    replication: Arc<Replication>,
    files: Arc<Files>,
    /// Newly committed entries and a transfer of old ones may arrive at the same time.
    appending: Mutex<()>,
}

impl Replica {
    pub(crate) fn new(replication: Arc<Replication>) -> Result<Self> {
        let files = Arc::clone(&replication.state.image()?.files);
        Ok(Self { replication, files, appending: Mutex::default() })
    }

    /// Gives the store its replicator. Only the first call counts.
    pub fn attach(&self, replicator: Weak<dyn Replicator>) {
        self.replication.replicator.get_or_init(|| replicator);
    }

    /// Where the replicator keeps its own files.
    pub fn replicator_dir(&self) -> PathBuf {
        self.files.directory.raft_path()
    }

    /// The format that the manifest names.
    pub fn format(&self) -> Format {
        self.files.directory.manifest().format
    }

    /// Durably shuts out the releases that cannot read `format`.
    ///
    /// # Errors
    /// This release cannot read it either, or the storage failed.
    pub fn raise_format(&self, format: Format) -> Result<()> {
        self.files.directory.raise_format(format)
    }

    /// The last entry of the log. Reads reflect it a moment later.
    pub fn head(&self) -> Position {
        self.log().head()
    }

    /// Returns whether the log holds the entry at `position`, and so the same history up to it. A
    /// trimmed entry is taken on trust, since Raft must never wait for a bucket. Another history then
    /// shows when the entries after it are sent.
    ///
    /// # Errors
    /// The log is unreadable there.
    pub fn contains(&self, position: Position) -> Result<bool> {
        contains_or_has_trimmed(self.log(), position)
    }

    /// Where this member's trimmed entries are, if it has any.
    pub fn trimmed_to(&self) -> Option<OffloadState> {
        self.log().offload_state().filter(|state| state.trimmed.index > LogIndex::ZERO)
    }

    /// The last note that was given to [`apply`](Self::apply), or to [`found`](crate::internal::replication::found).
    ///
    /// # Errors
    /// It is unreadable.
    pub fn note(&self) -> Result<Option<Vec<u8>>> {
        self.log().note()
    }

    /// Appends committed runs, in one batch with the replicator's `note` of how far it has got.
    /// Entries that the log already has are skipped. So is a run whose indexes hold other
    /// entries by now, and the result for that run is false. Nothing is synced until [`sync`](Self::sync).
    ///
    /// # Errors
    /// A run is damaged, or continues another history than this log's, or the storage failed.
    pub fn apply(&self, runs: &[&[u8]], note: Option<&[u8]>) -> Result<Vec<bool>> {
        let _appending = self.appending.lock();
        let mut batch = Batch { log: self.log(), after: self.head(), records: Vec::new() };
        let fitted = runs.iter().map(|run| batch.add(run)).collect::<Result<_>>()?;
        // A member that joined during or after an upgrade has not raised its format yet.
        self.files.admit(&batch.records)?;
        self.log().append_committed(batch.after, &batch.records, note)?;
        if !batch.records.is_empty() && !self.replication.is_committing.load(SeqCst) {
            self.replication.wake_follower.notify(usize::MAX);
        }
        Ok(fitted)
    }

    /// Puts all that was applied before the call on this machine's disk.
    ///
    /// # Errors
    /// The storage failed.
    pub fn sync(&self) -> Result<()> {
        self.log().sync().map(drop)
    }

    /// A run of about `bytes` for a member whose log ends at `after`, going no further than
    /// `through`. It has one entry at least, if there is one.
    ///
    /// # Errors
    /// That member has another history, or this log is damaged.
    pub fn run_after(&self, after: Position, through: LogIndex, bytes: usize) -> Result<Vec<u8>> {
        if !self.contains(after)? {
            return Err(other_history(after));
        }
        let mut records = Vec::new();
        let mut taken = 0;
        for record in self.log().records(after, through) {
            let record = record?;
            taken += record.body().len();
            records.push(record);
            if taken >= bytes {
                break;
            }
        }
        Ok(run::encode(after, &records))
    }

    /// Runs `work` while no group of writes is being decided or committed. A later group asks for the
    /// [leading term](Replicator::leading_term) only after `work` has ended.
    pub fn between_groups(&self, work: impl FnOnce()) {
        let _paused = self.replication.pipeline.pause();
        work();
    }

    /// Queues the requests that another member [forwarded](Replicator::forward), and gives their
    /// outcomes. Unless this member leads, each of those is `unavailable`.
    pub fn decide(&self, requests: &[u8]) -> Call<Vec<u8>> {
        let queued = wire::read_requests(requests).map(|requests| self.queue_forwarded(requests));
        Call::new(async {
            let mut answer = Vec::new();
            for outcome in queued? {
                let outcome = outcome.await.unwrap_or_else(|_cancelled| {
                    Err(Error::OutcomeUnknown("the leader stopped".to_owned()).into())
                });
                wire::write_outcome(&outcome, &mut answer);
            }
            Ok(answer)
        })
    }

    /// Why this store can no longer serve, if it has closed or has stopped writing.
    pub fn fault(&self) -> Option<Error> {
        let state = &self.replication.state;
        state.write_fault().cloned().or_else(|| state.image().err())
    }

    /// Refuses further writes, and shows `fault` in the store's status.
    pub fn stop_writes(&self, fault: Error) {
        self.replication.state.stop_writes(fault);
    }

    /// Refuses further reads too, because this member's history cannot be trusted.
    pub fn halt(&self, cause: Error) {
        self.stop_writes(self.replication.halted.get_or_init(|| cause).clone());
        // Watches that are waiting must end.
        self.replication.state.wake_waiters();
    }

    /// Why this member was [halted](Self::halt), if it was.
    pub fn halted(&self) -> Option<&Error> {
        self.replication.halted.get()
    }

    fn queue_forwarded(&self, requests: Vec<Request>) -> Vec<oneshot::Receiver<Outcome>> {
        let queue = self.replication.pipeline.queue();
        // Nothing here would notice that the sender has given up, and withdraw its overflow. So a
        // full queue refuses the whole message, and the overflow holds one message at most.
        let is_full = queue.is_full();
        let mut outcomes = Vec::with_capacity(requests.len());
        let mut submissions = Vec::with_capacity(requests.len());
        for request in requests {
            let (responder, outcome) = oneshot::channel();
            outcomes.push(outcome);
            let bytes = request.bytes();
            let mut submission = Submission::new(request, responder);
            submission.is_forwarded = true;
            if is_full {
                submission.refuse(unavailable("the leader's queue is full"));
            } else {
                submissions.push((submission, bytes));
            }
        }
        for (submission, refusal) in queue.push_all(submissions) {
            submission.refuse(refusal);
        }
        outcomes
    }

    fn log(&self) -> &SourceLog {
        &self.files.log
    }
}

impl fmt::Debug for Replica {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Replica").field("head", &self.head()).finish_non_exhaustive()
    }
}

/// The log, with entries after its head that are about to be appended.
struct Batch<'a> {
    log: &'a SourceLog,
    after: Position,
    records: Vec<Record>,
}

impl Batch<'_> {
    fn add(&mut self, run: &[u8]) -> Result<bool> {
        let (after, mut records) = run::decode(run)?;
        if !self.contains(after)? {
            return Err(other_history(after));
        }
        let head = self.records.last().map_or(self.after, Record::position);
        let known = records.partition_point(|it| it.position().index <= head.index);
        let new = records.split_off(known);
        // Checking the last record is enough, since its chain hash covers all before it.
        let fits = records.last().map_or(Ok(true), |last| self.contains(last.position()))?;
        if fits {
            self.records.extend(new);
        }
        Ok(fits)
    }

    fn contains(&self, position: Position) -> Result<bool> {
        if position.index < self.after.index {
            return contains_or_has_trimmed(self.log, position);
        }
        Ok(position == self.after || self.records.iter().rev().any(|it| it.position() == position))
    }
}

fn contains_or_has_trimmed(log: &SourceLog, position: Position) -> Result<bool> {
    let is_trimmed = position.index > LogIndex::ZERO && position.index < log.trimmed().index;
    Ok(is_trimmed || log.contains(position)?)
}

fn other_history(position: Position) -> Error {
    let cause = format!("another member has {position}, which this one's history lacks");
    Error::damaged(Place::Entry(position.index), cause)
}
