//! Decodes the body of a response: one JSON value, JSON Lines or server-sent events.

use std::{io, mem, sync::Arc, time::Duration};

use bytes::{Buf, Bytes, BytesMut};
use futures_util::{StreamExt, TryStreamExt, future, stream};
use hyper::body::Incoming;
use serde::de::DeserializeOwned;
use sse_stream::SseByteStream;
use streambook::BoxError;
use streambook_operations::{
    operation::ItemStream,
    problem::{Code, Problem, Result},
    wire::ErrorTrailer,
};
use tokio_util::{
    codec::{Decoder, FramedRead, LinesCodec},
    io::StreamReader,
};

use crate::transport::Transport;

/// A live stream that is silent for this long has missed several of the server's keep-alives.
pub(crate) const SILENCE_TIMEOUT: Duration = Duration::from_mins(1);

pub(crate) fn parse<T: DeserializeOwned>(answer: &[u8]) -> Result<T> {
    serde_json::from_slice(answer).map_err(|cause| {
        let detail = format!(
            "the answer is not understood at line {} column {}; is this a Streambook server of \
             the same version?",
            cause.line(),
            cause.column()
        );
        Problem::new(Code::Internal, detail)
    })
}

/// Returns the data of each server-sent event.
pub(crate) fn events(transport: &Arc<Transport>, body: Incoming) -> ItemStream<String> {
    let events = SseByteStream::new(chunks(transport, body, SILENCE_TIMEOUT));
    let transport = Arc::clone(transport);
    events
        .map_err(move |error| match error {
            sse_stream::Error::Body(cause) => to_problem(&transport, cause),
            other => transport.connection_lost(&other),
        })
        .try_filter_map(|event| future::ready(event.data.map(check_trailer).transpose()))
        .boxed()
}

/// Returns each line of JSON Lines.
pub(crate) fn lines(transport: &Arc<Transport>, body: Incoming) -> ItemStream<String> {
    let lines = fragments(transport, body, usize::MAX);
    lines.map_ok(|(Fragment::Line(text) | Fragment::Part(text))| text).boxed()
}

/// A line of a response, or a part of one.
pub(crate) enum Fragment {
    /// A whole line, or the end of a line whose parts came before.
    Line(String),
    /// The start or the middle of a line.
    Part(String),
}

/// Returns the lines of a batch's response. A successful line past `line_bytes_max` comes in parts.
pub(crate) fn fragments(
    transport: &Arc<Transport>,
    body: Incoming,
    line_bytes_max: usize,
) -> ItemStream<Fragment> {
    let reader =
        StreamReader::new(chunks(transport, body, Duration::MAX).map_err(io::Error::other));
    let decoder = FragmentDecoder { lines: LinesCodec::new(), line_bytes_max, is_mid_line: false };
    let transport = Arc::clone(transport);
    FramedRead::new(reader, decoder).map_err(move |cause| to_problem(&transport, cause)).boxed()
}

fn chunks(transport: &Arc<Transport>, body: Incoming, timeout: Duration) -> ItemStream<Bytes> {
    let state = (Arc::clone(transport), body);
    let chunks = stream::try_unfold(state, move |(transport, mut body)| async move {
        let chunk = transport.next_chunk(&mut body, timeout).await?;
        Ok(chunk.map(|chunk| (chunk, (transport, body))))
    });
    chunks.boxed()
}

/// Recovers a problem that has passed through a decoder, which wraps the errors of its input.
fn to_problem(transport: &Transport, error: BoxError) -> Problem {
    let inner = error.downcast_ref::<io::Error>().and_then(io::Error::get_ref).unwrap_or(&*error);
    match inner.downcast_ref::<Problem>() {
        Some(problem) => problem.clone(),
        None => transport.connection_lost(inner),
    }
}

/// Returns `item`, unless it is the trailer with which the server reports a failure.
fn check_trailer(item: String) -> Result<String> {
    if item.starts_with(r#"{"problem":"#) {
        return Err(parse::<ErrorTrailer>(item.as_bytes())?.problem);
    }
    Ok(item)
}

/// Splits lines, and passes on a long one in parts. A listing in a batch may not fit in memory.
struct FragmentDecoder {
    lines: LinesCodec,
    line_bytes_max: usize,
    /// Whether a part of the current line has been passed on.
    is_mid_line: bool,
}

impl Decoder for FragmentDecoder {
    type Item = Fragment;
    type Error = BoxError;

    fn decode(&mut self, buffer: &mut BytesMut) -> Result<Option<Fragment>, BoxError> {
        while let Some(line) = self.lines.decode(buffer)? {
            if mem::take(&mut self.is_mid_line) {
                return Ok(Some(Fragment::Line(line)));
            }
            // Every answer is an object, so any other line is skipped.
            if line.starts_with('{') {
                return Ok(Some(Fragment::Line(check_trailer(line)?)));
            }
        }
        let is_success = self.is_mid_line || buffer.starts_with(br#"{"ok":true"#);
        if buffer.len() <= self.line_bytes_max || !is_success {
            return Ok(None);
        }
        // The buffer may end in the middle of a character, whose bytes wait for the next part.
        let part = match str::from_utf8(buffer) {
            Err(error) if error.error_len().is_none() => &buffer[..error.valid_up_to()],
            _ => &buffer[..],
        };
        let part = String::from_utf8(part.to_vec())?;
        buffer.advance(part.len());
        // The codec remembers how far into the buffer it has searched.
        self.lines = LinesCodec::new();
        self.is_mid_line = true;
        Ok(Some(Fragment::Part(part)))
    }
}
