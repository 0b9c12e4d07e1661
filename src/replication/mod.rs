//! What a store does as a member of a cluster. `streambook-raft` supplies the [`Replicator`].
//!
//! The leader takes each group of requests through the same pipeline as a single store, but commits
//! it through its replicator. The replicator gets a majority to hold the entries, and then gives them
//! to every member's [`Replica`](replica::Replica). So `log/` holds only committed entries, and each
//! member derives its own rows.
//!
//! A replicator handles only opaque bytes, and nothing here needs an async runtime.

mod commit;
pub(crate) mod follower;
pub(crate) mod forward;
pub(crate) mod replica;
mod run;
pub(crate) mod sequencer;

use std::{
    cell::Cell,
    sync::{Arc, OnceLock, Weak, atomic::AtomicBool},
    time::{Duration, Instant},
};

use event_listener::Event;
use streambook_data::{Bytes, Call};
use streambook_model::{Error, Format, LogIndex, Result};
use streambook_sync::wait_until_async;

use crate::{
    pipeline::{Pipeline, leases::Term},
    state::{ReadState, closed, flusher::Flusher},
};

/// What a member's store needs of its cluster. Each call ends by its `deadline`.
pub trait Replicator: Send + Sync + 'static {
    /// Waits until the cluster has a leader, and returns whether it is this member. If so, this
    /// member's log has every committed entry, and no earlier proposal is undecided.
    ///
    /// # Errors
    /// `unavailable`.
    fn await_leader(&self, deadline: Instant) -> Result<bool>;

    /// Has the cluster commit a run of entries, and returns once this member's log has it.
    ///
    /// # Errors
    /// `unavailable` if it will never be committed, and `outcome_unknown` if it may be.
    fn commit(&self, run: Vec<u8>, deadline: Instant) -> Result<()>;

    /// Has the leader [decide](replica::Replica::decide) these requests, and returns the outcomes.
    ///
    /// # Errors
    /// `unavailable` if no leader took them, and `outcome_unknown` if one may have.
    fn forward(&self, requests: Vec<u8>, deadline: Instant) -> Result<Vec<u8>>;

    /// Has the leader [answer](crate::internal::StoreInternals::serve_storage_call) a call to its log
    /// storage. It does not block, and can be awaited under any runtime.
    ///
    /// # Errors
    /// As [`forward`](Self::forward).
    fn call_leaders_storage(&self, request: Bytes, deadline: Instant) -> Call<Vec<u8>>;

    /// Returns an index that, as a majority confirms, covers every entry committed before the call.
    /// It does not block, and can be awaited under any runtime.
    ///
    /// # Errors
    /// `unavailable`.
    fn confirmed_head(&self, deadline: Instant) -> Call<LogIndex>;

    /// Returns the term in which this member believes that it leads. It does not block.
    fn leading_term(&self) -> Option<Term>;

    /// Has every member [raise its format](replica::Replica::raise_format), once each has said that
    /// it can. A dry run only asks.
    ///
    /// # Errors
    /// `unavailable`. Some members may then have raised theirs.
    fn raise_format(&self, format: Format, dry_run: bool) -> Result<()>;
}

thread_local! {
    /// The member whose read barrier this thread has just awaited, and so need not pass again.
    static AWAITED_BARRIER: Cell<Option<*const Replication>> = const { Cell::new(None) };
}

/// Restores [`AWAITED_BARRIER`], even after a panic.
struct RestoreAwaitedBarrier(Option<*const Replication>);

impl Drop for RestoreAwaitedBarrier {
    fn drop(&mut self) {
        AWAITED_BARRIER.set(self.0);
    }
}

/// The state that a member's threads and its replica share. A single store has none.
pub(crate) struct Replication {
    state: Arc<ReadState>,
    flusher: Arc<Flusher>,
    pipeline: Arc<Pipeline>,
    /// The reference is weak because the replicator holds the store.
    replicator: OnceLock<Weak<dyn Replicator>>,
    /// A call waits at most this long for the cluster.
    timeout: Duration,
    /// Fires when the log has entries for the follower thread to apply, and when the sequencer ends.
    wake_follower: Event,
    /// This is set while the sequencer has a group in the pipeline, which publishes it. The follower
    /// thread then need not be woken for that group's entries.
    is_committing: AtomicBool,
    has_sequencer_ended: AtomicBool,
    /// The reason why this member's history cannot be trusted, and why it serves no more reads.
    halted: OnceLock<Error>,
}

impl Replication {
    pub(crate) fn new(
        state: Arc<ReadState>,
        flusher: Arc<Flusher>,
        pipeline: Arc<Pipeline>,
        timeout: Duration,
    ) -> Self {
        Self {
            state,
            flusher,
            pipeline,
            replicator: OnceLock::new(),
            timeout,
            wake_follower: Event::new(),
            is_committing: AtomicBool::new(false),
            has_sequencer_ended: AtomicBool::new(false),
            halted: OnceLock::new(),
        }
    }

    pub(crate) fn leading_term(&self) -> Option<Term> {
        self.replicator().ok()?.leading_term()
    }

    pub(crate) fn await_leader(&self, deadline: Instant) -> Result<bool> {
        self.replicator()?.await_leader(deadline)
    }

    pub(crate) fn call_leaders_storage(&self, request: Bytes, deadline: Instant) -> Call<Vec<u8>> {
        match self.require_not_halted().and_then(|()| self.replicator()) {
            Ok(replicator) => replicator.call_leaders_storage(request, deadline),
            Err(error) => Call::ready(Err(error)),
        }
    }

    pub(crate) fn require_not_halted(&self) -> Result<()> {
        match self.halted.get() {
            Some(cause) => Err(cause.clone()),
            None => Ok(()),
        }
    }

    /// Waits until reads reflect every entry that the cluster committed before this call.
    pub(crate) fn read_barrier(self: &Arc<Self>) -> Result<()> {
        if AWAITED_BARRIER.get() == Some(Arc::as_ptr(self)) {
            return self.require_not_halted();
        }
        self.read_barrier_async().wait()
    }

    /// Awaits one read barrier, which then serves every read that `read` makes.
    ///
    /// The thread remembers that, and not a handle, because `read` may return handles that it made.
    pub(crate) async fn after_read_barrier<T>(
        self: &Arc<Self>,
        read: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.read_barrier_async().await?;
        let _restore = RestoreAwaitedBarrier(AWAITED_BARRIER.replace(Some(Arc::as_ptr(self))));
        read()
    }

    /// The asynchronous form of [`read_barrier`](Self::read_barrier).
    pub(crate) fn read_barrier_async(self: &Arc<Self>) -> Call<()> {
        let deadline = self.deadline();
        let confirming = self.replicator().map(|it| it.confirmed_head(deadline));
        let replication = Arc::clone(self);
        Call::new(async move {
            replication.require_not_halted()?;
            let confirmed = confirming?.await;
            // The confirmation may have shown that this member has diverged, which is the better error.
            replication.require_not_halted()?;
            let head = confirmed?;
            let state = &replication.state;
            let is_reached = || Ok(state.head_index()? >= head);
            if is_reached()? {
                return Ok(());
            }
            let timeout = deadline.saturating_duration_since(Instant::now());
            wait_until_async(state.changed(), timeout, is_reached).await?;
            state.wait_for(head, Duration::ZERO)
        })
    }

    fn replicator(&self) -> Result<Arc<dyn Replicator>> {
        self.replicator.get().and_then(Weak::upgrade).ok_or_else(closed)
    }

    pub(crate) fn deadline(&self) -> Instant {
        Instant::now() + self.timeout
    }
}

fn unavailable(cause: impl ToString) -> Error {
    Error::Unavailable(cause.to_string())
}
