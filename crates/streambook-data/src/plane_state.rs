//! What the handles of one data plane share. Using a log adds no state here.

use std::{
    collections::HashSet,
    fmt,
    sync::Arc,
    time::{Duration, Instant},
};

use event_listener::Event;
use futures_lite::FutureExt;
use parking_lot::{Mutex, RwLock};
use streambook_model::{Clock, Error, Format, LogId, Result, StoreId, internal::require_format};
use streambook_sync::wait_until_async;

use crate::{
    call::Call,
    driver::Driver,
    progress::OpenCursors,
    signals::Signals,
    storage::{LogKey, LogStorage},
};

/// Tells the format of the store, which an upgrade may raise while its logs are open.
pub(crate) type StoreFormat = Box<dyn Fn() -> Result<Format> + Send + Sync>;

pub(crate) struct PlaneState {
    pub storage: Arc<dyn LogStorage>,
    pub clock: Arc<dyn Clock>,
    pub driver: Driver,
    pub cursors: OpenCursors,
    store: StoreId,
    format: StoreFormat,
    handles: Arc<Handles>,
    /// The logs that are fenced only in memory. A durable fence removes a log from this set.
    fenced: RwLock<HashSet<LogId>>,
    signals: Signals,
}

#[derive(Default)]
struct Handles {
    count: Mutex<HandleCount>,
    released: Event,
}

#[derive(Default)]
struct HandleCount {
    open: usize,
    closing: bool,
}

/// Counts as one open handle for as long as it lives.
pub(crate) struct HandleGuard {
    pub plane: Arc<PlaneState>,
    /// This field follows `plane`, so that the storage is released before anyone sees the count
    /// fall.
    _decrement: DecrementOnDrop,
}

struct DecrementOnDrop(Arc<Handles>);

impl Drop for DecrementOnDrop {
    fn drop(&mut self) {
        self.0.count.lock().open -= 1;
        self.0.released.notify(usize::MAX);
    }
}

impl PlaneState {
    pub fn new(
        storage: Arc<dyn LogStorage>,
        store: StoreId,
        clock: Arc<dyn Clock>,
        format: StoreFormat,
    ) -> Self {
        Self {
            storage,
            clock,
            driver: Driver::default(),
            cursors: OpenCursors::default(),
            store,
            format,
            handles: Arc::default(),
            fenced: RwLock::default(),
            signals: Signals::default(),
        }
    }

    pub fn key(&self, log: LogId) -> LogKey {
        LogKey::new(self.store, log)
    }

    pub fn register_handle(self: &Arc<Self>) -> Result<HandleGuard> {
        let mut count = self.handles.count.lock();
        if count.closing {
            return Err(Error::Closed("the catalog".into()));
        }
        count.open += 1;
        Ok(HandleGuard {
            plane: Arc::clone(self),
            _decrement: DecrementOnDrop(Arc::clone(&self.handles)),
        })
    }

    pub fn open_handles(&self) -> usize {
        self.handles.count.lock().open
    }

    pub fn refuse_opens(&self) {
        self.handles.count.lock().closing = true;
    }

    /// Completes once no handle is open, or with [`Error::TimedOut`].
    pub fn wait_for_handles(&self, timeout: Duration) -> Call<()> {
        let handles = Arc::clone(&self.handles);
        let started = Instant::now();
        Call::new(async move {
            let timeout = timeout.saturating_sub(started.elapsed());
            let mut open = 0;
            let is_released = || {
                open = handles.count.lock().open;
                Ok(open == 0)
            };
            if wait_until_async(&handles.released, timeout, is_released).await? {
                return Ok(());
            }
            Err(Error::TimedOut(format!(
                "open logs, writers and readers to be closed ({open} left)"
            )))
        })
    }

    pub fn fence_in_memory(&self, log: LogId) {
        self.fenced.write().insert(log);
        self.wake(log);
    }

    /// Checks the fence in memory. The storage checks the durable one, in order with the appends.
    pub fn check_unfenced(&self, log: LogId) -> Result<()> {
        if self.fenced.read().contains(&log) { Err(Error::LogFenced(log)) } else { Ok(()) }
    }

    /// Waits for a durable fence or a delete, and then wakes the tails of the log. It wakes them
    /// even after a failure, since the call may have taken effect.
    pub fn after_durable_fence(self: &Arc<Self>, log: LogId, fencing: Call<()>) -> Call<()> {
        let plane = Arc::clone(self);
        Call::new(async move {
            let outcome = fencing.await;
            if outcome.is_ok() {
                plane.fenced.write().remove(&log);
            }
            plane.wake(log);
            outcome
        })
    }

    /// Refuses an epoch in a store that may still go back to a release which cannot read one.
    pub fn require_epochs(&self) -> Result<()> {
        require_format(Format::V2, (self.format)()?)
    }

    /// Completes once the log may have changed, through this store or another.
    pub fn listen(&self, log: LogId) -> Call<()> {
        Call::new(self.signals.listen(log).or(self.storage.listen(self.key(log))))
    }

    pub fn wake(&self, log: LogId) {
        self.signals.wake(log);
    }
}

impl fmt::Debug for PlaneState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PlaneState")
            .field("storage", &self.storage)
            .field("store", &self.store)
            .field("open_handles", &self.open_handles())
            .finish_non_exhaustive()
    }
}
