//! Forwards a follower's requests to the leader, and answers each caller once this member's own
//! reads show the result.

use std::{
    collections::VecDeque,
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use crossbeam_channel::{Receiver, Sender};
use streambook_model::{
    Accepted, Error, Request, Result,
    internal::{check_limit, wire},
    limits,
};

use super::{Replication, Replicator, unavailable};
use crate::{
    pipeline::{
        group::GROUP_MAX,
        submission::{FollowUp, Outcome, Responder, Submission, respond},
    },
    state::closed,
};

/// A request can be several times the size of its entry, which stores only once what its
/// observations have in common.
const FORWARDED_REQUEST_BYTES_MAX: usize = 3 * limits::ENTRY_BYTES_MAX;
/// This many forwarded groups may wait for their entries to arrive here.
const UNANSWERED_GROUPS_MAX: usize = 16;
/// Nothing more is forwarded while a group with larger outcomes waits. That bounds the memory of all.
const UNANSWERED_GROUP_BYTES_MAX: usize = GROUP_MAX.bytes / UNANSWERED_GROUPS_MAX;

/// Sends requests to the leader, on the sequencer's thread.
pub(crate) struct Forwarder {
    replication: Arc<Replication>,
    unanswered: Sender<UnansweredGroup>,
    large_group_answered: Receiver<()>,
}

/// Answers forwarded requests once their entries have arrived here. It has a thread of its own, so
/// that the next group is forwarded meanwhile.
pub(crate) struct ForwardedAnswers {
    replication: Arc<Replication>,
    unanswered: Receiver<UnansweredGroup>,
    large_group_answered: Sender<()>,
}

/// Requests that the leader has decided.
struct UnansweredGroup {
    requests: Vec<Unanswered>,
    deadline: Instant,
    /// The forwarder waits until a large group has been answered.
    is_large: bool,
}

struct Unanswered {
    outcome: Outcome,
    follow_up: Option<Box<dyn FollowUp>>,
    responder: Responder,
}

impl Forwarder {
    pub(crate) fn new(replication: &Arc<Replication>) -> (Self, ForwardedAnswers) {
        let (sender, receiver) = crossbeam_channel::bounded(UNANSWERED_GROUPS_MAX);
        let (answered_sender, answered_receiver) = crossbeam_channel::bounded(1);
        let forwarder = Self {
            replication: Arc::clone(replication),
            unanswered: sender,
            large_group_answered: answered_receiver,
        };
        let answers = ForwardedAnswers {
            replication: Arc::clone(replication),
            unanswered: receiver,
            large_group_answered: answered_sender,
        };
        (forwarder, answers)
    }

    /// Forwards one message of requests from the front of `batch`. Those that the leader did not
    /// write for a reason of its own stay in `batch`, to be tried again.
    pub(super) fn forward(
        &self,
        replicator: &dyn Replicator,
        batch: &mut VecDeque<Submission>,
    ) -> Result<()> {
        refuse_forwarded(batch);
        if batch.is_empty() {
            return Ok(());
        }
        let (message, count) = encode_front(batch);
        if let Err(too_large) =
            check_limit("bytes in one request", message.len(), FORWARDED_REQUEST_BYTES_MAX)
        {
            for submission in batch.drain(..count) {
                submission.refuse(too_large.clone());
            }
            return Ok(());
        }

        // However long it took to find the leader, the call gets its full time.
        let deadline = self.replication.deadline();
        let answer = replicator.forward(message, deadline);
        let (mut outcomes, bytes) = match answer.and_then(|answer| decode_outcomes(&answer, count))
        {
            Ok(decoded) => decoded,
            Err(Error::OutcomeUnknown(cause)) => {
                for submission in batch.drain(..count) {
                    submission.refuse(Error::OutcomeUnknown(cause.clone()));
                }
                return if Instant::now() < deadline { Ok(()) } else { Err(unavailable(cause)) };
            }
            Err(fault) => return Err(fault),
        };

        // Only the requests at the end are tried again, so that none overtakes another.
        while let Some(Err(last)) = outcomes.last()
            && is_leader_fault(&last.error)
        {
            outcomes.pop();
        }
        let mut requests = Vec::with_capacity(outcomes.len());
        for (submission, outcome) in batch.drain(..outcomes.len()).zip(outcomes) {
            let outcome = match outcome {
                Err(refusal) if is_leader_fault(&refusal.error) => Err(unavailable(refusal).into()),
                outcome => outcome,
            };
            let follow_up = self.replication.pipeline.follow_up_of(&submission.request);
            requests.push(Unanswered { outcome, follow_up, responder: submission.responder });
        }
        self.answer_later(requests, bytes)
    }

    /// Answers requests without steps, once every forwarded group before them has been answered.
    pub(super) fn answer_empty_requests(&self, batch: &mut VecDeque<Submission>) -> Result<()> {
        let outcome = self.replication.pipeline.dry_run(Request::default());
        let mut requests = Vec::with_capacity(batch.len());
        for Submission { responder, .. } in batch.drain(..) {
            requests.push(Unanswered { outcome: outcome.clone(), follow_up: None, responder });
        }
        self.answer_later(requests, 0)
    }

    fn answer_later(&self, requests: Vec<Unanswered>, bytes: usize) -> Result<()> {
        let is_large = bytes > UNANSWERED_GROUP_BYTES_MAX;
        let group = UnansweredGroup { requests, deadline: self.replication.deadline(), is_large };
        self.unanswered.send(group).map_err(|_| closed())?;
        if is_large {
            self.large_group_answered.recv().map_err(|_| closed())?;
        }
        Ok(())
    }
}

impl ForwardedAnswers {
    /// Runs until the forwarder is dropped.
    pub(crate) fn run(self) {
        for group in &self.unanswered {
            self.catch_up_with(&group);
            for Unanswered { outcome, follow_up, responder } in group.requests {
                let outcome = outcome.and_then(|accepted| Ok(self.require_visible(accepted)?));
                // If the follow-up is dropped after an error, the leader's recovery does its work.
                respond(responder, follow_up, outcome);
            }
            if group.is_large {
                let _ = self.large_group_answered.send(());
            }
        }
    }

    /// Failures are ignored here, because each accepted request is checked afterwards.
    fn catch_up_with(&self, group: &UnansweredGroup) {
        let mut last_accepted = None;
        let mut has_refusal = false;
        for request in &group.requests {
            match &request.outcome {
                Ok(accepted) => last_accepted = last_accepted.max(Some(accepted.index)),
                Err(refusal) => has_refusal |= !is_leader_fault(&refusal.error),
            }
        }
        if let Some(index) = last_accepted {
            let timeout = group.deadline.saturating_duration_since(Instant::now());
            let _ = self.replication.state.wait_for(index, timeout);
        }
        // A refusal names no index, and its caller may read from this member to find its cause.
        if has_refusal {
            let _ = self.replication.read_barrier();
        }
    }

    /// A write is acknowledged only by a member whose own reads show it.
    fn require_visible(&self, accepted: Accepted) -> Result<Accepted> {
        let is_visible = || {
            self.replication.require_not_halted()?;
            self.replication.state.wait_for(accepted.index, Duration::ZERO)
        };
        match is_visible() {
            Ok(()) => Ok(accepted),
            Err(cause) => Err(Error::OutcomeUnknown(format!(
                "the leader accepted it, but this member's reads do not show that ({cause})"
            ))),
        }
    }
}

/// Sends back the requests that other members forwarded here. Passing them on could loop for ever.
fn refuse_forwarded(batch: &mut VecDeque<Submission>) {
    for submission in mem::take(batch) {
        if submission.is_forwarded {
            submission.refuse(unavailable("the leader has changed"));
        } else {
            batch.push_back(submission);
        }
    }
}

/// Encodes as many requests from the front of `batch` as fit one message, and returns their number
/// too. The first request is always taken, whatever its size.
fn encode_front(batch: &VecDeque<Submission>) -> (Vec<u8>, usize) {
    let mut message = Vec::new();
    let mut count = 0;
    for submission in batch {
        let length_before = message.len();
        wire::write_request(&submission.request, &mut message);
        if count > 0 && message.len() > GROUP_MAX.bytes {
            message.truncate(length_before);
            break;
        }
        count += 1;
    }
    (message, count)
}

/// Decodes the leader's answer to `count` requests, and returns its size too.
fn decode_outcomes(answer: &[u8], count: usize) -> Result<(Vec<Outcome>, usize)> {
    match wire::read_outcomes(answer) {
        Ok(outcomes) if outcomes.len() == count => Ok((outcomes, answer.len())),
        _ => Err(Error::OutcomeUnknown("the leader's answer is unreadable".into())),
    }
}

/// Returns whether a request was not written for a reason that another leader would not have.
fn is_leader_fault(error: &Error) -> bool {
    matches!(error, Error::Unavailable(_) | Error::Closed(_) | Error::WritesStopped(_))
}
