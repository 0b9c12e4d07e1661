//! Checks a token again while a body streams, because a watch or a batch outlasts the first check.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use axum::body::{Body, Bytes, HttpBody};
use futures_util::future::BoxFuture;
use hyper::body::{Frame, SizeHint};
use tokio::time::{Instant, Interval, MissedTickBehavior};

use super::{
    cache::{TokenCache, Tokens, find_token},
    file::Fingerprint,
};

/// How often the credential of an idle body is checked.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// What a request was authenticated with.
#[derive(Clone)]
pub(super) struct Credential {
    pub(super) cache: Arc<TokenCache>,
    /// This is `None` if the server had no tokens at that time.
    pub(super) fingerprint: Option<Fingerprint>,
}

impl Credential {
    /// Returns whether the credential is still valid.
    async fn check_again(self) -> bool {
        match (self.cache.current().await, self.fingerprint) {
            (Tokens::None, None) => true,
            (Tokens::Listed(tokens), Some(fingerprint)) => {
                find_token(&tokens, fingerprint).is_some()
            }
            _ => false,
        }
    }
}

/// Returns a body that fails as soon as the credential is revoked. It fails rather than ends,
/// because a clean end could be mistaken for the whole answer.
pub(super) fn revocable(body: Body, credential: Credential) -> Body {
    if body.is_end_stream() {
        return body;
    }
    Body::new(RevocableBody { body, credential, held_frame: None, check: None, idle_timer: None })
}

struct RevocableBody {
    body: Body,
    credential: Credential,
    /// A frame is held until a check that began after it has passed, so no frame that was produced
    /// after a revocation gets through.
    held_frame: Option<Result<Frame<Bytes>, axum::Error>>,
    check: Option<BoxFuture<'static, bool>>,
    /// This starts at the first wait, since most bodies never wait.
    idle_timer: Option<Interval>,
}

impl HttpBody for RevocableBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        loop {
            if let Some(check) = &mut self.check {
                let is_valid = ready!(check.as_mut().poll(context));
                self.check = None;
                let frame = self.held_frame.take();
                if !is_valid {
                    return Poll::Ready(Some(Err(revoked())));
                }
                if frame.is_some() {
                    return Poll::Ready(frame);
                }
            }
            match Pin::new(&mut self.body).poll_frame(context) {
                Poll::Ready(None) => return Poll::Ready(None),
                Poll::Ready(frame) => self.held_frame = frame,
                Poll::Pending => {
                    ready!(self.idle_timer.get_or_insert_with(idle_timer).poll_tick(context));
                }
            }
            self.check = Some(Box::pin(self.credential.clone().check_again()));
        }
    }

    fn is_end_stream(&self) -> bool {
        self.held_frame.is_none() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        if self.held_frame.is_none() { self.body.size_hint() } else { SizeHint::default() }
    }
}

fn idle_timer() -> Interval {
    let mut timer = tokio::time::interval_at(Instant::now() + CHECK_INTERVAL, CHECK_INTERVAL);
    timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
    timer
}

fn revoked() -> axum::Error {
    axum::Error::new(io::Error::new(io::ErrorKind::PermissionDenied, "access was revoked"))
}
