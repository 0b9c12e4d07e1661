//! A store's background threads, and stopping them.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use event_listener::Event;
use streambook_model::{Error, Result};

use super::{Engine, wait_until};

#[derive(Default)]
pub(crate) struct Workers {
    stopping: AtomicBool,
    running: AtomicUsize,
    /// Fires when they are told to stop, and when one has.
    stirred: Event,
}

impl Workers {
    pub(crate) fn is_stopping(&self) -> bool {
        self.stopping.load(SeqCst)
    }

    /// Sleeps. False means that it is time to stop instead.
    pub(crate) fn rest(&self, duration: Duration) -> bool {
        wait_until(&self.stirred, duration, || Ok(self.is_stopping())) == Ok(false)
    }
}

impl Engine {
    pub(crate) fn spawn(
        self: &Arc<Self>,
        role: &str,
        work: impl FnOnce(&Arc<Self>) + Send + 'static,
    ) -> Result<()> {
        let (engine, name) = (Arc::clone(self), format!("streambook-{role}"));
        let thread = thread::Builder::new().name(name.clone());
        self.workers.running.fetch_add(1, SeqCst);
        let spawned = thread.spawn(move || {
            if catch_unwind(AssertUnwindSafe(|| work(&engine))).is_err() {
                // Nobody may be left waiting for a thread that is gone.
                let fault = Error::WritesStopped(format!("the thread {name} panicked"));
                engine.queue.shut(engine.stopped.get_or_init(|| fault).clone());
                drop(engine.queue.take(usize::MAX));
            }
            engine.workers.running.fetch_sub(1, SeqCst);
            engine.workers.stirred.notify(usize::MAX);
        });
        spawned.map(drop).map_err(|cause| {
            self.workers.running.fetch_sub(1, SeqCst);
            Error::io("start a thread", cause)
        })
    }

    /// Tells the threads to stop, and waits. An embedder's code may be stuck in one, so not for ever.
    pub(crate) fn stop_workers(&self, timeout: Duration) -> Result<()> {
        let workers = &self.workers;
        workers.stopping.store(true, SeqCst);
        workers.stirred.notify(usize::MAX);
        self.changed.notify(usize::MAX);
        self.settling.stirred.notify(usize::MAX);
        if wait_until(&workers.stirred, timeout, || Ok(workers.running.load(SeqCst) == 0))? {
            return Ok(());
        }
        Err(Error::TimedOut("the store's background work to stop".to_owned()))
    }
}
