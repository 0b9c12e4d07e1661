//! A request on its way through the pipeline, and the hook that can add work to it.

use std::time::Instant;

use futures_channel::oneshot;
use streambook_model::{Accepted, Request, StepError};

pub(crate) type Outcome = Result<Accepted, StepError>;
/// The channel on which a caller waits for its outcome.
pub(crate) type Responder = oneshot::Sender<Outcome>;

pub(crate) struct Submission {
    pub(crate) request: Request,
    pub(crate) responder: Responder,
    pub(super) submitted_at: Instant,
    /// Another member of the cluster sent this request, and runs its follow-up itself.
    pub(crate) is_forwarded: bool,
}

impl Submission {
    pub(crate) fn new(request: Request, responder: Responder) -> Self {
        Self { request, responder, submitted_at: Instant::now(), is_forwarded: false }
    }

    pub(crate) fn refuse(self, error: impl Into<StepError>) {
        respond(self.responder, None, Err(error.into()));
    }
}

/// Lets a higher layer do work between a request's commit and its answer. Upkeep implements it.
pub(crate) trait CommitHook: Send + Sync {
    /// Returns the work that `request` will need once it is committed, if it needs any. The pipeline
    /// calls this before it decides the request.
    fn prepare(&self, request: &Request) -> Option<Box<dyn FollowUp>>;
}

/// The work that one request needs after its commit. It is dropped if the request fails.
pub(crate) trait FollowUp: Send {
    /// Starts the work without blocking, and answers the caller when it is done.
    fn start(self: Box<Self>, accepted: Accepted, responder: Responder);
}

/// Answers a caller, or leaves that to the follow-up of a request that was accepted.
pub(crate) fn respond(
    responder: Responder,
    follow_up: Option<Box<dyn FollowUp>>,
    outcome: Outcome,
) {
    match (outcome, follow_up) {
        (Ok(accepted), Some(follow_up)) => follow_up.start(accepted, responder),
        (outcome, follow_up) => {
            // The follow-up claims its streams. A caller who starts recovery next must find them free.
            drop(follow_up);
            // A caller who has stopped waiting needs no answer.
            let _ = responder.send(outcome);
        }
    }
}
