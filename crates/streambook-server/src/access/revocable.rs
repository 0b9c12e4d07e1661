//! A watch or a batch outlasts the check at its start, so its body is checked as it flows.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use axum::body::{Body, Bytes, HttpBody};
use futures_util::future::BoxFuture;
use hyper::body::{Frame, SizeHint};
use tokio::time::{Instant, Interval, MissedTickBehavior};

use super::Pass;

const LOOK_EVERY: Duration = Duration::from_secs(1);

/// Fails as soon as the pass is void. A clean end could be mistaken for the whole answer.
pub(super) fn revocable(body: Body, pass: Pass) -> Body {
    if body.is_end_stream() {
        return body;
    }
    Body::new(Revocable { body, pass, held: None, check: None, looks: None })
}

struct Revocable {
    body: Body,
    pass: Pass,
    /// Waits for a check that began after it was made, so that nothing made since a revocation
    /// gets through.
    held: Option<Result<Frame<Bytes>, axum::Error>>,
    check: Option<BoxFuture<'static, bool>>,
    /// Wakes a quiet body. Most never wait, and so never start one.
    looks: Option<Interval>,
}

impl HttpBody for Revocable {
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
                match self.held.take() {
                    _ if !is_valid => return Poll::Ready(Some(Err(revoked()))),
                    Some(frame) => return Poll::Ready(Some(frame)),
                    None => {}
                }
            }
            match Pin::new(&mut self.body).poll_frame(context) {
                Poll::Ready(None) => return Poll::Ready(None),
                Poll::Ready(frame) => self.held = frame,
                Poll::Pending => {
                    _ = ready!(self.looks.get_or_insert_with(looks).poll_tick(context))
                }
            }
            self.check = Some(Box::pin(self.pass.clone().still_holds()));
        }
    }

    fn is_end_stream(&self) -> bool {
        self.held.is_none() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        if self.held.is_none() { self.body.size_hint() } else { SizeHint::default() }
    }
}

fn looks() -> Interval {
    let mut looks = tokio::time::interval_at(Instant::now() + LOOK_EVERY, LOOK_EVERY);
    looks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    looks
}

fn revoked() -> axum::Error {
    axum::Error::new(io::Error::new(io::ErrorKind::PermissionDenied, "access was revoked"))
}
