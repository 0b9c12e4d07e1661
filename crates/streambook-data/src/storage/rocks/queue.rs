//! The writes that wait for the committer, in the order of their submission.
//!
//! Submitting never blocks, and no write ever waits for an earlier one to be polled.

use std::sync::Arc;

use bytes::Bytes;
use futures_channel::oneshot;
use streambook_model::{Error, Result, UnixMs};
use streambook_sync::{Capacity, SubmitQueue, Ticket};

use crate::{
    entry::{EntryHeader, NewEntry, Offset},
    storage::{CALL_OVERHEAD_BYTES, LogKey, Trim},
};

/// Only bytes are bounded, because each job counts a fixed overhead.
pub(super) const QUEUE_MAX: Capacity = Capacity { items: usize::MAX, bytes: 64 * 1024 * 1024 };
pub(super) const GROUP_MAX: Capacity = Capacity { items: usize::MAX, bytes: 16 * 1024 * 1024 };

pub(super) type Queue = SubmitQueue<Job>;

pub(super) enum Change {
    Append(NewEntry, UnixMs),
    Trim(Trim),
    Fence,
    Delete,
    Cursor(String, Option<Bytes>),
}

/// What a reply needs to know of a log, as it is just after a change.
#[derive(Clone, Copy)]
pub(super) struct LogBounds {
    pub last: Option<EntryHeader>,
    pub trim_mark: Offset,
}

pub(super) type Reply = oneshot::Sender<Result<LogBounds>>;

pub(super) struct Job {
    pub log: LogKey,
    pub change: Change,
    pub reply: Reply,
}

impl Job {
    fn bytes(&self) -> usize {
        CALL_OVERHEAD_BYTES
            + match &self.change {
                Change::Append(entry, _) => entry.bytes(),
                Change::Cursor(_, bytes) => bytes.as_ref().map_or(0, Bytes::len),
                Change::Trim(_) | Change::Fence | Change::Delete => 0,
            }
    }
}

/// Queues a change at once. Dropping the future withdraws it, for as long as it is overflow.
pub(super) fn submit(
    queue: &Arc<Queue>,
    log: LogKey,
    change: Change,
) -> impl Future<Output = Result<LogBounds>> + use<> {
    let (reply, outcome) = oneshot::channel();
    let job = Job { log, change, reply };
    let bytes = job.bytes();
    let pushed = match queue.push(job, bytes) {
        Ok(ticket) => Ok(ticket.map(|ticket| Overflow { queue: Arc::clone(queue), ticket })),
        Err((_, refusal)) => Err(refusal),
    };
    async move {
        let _overflow = pushed?;
        outcome.await.map_err(|_| lost_reply())?
    }
}

/// Dropping this withdraws a job that found the queue full, unless it has been admitted since.
struct Overflow {
    queue: Arc<Queue>,
    ticket: Ticket,
}

impl Drop for Overflow {
    fn drop(&mut self) {
        self.queue.withdraw(self.ticket);
    }
}

pub(super) fn lost_reply() -> Error {
    Error::OutcomeUnknown("the thread that writes the partition logs stopped".to_owned())
}
