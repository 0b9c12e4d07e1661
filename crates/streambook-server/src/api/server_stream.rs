//! Serves a streamed answer. It is read one chunk at a time, and holds no thread in between.

use std::{
    io,
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
    time::Duration,
};

use axum::response::Response;
use futures_util::StreamExt;
use streambook_operations::{
    caller::Caller, operation::ItemStream, pool::Pool, problem::Result, session::Session,
    threads::Workload,
};
use tokio::{runtime::Handle, sync::Notify};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{
    framing::{Framing, Item},
    request::Arguments,
    response_body::{BodySender, CHUNK_BYTES},
    state::{ApiState, run_blocking, shutting_down},
};

/// A keep-alive this often stops proxies from closing an idle watch, and finds a vanished client.
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(15);

pub(super) type OpenStream = fn(&mut Arguments, &Session) -> Result<ItemStream<Item>>;

pub(super) async fn respond(
    state: &ApiState,
    open: OpenStream,
    framing: Framing,
    session: Session,
    mut arguments: Arguments,
) -> Result<Response> {
    let watcher_permit = state.watchers.acquire_or_refuse(&session.caller.scope)?;
    let workload = arguments.workload();
    // Opening a stream reads no entry, but it may wait for a cluster's leader.
    let open_workload = if workload.is_read() { Workload::Lookup } else { workload };
    let thread_permit = state.acquire_thread(open_workload, &session).await?;
    let caller = session.caller.clone();
    let (items, replay_permit) = run_blocking(move || {
        let _thread_permit = thread_permit;
        let items = open(&mut arguments, &session)?;
        // A live stream of the past keeps its scratch space for as long as the client likes.
        let holds_past_store = framing == Framing::Events && session.moment()?.is_some();
        let replay_permit = if holds_past_store { Some(session.replay_permit()?) } else { None };
        Ok((items, replay_permit))
    })
    .await?;

    let (body, response) = BodySender::new(framing.content_type(), state.limits().stall_max);
    let thread_pool = Arc::clone(state.backend.threads.pool(workload));
    let sender = StreamSender { body, framing, caller, thread_pool };
    let shutdown = state.shutdown.clone();
    let task = async move {
        let _permits = (watcher_permit, replay_permit);
        sender.run(framing.encode(items), shutdown).await;
    };
    tokio::spawn(task.in_current_span());
    Ok(response)
}

/// Copies the items of a stream to the body of its response.
struct StreamSender {
    body: BodySender,
    framing: Framing,
    caller: Caller,
    /// Each read of a chunk takes a permit from this pool.
    thread_pool: Arc<Pool>,
}

impl StreamSender {
    async fn run(self, items: ItemStream<Vec<u8>>, shutdown: CancellationToken) {
        let outcome = match shutdown.run_until_cancelled(self.send_all(items)).await {
            Some(Ok(outcome)) => outcome,
            Some(Err(_client_is_gone)) => return,
            None => Err(shutting_down()),
        };
        if let Err(problem) = outcome
            && self.body.send(&self.framing.error_trailer(problem, &self.caller)).await.is_err()
        {
            return;
        }
        self.body.finish();
    }

    /// The outer error means that the client is gone, and the inner one that the stream failed.
    async fn send_all(&self, items: ItemStream<Vec<u8>>) -> io::Result<Result<()>> {
        let mut reader = ChunkReader(Some(items));
        let wake = Arc::new(NotifyWaker::default());
        // The first keep-alive tells the client and any proxy that the stream is open.
        self.send_keep_alive().await?;
        loop {
            let waker = Waker::from(Arc::clone(&wake));
            let thread_permit = self.thread_pool.acquire(&self.caller.scope, 1).await;
            let read = run_blocking(move || {
                let _thread_permit = thread_permit;
                let (chunk, end) = reader.read(&waker);
                Ok((reader, chunk, end))
            });
            let (chunk, end);
            (reader, chunk, end) = match read.await {
                Ok(read) => read,
                Err(problem) => return Ok(Err(problem)),
            };
            self.body.send(&chunk).await?;
            drop(chunk);
            match end {
                ChunkEnd::Full => {}
                ChunkEnd::Pending => self.wait_for_items(&wake.0).await?,
                ChunkEnd::Finished(outcome) => return Ok(outcome),
            }
        }
    }

    async fn wait_for_items(&self, wake: &Notify) -> io::Result<()> {
        loop {
            tokio::select! {
                () = wake.notified() => return Ok(()),
                () = self.body.closed() => return Err(io::ErrorKind::BrokenPipe.into()),
                () = tokio::time::sleep(KEEP_ALIVE_INTERVAL) => self.send_keep_alive().await?,
            }
        }
    }

    async fn send_keep_alive(&self) -> io::Result<()> {
        match self.framing.keep_alive() {
            Some(bytes) => self.body.send(&bytes).await,
            None => Ok(()),
        }
    }
}

/// Lets a stream that was polled on a blocking thread wake the task that sends it.
#[derive(Default)]
struct NotifyWaker(Notify);

impl Wake for NotifyWaker {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

/// The reason that a chunk ends where it does.
enum ChunkEnd {
    Full,
    /// The stream has no item ready, and will call the waker when it has.
    Pending,
    Finished(Result<()>),
}

/// Polls a stream on a blocking thread. The stream is `None` only while this is being dropped.
struct ChunkReader(Option<ItemStream<Vec<u8>>>);

impl ChunkReader {
    /// Joins the items that are ready, up to about one chunk.
    fn read(&mut self, waker: &Waker) -> (Vec<u8>, ChunkEnd) {
        let mut chunk = Vec::new();
        let Some(items) = &mut self.0 else { return (chunk, ChunkEnd::Finished(Ok(()))) };
        while chunk.len() < CHUNK_BYTES {
            match items.poll_next_unpin(&mut Context::from_waker(waker)) {
                Poll::Ready(Some(Ok(mut item))) if item.len() > CHUNK_BYTES => {
                    // The chunk is put in front of a long item, so that the item is not copied.
                    item.splice(..0, chunk);
                    chunk = item;
                }
                Poll::Ready(Some(Ok(item))) => chunk.extend_from_slice(&item),
                Poll::Ready(Some(Err(problem))) => {
                    return (chunk, ChunkEnd::Finished(Err(problem)));
                }
                Poll::Ready(None) => return (chunk, ChunkEnd::Finished(Ok(()))),
                Poll::Pending => return (chunk, ChunkEnd::Pending),
            }
        }
        (chunk, ChunkEnd::Full)
    }
}

impl Drop for ChunkReader {
    fn drop(&mut self) {
        // Dropping a stream may touch the disk, so that happens on a blocking thread too.
        if let (Some(items), Ok(runtime)) = (self.0.take(), Handle::try_current()) {
            runtime.spawn_blocking(move || drop(items));
        }
    }
}
