//! The store's source log as Raft's state machine.
//!
//! That log only grows, so a snapshot is not a copy but a position in it. A member that needs the
//! snapshot is first sent the entries through that position, and only then installs it.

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

use super::codec::{decode, encode};
use crate::{
    blocking::run_blocking,
    error::{halted_by, with_advice},
    types::{AppliedState, LogId, Types, entry_bytes, run_of},
};

/// Entries are appended to the source log in batches of about this size.
const BATCH_BYTES: usize = 4 * 1024 * 1024;

pub(crate) type Snapshot = SnapshotOf<Types, Position>;

/// Clones share the machine.
#[derive(Clone)]
pub(crate) struct StateMachine(Arc<Shared>);

struct Shared {
    replica: Arc<Replica>,
    applied: Mutex<AppliedState>,
    snapshot: Mutex<Option<Snapshot>>,
    /// Roughly the bytes applied since Raft's log was last purged for its size.
    applied_bytes: AtomicUsize,
}

/// Decodes the note in which the source log keeps Raft's applied state. `raft_dir` serves only to
/// name the source log in an error.
pub(crate) fn decode_applied_state(note: Option<Vec<u8>>, raft_dir: &Path) -> Result<AppliedState> {
    match note {
        Some(note) => decode(&note, &raft_dir.with_file_name("log")),
        None => Ok(AppliedState::default()),
    }
}

impl StateMachine {
    pub(crate) fn open(replica: Arc<Replica>) -> Result<Self> {
        let applied = decode_applied_state(replica.note()?, &replica.replicator_dir())?;
        Ok(Self(Arc::new(Shared {
            replica,
            applied: Mutex::new(applied),
            snapshot: Mutex::default(),
            applied_bytes: AtomicUsize::new(0),
        })))
    }

    pub(crate) fn last_applied(&self) -> Option<LogId> {
        self.0.applied.lock().last_log_id
    }

    /// If at least `bytes` have been applied since the count was last reset, resets it and returns
    /// true.
    pub(crate) fn take_applied_bytes(&self, bytes: usize) -> bool {
        self.0.applied_bytes.fetch_update(Relaxed, Relaxed, |it| (it >= bytes).then_some(0)).is_ok()
    }

    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Shared) -> Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let shared = Arc::clone(&self.0);
        run_blocking(move || work(&shared)).await.map_err(io::Error::other)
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
            self.applied_bytes.fetch_add(entry_bytes(entry), Relaxed);
        }
        let runs: Vec<_> = batch.iter().filter_map(|(entry, _)| run_of(entry)).collect();
        let accepted = self.replica.apply(&runs, Some(&encode(&applied)?));
        // The cluster has committed entries that do not continue this member's history.
        if let Err(damage @ Error::Damaged { .. }) = &accepted {
            self.replica.stop_writes(with_advice(damage.clone()));
            self.replica.halt(halted_by("this member has diverged, or its log is damaged"));
        }
        let mut accepted = accepted?.into_iter();
        *self.applied.lock() = applied;
        for (entry, responder) in batch {
            // `accepted` has a flag only for each entry that holds a run.
            let is_accepted = match run_of(&entry) {
                Some(_) => accepted.next() == Some(true),
                None => true,
            };
            if let Some(responder) = responder {
                responder.send(is_accepted);
            }
        }
        Ok(())
    }

    /// Makes `snapshot` the current one, unless that is newer. Raft purges what a snapshot covers,
    /// so the source log is synced first.
    fn set_current_snapshot(&self, snapshot: &Snapshot) -> Result<()> {
        self.replica.sync()?;
        let mut current = self.snapshot.lock();
        if current.as_ref().is_none_or(|it| it.meta.last_log_id <= snapshot.meta.last_log_id) {
            *current = Some(snapshot.clone());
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
        let mut batch = Vec::new();
        let mut bytes = 0;
        while let Some(entry) = entries.try_next().await? {
            if bytes >= BATCH_BYTES {
                let full = mem::take(&mut batch);
                self.run(|it| it.apply(full)).await?;
                bytes = 0;
            }
            bytes += entry_bytes(&entry.0);
            batch.push(entry);
        }
        self.run(|it| it.apply(batch)).await
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder {
        // After a transfer that was cut off, the head is ahead of `meta`. That does no harm, since
        // those entries are committed, and are passed over when they come again.
        let meta = self.0.applied.lock().clone();
        let head = self.0.replica.head();
        SnapshotBuilder { machine: self.clone(), snapshot: Snapshot { meta, snapshot: head } }
    }

    async fn install_snapshot(&mut self, meta: &AppliedState, head: Position) -> io::Result<()> {
        let snapshot = Snapshot { meta: meta.clone(), snapshot: head };
        let install = move |it: &Shared| {
            if !it.replica.contains(head)? {
                return Err(Error::damaged(Place::Entry(head.index), "a snapshot has another"));
            }
            it.replica.apply(&[], Some(&encode(&snapshot.meta)?))?;
            it.applied.lock().clone_from(&snapshot.meta);
            it.set_current_snapshot(&snapshot)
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
        self.machine.run(move |it| it.set_current_snapshot(&snapshot).map(|()| snapshot)).await
    }
}
