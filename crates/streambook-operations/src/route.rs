//! Describes where an operation is served, who may call it, and what kind of work it does.

use streambook::TenantName;

use crate::{
    caller::{Caller, CallerInternals, Grant},
    problem::{Code, Problem, Result},
    threads::Workload,
};

const TENANT_ROOT: &str = "/v1/tenants/{tenant}/";

/// The method of a route.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Method {
    /// `GET`
    Get,
    /// `POST`
    Post,
    /// `PUT`
    Put,
    /// `PATCH`
    Patch,
    /// `DELETE`
    Delete,
}

/// The kind of a route, which decides the common parameters that it takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A read without pages.
    Read,
    /// A read of one page.
    List,
    /// A write of one entry to the log.
    Write,
    /// Any other work. It has no dry run and no idempotency key.
    Action,
}

/// The callers that a route is open to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Audience {
    /// The tenant in the path, and the operator.
    Tenant,
    /// Any caller. The answer depends on its scope.
    Anyone,
    /// Only the operator.
    Operator,
    /// Only the owner of the store's directory, because the request names a file path.
    Local,
}

/// The record that a route's `If-Match` and `If-None-Match` refer to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// A stream's record, which has a version.
    Stream,
    /// The record that the route creates, and refuses to overwrite.
    Creation,
    /// The default policy, or that of a namespace.
    Policy,
    /// No record that a condition could refer to.
    Other,
}

/// Everything that a transport needs to know about an operation, apart from its types.
#[derive(Clone, Copy, Debug)]
pub struct Route {
    /// The method.
    pub method: Method,
    /// The path. One without a leading slash is relative to a tenant.
    path: &'static str,
    /// The kind, which decides the common parameters.
    pub kind: Kind,
    /// The least grant that a caller needs.
    pub grant: Grant,
    /// The callers that it is open to.
    pub audience: Audience,
    /// The pool of threads that it runs in.
    pub workload: Workload,
    /// The record that conditions refer to.
    pub target: Target,
    /// Whether a second run adds nothing to the first, even without an idempotency key.
    pub is_idempotent: bool,
    /// Whether a member of a cluster always answers it without a majority.
    pub is_always_local: bool,
}

impl Route {
    const fn new(method: Method, path: &'static str, kind: Kind, grant: Grant) -> Self {
        let is_absolute = path.as_bytes()[0] == b'/';
        let audience = if is_absolute { Audience::Operator } else { Audience::Tenant };
        let workload = match kind {
            Kind::Read | Kind::List => Workload::Lookup,
            Kind::Write => Workload::Write,
            Kind::Action => Workload::Maintenance,
        };
        Self {
            method,
            path,
            kind,
            grant,
            audience,
            workload,
            target: Target::Other,
            is_idempotent: false,
            is_always_local: false,
        }
    }

    pub(crate) const fn read(path: &'static str) -> Self {
        Self::new(Method::Get, path, Kind::Read, Grant::Read)
    }

    pub(crate) const fn list(path: &'static str) -> Self {
        Self::new(Method::Get, path, Kind::List, Grant::Read)
    }

    pub(crate) const fn write(method: Method, path: &'static str) -> Self {
        Self::new(method, path, Kind::Write, Grant::Write)
    }

    pub(crate) const fn action(path: &'static str) -> Self {
        Self::new(Method::Post, path, Kind::Action, Grant::Write)
    }

    pub(crate) const fn with_method(self, method: Method) -> Self {
        Self { method, ..self }
    }

    pub(crate) const fn with_grant(self, grant: Grant) -> Self {
        Self { grant, ..self }
    }

    pub(crate) const fn with_audience(self, audience: Audience) -> Self {
        Self { audience, ..self }
    }

    pub(crate) const fn with_workload(self, workload: Workload) -> Self {
        Self { workload, ..self }
    }

    pub(crate) const fn with_target(self, target: Target) -> Self {
        Self { target, ..self }
    }

    pub(crate) const fn idempotent(self) -> Self {
        Self { is_idempotent: true, ..self }
    }

    pub(crate) const fn always_local(self) -> Self {
        Self { is_always_local: true, ..self }
    }

    /// Returns the absolute path, with a `{name}` for the tenant and for each path field.
    pub fn path(&self) -> String {
        let root = if self.audience == Audience::Tenant { TENANT_ROOT } else { "" };
        format!("{root}{}", self.path)
    }

    /// Returns the names of the operation's fields that travel in the path.
    pub fn path_fields(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'))
    }

    /// Returns whether the method allows a request body.
    pub fn has_body(&self) -> bool {
        !matches!(self.method, Method::Get | Method::Delete)
    }

    /// Returns whether the route only reads.
    pub fn is_read(&self) -> bool {
        matches!(self.kind, Kind::Read | Kind::List)
    }

    /// Returns whether the route is a read, or an action that any reader may take.
    pub fn changes_nothing(&self) -> bool {
        self.is_read() || self.grant == Grant::Read
    }

    /// Refuses a caller that may not use this route for `tenant`.
    ///
    /// It does not look at the store, so a refusal reveals nothing about what exists.
    pub fn authorize(&self, caller: &Caller, tenant: &TenantName) -> Result<()> {
        match self.audience {
            Audience::Tenant if !caller.may_see(tenant) => {
                return Err(Problem::new(Code::Forbidden, "the token is for another tenant"));
            }
            Audience::Local if !caller.is_local() => {
                return Err(Problem::new(Code::Forbidden, "this needs the store's local socket"));
            }
            Audience::Operator => caller.require_operator("this")?,
            _ => {}
        }
        caller.require(self.grant, "this")
    }
}

impl Kind {
    /// Returns the query parameters that every route of this kind takes.
    pub fn parameters(self) -> &'static [&'static str] {
        match self {
            Self::List => &[
                "limit",
                "page_token",
                "min_index",
                "wait_ms",
                "at_index",
                "at_time",
                "show_secrets",
            ],
            Self::Read => &["min_index", "wait_ms", "at_index", "at_time", "show_secrets"],
            Self::Write => &["reason", "dry_run", "at_index", "at_time", "show_secrets"],
            Self::Action => &["reason", "show_secrets"],
        }
    }
}
