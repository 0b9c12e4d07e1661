//! What all handles and background threads of one open store share.

mod age;
mod cache;
mod group;
mod known;
mod published;
mod queue;
mod sequencer;
mod settle;
mod statistics;
mod workers;

use std::{
    sync::{Arc, OnceLock, PoisonError},
    time::{Duration, Instant},
};

use crossbeam_utils::sync::ShardedLock;
use event_listener::{Event, Listener};
use parking_lot::Mutex;
use streambook_model::{
    BuiltIn, Error, LogIndex, Result, RowSource, StoreId, TenantName,
    internal::{PerBuiltIn, View},
    limits::WAIT_MAX,
};
use streambook_projector::Repair;

pub use self::statistics::{CommitStatistics, Histogram};
use self::{cache::RowCache, settle::Settling};
pub(crate) use self::{
    group::{GROUP_BYTES_MAX, GROUP_REQUESTS_MAX, Group, Seed},
    published::{Applied, Files, Published},
    queue::{Outcome, Queue, Responder, Submission, Ticket},
    sequencer::{SEQUENCER_THREADS, Writer, run_sequencer},
    settle::{IDLE_INTERVAL, run_settler},
    workers::Workers,
};
use crate::{
    Options,
    projection::Custom,
    replication::{Freshness, Replication},
    upkeep::{Chores, Plane},
};

pub(crate) struct Engine {
    pub(crate) id: StoreId,
    pub(crate) options: Options,
    pub(crate) repairs: Vec<Repair>,
    /// `None` once the store is closed, which releases its files while handles still exist.
    published: ShardedLock<Option<Arc<Published>>>,
    /// Filled under the read lock of `published` and emptied under its write lock, so that the
    /// two always describe the same index.
    cache: RowCache,
    /// Fires after each publication, and when the store closes.
    pub(crate) changed: Event,
    pub(crate) queue: Queue,
    /// The right to decide, which a read-only store lacks. This lock, the next two and the
    /// settler's are taken in this order.
    pub(crate) writer: Mutex<Option<Writer>>,
    /// The right to append and to publish.
    appending: Mutex<()>,
    /// The right to answer callers.
    answering: Mutex<CommitStatistics>,
    settling: Settling,
    /// The fault that stopped writes.
    pub(crate) stopped: OnceLock<Error>,
    /// Set in a member of a cluster.
    pub(crate) replication: Option<Arc<Replication>>,
    pub(crate) plane: Plane,
    pub(crate) chores: Chores,
    pub(crate) customs: Vec<Custom>,
    pub(crate) workers: Workers,
    /// The projections that are being rebuilt on request.
    pub(crate) rebuilding: Mutex<Vec<streambook_model::ProjectionName>>,
}

/// Traces a step between two durable effects. Crash tests subscribe, and die at a chosen one.
pub(crate) fn reached(step: &'static str) {
    tracing::trace!(target: "streambook::step", step);
}

pub(crate) fn closed() -> Error {
    Error::Closed("the store".into())
}

impl Engine {
    pub(crate) fn new(
        mut options: Options,
        published: Published,
        customs: Vec<Custom>,
        repairs: Vec<Repair>,
    ) -> Self {
        Self {
            id: published.files.directory.manifest().store_id,
            plane: Plane::new(&published.files, &options),
            replication: options.replication.take(),
            published: ShardedLock::new(Some(Arc::new(published))),
            cache: RowCache::new(options.cache_bytes()),
            changed: Event::new(),
            queue: Queue::new(options.queue_capacity, options.queue_bytes()),
            writer: Mutex::new(None),
            appending: Mutex::default(),
            answering: Mutex::default(),
            settling: Settling::default(),
            stopped: OnceLock::new(),
            chores: Chores::default(),
            workers: Workers::default(),
            rebuilding: Mutex::default(),
            customs,
            repairs,
            options,
        }
    }

    /// The current state, for reads that may take long. Holding it delays no writer.
    pub(crate) fn published(&self) -> Result<Arc<Published>> {
        self.published.read().unwrap_or_else(PoisonError::into_inner).clone().ok_or_else(closed)
    }

    /// Looks up a few rows through the cache. The next publication waits for this, so never scan.
    pub(crate) fn read<T>(
        &self,
        tenant: &TenantName,
        read: impl FnOnce(&View<'_>) -> Result<T>,
    ) -> Result<T> {
        let guard = self.published.read().unwrap_or_else(PoisonError::into_inner);
        let published = guard.as_ref().ok_or_else(closed)?;
        let rows = PerBuiltIn::from_fn(|it| self.cache.over(it, published.rows(it)));
        let rows = PerBuiltIn::from_fn(|it| &rows[it] as &dyn RowSource);
        read(&View::new(tenant, rows, published.head().index))
    }

    /// Refuses if a built-in projection stopped short of the log. A lookup could then miss an
    /// acknowledged stream, or open one that was dropped. Listings state their index, and go on.
    /// A member of a cluster also catches up here, as `reads` asks.
    pub(crate) fn require_current(&self, reads: Freshness) -> Result<()> {
        let Some(Error::Poisoned { .. }) = self.stopped.get() else { return self.freshen(reads) };
        let published = self.published()?;
        let (applied, required) = (published.head().index, published.log().head().index);
        Err(Error::Lagging { projection: BuiltIn::Catalog.into(), applied, required })
    }

    /// Shows a durable group to every read and watch.
    pub(crate) fn publish(&self, group: &Arc<Applied>) {
        self.amend(|current| {
            self.cache.forget(&group.rows);
            current.with(group)
        });
        self.changed.notify(usize::MAX);
    }

    /// Lets go of the files. Reads fail from here on.
    pub(crate) fn withdraw(&self) {
        self.replace(None);
    }

    /// Swaps the state for the next, which `change` makes while no read is under way.
    fn amend(&self, change: impl FnOnce(&Published) -> Published) {
        self.swap(|current| current.map(change));
    }

    /// Swaps the state for one in which any row may differ.
    fn replace(&self, next: Option<Published>) {
        self.swap(|_| {
            self.cache.clear();
            next
        });
        self.changed.notify(usize::MAX);
    }

    fn swap(&self, change: impl FnOnce(Option<&Published>) -> Option<Published>) {
        let mut guard = self.published.write().unwrap_or_else(PoisonError::into_inner);
        let next = change(guard.as_deref()).map(Arc::new);
        let previous = std::mem::replace(&mut *guard, next);
        drop(guard);
        drop(previous);
    }

    /// Waits until reads reflect `required`.
    pub(crate) fn wait_for(&self, required: LogIndex, timeout: Duration) -> Result<()> {
        let mut applied = LogIndex::ZERO;
        let is_reached = wait_until(&self.changed, timeout, || {
            applied = self.published()?.head().index;
            Ok(applied >= required)
        })?;
        if is_reached {
            return Ok(());
        }
        Err(Error::Lagging { projection: BuiltIn::Catalog.into(), applied, required })
    }
}

/// Asks `is_met` now and whenever `event` fires. False means that the time ran out.
pub(crate) fn wait_until(
    event: &Event,
    timeout: Duration,
    mut is_met: impl FnMut() -> Result<bool>,
) -> Result<bool> {
    let deadline = Instant::now() + timeout.min(WAIT_MAX);
    loop {
        // Listen first, or a change between the look and the wait would be missed.
        let listener = event.listen();
        if is_met()? {
            return Ok(true);
        }
        if Instant::now() >= deadline {
            return Ok(false);
        }
        listener.wait_deadline(deadline);
    }
}
