//! An operation with its types erased, for the router and for the OpenAPI document.

use axum::{
    body::Body,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, TryStreamExt};
use streambook::{Error, internal::scratch};
use streambook_operations::{
    ExportLog, json,
    operation::{BidiStream, ItemStream, Operation, Routed, ServerStream},
    problem::Result,
    route::Route,
    session::Session,
    wire::{EXPORTED, JSON, OCTET_STREAM},
};
use tokio_util::io::ReaderStream;
use utoipa::{
    ToSchema,
    openapi::{RefOr, Schema},
};

use super::{
    bidi_stream::RunBidiStream,
    framing::{Framing, Item},
    request::Arguments,
    response_body::{CHUNK_BYTES, UNBUFFERED},
    server_stream::OpenStream,
};

/// Adds the schemas that a type refers to, and returns the type's own name and schema.
pub(super) type Describe = fn(&mut Vec<(String, RefOr<Schema>)>) -> (String, RefOr<Schema>);
pub(super) type RunUnary = fn(&mut Arguments, &Session) -> Result<Response>;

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
    Unary(RunUnary),
    ServerStream { open: OpenStream, framing: Framing },
    BidiStream(fn(&mut Arguments) -> Result<RunBidiStream>),
}

/// What a successful response holds.
#[derive(Clone, Copy)]
pub(super) enum ResponseShape {
    Json(Describe),
    JsonLines(Describe),
    Events(Describe),
    BidiStream,
    Archive,
}

impl Endpoint {
    fn new<R: Routed>(work: Work, response: ResponseShape) -> Self {
        Self { route: R::ROUTE, work, request: describe::<R>, response }
    }

    pub(super) fn operation<O: Operation>() -> Self {
        Self::new::<O>(Work::Unary(run_operation::<O>), ResponseShape::Json(describe::<O::Output>))
    }

    pub(super) fn server_stream<S: ServerStream>() -> Self {
        let (framing, response) = if S::IS_LIVE {
            (Framing::Events, ResponseShape::Events(describe::<S::Item>))
        } else {
            (Framing::JsonLines, ResponseShape::JsonLines(describe::<S::Item>))
        };
        Self::new::<S>(Work::ServerStream { open: open_stream::<S>, framing }, response)
    }

    pub(super) fn bidi_stream<B: BidiStream>() -> Self {
        Self::new::<B>(Work::BidiStream(parse_bidi_stream::<B>), ResponseShape::BidiStream)
    }

    pub(super) fn export() -> Self {
        Self::new::<ExportLog>(Work::Unary(export), ResponseShape::Archive)
    }

    /// Returns whether the fields that are not in the path come in the body, and not in the query.
    pub(super) fn has_json_body(&self) -> bool {
        self.route.has_body() && matches!(self.work, Work::Unary(_))
    }
}

fn describe<T: ToSchema>(others: &mut Vec<(String, RefOr<Schema>)>) -> (String, RefOr<Schema>) {
    T::schemas(others);
    (T::name().into_owned(), T::schema())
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
    let version = O::version(&output);
    let etag = version.map(|version| [(header::ETAG, format!("\"{version}\""))]);
    // A write has already happened and cannot be refused, so it charges its answer before it runs.
    if O::ROUTE.is_read() {
        if let Some(version) = version
            && conditions.is_not_modified(version)?
        {
            return Ok((StatusCode::NOT_MODIFIED, etag, ()).into_response());
        }
        session.memory.try_raise_to(2 * json::size(&output))?;
    }
    let text = json::print(&output, session.common.show_secrets);
    drop(output);
    Ok(([(header::CONTENT_TYPE, JSON)], etag, session.memory.hold_until_sent(text)).into_response())
}

/// Writes the whole archive before it responds, so a fault is a problem and not a short download.
fn export(arguments: &mut Arguments, session: &Session) -> Result<Response> {
    let dir = scratch::directory()?;
    let path = dir.path().join("archive");
    let exported = arguments.parse::<ExportLog>()?.write(session, &path)?;
    let file = std::fs::File::open(path)
        .map_err(|cause| Error::io("keep the archive in a temporary file", cause))?;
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
