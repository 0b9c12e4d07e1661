//! Checks a token again while a body streams, because a watch or a batch outlasts the first check.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use axum::{
    body::{Body, Bytes, HttpBody},
    extract::Request,
    http::header,
};
use futures_util::{FutureExt, future::BoxFuture};
use http_body_util::BodyExt;
use hyper::body::{Frame, SizeHint};
use streambook::TokenHash;
use tokio::time::{Instant, Interval, MissedTickBehavior};

use super::verifier::Verifier;

/// How often the credential of an idle body is checked.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// What a request was authenticated with.
#[derive(Clone)]
pub(super) struct Credential {
    pub(super) verifier: Arc<Verifier>,
    /// This is `None` if the server had no tokens at that time.
    pub(super) hash: Option<TokenHash>,
    /// Whether a member of a cluster catches up before it passes a frame on.
    pub(super) needs_barrier: bool,
}

impl Credential {
    /// Fails unless the credential is still valid.
    async fn check_again(self, has_frame: bool) -> Result<(), axum::Error> {
        if self.needs_barrier && has_frame {
            self.verifier.log.pass_barrier().await.map_err(axum::Error::new)?;
        }
        self.verifier.check_locally(self.hash).await.map(drop).map_err(|_| revoked())
    }
}

type FrameResult = Result<Frame<Bytes>, axum::Error>;

/// Takes the first frame of a request's body, if that has already arrived.
pub(super) fn arrived_frame(request: &mut Request) -> Option<FrameResult> {
    // Polling would tell a client that waits for `100 Continue` to send its body.
    if request.body().is_end_stream() || request.headers().contains_key(header::EXPECT) {
        return None;
    }
    request.body_mut().frame().now_or_never()?
}

/// Returns a body that fails as soon as the credential is revoked. It fails rather than ends,
/// because a clean end could be mistaken for the whole answer.
///
/// `checked_frame` comes first. It must have been taken before the credential was last checked.
pub(super) fn revocable(
    checked_frame: Option<FrameResult>,
    body: Body,
    credential: &Credential,
) -> Body {
    if checked_frame.is_none() && body.is_end_stream() {
        return body;
    }
    let credential = credential.clone();
    Body::new(RevocableBody {
        body,
        credential,
        held_frame: checked_frame,
        check: None,
        idle_timer: None,
    })
}

struct RevocableBody {
    body: Body,
    credential: Credential,
    /// A frame is held until a check that began after it has passed, so no frame that was produced
    /// after a revocation gets through.
    held_frame: Option<FrameResult>,
    check: Option<BoxFuture<'static, Result<(), axum::Error>>>,
    /// This starts at the first wait, since most bodies never wait.
    idle_timer: Option<Interval>,
}

impl HttpBody for RevocableBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<FrameResult>> {
        loop {
            if let Some(check) = &mut self.check {
                let verdict = ready!(check.as_mut().poll(context));
                self.check = None;
                if let Err(refusal) = verdict {
                    self.held_frame = None;
                    return Poll::Ready(Some(Err(refusal)));
                }
            }
            if self.held_frame.is_some() || self.body.is_end_stream() {
                return Poll::Ready(self.held_frame.take());
            }
            match Pin::new(&mut self.body).poll_frame(context) {
                Poll::Ready(None) => return Poll::Ready(None),
                Poll::Ready(frame) => self.held_frame = frame,
                Poll::Pending => {
                    ready!(self.idle_timer.get_or_insert_with(idle_timer).poll_tick(context));
                }
            }
            let has_frame = self.held_frame.is_some();
            self.check = Some(Box::pin(self.credential.clone().check_again(has_frame)));
        }
    }

    fn is_end_stream(&self) -> bool {
        self.held_frame.is_none() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let held = self.held_frame.as_ref().and_then(|it| it.as_ref().ok()?.data_ref());
        self.body.size_hint() + SizeHint::with_exact(held.map_or(0, Bytes::len) as u64)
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
