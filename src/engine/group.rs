//! A group of requests that share one sync: judging them, and answering them.

use std::{sync::Arc, time::Instant};

use streambook_log::Record;
use streambook_model::{
    Error, MutationId, Position, Request, Result, UnixMs,
    internal::{Draft, Salt, Stamp},
};

use super::{Applied, CommitStatistics, Engine, Outcome, Published, Responder, queue::Submission};
use crate::upkeep::FollowUp;

/// A group ends at either bound, which caps both its memory and how long its first caller waits.
pub(crate) const GROUP_REQUESTS_MAX: usize = 4096;
pub(crate) const GROUP_BYTES_MAX: usize = 8 * 1024 * 1024;

/// Random for each open. The first half makes mutation ids unique; the second, never shown, makes
/// salts unpredictable.
pub(crate) struct Seed([[u8; 32]; 2]);

/// Requests that have been judged, and whose callers hear nothing until the group is durable.
pub(crate) struct Group {
    judged: Vec<Judged>,
    /// The entry that the group was judged after.
    pub(crate) after: Position,
    pub(crate) records: Vec<Record>,
    /// What its entries change, if it has any.
    pub(crate) applied: Option<Arc<Applied>>,
}

struct Judged {
    outcome: Outcome,
    wrote: bool,
    follow_up: Option<FollowUp>,
    responder: Responder,
    submitted_at: Instant,
}

impl Group {
    /// Judges `submissions` against `state`, and takes no more of them than a group has room for.
    pub(crate) fn decide(
        engine: &Arc<Engine>,
        seed: &Seed,
        state: &Published,
        submissions: impl Iterator<Item = Submission>,
    ) -> Self {
        let (after, mut committed_at) = (state.head(), state.committed_at());
        let mut submissions = submissions.take(GROUP_REQUESTS_MAX);
        let (mut judged, mut records, mut head) = (Vec::new(), Vec::new(), after);
        let rows = state.with_sources(|rows| {
            let mut draft = Draft::new(rows, head.index, engine.plane.staging());
            while draft.bytes() < GROUP_BYTES_MAX
                && let Some(Submission { request, responder, submitted_at, is_forwarded, .. }) =
                    submissions.next()
            {
                let follow_up = if is_forwarded { None } else { FollowUp::of(engine, &request) };
                let mut wrote = false;
                let stamp = seed.stamp(head, committed_at, engine.options.clock.now());
                let proposed = draft.propose(request, stamp);
                let outcome = proposed.map(|(accepted, body)| {
                    if let Some(record) = body.map(|body| Record::chained(head, body)) {
                        (head, committed_at, wrote) = (record.position(), stamp.committed_at, true);
                        records.push(record);
                    }
                    accepted
                });
                judged.push(Judged { outcome, wrote, follow_up, responder, submitted_at });
            }
            draft.into_changes()
        });
        let applied = (head != after).then(|| Arc::new(Applied::new(rows, head, committed_at)));
        Self { judged, after, records, applied }
    }

    pub(super) fn is_of_one(&self) -> bool {
        self.judged.len() == 1
    }

    /// Tells each caller its outcome or, if the group did not become durable, why not.
    pub(super) fn answer(self, failure: Option<&Error>, statistics: &mut CommitStatistics) {
        if let Some(fault) = failure {
            return self.fail(fault, &stopped_by(fault));
        }
        let written = self.judged.iter().filter(|it| it.wrote);
        statistics.note_group(written.map(|it| it.submitted_at));
        for Judged { outcome, follow_up, responder, .. } in self.judged {
            match (outcome, follow_up) {
                (Ok(accepted), Some(follow_up)) => follow_up.start(accepted, responder),
                (outcome, follow_up) => {
                    // First, or recovery that the caller starts next would find the stream claimed.
                    drop(follow_up);
                    drop(responder.send(outcome));
                }
            }
        }
    }

    /// Even a refusal may rest on an entry of this group, so it too is replaced, by `unwritten`.
    pub(crate) fn fail(self, fault: &Error, unwritten: &Error) {
        for Judged { wrote, follow_up, responder, .. } in self.judged {
            drop(follow_up);
            drop(responder.send(Err(if wrote { fault } else { unwritten }.clone().into())));
        }
    }
}

impl Seed {
    pub(crate) fn random() -> Result<Self> {
        let mut seed = [[0; 32]; 2];
        getrandom::fill(seed.as_flattened_mut())
            .map_err(|cause| Error::io("get random bytes", cause))?;
        Ok(Self(seed))
    }

    /// For the entry that follows `after`. Commit time never goes backwards, whatever the clock does.
    fn stamp(&self, after: Position, after_committed_at: UnixMs, now: UnixMs) -> Stamp {
        let index = after.index.next().get().to_be_bytes();
        let (mut mutation_id, mut salt) = ([0; 16], [0; 16]);
        mutation_id[..8].copy_from_slice(&self.0[0][..8]);
        mutation_id[8..].copy_from_slice(&index);
        salt.copy_from_slice(&blake3::keyed_hash(&self.0[1], &index).as_bytes()[..16]);
        Stamp {
            now,
            committed_at: now.max(after_committed_at),
            mutation_id: MutationId::from_bytes(mutation_id),
            salt: Salt::from_bytes(salt),
        }
    }
}

impl Engine {
    /// Answers a group that a cluster has committed.
    pub(crate) fn answer(&self, group: Group) {
        group.answer(None, &mut self.answering.lock());
    }

    /// Judges a dry run where there is no sequencer to do it.
    pub(crate) fn rehearse(&self, request: Request) -> Outcome {
        let current = self.published()?;
        let now = self.options.clock.now();
        let stamp = Seed([[0; 32]; 2]).stamp(current.head(), current.committed_at(), now);
        current.with_sources(|rows| {
            let mut draft = Draft::new(rows, current.head().index, self.plane.staging());
            draft.propose(request, stamp).map(|(accepted, _)| accepted)
        })
    }
}

/// What a request hears once `fault` has stopped writes.
pub(super) fn stopped_by(fault: &Error) -> Error {
    Error::WritesStopped(match fault {
        Error::OutcomeUnknown(cause) | Error::WritesStopped(cause) => cause.clone(),
        other => other.to_string(),
    })
}
