//! Waiting for a condition, for a bounded time.

use std::{
    panic::AssertUnwindSafe,
    time::{Duration, Instant},
};

use event_listener::{Event, Listener};
use futures_lite::FutureExt;
use futures_timer::Delay;
use streambook_model::{Result, limits::WAIT_MAX};

/// Blocks until `is_met` returns true, and returns false if `limit` passes first. The condition is
/// checked at once, and then whenever `event` fires.
///
/// # Errors
/// The first error of `is_met`.
pub fn wait_until(
    event: &Event,
    limit: Duration,
    mut is_met: impl FnMut() -> Result<bool>,
) -> Result<bool> {
    let deadline = Instant::now() + limit.min(WAIT_MAX);
    loop {
        // Listening comes first, or a change between the check and the wait would be missed.
        let listener = event.listen();
        if is_met()? {
            return Ok(true);
        }
        if Instant::now() >= deadline {
            return Ok(false);
        }
        listener.wait_deadline(deadline);
    }
}

/// The asynchronous form of [`wait_until`].
///
/// # Errors
/// The first error of `is_met`.
pub async fn wait_until_async(
    event: &Event,
    limit: Duration,
    mut is_met: impl FnMut() -> Result<bool>,
) -> Result<bool> {
    let met = async {
        loop {
            let listener = event.listen();
            if is_met()? {
                return Ok(true);
            }
            listener.await;
        }
    };
    timeout(limit, met).await.unwrap_or(Ok(false))
}

/// Returns the output of `future`, or `None` if it is not ready within `limit` of this call.
///
/// All timeouts of a process share one timer thread, which starts when the first of them has to wait.
pub fn timeout<F: Future>(limit: Duration, future: F) -> impl Future<Output = Option<F::Output>> {
    let deadline = Instant::now() + limit.min(WAIT_MAX);
    let expired = async move {
        let remaining = deadline.saturating_duration_since(Instant::now());
        if !remaining.is_zero() {
            // A delay panics if the timer thread could not start. The timeout then expires early.
            let _ = AssertUnwindSafe(Delay::new(remaining)).catch_unwind().await;
        }
        None
    };
    async { Some(future.await) }.or(expired)
}
