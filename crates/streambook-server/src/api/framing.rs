//! Separates the items of a streamed answer, as JSON Lines or as server-sent events.

use axum::response::{
    IntoResponse,
    sse::{Event, Sse},
};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use streambook_operations::{
    caller::{Caller, CallerInternals},
    json,
    operation::ItemStream,
    problem::{Code, Problem, Result},
    wire::{EVENT_STREAM, ErrorTrailer, JSON_LINES},
};

/// One item of a streamed answer.
pub(super) struct Item {
    pub(super) json: String,
    pub(super) event_id: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Framing {
    JsonLines,
    Events,
}

impl Framing {
    pub(super) fn content_type(self) -> &'static str {
        match self {
            Self::JsonLines => JSON_LINES,
            Self::Events => EVENT_STREAM,
        }
    }

    /// Returns the bytes of each item.
    pub(super) fn encode(self, items: ItemStream<Item>) -> ItemStream<Vec<u8>> {
        match self {
            Self::JsonLines => items.map_ok(|item| (item.json + "\n").into_bytes()).boxed(),
            Self::Events => encode_events(items.map_ok(|item| match item.event_id {
                Some(id) => Event::default().id(id).data(item.json),
                None => Event::default().data(item.json),
            })),
        }
    }

    /// Returns the bytes that end an answer which failed after its status was sent.
    pub(super) fn error_trailer(self, problem: Problem, caller: &Caller) -> Vec<u8> {
        let trailer = json::plain(&ErrorTrailer { problem: caller.redact(problem) });
        match self {
            Self::JsonLines => (trailer + "\n").into_bytes(),
            Self::Events => encode_event(Event::default().event("problem").data(trailer)),
        }
    }

    /// Returns bytes that a client ignores, if the format has such a thing.
    pub(super) fn keep_alive(self) -> Option<Vec<u8>> {
        match self {
            Self::JsonLines => None,
            Self::Events => Some(encode_event(Event::DEFAULT_KEEP_ALIVE)),
        }
    }
}

/// Takes only the encoding from axum's `Sse`. As a response, that would poll the events on the
/// runtime's threads and hand each to the connection whole, outside the memory budget.
fn encode_events(
    events: impl Stream<Item = Result<Event>> + Send + 'static,
) -> ItemStream<Vec<u8>> {
    let to_problem = |error: axum::Error| match error.into_inner().downcast::<Problem>() {
        Ok(problem) => *problem,
        Err(other) => Problem::new(Code::Internal, other.to_string()),
    };
    let body = Sse::new(events).into_response().into_body();
    body.into_data_stream().map_ok(Vec::from).map_err(to_problem).boxed()
}

fn encode_event(event: Event) -> Vec<u8> {
    // The stream is always ready and cannot fail.
    let encoded = futures_lite::stream::block_on(encode_events(stream::iter([Ok(event)])));
    encoded.flatten().flatten().collect()
}
