//! The writes that wait for the committer, in the order of their submission.
//!
//! Submitting never blocks. A write that finds the queue full still takes its place in line, but on
//! its caller's account: dropping the call withdraws it. So the memory that outlives callers is
//! bounded, and no write ever waits for an earlier one to be polled.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use bytes::Bytes;
use futures_channel::oneshot;
use parking_lot::{Condvar, Mutex};
use streambook_model::{Error, Result, UnixMs};

use super::closed;
use crate::{EntryHeader, LogKey, NewEntry, Offset, Trim, storage::CALL_OVERHEAD_BYTES};

const QUEUE_BYTES_MAX: usize = 64 * 1024 * 1024;
const GROUP_BYTES_MAX: usize = 16 * 1024 * 1024;

pub(super) enum Change {
    Append(NewEntry, UnixMs),
    Trim(Trim),
    Fence,
    Delete,
    Cursor(String, Option<Bytes>),
}

/// A log just after a change.
#[derive(Clone, Copy)]
pub(super) struct Tip {
    pub last: Option<EntryHeader>,
    pub trim_mark: Offset,
}

pub(super) type Reply = oneshot::Sender<Result<Tip>>;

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

#[derive(Default)]
pub(super) struct Queue {
    line: Mutex<Line>,
    submitted: Condvar,
}

#[derive(Default)]
struct Line {
    jobs: BTreeMap<u64, Job>,
    tickets: u64,
    bytes: usize,
    closed: bool,
}

impl Queue {
    pub fn submit(
        self: &Arc<Self>,
        log: LogKey,
        change: Change,
    ) -> impl Future<Output = Result<Tip>> + use<> {
        let (reply, outcome) = oneshot::channel();
        let admitted = self.enqueue(Job { log, change, reply });
        async move {
            let _overflow = admitted?;
            outcome.await.map_err(|_| lost_reply())?
        }
    }

    fn enqueue(self: &Arc<Self>, job: Job) -> Result<Option<Overflow>> {
        let mut line = self.line.lock();
        if line.closed {
            return Err(closed());
        }
        line.tickets += 1;
        line.bytes += job.bytes();
        let ticket = line.tickets;
        line.jobs.insert(ticket, job);
        let is_full = line.bytes > QUEUE_BYTES_MAX;
        drop(line);
        self.submitted.notify_one();
        Ok(is_full.then(|| Overflow { queue: Arc::clone(self), ticket }))
    }

    /// Waits for jobs until `deadline`, and takes the oldest, if there are any. `None` once the queue
    /// is closed and empty.
    pub fn next_group(&self, deadline: Instant) -> Option<Vec<Job>> {
        let mut line = self.line.lock();
        let is_idle = |line: &mut Line| line.jobs.is_empty() && !line.closed;
        self.submitted.wait_while_until(&mut line, is_idle, deadline);
        let (mut group, mut bytes) = (Vec::new(), 0);
        while bytes < GROUP_BYTES_MAX
            && let Some((_, job)) = line.jobs.pop_first()
        {
            bytes += job.bytes();
            group.push(job);
        }
        line.bytes -= bytes;
        (!group.is_empty() || !line.closed).then_some(group)
    }

    pub fn close(&self) {
        self.line.lock().closed = true;
        self.submitted.notify_one();
    }
}

/// Withdraws a job that found the queue full, unless the committer has taken it.
struct Overflow {
    queue: Arc<Queue>,
    ticket: u64,
}

impl Drop for Overflow {
    fn drop(&mut self) {
        let mut line = self.queue.line.lock();
        if let Some(job) = line.jobs.remove(&self.ticket) {
            line.bytes -= job.bytes();
        }
    }
}

pub(super) fn lost_reply() -> Error {
    Error::OutcomeUnknown("the thread that writes the partition logs stopped".to_owned())
}
