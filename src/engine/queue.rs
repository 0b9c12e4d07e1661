//! The line of requests in front of the sequencer.
//!
//! Submitting never blocks and never reorders. The first `capacity` requests are queued: they run
//! whatever their caller does. Those behind them are kept only while their caller holds on, so
//! requests that nobody waits for cannot pile up.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use futures_channel::oneshot;
use parking_lot::{Condvar, Mutex};
use streambook_model::{Accepted, Error, Request, Result};

pub(crate) type Responder = oneshot::Sender<Result<Accepted>>;

/// A request's place in the line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(u64);

pub(crate) struct Submission {
    ticket: Ticket,
    pub(crate) request: Request,
    pub(crate) responder: Responder,
    pub(super) submitted_at: Instant,
    /// Whether another member of a cluster sent it, and will follow it up.
    pub(crate) is_forwarded: bool,
}

impl Submission {
    pub(super) fn unqueued(request: Request, responder: Responder) -> Self {
        let (ticket, submitted_at) = (Ticket::default(), Instant::now());
        Self { ticket, request, responder, submitted_at, is_forwarded: false }
    }
}

#[derive(Default)]
struct Line {
    waiting: VecDeque<Submission>,
    last_ticket: Ticket,
    /// What a request gets once nothing more is admitted.
    refusal: Option<Error>,
}

pub(crate) struct Queue {
    line: Mutex<Line>,
    stirred: Condvar,
    capacity: usize,
}

impl Queue {
    pub(super) fn new(capacity: usize) -> Self {
        Self { line: Mutex::default(), stirred: Condvar::new(), capacity }
    }

    /// Gives a ticket if the request had to stand behind the queued ones.
    pub(crate) fn push(&self, request: Request, responder: Responder) -> Option<Ticket> {
        let ticket = self.line_up(Submission::unqueued(request, responder));
        self.stirred.notify_one();
        ticket
    }

    /// Wakes the sequencer only at the end, so that it finds them together.
    pub(crate) fn push_forwarded(&self, requests: impl Iterator<Item = (Request, Responder)>) {
        // Their sender may have given up, which nothing here would notice, so none stands waiting.
        let is_full = self.line.lock().waiting.len() >= self.capacity;
        for (request, responder) in requests {
            if is_full {
                let cause = "the leader's queue is full".to_owned();
                let _ = responder.send(Err(Error::Unavailable(cause)));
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
        let mut line = self.line.lock();
        if let Some(refusal) = line.refusal.clone() {
            drop(line);
            let _ = submission.responder.send(Err(refusal));
            return None;
        }
        line.last_ticket.0 += 1;
        let ticket = line.last_ticket;
        line.waiting.push_back(Submission { ticket, ..submission });
        (line.waiting.len() > self.capacity).then_some(ticket)
    }

    /// Takes a request out of the line, unless it has moved up among the queued ones.
    pub(crate) fn abandon(&self, ticket: Ticket) {
        let mut line = self.line.lock();
        let place = line.waiting.binary_search_by_key(&ticket, |submission| submission.ticket);
        if let Some(place) = place.ok().filter(|&place| place >= self.capacity) {
            line.waiting.remove(place);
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
        let count = line.waiting.len().min(most);
        line.waiting.drain(..count).collect()
    }

    pub(super) fn pop(&self) -> Option<Submission> {
        self.line.lock().waiting.pop_front()
    }
}
