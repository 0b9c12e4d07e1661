//! Serves a request that is answered while it is still being sent. Each has a thread of its own.

use std::{
    io::{self, Read, Seek},
    mem, thread,
};

use axum::{
    body::{Body, Bytes, HttpBody},
    response::Response,
};
use bytes::Buf;
use streambook::Error;
use streambook_operations::{
    limits::Limits,
    operation::{Input, LineSink},
    problem::{Problem, Result},
    session::Session,
    threads::Workload,
    wire::JSON_LINES,
};
use tokio::{io::AsyncWriteExt, runtime::Handle, sync::mpsc};
use tokio_util::sync::CancellationToken;
use tracing::Span;

use super::{
    framing::Framing,
    request_body::{BoundedBody, next_chunk},
    response_body::{BodySender, CHUNK_BYTES},
    state::{ApiState, run_blocking, shutting_down},
};

pub(super) type RunBidiStream =
    Box<dyn FnOnce(&Session, Input, &mut dyn LineSink) -> Result<()> + Send>;

pub(super) async fn respond(
    state: &ApiState,
    run: RunBidiStream,
    session: Session,
    body: Body,
) -> Result<Response> {
    let permit = state.bidi_streams.acquire_or_refuse(&session.caller.scope)?;
    // An unknown tenant must be refused before the status is sent.
    let slot = state.acquire_slot(Workload::Lookup, &session).await?;
    let session = run_blocking(move || {
        let _slot = slot;
        session.catalog()?;
        Ok(session)
    })
    .await?;

    let shutdown = state.shutdown.clone();
    let end_input = shutdown.child_token();
    let input = match body.size_hint().exact() {
        Some(_) => spool(body, state.limits()).await?,
        None => BodyReader::start(body, state.limits().clone(), end_input.clone()),
    };
    let input = Box::new(CancellableReader { input, cancel: end_input.clone() });
    let (body, response) = BodySender::new(JSON_LINES, state.limits().stall_max);
    let mut output =
        BodyWriter { body, runtime: Handle::current(), buffer: Vec::new(), is_closed: false };
    let span = Span::current();
    let work = move || {
        let _entered = span.enter();
        let outcome = run(&session, input, &mut output);
        end_input.cancel();
        if let Err(problem) = outcome {
            let problem = if shutdown.is_cancelled() { shutting_down() } else { problem };
            output.buffer.extend(Framing::JsonLines.error_trailer(problem, &session.caller));
        }
        // A client that sees the end may rely on the store and the permit being free.
        drop(session);
        drop(permit);
        if output.flush().is_ok() {
            output.body.finish();
        }
    };
    let spawned = thread::Builder::new().name("streambook-bidi".to_owned()).spawn(work);
    spawned.map_err(|cause| Error::io_from("start a thread", cause))?;
    Ok(response)
}

/// Reads a whole body of known length, into a temporary file if it is long.
///
/// Many clients send all of such a body before they read. They would never finish if they had to
/// take their answers first.
async fn spool(body: Body, limits: &Limits) -> Result<Input> {
    let failed = |cause| Problem::from(Error::io_from("keep the body in a temporary file", cause));
    let mut body = BoundedBody::new(body, limits, limits.batch_bytes_max)?;
    let mut start = Vec::new();
    while start.len() <= CHUNK_BYTES {
        match body.next_chunk().await? {
            Some(chunk) => start.extend_from_slice(&chunk),
            None => return Ok(Box::new(io::Cursor::new(start))),
        }
    }
    let file = run_blocking(move || tempfile::tempfile().map_err(failed)).await?;
    let mut file = tokio::fs::File::from(file);
    while let Some(chunk) = body.next_chunk().await? {
        file.write_all(&chunk).await.map_err(failed)?;
    }
    file.flush().await.map_err(failed)?;
    let mut file = file.into_std().await;
    file.rewind().map_err(failed)?;
    Ok(Box::new(Read::chain(io::Cursor::new(start), file)))
}

/// Reads a body as it arrives. A body that breaks off is an error, so half a line is never run.
struct BodyReader {
    chunks: mpsc::Receiver<Result<Option<Bytes>>>,
    /// The unread rest of the current chunk, or `None` after the end of the body.
    current: Option<Bytes>,
}

impl BodyReader {
    /// Spawns a task that passes chunks to the reader until the body ends or `cancel` is cancelled.
    fn start(mut body: Body, limits: Limits, cancel: CancellationToken) -> Input {
        let (sender, chunks) = mpsc::channel(2);
        tokio::spawn(cancel.run_until_cancelled_owned(async move {
            loop {
                let chunk = next_chunk(&mut body, &limits).await;
                let is_last = !matches!(chunk, Ok(Some(_)));
                if sender.send(chunk).await.is_err() || is_last {
                    break;
                }
            }
        }));
        Box::new(Self { chunks, current: Some(Bytes::new()) })
    }
}

impl Read for BodyReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(chunk) = &mut self.current {
            if !chunk.is_empty() {
                return chunk.reader().read(buffer);
            }
            let next = self.chunks.blocking_recv().unwrap_or_else(|| Err(shutting_down()));
            self.current = next.map_err(io::Error::other)?;
        }
        Ok(0)
    }
}

/// Fails once it is cancelled, even if more input is ready.
struct CancellableReader {
    input: Input,
    cancel: CancellationToken,
}

impl Read for CancellableReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.cancel.is_cancelled() {
            return Err(io::Error::other(shutting_down()));
        }
        self.input.read(buffer)
    }
}

/// Writes lines to the body of a response, in chunks.
struct BodyWriter {
    body: BodySender,
    runtime: Handle,
    buffer: Vec<u8>,
    is_closed: bool,
}

impl BodyWriter {
    /// Sends long text in chunks, so that it is not copied whole and a slow client shows progress.
    fn append(&mut self, text: &str) -> io::Result<()> {
        for chunk in text.as_bytes().chunks(CHUNK_BYTES) {
            self.buffer.extend_from_slice(chunk);
            if chunk.len() == CHUNK_BYTES {
                self.flush()?;
            }
        }
        Ok(())
    }
}

impl LineSink for BodyWriter {
    fn write_line(&mut self, text: &str) -> io::Result<()> {
        self.append(text)?;
        self.write_part("\n")
    }

    fn write_part(&mut self, text: &str) -> io::Result<()> {
        self.append(text)?;
        if self.buffer.len() >= CHUNK_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        let chunk = mem::take(&mut self.buffer);
        if !self.is_closed && !chunk.is_empty() {
            self.is_closed = self.body.send_blocking(&self.runtime, chunk).is_err();
        }
        if self.is_closed { Err(io::ErrorKind::BrokenPipe.into()) } else { Ok(()) }
    }
}
