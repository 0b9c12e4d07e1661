//! Runs the calls that handles have accepted, whether or not anyone polls them.
//!
//! Without this, an append that is not being awaited would wake no tail, and closing its handle
//! would wait for ever.

use std::{
    panic::AssertUnwindSafe,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll, Waker},
    thread,
};

use async_task::Runnable;
use crossbeam_channel::Sender;
use futures_channel::oneshot;
use futures_lite::{FutureExt, future};
use streambook_model::{Error, Result};

use crate::{Call, storage::CALL_OVERHEAD_BYTES};

/// Past this, a call runs only as long as its caller keeps it, so abandoned calls cannot pile up.
const BACKLOG_BYTES_MAX: usize = 128 * 1024 * 1024;

#[derive(Default)]
pub(crate) struct Driver {
    /// The thread starts when a call first has to wait, and ends after its last task.
    tasks: OnceLock<Result<Sender<Runnable>>>,
    backlog_bytes: Arc<AtomicUsize>,
}

impl Driver {
    /// Runs `work` here as far as it goes, and the rest on the driver's thread.
    pub fn start<T: Send + 'static>(&self, bytes: usize, mut work: Call<T>) -> Call<T> {
        if let Poll::Ready(result) = work.poll(&mut Context::from_waker(Waker::noop())) {
            return Call::ready(result);
        }
        let tasks = match self.tasks.get_or_init(spawn) {
            Ok(tasks) => tasks.clone(),
            Err(error) => return Call::ready(Err(Error::OutcomeUnknown(error.to_string()))),
        };
        let (mut reply, outcome) = oneshot::channel();
        let (backlog, bytes) = (Arc::clone(&self.backlog_bytes), bytes + CALL_OVERHEAD_BYTES);
        let overflows = backlog.fetch_add(bytes, Relaxed) + bytes > BACKLOG_BYTES_MAX;
        let task = async move {
            let work = async { AssertUnwindSafe(work).catch_unwind().await.ok() };
            let abandoned = async {
                reply.cancellation().await;
                if overflows { None } else { future::pending().await }
            };
            // The work is dropped, and its lease with it, before the caller hears of it.
            let result = work.or(abandoned).await;
            backlog.fetch_sub(bytes, Relaxed);
            if let Some(result) = result {
                let _ = reply.send(result);
            }
        };
        // A task that cannot be sent is dropped, which the caller hears as a lost reply.
        let (runnable, task) = async_task::spawn(task, move |woken| drop(tasks.send(woken)));
        task.detach();
        // Here, so that the driver's thread is woken only once there is something to do.
        runnable.run();
        let lost = |_| Error::OutcomeUnknown("a call to the log storage panicked".to_owned());
        Call::new(async move { outcome.await.map_err(lost)? })
    }
}

fn spawn() -> Result<Sender<Runnable>> {
    let (sender, woken) = crossbeam_channel::unbounded::<Runnable>();
    let run = move || woken.into_iter().for_each(|task| _ = task.run());
    let thread = thread::Builder::new().name("streambook-calls".to_owned()).spawn(run);
    thread.map(|_| sender).map_err(|error| Error::io("start a thread", error))
}
