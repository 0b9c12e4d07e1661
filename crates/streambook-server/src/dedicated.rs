//! A thread for short checks that must not queue behind requests for a blocking thread.

use std::thread;

use tokio::sync::{mpsc, oneshot};

type Job = Box<dyn FnOnce() + Send>;

/// Runs jobs in order. The thread ends when this is dropped.
pub(crate) struct DedicatedThread(mpsc::UnboundedSender<Job>);

impl DedicatedThread {
    pub(crate) fn start(name: &str) -> Self {
        // Requests come through here one by one, and crossbeam's receiver would spin after each.
        let (sender, mut jobs) = mpsc::unbounded_channel::<Job>();
        let run_jobs = move || {
            while let Some(job) = jobs.blocking_recv() {
                job();
            }
        };
        if let Err(cause) = thread::Builder::new().name(name.to_owned()).spawn(run_jobs) {
            tracing::error!(%cause, name, "could not start a thread");
        }
        Self(sender)
    }

    /// Runs `job`, even if this future is dropped. `None` means that the thread is gone.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let (sender, outcome) = oneshot::channel();
        self.0.send(Box::new(move || drop(sender.send(job())))).ok()?;
        outcome.await.ok()
    }
}
