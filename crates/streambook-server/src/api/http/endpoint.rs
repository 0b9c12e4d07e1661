//! An operation with its types erased, for the router and for the OpenAPI document.

use axum::{
    body::Body,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, TryStreamExt};
use streambook::Error;
use tokio_util::io::ReaderStream;
use utoipa::{
    ToSchema,
    openapi::{RefOr, Schema},
};

use super::{BYTES, EXPORTED, JSON, UNBUFFERED, flow::PIECE_BYTES, request::Arguments};
use crate::api::{
    Result, json,
    operations::ExportLog,
    route::{Dialogue, Flow, Input, Items, Lines, Operation, Route, Routed},
    session::Session,
    threads::Workload,
};

/// Adds the schemas that a type refers to, and gives its own with its name.
pub(crate) type Describe = fn(&mut Vec<(String, RefOr<Schema>)>) -> (String, RefOr<Schema>);
pub(super) type Open = fn(&mut Arguments, &Session) -> Result<Opened>;
pub(super) type Begun = Box<dyn FnOnce(&Session, Input, &mut dyn Lines) -> Result<()> + Send>;

#[derive(Clone, Copy)]
pub(crate) struct Endpoint {
    pub(crate) route: Route,
    pub(crate) work: Work,
    pub(crate) request: Describe,
    pub(crate) reply: Reply,
}

#[derive(Clone, Copy)]
pub(crate) enum Work {
    Answer(fn(&mut Arguments, &Session) -> Result<Response>),
    Flow(Open),
    Dialogue(fn(&mut Arguments) -> Result<Begun>),
}

/// What a success looks like.
#[derive(Clone, Copy)]
pub(crate) enum Reply {
    Json(Describe),
    JsonLines(Describe),
    Events(Describe),
    Dialogue,
    Archive,
}

/// The answers of a [`Flow`], each as it goes on the wire.
pub(crate) struct Opened {
    pub(super) is_live: bool,
    pub(super) texts: Items<String>,
}

impl Endpoint {
    fn new<R: Routed>(work: Work, reply: Reply) -> Self {
        Self { route: R::ROUTE, work, request: describe::<R>, reply }
    }

    pub(crate) fn operation<O: Operation>() -> Self {
        Self::new::<O>(Work::Answer(answer::<O>), Reply::Json(describe::<O::Output>))
    }

    pub(crate) fn flow<F: Flow>() -> Self {
        let reply = if F::IS_LIVE { Reply::Events } else { Reply::JsonLines };
        Self::new::<F>(Work::Flow(open::<F>), reply(describe::<F::Item>))
    }

    pub(crate) fn export() -> Self {
        let route = ExportLog::ROUTE.running_as(Workload::Maintenance);
        Self { route, ..Self::new::<ExportLog>(Work::Answer(export), Reply::Archive) }
    }

    pub(crate) fn dialogue<D: Dialogue>() -> Self {
        Self::new::<D>(Work::Dialogue(begin::<D>), Reply::Dialogue)
    }
}

fn describe<T: ToSchema>(others: &mut Vec<(String, RefOr<Schema>)>) -> (String, RefOr<Schema>) {
    T::schemas(others);
    (T::name().into_owned(), T::schema())
}

fn answer<O: Operation>(arguments: &mut Arguments, session: &Session) -> Result<Response> {
    let operation = arguments.parse::<O>()?;
    let conditions = &arguments.conditions;
    let output = match O::ROUTE.is_read() || conditions.is_empty() {
        true => operation.run(session)?,
        false => conditions.write(arguments, session, |session| operation.clone().run(session))?,
    };
    let version = O::version(&output);
    let tag = version.map(|version| [(header::ETAG, format!("\"{version}\""))]);
    // A write has happened by now, and cannot be refused. It added its answer beforehand.
    if O::ROUTE.is_read() {
        if version.map(|it| conditions.is_not_modified(it)).transpose()? == Some(true) {
            return Ok((StatusCode::NOT_MODIFIED, tag, ()).into_response());
        }
        session.memory.try_raise_to(2 * json::size(&output))?;
    }
    let text = json::print(&output, session.common.show_secrets);
    drop(output);
    Ok(([(header::CONTENT_TYPE, JSON)], tag, session.memory.hold_until_sent(text)).into_response())
}

/// The archive is written whole first, so that a fault is a problem and not a short download.
fn export(arguments: &mut Arguments, session: &Session) -> Result<Response> {
    let failed = |cause| Error::io("keep the archive in a temporary file", cause);
    let scratch = streambook::internal::scratch::directory()?;
    let path = scratch.path().join("archive");
    let exported = arguments.parse::<ExportLog>()?.write(session, &path)?;
    let file = tokio::fs::File::from(std::fs::File::open(path).map_err(failed)?);
    let headers = [
        (header::CONTENT_TYPE.as_str(), BYTES.to_owned()),
        (header::CONTENT_LENGTH.as_str(), exported.bytes.to_string()),
        (EXPORTED, json::plain(&exported)),
    ];
    let body = Body::from_stream(ReaderStream::with_capacity(file, PIECE_BYTES));
    Ok((headers, [UNBUFFERED], body).into_response())
}

fn open<F: Flow>(arguments: &mut Arguments, session: &Session) -> Result<Opened> {
    let show_secrets = session.common.show_secrets;
    let texts = arguments.parse::<F>()?.open(session)?.map_ok(move |item| {
        let text = json::print(&item, show_secrets);
        match F::event_id(&item) {
            Some(id) => format!("id: {id}\ndata: {text}\n\n"),
            None => text + "\n",
        }
    });
    Ok(Opened { is_live: F::IS_LIVE, texts: texts.boxed() })
}

fn begin<D: Dialogue>(arguments: &mut Arguments) -> Result<Begun> {
    let dialogue = arguments.parse::<D>()?;
    Ok(Box::new(|session, input, output| dialogue.hold(session, input, output)))
}
