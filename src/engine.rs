//! Joins the read state, the flusher and the write pipeline of one open store, and runs their threads.

use std::{fmt, sync::Arc, time::Duration};

use parking_lot::Mutex;
use streambook_data::Call;
use streambook_model::{
    Cursor, Result, TenantName,
    internal::{StorageRequirements, View},
};

use crate::{
    meter::Meter,
    options::{Options, Reads},
    pipeline::{Pipeline, leases::Term, local::SEQUENCER_THREADS, submission::Submission},
    replication::{Replication, follower, forward::Forwarder, sequencer::Sequencer},
    state::{
        ReadState, closed,
        flusher::Flusher,
        image::{Files, Image},
    },
    workers::Workers,
};

/// The core of an open store. Followers, upkeep and the public handles are built on it.
pub(crate) struct Engine {
    pub(crate) options: Options,
    pub(crate) state: Arc<ReadState>,
    pub(crate) flusher: Arc<Flusher>,
    pub(crate) pipeline: Arc<Pipeline>,
    /// Only a member of a cluster has this.
    pub(crate) replication: Option<Arc<Replication>>,
    pub(crate) workers: Arc<Workers>,
    /// Streams are sorted by table under this lock, so that only one sort's buffer exists at a time.
    pub(crate) sorting: Mutex<()>,
}

/// What a store is opened as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StoreKind {
    Single,
    /// A member of a cluster, whose calls wait up to `timeout` for the others.
    Member {
        timeout: Duration,
    },
    /// A read-only view of a store as of an earlier index.
    Past,
}

/// The levels of [`Reads`], and one more that only Streambook uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Freshness {
    Linearizable,
    Local,
    /// Like `Local`, but even a halted member answers. Status and metrics read this way.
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

/// A follower's reference to the store that it was made from, with that handle's settings.
#[derive(Clone)]
pub(crate) struct StoreRef {
    pub(crate) engine: Arc<Engine>,
    pub(crate) freshness: Freshness,
    pub(crate) meter: Option<Arc<dyn Meter>>,
    /// The store closes when the last reference to its handle is dropped.
    pub(crate) _handle: Arc<dyn Send + Sync>,
}

impl fmt::Debug for StoreRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").field("id", &self.engine.state.store_id()).finish_non_exhaustive()
    }
}

impl Engine {
    pub(crate) fn new(
        image: Image,
        kind: StoreKind,
        requirements: StorageRequirements,
        options: Options,
    ) -> Result<Self> {
        let state = Arc::new(ReadState::new(image, &options));
        let flusher = Arc::new(Flusher::new(Arc::clone(&state), &options));
        let pipeline =
            Arc::new(Pipeline::new(state.clone(), flusher.clone(), requirements, &options)?);
        let replication = match kind {
            StoreKind::Member { timeout } => {
                let member =
                    Replication::new(state.clone(), flusher.clone(), pipeline.clone(), timeout);
                Some(Arc::new(member))
            }
            StoreKind::Single | StoreKind::Past => None,
        };
        let aborted = Arc::clone(&pipeline);
        let workers = Arc::new(Workers::new(move |fault| aborted.abort(fault)));
        Ok(Self {
            options,
            state,
            flusher,
            pipeline,
            replication,
            workers,
            sorting: Mutex::new(()),
        })
    }

    /// Starts the threads that a writable store needs.
    pub(crate) fn start(self: &Arc<Self>) -> Result<()> {
        self.spawn("flusher", |engine| engine.flusher.run(&engine.workers))?;
        let Some(replication) = self.replication.clone() else {
            for _ in 0..SEQUENCER_THREADS {
                self.spawn("sequencer", |engine| engine.pipeline.run_sequencer())?;
            }
            return Ok(());
        };
        let (forwarder, answers) = Forwarder::new(&replication);
        let sequencer = Sequencer { replication: Arc::clone(&replication), forwarder };
        self.spawn("follower", move |engine| follower::run(&replication, &engine.workers))?;
        self.workers.spawn("answers", move || answers.run())?;
        self.workers.spawn("sequencer", move || sequencer.run())
    }

    /// Refuses new writes, finishes the queued ones, and waits for every background thread to end.
    pub(crate) fn stop(&self) -> Result<()> {
        self.pipeline.queue().close(closed());
        self.workers.request_stop();
        self.state.wake_waiters();
        self.flusher.wake();
        self.workers.join(self.options.close_wait)
    }

    /// Returns the store's files, which stay open while the result lives.
    pub(crate) fn files(&self) -> Result<Arc<Files>> {
        Ok(Arc::clone(&self.state.image()?.files))
    }

    /// Runs `work` on a background thread.
    pub(crate) fn spawn(
        self: &Arc<Self>,
        role: &str,
        work: impl FnOnce(&Arc<Self>) + Send + 'static,
    ) -> Result<()> {
        let engine = Arc::clone(self);
        self.workers.spawn(role, move || work(&engine))
    }

    /// Submits a request whose caller will block for its outcome.
    pub(crate) fn submit_blocking(&self, submission: Submission) {
        if self.replication.is_some() {
            // A member must never append to its own log, so only its sequencer commits.
            self.pipeline.submit(submission);
        } else {
            self.pipeline.commit_or_queue(submission);
        }
    }

    /// Returns whether upkeep falls to this store. A single store always leads.
    pub(crate) fn is_leader(&self) -> bool {
        self.leading_term().is_some()
    }

    /// Returns the term in which this store leads. A single store has only one.
    pub(crate) fn leading_term(&self) -> Option<Term> {
        self.replication.as_ref().map_or(Some(Term::default()), |it| it.leading_term())
    }

    /// Waits until a read would be as fresh as asked. On a single store it always is.
    #[inline]
    pub(crate) fn read_barrier(&self, freshness: Freshness) -> Result<()> {
        match (&self.replication, freshness) {
            (Some(replication), Freshness::Linearizable) => replication.read_barrier(),
            _ => self.require_serving(freshness),
        }
    }

    /// The asynchronous form of the read barrier. Returns `None` if there is nothing to wait for.
    pub(crate) fn read_barrier_async(&self, freshness: Freshness) -> Option<Call<()>> {
        match (&self.replication, freshness) {
            (Some(replication), Freshness::Linearizable) => Some(replication.read_barrier_async()),
            _ => None,
        }
    }

    /// Awaits the read barrier, and then runs `read`, whose own reads do not wait for it again.
    pub(crate) async fn after_read_barrier<T>(
        &self,
        freshness: Freshness,
        read: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        match (&self.replication, freshness) {
            (Some(member), Freshness::Linearizable) => member.after_read_barrier(read).await,
            _ => read(),
        }
    }

    /// Refuses a read on a member that has been halted.
    #[inline]
    pub(crate) fn require_serving(&self, freshness: Freshness) -> Result<()> {
        match (&self.replication, freshness) {
            (None, _) | (_, Freshness::Diagnostic) => Ok(()),
            (Some(replication), _) => replication.require_not_halted(),
        }
    }

    /// Comes before every read whose answer does not state its log index. A listing states its
    /// index, and so needs only the read barrier.
    pub(crate) fn require_current(&self, freshness: Freshness) -> Result<()> {
        self.state.require_complete()?;
        self.read_barrier(freshness)
    }

    /// Returns whether [`require_current`](Self::require_current) would pass without a wait.
    pub(crate) fn is_current(&self, freshness: Freshness) -> bool {
        let must_wait = self.replication.is_some() && freshness == Freshness::Linearizable;
        !must_wait && self.require_current(freshness).is_ok()
    }

    /// Looks up a few current rows. The next publication waits for `read`, so it must not scan.
    pub(crate) fn lookup<T>(
        &self,
        freshness: Freshness,
        tenant: &TenantName,
        read: impl FnOnce(&View<'_>) -> Result<T>,
    ) -> Result<T> {
        self.require_current(freshness)?;
        self.state.lookup(tenant, read)
    }

    /// Refuses a cursor that does not point into this store's history.
    pub(crate) fn check_cursor(&self, tenant: &TenantName, cursor: &Cursor) -> Result<()> {
        self.state.check_cursor(tenant, cursor, || self.read_barrier(Freshness::Linearizable))
    }
}
