//! A write that has been sent, and its result.

use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use futures_channel::oneshot;
use futures_lite::{
    FutureExt,
    future::{block_on, poll_fn},
};
use streambook_model::{Accepted, Error, LogIndex, Place, Result, StepError, Warning};
use streambook_sync::Ticket;

use super::reply::Extract;
use crate::pipeline::{Pipeline, submission::Outcome};

/// A write that is on its way. Await it under any runtime, or [`wait`](Self::wait) for it.
///
/// Writes commit in the order in which they were submitted. Dropping this does not cancel a queued
/// write. But a write that found the queue [full](crate::Options::queue_capacity) only waits behind
/// it, and is withdrawn if this is dropped before there is room.
#[must_use = "only the result says whether the write happened"]
pub struct Pending<T> {
    pub(super) outcome: oneshot::Receiver<Outcome>,
    pub(super) extract: Extract<T>,
    /// This is set if the write found the queue full, so that dropping this can withdraw it.
    pub(super) overflow: Option<(Arc<Pipeline>, Ticket)>,
}

/// The result of a write that is durable.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Committed<T> {
    /// What the command returned.
    pub value: T,
    /// The entry that made it so or, if nothing had to change, the head at that time.
    pub index: LogIndex,
    /// What was accepted but looks wrong.
    pub warnings: Vec<Warning>,
}

impl<T> Committed<T> {
    /// Logs the steps that changed nothing, since the value alone would not tell its caller of them.
    pub(super) fn into_value(self) -> T {
        for warning in &self.warnings {
            if matches!(warning, Warning::StepChangedNothing { .. }) {
                tracing::warn!(index = %self.index, "in an atomic write, {warning}");
            }
        }
        self.value
    }
}

impl<T> Pending<T> {
    /// Blocks until the write is durable or refused.
    ///
    /// # Errors
    /// As [`Mutation::run`](super::Mutation::run).
    pub fn wait(self) -> Result<Committed<T>> {
        block_on(self)
    }

    /// As [`wait`](Self::wait), with an error that also says which step of an
    /// [atomic](crate::Catalog::atomically) write it belongs to.
    ///
    /// # Errors
    /// As [`Mutation::run`](super::Mutation::run).
    pub fn wait_detailed(self) -> Result<Committed<T>, StepError> {
        block_on(self.detailed())
    }

    /// [`wait_detailed`](Self::wait_detailed), to await.
    ///
    /// # Errors
    /// As [`Mutation::run`](super::Mutation::run).
    pub async fn detailed(mut self) -> Result<Committed<T>, StepError> {
        poll_fn(|context| self.poll_detailed(context)).await
    }

    fn poll_detailed(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<Result<Committed<T>, StepError>> {
        let outcome = ready!(self.outcome.poll(context));
        self.overflow = None;
        let Ok(outcome) = outcome else {
            let cause = "the store stopped before the write was finished".to_owned();
            return Poll::Ready(Err(Error::OutcomeUnknown(cause).into()));
        };
        let Accepted { index, replies, warnings, .. } = outcome?;
        let value = (self.extract)(replies).ok_or_else(|| {
            Error::damaged(Place::Entry(index), "its reply does not fit its command")
        })?;
        Poll::Ready(Ok(Committed { value, index, warnings }))
    }
}

impl<T> Future for Pending<T> {
    type Output = Result<Committed<T>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.poll_detailed(context).map_err(|refusal| {
            // Callers match on the error's variant, and most variants have no room for the step.
            if refusal.step.is_some() {
                tracing::warn!("an atomic write was refused at {refusal}");
            }
            refusal.into_error()
        })
    }
}

impl<T> Drop for Pending<T> {
    fn drop(&mut self) {
        if let Some((pipeline, ticket)) = self.overflow.take() {
            pipeline.queue().withdraw(ticket);
        }
    }
}

impl<T> fmt::Debug for Pending<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").finish_non_exhaustive()
    }
}
