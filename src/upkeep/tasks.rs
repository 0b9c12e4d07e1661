//! Runs lifecycle tasks on one thread, many at once, so that slow storage stalls neither the
//! pipeline nor another stream.

use std::{collections::HashMap, sync::Arc, time::Duration};

use event_listener::Event;
use futures_lite::{FutureExt, future::block_on};
use parking_lot::Mutex;
use streambook_model::{Result, StreamIdentifier, TenantName};
use streambook_sync::{Executor, Latch, timeout, wait_until};

use crate::{state::closed, workers::Workers};

/// Beyond this many claimed streams, work that nobody waits for is left to a later recovery.
pub(super) const CLAIMED_STREAMS_MAX: usize = 4096;

pub(super) type Stream = (TenantName, StreamIdentifier);

#[derive(Default)]
pub(super) struct Tasks {
    /// This is `None` before the thread starts, and after it is told to stop.
    executor: Mutex<Option<Executor>>,
    cancelled: Arc<Latch>,
    /// The number of tasks at work on each stream. Recovery leaves these streams alone.
    claims: Mutex<HashMap<Stream, usize>>,
    /// Fires when the last claim is released.
    idle: Event,
}

impl Tasks {
    pub(super) fn start(&self, workers: &Arc<Workers>) -> Result<()> {
        let (executor, run) = Executor::new();
        *self.executor.lock() = Some(executor);
        workers.spawn("lifecycle", run)
    }

    /// Runs `task`, or drops it if the store is closing.
    pub(super) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let Some(executor) = self.executor.lock().clone() else { return };
        let cancelled = Arc::clone(&self.cancelled);
        executor.spawn(async move { task.or(cancelled.wait()).await });
    }

    /// Blocks the caller's own thread on a storage call. Returns `None` if `limit` passes first, and
    /// fails if the store is closing.
    pub(super) fn block_on<T>(
        &self,
        limit: Duration,
        call: impl Future<Output = T>,
    ) -> Result<Option<T>> {
        if self.executor.lock().is_none() {
            return Err(closed());
        }
        let cancelled = async {
            self.cancelled.wait().await;
            Err(closed())
        };
        block_on(timeout(limit, async { Ok(call.await) }.or(cancelled))).transpose()
    }

    /// Waits up to `limit` for the running tasks, and then cancels them and ends the thread.
    pub(super) fn stop(&self, limit: Duration) {
        let _ = wait_until(&self.idle, limit, || Ok(self.claimed_streams() == 0));
        *self.executor.lock() = None;
        self.cancelled.set();
    }

    pub(super) fn claimed_streams(&self) -> usize {
        self.claims.lock().len()
    }

    /// Records one more task at work on `stream`, and returns whether it is the only one.
    pub(super) fn claim(&self, stream: Stream) -> bool {
        let mut claims = self.claims.lock();
        let count = claims.entry(stream).or_default();
        *count += 1;
        *count == 1
    }

    pub(super) fn release(&self, stream: &Stream) {
        let mut claims = self.claims.lock();
        match claims.get_mut(stream) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(claims.remove(stream)),
        }
        if claims.is_empty() {
            self.idle.notify(usize::MAX);
        }
    }
}
