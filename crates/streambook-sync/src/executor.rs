//! Runs futures on one thread, whether or not anyone waits for them.

use std::{panic::AssertUnwindSafe, sync::Arc};

use async_task::Runnable;
use crossbeam_channel::Sender;
use futures_lite::FutureExt;

/// A handle through which tasks reach the thread that polls them.
///
/// A task that panics is dropped, and the other tasks go on.
#[derive(Clone, Debug)]
pub struct Executor {
    woken: Arc<Sender<Runnable>>,
}

impl Executor {
    /// Returns an executor and its loop, which the caller must run on a thread. The loop ends once
    /// every handle has been dropped and every task has finished.
    pub fn new() -> (Self, impl FnOnce() + Send + 'static) {
        let (sender, woken) = crossbeam_channel::unbounded::<Runnable>();
        let run = move || {
            for task in woken {
                task.run();
            }
        };
        (Self { woken: Arc::new(sender) }, run)
    }

    /// Runs `task` on the executor's thread.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.prepare(task).schedule();
    }

    /// Polls `task` once on the calling thread, so that the executor's thread is woken only when the
    /// task can go on.
    pub fn spawn_inline(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.prepare(task).run();
    }

    fn prepare(&self, task: impl Future<Output = ()> + Send + 'static) -> Runnable {
        // An unfinished task keeps the loop running. Its wakers must not, as they can outlive it.
        let handle = self.clone();
        let woken = Arc::downgrade(&self.woken);
        let task = async move {
            let _handle = handle;
            let _ = AssertUnwindSafe(task).catch_unwind().await;
        };
        let schedule = move |runnable| {
            if let Some(woken) = woken.upgrade() {
                let _ = woken.send(runnable);
            }
        };
        let (runnable, result) = async_task::spawn(task, schedule);
        result.detach();
        runnable
    }
}
