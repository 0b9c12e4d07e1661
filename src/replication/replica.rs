//! A member's store, as its replicator sees it.

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::{Arc, Weak, atomic::Ordering::SeqCst},
    time::Duration,
};

use futures_channel::oneshot;
use parking_lot::Mutex;
use streambook_data::Call;
use streambook_log::{Record, SourceLog};
use streambook_model::{Error, LogIndex, Place, Position, Result, internal::wire};

use super::{Replication, Replicator, run};
use crate::{
    OpenMode, Options, Store,
    engine::{Engine, Files},
};

/// The way in for what a cluster has committed. It keeps the directory locked while it lives.
pub struct Replica {
    engine: Arc<Engine>,
    replication: Arc<Replication>,
    files: Arc<Files>,
    /// Agreed entries and a transfer of old ones may arrive at once.
    appending: Mutex<()>,
}

impl Replica {
    /// Opens a store that has [founded](super::found) or [joined](super::join) a cluster. Its calls
    /// wait for that cluster up to `patience`, and fail until a replicator is [attached](Self::attach).
    ///
    /// # Errors
    /// As [`Store::open_with`], or the store is no member.
    pub fn open(dir: &Path, options: Options, patience: Duration) -> Result<(Store, Self)> {
        let replication = Arc::new(Replication { patience, ..Replication::default() });
        let options = Options { replication: Some(Arc::clone(&replication)), ..options };
        let store = Store::open_with(dir, options.with_mode(OpenMode::Open))?;
        let engine = Arc::clone(store.engine());
        let files = Arc::clone(&engine.published()?.files);
        Ok((store, Self { engine, replication, files, appending: Mutex::default() }))
    }

    /// Gives the store its replicator. Only the first call counts.
    pub fn attach(&self, replicator: Weak<dyn Replicator>) {
        self.replication.replicator.get_or_init(|| replicator);
    }

    /// Where the replicator keeps its own files.
    pub fn replicator_dir(&self) -> PathBuf {
        self.files.directory.raft_path()
    }

    /// The last entry of the log. Reads reflect it a moment later.
    pub fn head(&self) -> Position {
        self.log().head()
    }

    /// Whether the log holds that very history.
    ///
    /// # Errors
    /// The log is unreadable there.
    pub fn contains(&self, position: Position) -> Result<bool> {
        self.log().contains(position)
    }

    /// The last note that was given to [`apply`](Self::apply), or to [`found`](super::found).
    ///
    /// # Errors
    /// It is unreadable.
    pub fn note(&self) -> Result<Option<Vec<u8>>> {
        self.log().note()
    }

    /// Appends committed runs, in one batch with the replicator's `note` of how far it has got.
    /// Entries that the log already has are passed over. So is a run that lost its place to other
    /// entries, for which the answer is false. Nothing is synced until [`sync`](Self::sync).
    ///
    /// # Errors
    /// A run is damaged, or continues another history than this log's, or the storage failed.
    pub fn apply(&self, runs: &[&[u8]], note: Option<&[u8]>) -> Result<Vec<bool>> {
        let _alone = self.appending.lock();
        let mut batch = Batch { log: self.log(), after: self.head(), records: Vec::new() };
        let fitted = runs.iter().map(|run| batch.add(run)).collect::<Result<_>>()?;
        self.log().append_committed(batch.after, &batch.records, note)?;
        if !batch.records.is_empty() && !self.replication.is_committing.load(SeqCst) {
            self.replication.stirred.notify(usize::MAX);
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
        let (mut records, mut taken) = (Vec::new(), 0);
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

    /// Queues the requests that another member [forwarded](Replicator::forward), and gives their
    /// outcomes. Unless this member leads, each of those is `unavailable`.
    pub fn decide(&self, requests: &[u8]) -> Call<Vec<u8>> {
        let queued = wire::read_requests(requests).map(|requests| {
            let (responders, outcomes): (Vec<_>, Vec<_>) =
                requests.iter().map(|_| oneshot::channel()).unzip();
            self.engine.queue.push_forwarded(requests.into_iter().zip(responders));
            outcomes
        });
        Call::new(async {
            let mut bytes = Vec::new();
            for outcome in queued? {
                let cut_off =
                    |_| Err(Error::OutcomeUnknown("the leader stopped".to_owned()).into());
                wire::write_outcome(&outcome.await.unwrap_or_else(cut_off), &mut bytes);
            }
            Ok(bytes)
        })
    }

    /// Why this store can no longer serve, if it has closed or has stopped writing.
    pub fn fault(&self) -> Option<Error> {
        self.engine.stopped.get().cloned().or_else(|| self.engine.published().err())
    }

    /// Refuses further writes, and shows `fault` in the store's status.
    pub fn stop_writes(&self, fault: Error) {
        self.engine.stopped.get_or_init(|| fault);
    }

    /// Refuses further reads too, because this member's history cannot be trusted.
    pub fn halt(&self, cause: Error) {
        self.stop_writes(self.replication.halted.get_or_init(|| cause).clone());
        // Watches that are waiting must end.
        self.engine.changed.notify(usize::MAX);
    }

    /// Why this member was [halted](Self::halt), if it was.
    pub fn halted(&self) -> Option<&Error> {
        self.replication.halted.get()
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
        // A chain hash vouches for all that came before it.
        let fits = records.last().map_or(Ok(true), |last| self.contains(last.position()))?;
        if fits {
            self.records.extend(new);
        }
        Ok(fits)
    }

    fn contains(&self, position: Position) -> Result<bool> {
        if position.index < self.after.index {
            return self.log.contains(position);
        }
        let is_it = |record: &Record| record.position() == position;
        Ok(position == self.after || self.records.iter().rev().any(is_it))
    }
}

fn other_history(position: Position) -> Error {
    let cause = format!("another member has {position}, which this one's history lacks");
    Error::damaged(Place::Entry(position.index), cause)
}
