//! The store's source log as Raft's state machine.
//!
//! That log only grows, so a snapshot is no copy: it is a position in it. Whoever needs the snapshot
//! is first sent the entries through that position, and only then installs it.

use std::{
    io, mem,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use futures_util::{Stream, TryStreamExt};
use openraft::{
    EntryPayload, RaftSnapshotBuilder, StoredMembership,
    storage::{EntryResponder, RaftStateMachine},
    type_config::alias::{SnapshotOf, StoredMembershipOf},
};
use parking_lot::Mutex;
use streambook::{Error, Place, Position, Result, internal::replication::Replica};

use crate::types::{
    Applied, LogId, Types, blocking, decode, encode, halted_by, run_of, weight, with_advice,
};

/// Entries are appended to the source log in batches of about this size.
const BATCH_BYTES: usize = 4 * 1024 * 1024;

pub(crate) type Snapshot = SnapshotOf<Types, Position>;

/// Clones share the machine.
#[derive(Clone)]
pub(crate) struct StateMachine(Arc<Shared>);

struct Shared {
    replica: Arc<Replica>,
    applied: Mutex<Applied>,
    snapshot: Mutex<Option<Snapshot>>,
    /// Roughly the bytes applied since Raft's log was last purged for its size.
    bytes: AtomicUsize,
}

/// Reads the note that the source log keeps for the member whose Raft log is in `raft_dir`.
pub(crate) fn applied_by(note: Option<Vec<u8>>, raft_dir: &Path) -> Result<Applied> {
    note.map_or_else(|| Ok(Applied::default()), |it| decode(&it, &raft_dir.with_file_name("log")))
}

impl StateMachine {
    pub(crate) fn open(replica: Arc<Replica>) -> Result<Self> {
        let applied = applied_by(replica.note()?, &replica.replicator_dir())?;
        let (applied, snapshot) = (Mutex::new(applied), Mutex::default());
        Ok(Self(Arc::new(Shared { replica, applied, snapshot, bytes: AtomicUsize::new(0) })))
    }

    pub(crate) fn last_applied(&self) -> Option<LogId> {
        self.0.applied.lock().last_log_id
    }

    /// Whether `bytes` have been applied since this was last true.
    pub(crate) fn has_taken(&self, bytes: usize) -> bool {
        self.0.bytes.fetch_update(Relaxed, Relaxed, |it| (it >= bytes).then_some(0)).is_ok()
    }

    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Shared) -> Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let shared = Arc::clone(&self.0);
        blocking(move || work(&shared)).await.map_err(io::Error::other)
    }
}

impl Shared {
    fn apply(&self, batch: Vec<EntryResponder<Types>>) -> Result<()> {
        let mut applied = self.applied.lock().clone();
        for (entry, _) in &batch {
            applied.last_log_id = Some(entry.log_id);
            if let EntryPayload::Membership(members) = &entry.payload {
                applied.last_membership =
                    StoredMembership::new(applied.last_log_id, members.clone());
            }
            self.bytes.fetch_add(weight(entry), Relaxed);
        }
        let runs: Vec<_> = batch.iter().filter_map(|(entry, _)| run_of(entry)).collect();
        let fitted = self.replica.apply(&runs, Some(&encode(&applied)?));
        // The cluster has committed entries that do not continue this member's history.
        if let Err(damage @ Error::Damaged { .. }) = &fitted {
            self.replica.stop_writes(with_advice(damage.clone()));
            self.replica.halt(halted_by("this member has diverged, or its log is damaged"));
        }
        let mut fitted = fitted?.into_iter();
        *self.applied.lock() = applied;
        for (entry, responder) in batch {
            let fitted = run_of(&entry).is_none() || fitted.next() == Some(true);
            responder.into_iter().for_each(|it| it.send(fitted));
        }
        Ok(())
    }

    /// Raft purges what a snapshot covers, so from here on that must be on this disk.
    fn keep(&self, snapshot: &Snapshot) -> Result<()> {
        self.replica.sync()?;
        let mut kept = self.snapshot.lock();
        if kept.as_ref().is_none_or(|it| it.meta.last_log_id <= snapshot.meta.last_log_id) {
            *kept = Some(snapshot.clone());
        }
        Ok(())
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = Position;
    type SnapshotBuilder = SnapshotBuilder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        let applied = self.0.applied.lock().clone();
        Ok((applied.last_log_id, applied.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while let Some(entry) = entries.try_next().await? {
            if bytes >= BATCH_BYTES {
                let full = mem::take(&mut batch);
                self.run(|it| it.apply(full)).await?;
                bytes = 0;
            }
            bytes += weight(&entry.0);
            batch.push(entry);
        }
        self.run(|it| it.apply(batch)).await
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder {
        // After a transfer that was cut off, the head is ahead of `meta`. That does no harm, since
        // those entries are committed, and are passed over when they come again.
        let (meta, head) = (self.0.applied.lock().clone(), self.0.replica.head());
        SnapshotBuilder { machine: self.clone(), snapshot: Snapshot { meta, snapshot: head } }
    }

    async fn install_snapshot(&mut self, meta: &Applied, head: Position) -> io::Result<()> {
        let snapshot = Snapshot { meta: meta.clone(), snapshot: head };
        let install = move |it: &Shared| {
            if !it.replica.contains(head)? {
                return Err(Error::damaged(Place::Entry(head.index), "a snapshot has another"));
            }
            it.replica.apply(&[], Some(&encode(&snapshot.meta)?))?;
            it.applied.lock().clone_from(&snapshot.meta);
            it.keep(&snapshot)
        };
        self.run(install).await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(self.0.snapshot.lock().clone())
    }
}

pub(crate) struct SnapshotBuilder {
    machine: StateMachine,
    snapshot: Snapshot,
}

impl RaftSnapshotBuilder<Types> for SnapshotBuilder {
    type SnapshotData = Position;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let snapshot = self.snapshot.clone();
        self.machine.run(move |it| it.keep(&snapshot).map(|()| snapshot)).await
    }
}
