//! Blocking work inside the member's runtime.

use streambook::{Error, Result};

/// Runs slow or disk-bound work on Tokio's blocking pool, so that it cannot delay a heartbeat.
pub(crate) async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|cause| Error::io_from("finish a task", cause))?
}
