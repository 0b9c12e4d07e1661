//! The data plane, which opens handles on one store's logs and does the storage's part of their
//! lifecycle.

mod summary;

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream};
use streambook_model::{Clock, Error, Format, LogId, Result, StoreId, StreamLayout};

pub use self::summary::Summary;
use self::summary::SummaryBuilder;
use crate::{
    call::Call,
    handles::{Log, StreamReader, StreamWriter},
    plane_state::{HandleGuard, PlaneState},
    storage::{Capabilities, LogStorage},
};

/// The most storage calls in flight for one list of logs. It is enough to share syncs and to hide
/// round trips.
const FAN_OUT: usize = 256;

/// The partition logs of one store. Clones share their handles and their fences.
///
/// It knows nothing of streams: the catalog decides which logs may be opened. Its calls, unlike
/// those of a handle, run only while they are polled, except for [`close`](Self::close).
#[derive(Clone, Debug)]
pub struct DataPlane(Arc<PlaneState>);

impl DataPlane {
    /// The logs that `store` keeps in `storage`. `clock` gives their write times.
    pub fn new(storage: Arc<dyn LogStorage>, store: StoreId, clock: Arc<dyn Clock>) -> Self {
        Self::with_format(storage, store, clock, || Ok(Format::LATEST))
    }

    /// As [`new`](Self::new), for a store whose `format` may have no place for epochs.
    pub fn with_format(
        storage: Arc<dyn LogStorage>,
        store: StoreId,
        clock: Arc<dyn Clock>,
        format: impl Fn() -> Result<Format> + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(PlaneState::new(storage, store, clock, Box::new(format))))
    }

    /// What the storage can do, and what it needs.
    pub fn capabilities(&self) -> Capabilities {
        self.0.storage.capabilities()
    }

    /// Refuses storage on which a drop could not stop writers.
    ///
    /// # Errors
    /// [`Error::Unsupported`].
    pub fn require_fencing(&self) -> Result<()> {
        if self.capabilities().durable_fencing {
            return Ok(());
        }
        let why = "the log storage cannot fence durably, so no log can be written to or dropped";
        Err(Error::Unsupported(why.to_owned()))
    }

    /// Opens one log, and writes nothing. Fails with [`Error::Unsupported`], [`Error::Closed`] or
    /// [`Error::LogFenced`], in that order.
    pub fn open_log(&self, log: LogId) -> Call<Log> {
        let plane = self.clone();
        Call::new(async move { Ok(Log::new(plane.register_writer(&[log]).await?, log)) })
    }

    /// Opens every log of a layout, or none. Fails as [`open_log`](Self::open_log) does.
    pub fn open_writer(&self, layout: StreamLayout) -> Call<StreamWriter> {
        let plane = self.clone();
        Call::new(async move {
            Ok(StreamWriter::new(plane.register_writer(&layout.log_ids).await?, layout))
        })
    }

    /// Opens a reader, which touches no log until it reads. Fails with [`Error::Closed`].
    pub fn open_reader(&self, layout: StreamLayout) -> Call<StreamReader> {
        let state = Arc::clone(&self.0);
        Call::new(async move { Ok(StreamReader::new(state.register_handle()?, layout)) })
    }

    /// The logs, writers and readers that are open, or whose calls or cursors still are.
    pub fn open_handles(&self) -> usize {
        self.0.open_handles()
    }

    /// Refuses new opens from now on, and waits for the open handles.
    ///
    /// After [`Error::TimedOut`] the handles still work, and the call can be repeated. The storage
    /// is left open, and so are provisioning, fencing, deleting and summaries.
    pub fn close(&self, timeout: Duration) -> Call<()> {
        self.0.refuse_opens();
        self.0.wait_for_handles(timeout)
    }

    /// Provisions logs, each with its label, if the storage needs that. The call is idempotent.
    pub fn provision(&self, logs: impl IntoIterator<Item = (LogId, String)>) -> Call<()> {
        if !self.capabilities().needs_provisioning {
            return Call::ready(Ok(()));
        }
        self.for_each(logs.into_iter().collect(), |state, (log, label)| {
            state.storage.provision(state.key(log), &label)
        })
    }

    /// Fences logs for good, also against open handles, and ends their tails. The call is idempotent.
    pub fn fence(&self, logs: &[LogId]) -> Call<()> {
        self.for_each_fencing(logs, |state, log| {
            state.after_durable_fence(log, state.storage.fence(state.key(log)))
        })
    }

    /// Fences logs, and deletes their entries and cursors. The call is idempotent.
    pub fn delete(&self, logs: &[LogId]) -> Call<()> {
        self.for_each_fencing(logs, |state, log| {
            state.after_durable_fence(log, state.storage.delete(state.key(log)))
        })
    }

    /// What the logs hold, taken together. It asks for the state of each, and reads no entry.
    pub fn summary(&self, logs: &[LogId]) -> Call<Summary> {
        let state = Arc::clone(&self.0);
        let log_states =
            stream::iter(logs.to_vec()).map(move |log| state.storage.state(state.key(log)));
        let mut log_states = log_states.buffered(FAN_OUT);
        Call::new(async move {
            let mut builder = SummaryBuilder::default();
            while let Some(log_state) = log_states.try_next().await? {
                builder.add(&log_state);
            }
            Ok(builder.finish())
        })
    }

    /// Counts one more open handle, provided that none of `logs` is fenced.
    async fn register_writer(&self, logs: &[LogId]) -> Result<HandleGuard> {
        self.require_fencing()?;
        let guard = self.0.register_handle()?;
        let unfenced = self.for_each(logs.to_vec(), |state, log| {
            let key = state.key(log);
            let in_memory = state.check_unfenced(log);
            let log_state = state.storage.state(key);
            Call::new(async move { in_memory.and(log_state.await)?.check_unfenced(key) })
        });
        unfenced.await?;
        Ok(guard)
    }

    /// Runs [`for_each`](Self::for_each) with a step that needs durable fencing.
    fn for_each_fencing(
        &self,
        logs: &[LogId],
        step: fn(&Arc<PlaneState>, LogId) -> Call<()>,
    ) -> Call<()> {
        match self.require_fencing() {
            Ok(()) => self.for_each(logs.to_vec(), step),
            Err(error) => Call::ready(Err(error)),
        }
    }

    /// Runs `step` on many items at once, and stops at the first that fails, in list order.
    fn for_each<Item: Send + 'static>(
        &self,
        items: Vec<Item>,
        step: fn(&Arc<PlaneState>, Item) -> Call<()>,
    ) -> Call<()> {
        let state = Arc::clone(&self.0);
        let steps = stream::iter(items).map(move |item| step(&state, item));
        Call::new(steps.buffered(FAN_OUT).try_collect())
    }
}
