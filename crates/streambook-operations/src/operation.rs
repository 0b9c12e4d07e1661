//! The three shapes that an operation can have: one answer, a stream of them, or a two-way stream.

use std::{
    any::type_name,
    io::{self, Read},
};

use futures_lite::future::block_on;
use futures_util::stream::BoxStream;
use serde::{Serialize, de::DeserializeOwned};
use streambook::MetadataVersion;
use utoipa::{
    ToSchema,
    openapi::{RefOr, Schema},
};

use crate::{problem::Result, route::Route, session::Session};

/// The arguments of a request.
///
/// A field travels in the path if the route names it there, and otherwise in the query or the body.
pub trait Routed: Clone + Serialize + DeserializeOwned + ToSchema + Send + 'static {
    /// Where the request is served, and who may make it.
    const ROUTE: Route;
}

/// A request with one answer.
pub trait Operation: Routed {
    /// The answer.
    type Output: Serialize + DeserializeOwned + ToSchema;

    /// Does the work. It may block.
    fn run(self, session: &Session) -> Result<Self::Output>;

    /// Returns the version in an answer, which `If-Match` and `If-None-Match` can name.
    fn version(_: &Self::Output) -> Option<MetadataVersion> {
        None
    }
}

/// An [`Operation`] that needs no thread of its own, because it awaits a commit or reads a cache.
pub trait AsyncOperation: Routed {
    /// The answer.
    type Output: Serialize + DeserializeOwned + ToSchema + Send + 'static;

    /// Does the work. Before it blocks, it must [ask](crate::threads::Blocking::require) whether it
    /// may, and it must not have changed anything by then.
    fn run_async(self, session: &Session) -> impl Future<Output = Result<Self::Output>> + Send;

    /// See [`Operation::version`].
    fn version(_: &Self::Output) -> Option<MetadataVersion> {
        None
    }
}

impl<A: AsyncOperation> Operation for A {
    type Output = A::Output;

    fn run(self, session: &Session) -> Result<Self::Output> {
        block_on(self.run_async(session))
    }

    fn version(output: &Self::Output) -> Option<MetadataVersion> {
        <A as AsyncOperation>::version(output)
    }
}

/// The answers of a [`ServerStream`]. A poll may block on the disk, but not to wait for a write.
pub type ItemStream<T> = BoxStream<'static, Result<T>>;

/// A request with any number of answers.
pub trait ServerStream: Routed {
    /// One answer.
    type Item: Serialize + DeserializeOwned + ToSchema + Send + 'static;

    /// Whether the stream may wait for new writes. A live stream is sent as server-sent events, and
    /// any other as JSON Lines.
    const IS_LIVE: bool = false;

    /// Whether a poll [asks](crate::threads::Blocking::require) before it reads the disk. If it is
    /// refused, it returns `Pending`, and must be polled again on a thread that may block.
    const ASKS_TO_BLOCK: bool = false;

    /// Checks the arguments and opens the stream.
    fn open(self, session: &Session) -> Result<ItemStream<Self::Item>>;

    /// Returns whether it starts wherever the end then is, so that opening it again would skip items.
    fn starts_at_end(&self) -> bool {
        false
    }

    /// Returns the `Last-Event-ID` that resumes a live stream after this item.
    fn event_id(_: &Self::Item) -> Option<String> {
        None
    }
}

/// A request that keeps sending lines while it is answered with lines.
pub trait BidiStream: Routed {
    /// Describes a line of the request.
    const INPUT_LINE: Describe;
    /// Describes a line of the answer.
    const OUTPUT_LINE: Describe;

    /// Reads lines from `input` and writes lines to `output` until the work is done.
    fn run(self, session: &Session, input: Input, output: &mut dyn LineSink) -> Result<()>;
}

/// The bytes that a [`BidiStream`] reads.
pub type Input = Box<dyn Read + Send>;

/// The output of a [`BidiStream`]. An error means that its reader has gone.
pub trait LineSink: Send {
    /// Writes a line, or the end of a line that [`write_part`](Self::write_part) began.
    fn write_line(&mut self, text: &str) -> io::Result<()>;

    /// Writes part of a successful answer that is too long to hold in memory.
    fn write_part(&mut self, text: &str) -> io::Result<()>;

    /// Passes on whatever is buffered.
    fn flush(&mut self) -> io::Result<()>;
}

/// Schemas with the names that other schemas refer to them by.
pub type NamedSchemas = Vec<(String, RefOr<Schema>)>;

/// An instance of [`describe`].
pub type Describe = fn(&mut NamedSchemas) -> Description;

/// What the OpenAPI document needs to know about a type.
#[allow(missing_debug_implementations, reason = "a schema has none")]
pub struct Description {
    /// The name of the type and those of its arguments: `Page<Arc<Policy>>` has three.
    pub names: Vec<String>,
    /// Its schema, with those of its arguments in line.
    pub schema: RefOr<Schema>,
}

/// Describes a type, and adds the schemas that it refers to.
pub fn describe<T: ToSchema>(named: &mut NamedSchemas) -> Description {
    T::schemas(named);
    // utoipa takes its names from the same text, but leaves the arguments out.
    let arguments = type_name::<T>().trim_end_matches('>').split('<').skip(1);
    let mut names = vec![T::name().into_owned()];
    names.extend(arguments.filter_map(|path| path.rsplit("::").next()).map(str::to_owned));
    Description { names, schema: T::schema() }
}
