//! The seam that a replicator plugs into. To run a cluster, use `streambook-raft`, which is one.
//!
//! The leader decides each group of requests, as a single store does. It hands the entries to its
//! [`Replicator`], which gets a majority to hold them, and then gives them to every member's
//! [`Replica`]. So `log/` holds only committed entries, and each member derives its own rows.
//!
//! What crosses the seam is opaque bytes. Nothing here needs an async runtime.

mod enrolment;
mod follow;
mod replica;
mod run;
mod sequencer;

use std::{
    sync::{Arc, OnceLock, Weak, atomic::AtomicBool},
    time::{Duration, Instant},
};

use event_listener::Event;
use streambook_data::Call;
use streambook_model::{Error, LogIndex, Result};

pub use self::{
    enrolment::{ClusterIdentity, StoreRole, found, inspect, join},
    replica::Replica,
};
use crate::{
    engine::{Engine, Published, closed},
    watch::until,
};

/// What a member's store needs of its cluster. Each call blocks, until `deadline` at the latest.
pub trait Replicator: Send + Sync + 'static {
    /// Waits until the cluster has a leader, and tells whether it is this member. If so, its
    /// [`Replica`] has every committed entry, and no earlier proposal is undecided.
    ///
    /// # Errors
    /// `unavailable`.
    fn await_leader(&self, deadline: Instant) -> Result<bool>;

    /// Has the cluster commit a run of entries, and returns once this member's replica has it.
    ///
    /// # Errors
    /// `unavailable` if it will never be committed, and `outcome_unknown` if it may be.
    fn commit(&self, run: Vec<u8>, deadline: Instant) -> Result<()>;

    /// Has the leader's replica [decide](Replica::decide) these requests, and gives the outcomes.
    ///
    /// # Errors
    /// `unavailable` if no leader took them, and `outcome_unknown` if one may have.
    fn forward(&self, requests: Vec<u8>, deadline: Instant) -> Result<Vec<u8>>;

    /// An index that covers every entry that was committed before the call, as a majority confirms.
    ///
    /// # Errors
    /// `unavailable`.
    fn confirmed_head(&self, deadline: Instant) -> Result<LogIndex>;

    /// [`confirmed_head`](Self::confirmed_head), to await under any runtime. It does not block.
    fn confirmed_head_async(&self, deadline: Instant) -> Call<LogIndex>;

    /// Whether this member believes that it leads. It does not block.
    fn is_leader(&self) -> bool;
}

/// How fresh a read on a member of a cluster is. On a single store the two are the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reads {
    /// It sees every write that any member acknowledged before it began. That takes a round trip to
    /// a majority, and fails with `unavailable` without one.
    #[default]
    Linearizable,
    /// It sees what this member has applied, which may be behind. It never waits.
    Local,
}

/// [`Reads`], and one more level that only Streambook uses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Freshness {
    #[default]
    Linearizable,
    Local,
    /// As `Local`, but also answered by a member that has stopped serving. Status and metrics use it.
    Diagnostic,
}

impl From<Reads> for Freshness {
    fn from(reads: Reads) -> Self {
        match reads {
            Reads::Linearizable => Self::Linearizable,
            Reads::Local => Self::Local,
        }
    }
}

/// What the engine of a member has, and that of a single store lacks.
#[derive(Default)]
pub(crate) struct Replication {
    /// Weak, because the replicator holds the engine.
    replicator: OnceLock<Weak<dyn Replicator>>,
    /// How long a call waits for the cluster.
    patience: Duration,
    /// Fires when the log has grown, and when the sequencer ends.
    stirred: Event,
    /// Set while the sequencer waits for its own entries, which it will publish itself.
    is_committing: AtomicBool,
    has_ended: AtomicBool,
    /// Why this member serves nothing more: its history cannot be trusted.
    halted: OnceLock<Error>,
}

impl Replication {
    fn replicator(&self) -> Result<Arc<dyn Replicator>> {
        self.replicator.get().and_then(Weak::upgrade).ok_or_else(closed)
    }

    fn deadline(&self) -> Instant {
        Instant::now() + self.patience
    }
}

/// Starts the threads that stand in for a single store's sequencers.
pub(crate) fn start(engine: &Arc<Engine>, replication: &Arc<Replication>) -> Result<()> {
    follow::start(engine, Arc::clone(replication))?;
    sequencer::start(engine, Arc::clone(replication))
}

impl Engine {
    /// Waits until a read is as fresh as `reads` asks.
    #[inline]
    pub(crate) fn freshen(&self, reads: Freshness) -> Result<()> {
        match &self.replication {
            Some(replication) if reads == Freshness::Linearizable => self.confirm(replication),
            _ => self.require_serving(reads),
        }
    }

    /// [`freshen`](Self::freshen) without blocking. It gives `None` if there is nothing to wait for.
    pub(crate) fn freshen_async(self: &Arc<Self>, reads: Freshness) -> Option<Call<()>> {
        let replication = self.replication.as_ref().filter(|_| reads == Freshness::Linearizable)?;
        let (engine, deadline) = (Arc::clone(self), replication.deadline());
        let confirming = replication.replicator().map(|it| it.confirmed_head_async(deadline));
        Some(Call::new(async move {
            engine.require_serving(reads)?;
            let confirmed = confirming?.await;
            let head = engine.require_serving(reads).and(confirmed)?;
            let left = deadline.saturating_duration_since(Instant::now());
            until(&engine.changed, left, || Ok(engine.published()?.head().index >= head)).await?;
            engine.wait_for(head, Duration::ZERO)
        }))
    }

    /// Refuses a read on a member that has been [halted](Replica::halt).
    #[inline]
    pub(crate) fn require_serving(&self, reads: Freshness) -> Result<()> {
        match self.replication.as_ref().and_then(|it| it.halted.get()) {
            Some(cause) if reads != Freshness::Diagnostic => Err(cause.clone()),
            _ => Ok(()),
        }
    }

    fn confirm(&self, replication: &Replication) -> Result<()> {
        self.require_serving(Freshness::Linearizable)?;
        let deadline = replication.deadline();
        let confirmed = replication.replicator()?.confirmed_head(deadline);
        // The confirmation may have shown that this member has diverged.
        let head = self.require_serving(Freshness::Linearizable).and(confirmed)?;
        self.wait_for(head, deadline.saturating_duration_since(Instant::now()))
    }

    /// The current state, once it has `index`, if another member may have given that out.
    pub(crate) fn published_through(&self, index: LogIndex) -> Result<Arc<Published>> {
        if self.published()?.head().index < index {
            self.freshen(Freshness::Linearizable)?;
        }
        self.published()
    }

    /// Whether the work that nobody asks for falls to this store.
    pub(crate) fn leads(&self) -> bool {
        let leads = |it: &Arc<Replication>| it.replicator().is_ok_and(|it| it.is_leader());
        self.replication.as_ref().is_none_or(leads)
    }
}
