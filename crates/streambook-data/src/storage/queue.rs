//! The writes that wait for a storage's one writing thread, in the order of their submission.
//!
//! Submitting never blocks, and no write ever waits for an earlier one to be polled.

use std::sync::Arc;

use futures_channel::oneshot;
use streambook_model::{Error, Result};
use streambook_sync::{Capacity, SubmitQueue, Ticket};

use super::{
    LogKey,
    change::{Change, Changed},
};

/// Only bytes are bounded, because each job counts a fixed overhead.
pub const QUEUE_MAX: Capacity = Capacity { items: usize::MAX, bytes: 64 * 1024 * 1024 };
/// The jobs that are written, or forwarded, together.
pub const GROUP_MAX: Capacity = Capacity { items: usize::MAX, bytes: 16 * 1024 * 1024 };

/// A queue of jobs that are answered with a `T`.
pub type Queue<T = Changed> = SubmitQueue<Job<T>>;

/// Where the outcome of a job goes. Dropping it tells the caller that the outcome is unknown.
pub type Reply<T = Changed> = oneshot::Sender<Result<T>>;

/// A change of a log, and the caller who waits for it.
pub type Job<T = Changed> = ((LogKey, Change), Reply<T>);

/// Queues a change at once. Dropping the future withdraws it, for as long as it is overflow.
pub fn submit<T>(
    queue: &Arc<Queue<T>>,
    log: LogKey,
    change: Change,
) -> impl Future<Output = Result<T>> + use<T> {
    let (reply, outcome) = oneshot::channel();
    let bytes = change.bytes();
    let pushed = match queue.push(((log, change), reply), bytes) {
        Ok(ticket) => Ok(ticket.map(|ticket| Overflow { queue: Arc::clone(queue), ticket })),
        Err((_, refusal)) => Err(refusal),
    };
    let stopped = "the thread that writes the partition logs stopped";
    async move {
        let _overflow = pushed?;
        outcome.await.map_err(|_| Error::OutcomeUnknown(stopped.to_owned()))?
    }
}

/// Gives every caller the same error.
pub fn fail_all<T>(replies: impl IntoIterator<Item = Reply<T>>, error: &Error) {
    for reply in replies {
        let _ = reply.send(Err(error.clone()));
    }
}

/// The refusal of a queue that is closed.
pub fn closed() -> Error {
    Error::Closed("the log storage".into())
}

/// Closes and empties a queue when it is dropped, so that nobody waits for a thread that has panicked.
#[derive(Debug)]
pub struct CloseOnExit<'a, T>(pub &'a Queue<T>);

impl<T> Drop for CloseOnExit<'_, T> {
    fn drop(&mut self) {
        self.0.close(closed());
        drop(self.0.take_all());
    }
}

/// Dropping this withdraws a job that found the queue full, unless it has been admitted since.
struct Overflow<T> {
    queue: Arc<Queue<T>>,
    ticket: Ticket,
}

impl<T> Drop for Overflow<T> {
    fn drop(&mut self) {
        self.queue.withdraw(self.ticket);
    }
}
