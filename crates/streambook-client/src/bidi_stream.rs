//! Requests that keep sending while their response arrives: a batch and a consumer.

use std::{
    io::{self, BufReader, ErrorKind, Read},
    sync::{Arc, OnceLock},
    thread,
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures_lite::future::{block_on, or, poll_once};
use futures_util::{StreamExt, TryStreamExt, stream};
use http::{HeaderValue, header};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use streambook::{Error, StopSignal};
use streambook_operations::{
    Consume, ConsumerHandler, ConsumerReply, json,
    operation::{Input, ItemStream, LineSink},
    problem::{Problem, Result, invalid_argument},
    wire::JSON_LINES,
};
use streambook_text::IncrementalDecoder;
use tokio::sync::mpsc;

use crate::{
    Client,
    failover::{Effect, Servers},
    request::Request,
    response::{self, Fragment},
    server_stream::Losses,
    transport::Transport,
};

const CHUNK_BYTES: usize = 256 * 1024;
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(15);

/// The sending end of a request's body. Dropping it ends the body, and an error aborts it.
type BodySender = mpsc::Sender<io::Result<Bytes>>;

/// Gives `request` a body of lines that are sent as they come.
///
/// The server gives up on a silent request, so a pause between lines is filled with spaces.
fn stream_body(request: &mut Request) -> BodySender {
    let (sender, chunks) = mpsc::channel::<io::Result<Bytes>>(2);
    let body = stream::unfold((chunks, false), |(mut chunks, is_between_lines)| async move {
        let timeout = if is_between_lines { KEEP_ALIVE_INTERVAL } else { Duration::MAX };
        let Ok(received) = tokio::time::timeout(timeout, chunks.recv()).await else {
            return Some((Ok(Bytes::from_static(b" ")), (chunks, true)));
        };
        let chunk = received?;
        let is_between_lines = chunk.as_ref().is_ok_and(|bytes| bytes.ends_with(b"\n"));
        Some((chunk, (chunks, is_between_lines)))
    });
    *request.body_mut() = StreamBody::new(body.map_ok(Frame::data)).boxed_unsync();
    request.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(JSON_LINES));
    sender
}

/// Uploads `input` on another thread, while this one copies the response to `output`.
pub(crate) fn exchange(
    transport: &Arc<Transport>,
    mut request: Request,
    input: Input,
    output: &mut dyn LineSink,
) -> Result<()> {
    // The input is sent as UTF-8, because a keep-alive space would corrupt UTF-16.
    let mut input = IncrementalDecoder::new(BufReader::with_capacity(CHUNK_BYTES, input));
    // If the input cannot be read at all, no request is sent.
    let first = read_chunk(&mut input).map_err(|cause| unreadable(&cause))?;
    let body = stream_body(&mut request);
    let read_failure = Arc::new(OnceLock::new());
    let upload = {
        let read_failure = Arc::clone(&read_failure);
        move || {
            if let Err(cause) = upload(first, input, &body) {
                read_failure.get_or_init(|| unreadable(&cause));
                // The request is aborted, so that the server does not run half a line.
                let _ = body.blocking_send(Err(cause));
            }
        }
    };
    // The thread is not joined, since it may be waiting for input that is not needed any more.
    let spawned = thread::Builder::new().name("streambook-upload".to_owned()).spawn(upload);
    spawned.map_err(|cause| Error::io("start a thread", cause))?;

    let outcome = transport.send(request).map_err(Problem::from).and_then(|response| {
        copy_lines(response::fragments(transport, response.into_body(), CHUNK_BYTES), output)
    });
    match read_failure.get() {
        Some(problem) => Err(problem.clone()),
        None => outcome,
    }
}

/// Sends chunks until the input or the request ends.
fn upload(first: Bytes, mut input: impl Read, body: &BodySender) -> io::Result<()> {
    let mut chunk = first;
    while !chunk.is_empty() && body.blocking_send(Ok(chunk)).is_ok() {
        chunk = read_chunk(&mut input)?;
    }
    Ok(())
}

fn read_chunk(input: &mut impl Read) -> io::Result<Bytes> {
    let mut buffer = vec![0; CHUNK_BYTES];
    loop {
        match input.read(&mut buffer) {
            Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
            read => return read.map(|length| Bytes::copy_from_slice(&buffer[..length])),
        }
    }
}

fn unreadable(cause: &io::Error) -> Problem {
    invalid_argument(format!("the input cannot be read: {cause}"))
}

fn copy_lines(mut fragments: ItemStream<Fragment>, output: &mut dyn LineSink) -> Result<()> {
    let closed = |_| Error::Closed("the output".into());
    let mut is_mid_line = false;
    loop {
        let next = match block_on(poll_once(fragments.next())) {
            Some(next) => next,
            None => {
                // The reader may wait for this output before it sends more input.
                output.flush().map_err(closed)?;
                block_on(fragments.next())
            }
        };
        match next {
            Some(Ok(Fragment::Line(line))) => {
                output.write_line(&line).map_err(closed)?;
                is_mid_line = false;
            }
            Some(Ok(Fragment::Part(part))) => {
                output.write_part(&part).map_err(closed)?;
                is_mid_line = true;
            }
            Some(Err(problem)) => {
                if is_mid_line {
                    // This puts the report of the problem on a line of its own.
                    output.write_line("").map_err(closed)?;
                }
                return Err(problem);
            }
            None => return Ok(()),
        }
    }
}

/// Runs a consumer. If its server is lost, it goes on at another from its checkpoint.
pub(crate) fn consume(
    client: &Client,
    servers: &Servers,
    consume: &Consume,
    stop: &StopSignal,
    handler: &mut ConsumerHandler<'_>,
) -> Result<()> {
    let mut losses = Losses::new();
    loop {
        // Opening twice is harmless, since a lease fences off the earlier run.
        let (transport, body, batches) = servers.run(Effect::Read, |transport| {
            let mut request = client.request().for_stream(consume)?;
            let body = stream_body(&mut request);
            // An empty line starts the keep-alives.
            send_line(&body, String::new());
            let batches = response::lines(transport, transport.send(request)?.into_body());
            Ok((Arc::clone(transport), body, transport.while_ready(batches)))
        })?;
        losses.opened_at = Instant::now();
        match handle_batches(&body, batches, stop, handler) {
            // Only the same owner can take over the lease at once.
            Err(problem) if consume.owner.is_some() && !stop.is_stopped() => {
                losses.record(servers, &transport, problem)?;
            }
            outcome => return outcome,
        }
    }
}

/// A send fails only if the server is gone, which the response reports.
fn send_line(body: &BodySender, line: String) {
    let _ = body.blocking_send(Ok((line + "\n").into()));
}

/// Passes each batch in the response to `handler`, and replies to it in the request.
fn handle_batches(
    body: &BodySender,
    mut batches: ItemStream<String>,
    stop: &StopSignal,
    handler: &mut ConsumerHandler<'_>,
) -> Result<()> {
    let mut has_sent_stop = false;
    loop {
        let next_batch = async { Wakeup::Batch(batches.next().await) };
        let stopped = async {
            stop.raised().await;
            Wakeup::Stopped
        };
        let wakeup =
            if has_sent_stop { block_on(next_batch) } else { block_on(or(next_batch, stopped)) };
        let reply = match wakeup {
            Wakeup::Batch(None) => return Ok(()),
            Wakeup::Batch(Some(batch)) => match handler(response::parse(batch?.as_bytes())?) {
                Ok(receipt) => Some(receipt.map_or(ConsumerReply::Done, ConsumerReply::Receipt)),
                Err(cause) => Some(ConsumerReply::Failed(cause)),
            },
            Wakeup::Stopped => None,
        };
        // The stop goes ahead of the reply, so that the server starts no further batch.
        if stop.is_stopped() && !has_sent_stop {
            has_sent_stop = true;
            send_line(body, json::plain(&ConsumerReply::Stop));
        }
        if let Some(reply) = reply {
            send_line(body, json::plain(&reply));
        }
    }
}

/// What ends a consumer's wait.
enum Wakeup {
    /// The next line of the response has come, or the response has ended.
    Batch(Option<Result<String>>),
    Stopped,
}
