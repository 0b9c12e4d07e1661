//! The body of a streamed response.

use std::{io, time::Duration};

use axum::{
    body::{Body, Bytes},
    http::header,
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, stream};
use tokio::{
    runtime::Handle,
    sync::{mpsc, oneshot},
};

/// The size of a chunk. A few chunks of each answer are in flight, outside the memory budget.
pub(super) const CHUNK_BYTES: usize = 32 * 1024;
/// This header makes nginx pass on a streamed answer at once, and not when its buffer is full.
pub(super) const UNBUFFERED: (&str, &str) = ("x-accel-buffering", "no");

/// The sending end of a response's body. Unless it is finished, the client sees the body break off.
pub(super) struct BodySender {
    chunks: mpsc::Sender<Bytes>,
    finished: oneshot::Sender<()>,
    timeout: Duration,
}

impl BodySender {
    /// Returns a sender and its response. A send fails if the client takes nothing for `timeout`.
    pub(super) fn new(content_type: &'static str, timeout: Duration) -> (Self, Response) {
        let (chunks, mut receiver) = mpsc::channel(1);
        let (finished, on_finished) = oneshot::channel();
        let data = stream::poll_fn(move |context| receiver.poll_recv(context)).map(Ok);
        let error_unless_finished = stream::once(on_finished).filter_map(async |outcome| {
            outcome.err().map(|_| Err(io::Error::other("the client stalled")))
        });
        let headers = [(header::CONTENT_TYPE.as_str(), content_type), UNBUFFERED];
        let response = (headers, Body::from_stream(data.chain(error_unless_finished)));
        (Self { chunks, finished, timeout }, response.into_response())
    }

    /// Sends `bytes`, and fails if the client has left or has stalled.
    ///
    /// It sends copies of one chunk each. So a slow client shows progress, and the connection holds
    /// nothing large once this returns.
    pub(super) async fn send(&self, bytes: &[u8]) -> io::Result<()> {
        for chunk in bytes.chunks(CHUNK_BYTES) {
            let sent = self.chunks.send_timeout(Bytes::copy_from_slice(chunk), self.timeout).await;
            sent.map_err(|_| io::ErrorKind::BrokenPipe)?;
        }
        Ok(())
    }

    /// Sends one chunk from a thread outside the runtime.
    pub(super) fn send_blocking(&self, runtime: &Handle, chunk: Vec<u8>) -> io::Result<()> {
        // The send runs as a task. On this thread, its timer would panic if the runtime shut down.
        let chunks = self.chunks.clone();
        let timeout = self.timeout;
        let task = runtime.spawn(async move { chunks.send_timeout(chunk.into(), timeout).await });
        match futures_lite::future::block_on(task) {
            Ok(Ok(())) => Ok(()),
            _ => Err(io::ErrorKind::BrokenPipe.into()),
        }
    }

    /// Waits until the client has left.
    pub(super) async fn closed(&self) {
        self.chunks.closed().await;
    }

    /// Ends the body cleanly.
    pub(super) fn finish(self) {
        let _ = self.finished.send(());
    }
}
