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

use futures_channel::oneshot;
use futures_lite::{FutureExt, future};
use streambook_model::{Error, Result};
use streambook_sync::Executor;

use crate::{call::Call, storage::CALL_OVERHEAD_BYTES};

/// Once the backlog is past this size, a call runs only as long as its caller keeps it. So
/// abandoned calls cannot pile up.
const BACKLOG_BYTES_MAX: usize = 128 * 1024 * 1024;

#[derive(Default)]
pub(crate) struct Driver {
    /// The executor's thread starts when a call first has to wait, and ends after its last task.
    executor: OnceLock<Result<Executor>>,
    backlog_bytes: Arc<AtomicUsize>,
}

impl Driver {
    /// Runs `work` on this thread until it has to wait, and the rest of it on the executor's.
    pub fn start<T: Send + 'static>(&self, bytes: usize, mut work: Call<T>) -> Call<T> {
        if let Poll::Ready(result) = work.poll(&mut Context::from_waker(Waker::noop())) {
            return Call::ready(result);
        }
        let executor = match self.executor.get_or_init(start_executor) {
            Ok(executor) => executor,
            Err(error) => return Call::ready(Err(Error::OutcomeUnknown(error.to_string()))),
        };
        let (mut reply, outcome) = oneshot::channel();
        let backlog = Arc::clone(&self.backlog_bytes);
        let bytes = bytes + CALL_OVERHEAD_BYTES;
        let overflows = backlog.fetch_add(bytes, Relaxed) + bytes > BACKLOG_BYTES_MAX;
        executor.spawn_inline(async move {
            // A panic is caught here, so that the call's bytes still leave the backlog.
            let work = async { AssertUnwindSafe(work).catch_unwind().await.ok() };
            let abandoned = async {
                reply.cancellation().await;
                if overflows { None } else { future::pending().await }
            };
            // The work is dropped, and its hold on the handle with it, before the caller gets the result.
            let result = work.or(abandoned).await;
            backlog.fetch_sub(bytes, Relaxed);
            if let Some(result) = result {
                let _ = reply.send(result);
            }
        });
        let panicked = |_| Error::OutcomeUnknown("a call to the log storage panicked".to_owned());
        Call::new(async move { outcome.await.map_err(panicked)? })
    }
}

fn start_executor() -> Result<Executor> {
    let (executor, run) = Executor::new();
    let thread = thread::Builder::new().name("streambook-calls".to_owned());
    thread.spawn(run).map_err(|error| Error::io_from("start a thread", error))?;
    Ok(executor)
}
