//! Who is asking, and what they may do.

use serde::{Deserialize, Serialize};
use streambook::{Actor, Error, TenantName};

use crate::{Code, Problem};

/// Who made a request. Whatever checks credentials puts one in the request's extensions, and the
/// API refuses a request without.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Caller {
    /// Recorded with each write.
    pub actor: Actor,
    /// Whose data it may reach.
    pub scope: Scope,
    /// What it may do there.
    pub grant: Grant,
    trust: Trust,
}

/// Whose data a caller may reach.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Scope {
    /// That of one tenant.
    Tenant(TenantName),
    /// That of every tenant, and the store as a whole.
    Operator,
}

/// What a caller may do. Each grant includes those before it.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", parse_err_ty = Error, parse_err_fn = unknown_grant)]
#[non_exhaustive]
pub enum Grant {
    /// Read and watch.
    Read,
    /// Change the catalog, declare, observe, append, and run consumers.
    Write,
    /// See secrets, and steer consumers and projections.
    Admin,
}

fn unknown_grant(text: &str) -> Error {
    Error::invalid(format!("{text:?} is not one of read, write, admin"))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Trust {
    Token,
    Network,
    Local,
}

impl Caller {
    /// The bearer of a token, whose writes are recorded under `actor` whatever it says.
    pub fn new(actor: Actor, scope: Scope, grant: Grant) -> Self {
        Self { actor, scope, grant, trust: Trust::Token }
    }

    /// Anyone who reaches a server without tokens: an operator's admin that may name its actor.
    pub fn trusted(actor: Actor) -> Self {
        Self { trust: Trust::Network, ..Self::new(actor, Scope::Operator, Grant::Admin) }
    }

    /// The owner of the store's directory, in this process or on the private socket. It is
    /// [`trusted`](Self::trusted), may name paths on this machine, and sees them in errors.
    pub fn local(actor: Actor) -> Self {
        Self { trust: Trust::Local, ..Self::trusted(actor) }
    }

    /// Whether its scope is the whole store.
    pub fn is_operator(&self) -> bool {
        self.scope == Scope::Operator
    }

    /// Whether its scope covers this tenant.
    pub fn may_see(&self, tenant: &TenantName) -> bool {
        match &self.scope {
            Scope::Tenant(own) => own == tenant,
            Scope::Operator => true,
        }
    }

    pub(crate) fn may_name_actor(&self) -> bool {
        self.trust != Trust::Token
    }

    pub(crate) fn is_local(&self) -> bool {
        self.trust == Trust::Local
    }

    pub(crate) fn require(&self, grant: Grant, what: &str) -> Result<(), Problem> {
        if self.grant >= grant {
            return Ok(());
        }
        let detail = format!("{what} needs the grant {grant}, and the token has {}", self.grant);
        Err(Problem::new(Code::Forbidden, detail))
    }

    pub(crate) fn require_operator(&self, what: &str) -> Result<(), Problem> {
        let refusal = || Problem::new(Code::Forbidden, format!("{what} needs an operator's token"));
        if self.is_operator() { Ok(()) } else { Err(refusal()) }
    }
}
