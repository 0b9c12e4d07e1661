//! Checks a secret against the token file and the log.

use std::sync::Arc;

use axum::http::StatusCode;
use streambook::{Clock, Error, ErrorCode, Store, SystemClock, TokenHash, TokenRecord};
use streambook_operations::{
    caller::{Caller, Scope},
    problem::{Code, Problem, Result},
};

use super::{
    cache::{TokenCache, Tokens},
    log::TokenLog,
};
use crate::{api::freshness::Freshness, options::Options};

pub(crate) struct Verifier {
    pub(super) file: Arc<TokenCache>,
    pub(super) log: Arc<TokenLog>,
    token_required: bool,
}

/// Who a request that is let in is from.
pub(super) enum Identity {
    /// Nobody needs a token, because there has never been one.
    Anonymous,
    Bearer(Caller),
}

impl Verifier {
    pub(super) fn new(store: &Store, options: &Options) -> Self {
        Self {
            file: Arc::new(TokenCache::new(options.tokens.clone())),
            log: TokenLog::new(store),
            token_required: options.token_required,
        }
    }

    /// Judges the hash of a request's secret by what this store has applied.
    pub(super) async fn check_locally(&self, hash: Option<TokenHash>) -> Result<Identity> {
        self.judge(&self.file.current().await, hash).await
    }

    /// Like [`check_locally`](Self::check_locally), but a member of a cluster first catches up where a
    /// stale verdict would be wrong. Also returns whether it passed a read barrier for that.
    pub(super) async fn check(
        &self,
        hash: Option<TokenHash>,
        freshness: Freshness,
    ) -> Result<(Identity, bool)> {
        let file = self.file.current().await;
        let verdict = self.judge(&file, hash).await;
        let may_be_stale = self.log.is_member()
            && match &verdict {
                Ok(Identity::Anonymous) if !self.log.has_caught_up() => true,
                Ok(_) => self.log.needs_barrier(freshness),
                // The token may be new. A server that needs tokens never stops needing them.
                Err(refusal) => hash.is_some() && refusal.code == Code::Unauthorized,
            };
        if !may_be_stale {
            return Ok((verdict?, false));
        }
        let Err(error) = self.log.pass_barrier().await else {
            return Ok((self.judge(&file, hash).await?, true));
        };
        match (verdict, freshness, self.log.writes_stopped()) {
            // A stranger is not told the cause.
            (Err(_), ..) => {
                let cause = "this member cannot catch up, to see whether the token is new";
                Err(Error::Unavailable(cause.to_owned()).into())
            }
            // A member that has stopped will never catch up, and must be able to report why.
            (Ok(identity), Freshness::Local, Some(_)) => Ok((identity, false)),
            (_, Freshness::Write | Freshness::Stream, Some(cause)) => {
                Err(Error::WritesStopped(cause).into())
            }
            // Clients take this, unlike `lagging`, as a reason to try another member.
            (_, Freshness::Local | Freshness::Write | Freshness::Stream, _)
                if matches!(error, Error::Lagging { .. }) =>
            {
                Err(Error::Unavailable(error.to_string()).into())
            }
            _ => Err(error.into()),
        }
    }

    async fn judge(&self, file: &Tokens, hash: Option<TokenHash>) -> Result<Identity> {
        let logged = self.log.current().await?;
        let in_file = match file {
            Tokens::None if !logged.is_in_use && !self.token_required => {
                return Ok(Identity::Anonymous);
            }
            Tokens::None => &[][..],
            Tokens::Listed(tokens) => tokens,
            Tokens::Unreadable => {
                let detail = "the server cannot read its tokens; its log has the cause";
                let problem = Problem::new(ErrorCode::Io, detail);
                return Err(problem.with_status(StatusCode::SERVICE_UNAVAILABLE));
            }
        };
        let Some(hash) = hash else {
            return Err(Problem::new(Code::Unauthorized, "this server needs a bearer token"));
        };
        // Each expiry is judged by the clock that set it.
        let (store_now, system_now) = (self.log.now(), SystemClock.now());
        let mut token = logged.records.iter().find(|it| it.accepts(hash, store_now));
        if token.is_none() && !logged.revoked_in_files.contains(&hash) {
            token = in_file.iter().find(|it| it.accepts(hash, system_now));
        }
        let unknown = || Problem::new(Code::Unauthorized, "the token is unknown or revoked");
        token.map(bearer_of).ok_or_else(unknown)
    }
}

fn bearer_of(token: &TokenRecord) -> Identity {
    let scope = token.tenant.clone().map_or(Scope::Operator, Scope::Tenant);
    Identity::Bearer(Caller::new(token.name.clone(), scope, token.grant))
}
