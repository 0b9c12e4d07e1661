//! The state that all requests to one router share.

use std::{any::Any, sync::Arc, time::Duration};

use parking_lot::Mutex;
use streambook::{Error, Store, internal::check_duration};
use streambook_operations::{
    backend::{Backend, Source},
    limits::Limits,
    pool::{Permit, Pool, semaphore},
    problem::{Code, Problem, Result},
    session::Session,
    threads::Workload,
};
use tokio::{runtime::Handle, sync::Semaphore, task::JoinHandle};
use tokio_util::sync::CancellationToken;
use tracing::Span;

use crate::options::Options;

const WAIT_DEFAULT: Duration = Duration::from_secs(1);
/// How long a past store stays cached after the last request that used it.
const PAST_STORE_IDLE_MAX: Duration = Duration::from_secs(30);

pub(super) struct ApiState {
    store: Store,
    pub(super) backend: Arc<Backend>,
    pub(super) shutdown: CancellationToken,
    /// Each streamed answer and each waiting read holds one unit.
    pub(super) watchers: Arc<Pool>,
    pub(super) bidi_streams: Pool,
    /// Each byte of a large JSON body holds one permit.
    pub(super) body_bytes: Arc<Semaphore>,
    /// The task that will evict the cached past store.
    eviction: Mutex<Option<JoinHandle<()>>>,
}

impl ApiState {
    pub(super) fn new(store: Store, options: &Options) -> Self {
        let limits = &options.limits;
        let backend = Backend::new(Source::Store(store.clone()), limits.clone())
            .with_token_file(options.tokens.clone());
        #[cfg(feature = "cluster")]
        let backend = backend.with_cluster(options.cluster.clone());
        Self {
            store,
            backend: Arc::new(backend),
            shutdown: options.shutdown.clone(),
            watchers: Arc::new(Pool::new("watches and waiting reads", limits.watchers_max)),
            bidi_streams: Pool::new("batches and running consumers", limits.dialogues_max),
            body_bytes: semaphore(limits.bodies_bytes_max),
            eviction: Mutex::default(),
        }
    }

    pub(super) fn limits(&self) -> &Limits {
        &self.backend.limits
    }

    /// Waits for a slot of the workload, with which a request may use a blocking thread.
    pub(super) async fn acquire_slot(
        &self,
        workload: Workload,
        session: &Session,
    ) -> Result<Permit> {
        // Any request about the past may have to replay the log.
        let workload = if session.moment()?.is_some() { Workload::Maintenance } else { workload };
        self.backend.slots.acquire(workload, &session.caller.scope).await
    }

    /// Waits until the store has applied the request's `min_index`, without blocking a thread.
    pub(super) async fn wait_for_min_index(&self, session: &Session) -> Result<()> {
        let wait_max = self.limits().wait_max;
        let wait = session.common.wait_ms.map_or(WAIT_DEFAULT.min(wait_max), Duration::from_millis);
        check_duration("a wait", wait, wait_max)?;
        let Some(index) = session.common.min_index else { return Ok(()) };
        if self.store.head()?.index >= index {
            return Ok(());
        }
        let _permit = self.watchers.acquire_or_refuse(&session.caller.scope)?;
        match self.shutdown.run_until_cancelled(self.store.caught_up(index, wait)).await {
            Some(outcome) => Ok(outcome?),
            None => Err(shutting_down()),
        }
    }

    pub(super) fn use_past_store(&self) -> PastStoreGuard<'_> {
        PastStoreGuard(self)
    }
}

/// Restarts the timer that evicts the cached past store, when it is dropped.
pub(super) struct PastStoreGuard<'a>(&'a ApiState);

impl Drop for PastStoreGuard<'_> {
    fn drop(&mut self) {
        let Ok(runtime) = Handle::try_current() else { return };
        let backend = Arc::downgrade(&self.0.backend);
        let eviction = runtime.spawn(async move {
            tokio::time::sleep(PAST_STORE_IDLE_MAX).await;
            tokio::task::spawn_blocking(move || {
                if let Some(backend) = backend.upgrade() {
                    backend.evict_past_store(PAST_STORE_IDLE_MAX);
                }
            });
        });
        if let Some(earlier) = self.0.eviction.lock().replace(eviction) {
            earlier.abort();
        }
    }
}

pub(super) fn shutting_down() -> Problem {
    Error::Closed("the server".into()).into()
}

/// Logs the payload of a panic, and returns what its client is told.
pub(super) fn panicked(payload: &(dyn Any + Send)) -> Problem {
    let formatted = payload.downcast_ref::<String>().map(String::as_str);
    let cause = formatted.or(payload.downcast_ref::<&str>().copied());
    tracing::error!(cause, "a request panicked");
    Problem::new(Code::Internal, "the server failed; its log has the cause")
}

/// Runs work that may read the disk or wait on a blocking thread, within the request's span.
pub(super) async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let span = Span::current();
    match tokio::task::spawn_blocking(move || span.in_scope(work)).await {
        Ok(outcome) => outcome,
        Err(cause) if cause.is_cancelled() => Err(shutting_down()),
        Err(cause) => Err(panicked(&*cause.into_panic())),
    }
}
