//! The line of requests in front of the sequencer.
//!
//! Submitting never blocks and never reorders. As many requests as fit the queue's capacity, in number
//! and in bytes, are queued: they run whatever their caller does. Those behind them are kept only while
//! their caller holds on, so requests that nobody waits for cannot pile up.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use futures_channel::oneshot;
use parking_lot::{Condvar, Mutex};
use streambook_model::{Accepted, Error, Request, Result, StepError};

use super::{GROUP_BYTES_MAX, GROUP_REQUESTS_MAX};

pub(crate) type Outcome = Result<Accepted, StepError>;
pub(crate) type Responder = oneshot::Sender<Outcome>;

/// A request's place in the line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(u64);

pub(crate) struct Submission {
    ticket: Ticket,
    /// Roughly the memory of its request, which is measured only if it has to wait in line.
    bytes: usize,
    pub(crate) request: Request,
    pub(crate) responder: Responder,
    pub(super) submitted_at: Instant,
    /// Whether another member of a cluster sent it, and will follow it up.
    pub(crate) is_forwarded: bool,
}

impl Submission {
    pub(super) fn unqueued(request: Request, responder: Responder) -> Self {
        let (ticket, submitted_at) = (Ticket::default(), Instant::now());
        Self { ticket, bytes: 0, request, responder, submitted_at, is_forwarded: false }
    }
}

#[derive(Default)]
struct Line {
    waiting: VecDeque<Submission>,
    /// How many at the front of `waiting` are queued, and the bytes of those.
    queued: usize,
    queued_bytes: usize,
    capacity: usize,
    capacity_bytes: usize,
    last_ticket: Ticket,
    /// What a request gets once nothing more is admitted.
    refusal: Option<Error>,
}

impl Line {
    /// An empty queue has room for a request of any size.
    fn has_room_for(&self, bytes: usize) -> bool {
        self.queued == 0
            || (self.queued < self.capacity && self.queued_bytes + bytes <= self.capacity_bytes)
    }

    /// Queues the requests that are next in line, as far as there is room.
    fn fill(&mut self) {
        while let Some(next) = self.waiting.get(self.queued)
            && self.has_room_for(next.bytes)
        {
            self.queued_bytes += next.bytes;
            self.queued += 1;
        }
    }

    fn pop(&mut self) -> Option<Submission> {
        let first = self.waiting.pop_front()?;
        self.queued -= 1;
        self.queued_bytes -= first.bytes;
        self.fill();
        Some(first)
    }
}

pub(crate) struct Queue {
    line: Mutex<Line>,
    stirred: Condvar,
}

impl Queue {
    pub(super) fn new(capacity: usize, capacity_bytes: usize) -> Self {
        let line = Line { capacity, capacity_bytes, ..Line::default() };
        Self { line: Mutex::new(line), stirred: Condvar::new() }
    }

    /// Gives a ticket if the request had to stand behind the queued ones.
    pub(crate) fn push(&self, request: Request, responder: Responder) -> Option<Ticket> {
        let ticket = self.line_up(Submission::unqueued(request, responder));
        self.stirred.notify_one();
        ticket
    }

    /// Wakes the sequencer only at the end, so that it finds them together.
    pub(crate) fn push_forwarded(&self, requests: impl Iterator<Item = (Request, Responder)>) {
        // Their sender may have given up, which nothing here would notice. So they are refused once
        // the queue is full, and at most one message's requests stand behind it.
        let is_full = {
            let line = self.line.lock();
            line.queued < line.waiting.len() || !line.has_room_for(0)
        };
        for (request, responder) in requests {
            if is_full {
                let cause = "the leader's queue is full".to_owned();
                let _ = responder.send(Err(Error::Unavailable(cause).into()));
                continue;
            }
            self.line_up(Submission {
                is_forwarded: true,
                ..Submission::unqueued(request, responder)
            });
        }
        self.stirred.notify_one();
    }

    fn line_up(&self, submission: Submission) -> Option<Ticket> {
        let bytes = submission.request.bytes();
        let mut line = self.line.lock();
        if let Some(refusal) = line.refusal.clone() {
            drop(line);
            let _ = submission.responder.send(Err(refusal.into()));
            return None;
        }
        line.last_ticket.0 += 1;
        let ticket = line.last_ticket;
        line.waiting.push_back(Submission { ticket, bytes, ..submission });
        line.fill();
        (line.queued < line.waiting.len()).then_some(ticket)
    }

    /// Takes a request out of the line, unless it has moved up among the queued ones.
    pub(crate) fn abandon(&self, ticket: Ticket) {
        let mut line = self.line.lock();
        let place = line.waiting.binary_search_by_key(&ticket, |submission| submission.ticket);
        if let Some(place) = place.ok().filter(|&place| place >= line.queued) {
            line.waiting.remove(place);
            line.fill();
        }
    }

    /// Admits nothing more. What is already in line still runs.
    pub(crate) fn shut(&self, refusal: Error) {
        self.line.lock().refusal.get_or_insert(refusal);
        self.stirred.notify_all();
    }

    /// Whether a request could go ahead at once without overtaking another.
    pub(super) fn is_clear(&self) -> bool {
        let line = self.line.lock();
        line.waiting.is_empty() && line.refusal.is_none()
    }

    /// Waits for a request, or for `timeout`. False means that none will ever come.
    pub(crate) fn wait(&self, timeout: Duration) -> bool {
        let mut line = self.line.lock();
        if line.waiting.is_empty() && line.refusal.is_none() {
            self.stirred.wait_for(&mut line, timeout);
        }
        !line.waiting.is_empty() || line.refusal.is_none()
    }

    pub(crate) fn take(&self, most: usize) -> VecDeque<Submission> {
        let mut line = self.line.lock();
        std::iter::from_fn(|| line.pop()).take(most).collect()
    }

    /// Takes about as many requests as one group has room for, and one at least if any is waiting.
    pub(crate) fn take_group(&self) -> VecDeque<Submission> {
        let (mut line, mut group, mut bytes) = (self.line.lock(), VecDeque::new(), 0);
        while group.len() < GROUP_REQUESTS_MAX
            && bytes < GROUP_BYTES_MAX
            && let Some(submission) = line.pop()
        {
            bytes += submission.bytes;
            group.push_back(submission);
        }
        group
    }

    pub(super) fn pop(&self) -> Option<Submission> {
        self.line.lock().pop()
    }
}
