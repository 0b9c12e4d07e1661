//! Starts and stops a store's background threads.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use event_listener::Event;
use streambook_model::{Error, Result};
use streambook_sync::{Latch, wait_until};

pub(crate) struct Workers {
    stopping: Latch,
    running: AtomicUsize,
    /// Fires when a thread ends.
    ended: Event,
    /// Is given the fault when a thread panics, so that no caller is left waiting for that thread.
    on_panic: Box<dyn Fn(Error) + Send + Sync>,
}

impl Workers {
    pub(crate) fn new(on_panic: impl Fn(Error) + Send + Sync + 'static) -> Self {
        Self {
            stopping: Latch::default(),
            running: AtomicUsize::new(0),
            ended: Event::new(),
            on_panic: Box::new(on_panic),
        }
    }

    /// Runs `work` on a new thread named `streambook-{role}`.
    pub(crate) fn spawn(
        self: &Arc<Self>,
        role: &str,
        work: impl FnOnce() + Send + 'static,
    ) -> Result<()> {
        let name = format!("streambook-{role}");
        let thread = thread::Builder::new().name(name.clone());
        let workers = Arc::clone(self);
        self.running.fetch_add(1, SeqCst);
        let spawned = thread.spawn(move || {
            if catch_unwind(AssertUnwindSafe(work)).is_err() {
                (workers.on_panic)(Error::WritesStopped(format!("the thread {name} panicked")));
            }
            workers.running.fetch_sub(1, SeqCst);
            workers.ended.notify(usize::MAX);
        });
        if let Err(cause) = spawned {
            self.running.fetch_sub(1, SeqCst);
            return Err(Error::io_from("start a thread", cause));
        }
        Ok(())
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.stopping.is_set()
    }

    /// Sleeps for `duration`. Returns false, possibly early, if the threads are to stop.
    pub(crate) fn sleep(&self, duration: Duration) -> bool {
        !self.stopping.wait_timeout(duration)
    }

    /// Tells the threads to stop. The caller must also wake those that wait for another event.
    pub(crate) fn request_stop(&self) {
        self.stopping.set();
    }

    /// Waits for the threads to end. The wait is bounded, as an embedder's code may be stuck in one.
    pub(crate) fn join(&self, timeout: Duration) -> Result<()> {
        if wait_until(&self.ended, timeout, || Ok(self.running.load(SeqCst) == 0))? {
            return Ok(());
        }
        Err(Error::TimedOut("the store's background work to stop".to_owned()))
    }
}

/// Keeps the error of a background `step`, and logs only the start and the end of a run of failures.
pub(crate) fn note_outcome(step: &str, last_error: &mut Option<Error>, outcome: Result<()>) {
    let error = outcome.err().filter(|error| !matches!(error, Error::Closed(_)));
    match (&*last_error, &error) {
        (None, Some(error)) => tracing::warn!(%error, "{step} failed, and will be tried again"),
        (Some(_), None) => tracing::info!("{step} works again"),
        _ => {}
    }
    *last_error = error;
}
