//! Who is asking, and what they may do.

use serde::{Deserialize, Serialize};
pub use streambook::Grant;
use streambook::{Actor, TenantName};

use crate::problem::{Code, Problem, Result};

/// Who made a request. The middleware that checks credentials puts one in the request's extensions,
/// and the API refuses a request that has none.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Caller {
    /// The name that is recorded with each write.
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
    /// The data of one tenant.
    Tenant(TenantName),
    /// The data of every tenant, and the store as a whole.
    Operator,
}

/// How a caller was authenticated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Trust {
    Token,
    Network,
    Local,
}

impl Caller {
    /// Returns the bearer of a token. Its writes are always recorded under `actor`.
    pub fn new(actor: Actor, scope: Scope, grant: Grant) -> Self {
        Self { actor, scope, grant, trust: Trust::Token }
    }

    /// Returns a caller of a server without tokens: an operator and admin that may name its actor.
    pub fn trusted(actor: Actor) -> Self {
        Self { trust: Trust::Network, ..Self::new(actor, Scope::Operator, Grant::Admin) }
    }

    /// Returns the owner of the store's directory, in this process or on the private socket. It is
    /// [`trusted`](Self::trusted), may name paths on this machine, and sees them in errors.
    pub fn local(actor: Actor) -> Self {
        Self { trust: Trust::Local, ..Self::trusted(actor) }
    }

    /// Returns whether its scope is the whole store.
    pub fn is_operator(&self) -> bool {
        self.scope == Scope::Operator
    }

    /// Returns whether its scope covers this tenant.
    pub fn may_see(&self, tenant: &TenantName) -> bool {
        match &self.scope {
            Scope::Tenant(own) => own == tenant,
            Scope::Operator => true,
        }
    }
}

/// The checks of a [`Caller`] that are not part of the public API of `streambook-server`.
pub trait CallerInternals {
    /// Returns whether it may choose the actor that is recorded with its writes.
    fn may_name_actor(&self) -> bool;

    /// Returns whether it is the owner of the store's directory.
    fn is_local(&self) -> bool;

    /// Refuses a caller with a lesser grant. The refusal says that `what` needs `grant`.
    fn require(&self, grant: Grant, what: &str) -> Result<()>;

    /// Refuses a caller that is not an operator. The refusal says that `what` needs one.
    fn require_operator(&self, what: &str) -> Result<()>;

    /// Returns `problem` as this caller may see it.
    ///
    /// A local caller sees the full message. For any other, that goes to the server's log.
    fn redact(&self, problem: Problem) -> Problem;
}

impl CallerInternals for Caller {
    fn may_name_actor(&self) -> bool {
        self.trust != Trust::Token
    }

    fn is_local(&self) -> bool {
        self.trust == Trust::Local
    }

    fn require(&self, grant: Grant, what: &str) -> Result<()> {
        if self.grant >= grant {
            return Ok(());
        }
        let detail = format!("{what} needs the grant {grant}, and the token has {}", self.grant);
        Err(Problem::new(Code::Forbidden, detail))
    }

    fn require_operator(&self, what: &str) -> Result<()> {
        if self.is_operator() {
            return Ok(());
        }
        Err(Problem::new(Code::Forbidden, format!("{what} needs an operator's token")))
    }

    fn redact(&self, mut problem: Problem) -> Problem {
        match problem.full_detail.take() {
            Some(full) if self.is_local() => problem.detail = full.into(),
            Some(full) => tracing::error!(cause = %full, "a request failed"),
            None => {}
        }
        problem
    }
}
