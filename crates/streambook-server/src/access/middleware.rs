//! The middleware that puts a [`Caller`] in each request, or refuses the request.

use std::sync::Arc;

use axum::{
    body::HttpBody,
    extract::Request,
    http::{HeaderMap, StatusCode, header},
    middleware::Next,
    response::Response,
};
use streambook::{Actor, ErrorCode};
use streambook_operations::{
    caller::Caller,
    problem::{Code, Problem, Result},
};

use super::{
    cache::{TokenCache, Tokens, find_token},
    file::{Fingerprint, TokenFile},
    origin,
    revocable::{Credential, arrived_frame, revocable},
};

/// How the requests of one router get their [`Caller`].
#[derive(Clone)]
pub(crate) enum Authenticator {
    /// Only the store's owner can connect at all, so every request is the owner's.
    Owner,
    /// A request needs a token or, while there are no tokens, must come from this machine.
    Network(Arc<TokenCache>),
}

/// What a route reveals about the store.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    /// It reveals nothing, and so needs no token.
    Public,
    Private,
}

impl Authenticator {
    pub(crate) fn for_network(tokens: Option<TokenFile>) -> Self {
        Self::Network(Arc::new(TokenCache::new(tokens)))
    }

    /// Returns false while every request is refused because the token file cannot be read.
    pub(crate) async fn is_working(&self) -> bool {
        match self {
            Self::Owner => true,
            Self::Network(cache) => !matches!(cache.current().await, Tokens::Unreadable),
        }
    }

    /// Runs the rest of a request if its caller may make it.
    pub(crate) async fn guard(
        &self,
        access: Access,
        mut request: Request,
        next: Next,
    ) -> Result<Response> {
        let Self::Network(cache) = self else {
            request.extensions_mut().insert(Caller::local(Actor::default()));
            return Ok(next.run(request).await);
        };
        if access == Access::Private && request.uri().path() != "/openapi.json" {
            return authenticate(cache, request, next).await;
        }
        if let Err(refusal) = origin::check(&request, true)
            && matches!(cache.current().await, Tokens::None)
        {
            return Err(refusal);
        }
        Ok(next.run(request).await)
    }
}

async fn authenticate(
    cache: &Arc<TokenCache>,
    mut request: Request,
    next: Next,
) -> Result<Response> {
    // The check below then covers this frame, which for most requests is the whole body.
    let first_frame = arrived_frame(&mut request);
    let (caller, fingerprint) = match cache.current().await {
        Tokens::None => {
            origin::check(&request, false)?;
            (Caller::trusted(Actor::new("anonymous").unwrap_or_default()), None)
        }
        Tokens::Listed(tokens) => {
            let fingerprint = bearer_fingerprint(request.headers())?;
            let Some(token) = find_token(&tokens, fingerprint) else {
                return Err(Problem::new(Code::Unauthorized, "the token is unknown or revoked"));
            };
            (token.caller(), Some(fingerprint))
        }
        Tokens::Unreadable => {
            let detail = "the server cannot read its tokens; its log has the cause";
            let problem = Problem::new(ErrorCode::Io, detail);
            return Err(problem.with_status(StatusCode::SERVICE_UNAVAILABLE));
        }
    };
    request.extensions_mut().insert(caller);
    let credential = Credential { cache: Arc::clone(cache), fingerprint };
    let response = next.run(request.map(|body| revocable(first_frame, body, &credential))).await;
    let is_streamed = response.body().size_hint().exact().is_none();
    Ok(if is_streamed { response.map(|body| revocable(None, body, &credential)) } else { response })
}

fn bearer_fingerprint(headers: &HeaderMap) -> Result<Fingerprint> {
    let value = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    match value.and_then(|value| value.split_once(' ')) {
        Some((scheme, secret)) if scheme.eq_ignore_ascii_case("bearer") => {
            Ok(Fingerprint::of(secret.trim().as_bytes()))
        }
        _ => Err(Problem::new(Code::Unauthorized, "this server needs a bearer token")),
    }
}
