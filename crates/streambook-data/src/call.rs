//! The one shape of everything that may have to wait.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
    thread,
    time::{Duration, Instant},
};

use event_listener::{EventListener, Listener};
use futures_channel::oneshot;
use streambook_model::{Error, Result, limits::WAIT_MAX};

/// A result on its way. `.await` it under any runtime, or block with [`wait`](Self::wait).
#[must_use = "await the call, or use `.wait()`, to learn whether it succeeded"]
pub struct Call<T>(Pin<Box<dyn Future<Output = Result<T>> + Send>>);

impl<T: Send + 'static> Call<T> {
    /// A call that is complete when `future` is.
    pub fn new(future: impl Future<Output = Result<T>> + Send + 'static) -> Self {
        Self(Box::pin(future))
    }

    /// A call that is already complete.
    pub fn ready(result: Result<T>) -> Self {
        Self::new(std::future::ready(result))
    }
}

impl<T> Call<T> {
    /// Blocks this thread until the call is complete. In asynchronous code, use `.await`.
    ///
    /// # Errors
    /// Those of the operation that made the call.
    pub fn wait(self) -> Result<T> {
        futures_lite::future::block_on(self)
    }
}

impl<T> Future for Call<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        self.0.as_mut().poll(context)
    }
}

impl<T> fmt::Debug for Call<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").finish_non_exhaustive()
    }
}

/// What a bounded wait is still waiting for, and what tells it to look again.
pub(crate) struct Unmet {
    pub what: String,
    pub changed: EventListener,
}

/// Completes when `unmet` finds nothing. With no runtime there is no timer, so a thread waits.
pub(crate) fn until(
    timeout: Duration,
    unmet: impl Fn() -> Option<Unmet> + Send + 'static,
) -> Call<()> {
    if unmet().is_none() {
        return Call::ready(Ok(()));
    }
    let deadline = Instant::now() + timeout.min(WAIT_MAX);
    let (reply, outcome) = oneshot::channel();
    let waiter = thread::Builder::new().name("streambook-wait".to_owned()).spawn(move || {
        let result = loop {
            let Some(Unmet { what, changed }) = unmet() else { break Ok(()) };
            if Instant::now() >= deadline {
                break Err(Error::TimedOut(what));
            }
            changed.wait_deadline(deadline);
        };
        // Whoever hears the reply may rely on this thread holding nothing.
        drop(unmet);
        let _ = reply.send(result);
    });
    Call::new(async move {
        waiter.map_err(|error| Error::io("start a thread", error))?;
        outcome.await.map_err(|_| Error::io("wait", "the waiting thread stopped"))?
    })
}
