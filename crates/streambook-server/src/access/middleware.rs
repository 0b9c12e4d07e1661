//! The middleware that puts a [`Caller`] in each request, or refuses the request.

use std::sync::Arc;

use axum::{
    body::HttpBody,
    extract::Request,
    http::{HeaderMap, header},
    middleware::Next,
    response::Response,
};
use streambook::{Actor, Store, TokenHash};
use streambook_operations::{caller::Caller, problem::Result};

use super::{
    cache::Tokens,
    origin,
    revocable::{Credential, arrived_frame, revocable},
    verifier::{Identity, Verifier},
};
use crate::{
    api::freshness::{Freshness, PassedBarrier},
    options::Options,
};

/// How the requests of one router get their [`Caller`].
#[derive(Clone)]
pub(crate) enum Authenticator {
    /// Only the store's owner can connect at all, so every request is the owner's.
    Owner,
    /// A request needs a token or, while there are no tokens, must come from this machine.
    Network(Arc<Verifier>),
}

/// What a route reveals about the store.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    /// It reveals nothing, and so needs no token.
    Public,
    Private,
}

impl Authenticator {
    pub(crate) fn for_network(store: &Store, options: &Options) -> Self {
        Self::Network(Arc::new(Verifier::new(store, options)))
    }

    /// Returns false while every request is refused because the token file cannot be read.
    pub(crate) async fn is_working(&self) -> bool {
        match self {
            Self::Owner => true,
            Self::Network(verifier) => !matches!(verifier.file.current().await, Tokens::Unreadable),
        }
    }

    /// Runs the rest of a request if its caller may make it.
    pub(crate) async fn guard(
        &self,
        access: Access,
        mut request: Request,
        next: Next,
    ) -> Result<Response> {
        let Self::Network(verifier) = self else {
            request.extensions_mut().insert(Caller::local(Actor::default()));
            return Ok(next.run(request).await);
        };
        if access == Access::Private && request.uri().path() != "/openapi.json" {
            return authenticate(verifier, request, next).await;
        }
        if let Err(refusal) = origin::check(&request, true)
            && matches!(verifier.check_locally(None).await, Ok(Identity::Anonymous))
        {
            return Err(refusal);
        }
        Ok(next.run(request).await)
    }
}

async fn authenticate(
    verifier: &Arc<Verifier>,
    mut request: Request,
    next: Next,
) -> Result<Response> {
    // The check below then covers this frame, which for most requests is the whole body.
    let first_frame = arrived_frame(&mut request);
    let hash = bearer_hash(request.headers());
    let freshness =
        if verifier.log.is_member() { Freshness::of(&request) } else { Freshness::Local };
    let (identity, has_passed_barrier) = verifier.check(hash, freshness).await?;
    let (caller, hash) = match identity {
        Identity::Anonymous => {
            origin::check(&request, false)?;
            (Caller::trusted(Actor::new("anonymous").unwrap_or_default()), None)
        }
        Identity::Bearer(caller) => (caller, hash),
    };
    request.extensions_mut().insert(caller);
    if has_passed_barrier {
        request.extensions_mut().insert(PassedBarrier);
    }
    // An answer needs no further barrier: a member applies a revocation before any later entry.
    let of_answer = Credential { verifier: Arc::clone(verifier), hash, needs_barrier: false };
    let needs_barrier = freshness == Freshness::Stream && hash.is_some();
    let of_request = Credential { needs_barrier, ..of_answer.clone() };
    let response = next.run(request.map(|body| revocable(first_frame, body, &of_request))).await;
    let is_streamed = response.body().size_hint().exact().is_none();
    Ok(if is_streamed { response.map(|body| revocable(None, body, &of_answer)) } else { response })
}

fn bearer_hash(headers: &HeaderMap) -> Option<TokenHash> {
    let (scheme, secret) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| TokenHash::of(secret.trim().as_bytes()))
}
