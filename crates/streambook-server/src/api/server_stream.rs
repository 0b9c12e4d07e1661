//! Serves a streamed answer. It is read one chunk at a time, and holds no thread in between.

use std::{
    io,
    panic::AssertUnwindSafe,
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
    time::Duration,
};

use axum::response::Response;
use futures_util::{FutureExt, StreamExt};
use streambook_operations::{
    caller::Caller,
    operation::ItemStream,
    pool::Pool,
    problem::Result,
    session::Session,
    threads::{Blocking, Workload},
};
use tokio::{runtime::Handle, sync::Notify, time::Instant};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{
    framing::{Framing, Item},
    request::Arguments,
    response_body::{BodySender, CHUNK_BYTES},
    state::{ApiState, panicked, run_blocking, shutting_down},
};

/// A keep-alive this often stops proxies from closing an idle watch, and finds a vanished client.
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(15);

/// A stream that has caught up waits this long for each open stream before it is read again. So a
/// lone watcher gets each commit at once, and hundreds get several commits in one message.
const PAUSE_PER_STREAM: Duration = Duration::from_micros(40);
/// The runtime's timer cannot wait for less.
const PAUSE_MIN: Duration = Duration::from_millis(1);

/// How one route's answer is opened and read.
#[derive(Clone, Copy)]
pub(super) struct StreamWork {
    pub(super) open: fn(&mut Arguments, &Session) -> Result<ItemStream<Item>>,
    pub(super) framing: Framing,
    /// Whether the stream can be polled on the runtime, until it asks to block.
    pub(super) asks_to_block: bool,
}

pub(super) async fn respond(
    state: &ApiState,
    StreamWork { open, framing, asks_to_block }: StreamWork,
    session: Session,
    mut arguments: Arguments,
) -> Result<Response> {
    let watcher_permit = state.watchers.acquire_or_refuse(&session.caller.scope)?;
    let workload = arguments.workload();
    // Opening a stream reads no entry, but it may wait for a cluster's leader.
    let open_workload = if workload.is_read() { Workload::Lookup } else { workload };
    let slot = state.acquire_slot(open_workload, &session).await?;
    let caller = session.caller.clone();
    let blocking = asks_to_block.then(|| session.blocking.clone());
    let (items, replay_permit) = run_blocking(move || {
        let _slot = slot;
        let items = open(&mut arguments, &session)?;
        // A live stream of the past keeps its scratch space for as long as the client likes.
        let holds_past_store = framing == Framing::Events && session.moment()?.is_some();
        let replay_permit = if holds_past_store { Some(session.replay_permit()?) } else { None };
        Ok((items, replay_permit))
    })
    .await?;

    let (body, response) = BodySender::new(framing.content_type(), state.limits().stall_max);
    let slots = Arc::clone(state.backend.slots.pool(workload));
    let watchers = Arc::clone(&state.watchers);
    let sender = StreamSender { body, framing, caller, blocking, slots, watchers };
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
    /// This is present if the stream asks before it blocks.
    blocking: Option<Blocking>,
    /// Each read of a chunk on a blocking thread takes one of these slots.
    slots: Arc<Pool>,
    watchers: Arc<Pool>,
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
            let read_at = Instant::now();
            let (chunk, end);
            (reader, chunk, end) = match self.read(reader, Waker::from(Arc::clone(&wake))).await {
                Ok(read) => read,
                Err(problem) => return Ok(Err(problem)),
            };
            self.body.send(&chunk).await?;
            drop(chunk);
            match end {
                ChunkEnd::Full => {}
                ChunkEnd::Pending => {
                    self.pause(read_at).await;
                    self.wait_for_items(&wake.0).await?;
                }
                ChunkEnd::Finished(outcome) => return Ok(outcome),
            }
        }
    }

    /// Reads one chunk: on the runtime if that needs no disk, and otherwise on a blocking thread.
    async fn read(
        &self,
        mut reader: ChunkReader,
        waker: Waker,
    ) -> Result<(ChunkReader, Vec<u8>, ChunkEnd)> {
        let mut chunk = Vec::new();
        if let Some(blocking) = &self.blocking {
            let read = AssertUnwindSafe(async { reader.read(&mut chunk, &waker) }).catch_unwind();
            let (end, asked_to_block) = blocking.forbidden_in(read).await;
            let end = end.map_err(|panic| panicked(&*panic))?;
            if !(asked_to_block && matches!(end, ChunkEnd::Pending)) {
                return Ok((reader, chunk, end));
            }
        }
        let slot = self.slots.acquire(&self.caller.scope, 1).await;
        run_blocking(move || {
            let _slot = slot;
            let end = reader.read(&mut chunk, &waker);
            Ok((reader, chunk, end))
        })
        .await
    }

    async fn pause(&self, read_at: Instant) {
        let streams = u32::try_from(self.watchers.held_units()).unwrap_or(u32::MAX);
        let pause = PAUSE_PER_STREAM * streams;
        if pause >= PAUSE_MIN {
            tokio::time::sleep_until(read_at + pause).await;
        }
    }

    async fn wait_for_items(&self, wake: &Notify) -> io::Result<()> {
        loop {
            tokio::select! {
                // After a pause there is usually a commit already, and then no timer is started.
                biased;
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

/// Polls a stream. The stream is `None` only while this is being dropped.
struct ChunkReader(Option<ItemStream<Vec<u8>>>);

impl ChunkReader {
    /// Adds the items that are ready to `chunk`, until that is about full.
    fn read(&mut self, chunk: &mut Vec<u8>, waker: &Waker) -> ChunkEnd {
        let Some(items) = &mut self.0 else { return ChunkEnd::Finished(Ok(())) };
        while chunk.len() < CHUNK_BYTES {
            match items.poll_next_unpin(&mut Context::from_waker(waker)) {
                Poll::Ready(Some(Ok(mut item))) if item.len() > CHUNK_BYTES => {
                    // The chunk is put in front of a long item, so that the item is not copied.
                    item.splice(..0, chunk.drain(..));
                    *chunk = item;
                }
                Poll::Ready(Some(Ok(item))) => chunk.extend_from_slice(&item),
                Poll::Ready(Some(Err(problem))) => return ChunkEnd::Finished(Err(problem)),
                Poll::Ready(None) => return ChunkEnd::Finished(Ok(())),
                Poll::Pending => return ChunkEnd::Pending,
            }
        }
        ChunkEnd::Full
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
