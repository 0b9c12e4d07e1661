//! The result type of every operation that may have to wait.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
    thread,
};

use futures_channel::oneshot;
use streambook_model::{Error, Result};

/// An operation that may not have completed yet. `.await` it under any runtime, or block with
/// [`wait`](Self::wait).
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

    pub(crate) fn map<U: Send + 'static>(
        self,
        convert: impl FnOnce(T) -> U + Send + 'static,
    ) -> Call<U> {
        Call::new(async move { self.await.map(convert) })
    }

    /// Runs `work` on a thread of its own, which makes any call that blocks one to await. Dropping
    /// the call does not stop the work.
    pub fn blocking(work: impl FnOnce() -> Result<T> + Send + 'static) -> Self {
        let (sender, result) = oneshot::channel();
        let thread = thread::Builder::new().name("streambook-call".to_owned());
        let started = thread.spawn(move || drop(sender.send(work())));
        Self::new(async {
            started.map_err(|cause| Error::io_from("start a thread", cause))?;
            result.await.map_err(|_| Error::io("finish a call", "its thread panicked"))?
        })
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
