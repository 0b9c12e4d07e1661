//! A watch or a batch outlasts the check at its start, so its body is checked as it flows.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use axum::body::{Body, Bytes, HttpBody};
use hyper::body::{Frame, SizeHint};
use tokio::time::{Interval, MissedTickBehavior};

use super::Pass;

const LOOK_EVERY: Duration = Duration::from_secs(1);

/// Fails as soon as the pass is void. A clean end could be mistaken for the whole answer.
pub(super) fn revocable(body: Body, pass: Pass) -> Body {
    if body.is_end_stream() { body } else { Body::new(Revocable { body, pass, looks: None }) }
}

struct Revocable {
    body: Body,
    pass: Pass,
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
        let polled = Pin::new(&mut self.body).poll_frame(context);
        // After the poll, so that nothing made since the revocation gets through.
        if !matches!(polled, Poll::Ready(None)) && !self.pass.is_valid() {
            let cause = io::Error::new(io::ErrorKind::PermissionDenied, "access was revoked");
            return Poll::Ready(Some(Err(axum::Error::new(cause))));
        }
        if polled.is_pending() {
            let looks = self.looks.get_or_insert_with(|| {
                let mut looks = tokio::time::interval(LOOK_EVERY);
                looks.set_missed_tick_behavior(MissedTickBehavior::Delay);
                looks
            });
            while looks.poll_tick(context).is_ready() {}
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
