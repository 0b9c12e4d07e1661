//! An operation with its types erased, for the router and for the OpenAPI document.

use axum::{
    body::Body,
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, TryStreamExt, future::BoxFuture};
use streambook::{Error, MetadataVersion, internal::scratch};
use streambook_operations::{
    ExportLog, json,
    operation::{
        AsyncOperation, BidiStream, Describe, ItemStream, Operation, Routed, ServerStream, describe,
    },
    problem::Result,
    route::Route,
    session::Session,
    wire::{EXPORTED, JSON, OCTET_STREAM},
};
use tokio_util::io::ReaderStream;

use super::{
    bidi_stream::RunBidiStream,
    conditions::Conditions,
    framing::{Framing, Item},
    request::Arguments,
    response_body::{CHUNK_BYTES, UNBUFFERED},
    server_stream::StreamWork,
    state::run_blocking,
    unary::UnaryWork,
};

#[derive(Clone, Copy)]
pub(super) struct Endpoint {
    pub(super) route: Route,
    pub(super) work: Work,
    pub(super) request: Describe,
    pub(super) response: ResponseShape,
}

/// The function that parses an operation's arguments and starts its work.
#[derive(Clone, Copy)]
pub(super) enum Work {
    Unary(UnaryWork),
    ServerStream(StreamWork),
    BidiStream(fn(&mut Arguments) -> Result<RunBidiStream>),
}

/// What a successful response holds.
#[derive(Clone, Copy)]
pub(super) enum ResponseShape {
    Json(Describe),
    JsonLines(Describe),
    Events(Describe),
    BidiStream { input: Describe, output: Describe },
    Archive,
}

impl Endpoint {
    fn new<R: Routed>(work: Work, response: ResponseShape) -> Self {
        Self { route: R::ROUTE, work, request: describe::<R>, response }
    }

    pub(super) fn operation<O: Operation>() -> Self {
        let work = UnaryWork { run: run_operation::<O>, run_async: None };
        Self::new::<O>(Work::Unary(work), ResponseShape::Json(describe::<O::Output>))
    }

    pub(super) fn async_operation<A: AsyncOperation>() -> Self {
        let work = UnaryWork { run: run_operation::<A>, run_async: Some(await_operation::<A>) };
        Self { work: Work::Unary(work), ..Self::operation::<A>() }
    }

    pub(super) fn server_stream<S: ServerStream>() -> Self {
        let (framing, response) = if S::IS_LIVE {
            (Framing::Events, ResponseShape::Events(describe::<S::Item>))
        } else {
            (Framing::JsonLines, ResponseShape::JsonLines(describe::<S::Item>))
        };
        let work = StreamWork { open: open_stream::<S>, framing, asks_to_block: S::ASKS_TO_BLOCK };
        Self::new::<S>(Work::ServerStream(work), response)
    }

    pub(super) fn bidi_stream<B: BidiStream>() -> Self {
        let lines = ResponseShape::BidiStream { input: B::INPUT_LINE, output: B::OUTPUT_LINE };
        Self::new::<B>(Work::BidiStream(parse_bidi_stream::<B>), lines)
    }

    pub(super) fn export() -> Self {
        let work = UnaryWork { run: export, run_async: None };
        Self::new::<ExportLog>(Work::Unary(work), ResponseShape::Archive)
    }

    /// Returns whether the fields that are not in the path come in the body, and not in the query.
    pub(super) fn has_json_body(&self) -> bool {
        self.route.has_body() && matches!(self.work, Work::Unary(_))
    }
}

fn run_operation<O: Operation>(arguments: &mut Arguments, session: &Session) -> Result<Response> {
    let operation = arguments.parse::<O>()?;
    let conditions = &arguments.conditions;
    let output = if O::ROUTE.is_read() || conditions.is_empty() {
        operation.run(session)?
    } else {
        let attempt = |session: &Session| operation.clone().run(session);
        conditions.write(&O::ROUTE, &arguments.path, session, attempt)?
    };
    answer::<O>(output, conditions, session)
}

fn await_operation<'a, A: AsyncOperation>(
    arguments: &'a mut Arguments,
    session: &'a Session,
) -> BoxFuture<'a, Result<Response>> {
    Box::pin(async {
        let output = arguments.parse::<A>()?.run_async(session).await?;
        if A::ROUTE.is_read() {
            return answer::<A>(output, &arguments.conditions, session);
        }
        let version = <A as AsyncOperation>::version(&output);
        let show_secrets = session.common.show_secrets;
        let text = match json::print_if_short(&output, show_secrets) {
            Ok(text) => text,
            // The write has happened, so it cannot be run again on a thread as a read can.
            Err(_) => run_blocking(move || Ok(json::print(&output, show_secrets))).await?,
        };
        Ok(json_response(text, version, session))
    })
}

fn answer<O: Operation>(
    output: O::Output,
    conditions: &Conditions,
    session: &Session,
) -> Result<Response> {
    let version = O::version(&output);
    if O::ROUTE.is_read()
        && let Some(version) = version
        && conditions.is_not_modified(version)?
    {
        return Ok((StatusCode::NOT_MODIFIED, [(header::ETAG, etag(version))]).into_response());
    }
    let show_secrets = session.common.show_secrets;
    let bytes = match json::print_if_short(&output, show_secrets) {
        Ok(text) => return Ok(json_response(text, version, session)),
        Err(bytes) => bytes,
    };
    session.blocking.require()?;
    // A write has already happened and cannot be refused, so it charges its answer before it runs.
    if O::ROUTE.is_read() {
        session.memory.try_raise_to(2 * bytes)?;
    }
    let text = json::print(&output, show_secrets);
    drop(output);
    Ok(json_response(text, version, session))
}

fn json_response(text: String, version: Option<MetadataVersion>, session: &Session) -> Response {
    let mut response = Response::new(Body::from(session.memory.hold_until_sent(text)));
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(JSON));
    if let Some(version) = version {
        headers.insert(header::ETAG, etag(version));
    }
    response
}

fn etag(version: MetadataVersion) -> HeaderValue {
    HeaderValue::try_from(format!("\"{version}\""))
        .expect("digits and quotes are valid in a header")
}

/// Writes the whole archive before it responds, so a fault is a problem and not a short download.
fn export(arguments: &mut Arguments, session: &Session) -> Result<Response> {
    let dir = scratch::directory()?;
    let path = dir.path().join("archive");
    let exported = arguments.parse::<ExportLog>()?.write(session, &path)?;
    let file = std::fs::File::open(path)
        .map_err(|cause| Error::io_from("keep the archive in a temporary file", cause))?;
    let headers = [
        (header::CONTENT_TYPE.as_str(), OCTET_STREAM.to_owned()),
        (header::CONTENT_LENGTH.as_str(), exported.bytes.to_string()),
        (EXPORTED, json::plain(&exported)),
    ];
    let chunks = ReaderStream::with_capacity(tokio::fs::File::from(file), CHUNK_BYTES);
    Ok((headers, [UNBUFFERED], Body::from_stream(chunks)).into_response())
}

fn open_stream<S: ServerStream>(
    arguments: &mut Arguments,
    session: &Session,
) -> Result<ItemStream<Item>> {
    let show_secrets = session.common.show_secrets;
    let items = arguments.parse::<S>()?.open(session)?;
    let print =
        move |item| Item { json: json::print(&item, show_secrets), event_id: S::event_id(&item) };
    Ok(items.map_ok(print).boxed())
}

fn parse_bidi_stream<B: BidiStream>(arguments: &mut Arguments) -> Result<RunBidiStream> {
    let operation = arguments.parse::<B>()?;
    Ok(Box::new(|session, input, output| operation.run(session, input, output)))
}
