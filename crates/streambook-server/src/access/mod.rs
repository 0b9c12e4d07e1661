//! Who a request is from. The routes then judge what that caller may do.

mod file;
mod keyring;
mod origin;
mod revocable;

use std::sync::Arc;

use axum::{
    body::HttpBody,
    extract::{Request, State},
    http::{HeaderMap, StatusCode, header},
    middleware::Next,
    response::Response,
};
use streambook::{Actor, ErrorCode};

pub use self::file::{Secret, Token, TokenFile};
pub(crate) use self::origin::is_loopback;
use self::{
    file::Fingerprint,
    keyring::{Keyring, Keys, find},
    revocable::revocable,
};
use crate::{Caller, Code, Problem, Scope};

/// How the requests of one router get their [`Caller`].
#[derive(Clone)]
pub(crate) enum Gate {
    /// Only the store's owner can reach it at all.
    Owner,
    Network(Arc<Keyring>),
}

/// What a request was let in on.
#[derive(Clone)]
struct Pass {
    keyring: Arc<Keyring>,
    /// None if there were no tokens then.
    presented: Option<Fingerprint>,
}

impl Gate {
    pub(crate) fn network(tokens: Option<TokenFile>) -> Self {
        Self::Network(Arc::new(Keyring::new(tokens)))
    }

    /// Whether anyone at all could get in.
    pub(crate) async fn is_working(&self) -> bool {
        !matches!(self, Self::Network(keyring) if matches!(keyring.current().await, Keys::Unreadable))
    }
}

impl Pass {
    async fn still_holds(self) -> bool {
        match (self.keyring.current().await, self.presented) {
            (Keys::None, None) => true,
            (Keys::Listed(tokens), Some(presented)) => find(&tokens, presented).is_some(),
            _ => false,
        }
    }
}

/// Guards the routes that tell of the store.
pub(crate) async fn identify(
    State(gate): State<Gate>,
    mut request: Request,
    next: Next,
) -> Result<Response, Problem> {
    if request.uri().path() == "/openapi.json" {
        return admit_anyone(State(gate), request, next).await;
    }
    let Gate::Network(keyring) = gate else {
        request.extensions_mut().insert(Caller::local(Actor::default()));
        return Ok(next.run(request).await);
    };
    let (caller, presented) = match keyring.current().await {
        Keys::None => origin::check(&request, false).map(|()| (anonymous(), None))?,
        Keys::Listed(tokens) => {
            let presented = bearer(request.headers())?;
            let unknown = || Problem::new(Code::Unauthorized, "the token is unknown or revoked");
            (find(&tokens, presented).ok_or_else(unknown)?.caller(), Some(presented))
        }
        Keys::Unreadable => {
            let detail = "the server cannot read its tokens; its log has the cause";
            let problem = Problem::new(ErrorCode::Io, detail);
            return Err(problem.with_status(StatusCode::SERVICE_UNAVAILABLE));
        }
    };
    request.extensions_mut().insert(caller);
    let pass = Pass { keyring, presented };
    let response = next.run(request.map(|body| revocable(body, pass.clone()))).await;
    Ok(response
        .map(|body| if body.size_hint().exact().is_some() { body } else { revocable(body, pass) }))
}

/// Guards the routes that do not, and so need no token.
pub(crate) async fn admit_anyone(
    State(gate): State<Gate>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    if let Gate::Network(keyring) = gate
        && let Err(refusal) = origin::check(&request, true)
        && matches!(keyring.current().await, Keys::None)
    {
        return Err(refusal);
    }
    Ok(next.run(request).await)
}

fn anonymous() -> Caller {
    Caller::trusted(Actor::new("anonymous").unwrap_or_default())
}

fn bearer(headers: &HeaderMap) -> Result<Fingerprint, Problem> {
    let value = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    match value.and_then(|value| value.split_once(' ')) {
        Some((scheme, secret)) if scheme.eq_ignore_ascii_case("bearer") => {
            Ok(Fingerprint::of(secret.trim().as_bytes()))
        }
        _ => Err(Problem::new(Code::Unauthorized, "this server needs a bearer token")),
    }
}

impl Token {
    fn caller(&self) -> Caller {
        let scope = self.tenant.clone().map_or(Scope::Operator, Scope::Tenant);
        Caller::new(self.name.clone(), scope, self.grant)
    }
}
