//! What a route is: where it lies, who may use it, and the shapes that its work can take.

use std::io::{self, Read};

use futures_util::stream::BoxStream;
use serde::{Serialize, de::DeserializeOwned};
use streambook::{MetadataVersion, TenantName};
use utoipa::ToSchema;

use super::{Result, session::Session, threads::Workload};
use crate::{Caller, Code, Grant, Problem};

const TENANT_ROOT: &str = "/v1/tenants/{tenant}/";

/// A request. Its fields go in the path if that names them, and otherwise in the query or the body.
pub trait Routed: Clone + Serialize + DeserializeOwned + ToSchema + Send + 'static {
    const ROUTE: Route;
}

/// A request with one answer. It runs on a thread that may block.
pub trait Operation: Routed {
    type Output: Serialize + DeserializeOwned + ToSchema;

    fn run(self, session: &Session) -> Result<Self::Output>;

    /// What `If-Match` and `If-None-Match` can name.
    fn version(_: &Self::Output) -> Option<MetadataVersion> {
        None
    }
}

/// Answers that come one by one. A poll may block on the disk, but never waits for news.
pub type Items<T> = BoxStream<'static, Result<T>>;

/// A request with any number of answers.
pub trait Flow: Routed {
    type Item: Serialize + DeserializeOwned + ToSchema + Send + 'static;
    /// Whether it may wait for news, and so is sent as server-sent events rather than JSON Lines.
    const IS_LIVE: bool = false;

    fn open(self, session: &Session) -> Result<Items<Self::Item>>;

    /// What `Last-Event-ID` takes to resume after this item.
    fn event_id(_: &Self::Item) -> Option<String> {
        None
    }
}

/// A request that goes on sending lines while it is answered with lines.
pub trait Dialogue: Routed {
    fn hold(self, session: &Session, input: Input, output: &mut dyn Lines) -> Result<()>;
}

pub type Input = Box<dyn Read + Send>;

/// Where a [`Dialogue`] writes. An error means that nobody is listening any more.
pub trait Lines: Send {
    /// A line, or the end of one that [`part`](Self::part) began.
    fn line(&mut self, text: &str) -> io::Result<()>;

    /// Some of a successful answer that is too long to hold.
    fn part(&mut self, text: &str) -> io::Result<()>;

    fn flush(&mut self) -> io::Result<()>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Verb {
    Get,
    Post,
    Put,
    Patch,
    Delete,
}

/// Decides which of the common parameters a route takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Read,
    /// A read of one page.
    List,
    /// One entry of the log.
    Write,
    /// Any other work, which can be neither rehearsed nor made idempotent.
    Action,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Audience {
    /// The tenant in the path, and the operator.
    Tenant,
    /// Any caller. The answer depends on its scope.
    Anyone,
    Operator,
    /// Only this machine's, since it names a path.
    Local,
}

/// What a route's `If-Match` and `If-None-Match` are about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// A stream's record, which has a version.
    Stream,
    /// The record that the route creates, and refuses to overwrite.
    Creation,
    /// The default policy, or that of a namespace.
    Policy,
    Other,
}

#[derive(Clone, Copy, Debug)]
pub struct Route {
    pub(crate) verb: Verb,
    /// Absolute, or beneath a tenant.
    place: &'static str,
    pub(crate) kind: Kind,
    pub(crate) grant: Grant,
    pub(crate) audience: Audience,
    pub(crate) workload: Workload,
    pub(crate) target: Target,
}

impl Route {
    const fn new(verb: Verb, place: &'static str, kind: Kind, grant: Grant) -> Self {
        let is_absolute = place.as_bytes()[0] == b'/';
        let audience = if is_absolute { Audience::Operator } else { Audience::Tenant };
        let workload = match kind {
            Kind::Read | Kind::List => Workload::Lookup,
            Kind::Write => Workload::Write,
            Kind::Action => Workload::Maintenance,
        };
        Self { verb, place, kind, grant, audience, workload, target: Target::Other }
    }

    pub(crate) const fn read(place: &'static str) -> Self {
        Self::new(Verb::Get, place, Kind::Read, Grant::Read)
    }

    pub(crate) const fn list(place: &'static str) -> Self {
        Self::new(Verb::Get, place, Kind::List, Grant::Read)
    }

    pub(crate) const fn write(verb: Verb, place: &'static str) -> Self {
        Self::new(verb, place, Kind::Write, Grant::Write)
    }

    pub(crate) const fn action(place: &'static str) -> Self {
        Self::new(Verb::Post, place, Kind::Action, Grant::Write)
    }

    pub(crate) const fn by(self, verb: Verb) -> Self {
        Self { verb, ..self }
    }

    pub(crate) const fn needing(self, grant: Grant) -> Self {
        Self { grant, ..self }
    }

    pub(crate) const fn open_to(self, audience: Audience) -> Self {
        Self { audience, ..self }
    }

    pub(crate) const fn running_as(self, workload: Workload) -> Self {
        Self { workload, ..self }
    }

    pub(crate) const fn targeting(self, target: Target) -> Self {
        Self { target, ..self }
    }

    pub(crate) fn path(&self) -> String {
        let root = if self.audience == Audience::Tenant { TENANT_ROOT } else { "" };
        format!("{root}{}", self.place)
    }

    /// The fields that the path holds, besides the tenant.
    pub(crate) fn path_fields(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.place.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'))
    }

    pub(crate) fn has_body(&self) -> bool {
        !matches!(self.verb, Verb::Get | Verb::Delete)
    }

    pub(crate) fn is_read(&self) -> bool {
        matches!(self.kind, Kind::Read | Kind::List)
    }

    /// Judges by the token alone, so a refusal says nothing of what exists.
    pub(crate) fn admit(&self, caller: &Caller, tenant: &TenantName) -> Result<()> {
        let refuse = |detail| Err(Problem::new(Code::Forbidden, detail));
        match self.audience {
            Audience::Tenant if !caller.may_see(tenant) => {
                refuse("the token is for another tenant")
            }
            Audience::Local if !caller.is_local() => refuse("this needs the store's local socket"),
            Audience::Operator => caller.require_operator("this"),
            _ => Ok(()),
        }?;
        caller.require(self.grant, "this")
    }
}

impl Kind {
    /// The query parameters that every route of this kind takes.
    pub(crate) fn parameters(self) -> &'static [&'static str] {
        const OF_LISTS: &[&str] =
            &["limit", "page_token", "min_index", "wait_ms", "at_index", "at_time", "show_secrets"];
        match self {
            Self::List => OF_LISTS,
            Self::Read => &OF_LISTS[2..],
            Self::Write => &["reason", "dry_run", "at_index", "at_time", "show_secrets"],
            Self::Action => &["reason", "show_secrets"],
        }
    }
}
