//! A group of requests that share one commit: deciding them, and answering their callers.

use std::{sync::Arc, time::Instant};

use streambook_log::Record;
use streambook_model::{
    Clock, Format, Position,
    internal::{Draft, KnownFacts, StorageRequirements},
};
use streambook_sync::Capacity;

use super::{
    commit::CommitError,
    leases::LeaseTimers,
    stamp::Seed,
    statistics::CommitStatistics,
    submission::{CommitHook, FollowUp, Outcome, Responder, Submission, respond},
};
use crate::state::{delta::Delta, image::Image};

/// A group ends at either bound, which limits both its memory and how long its first caller waits.
pub(crate) const GROUP_MAX: Capacity = Capacity { items: 4096, bytes: 8 * 1024 * 1024 };

/// Requests that have been decided. Their callers learn nothing until the group is durable.
pub(super) struct Group {
    decided: Vec<Decided>,
    /// The entry that the group follows.
    pub(super) after: Position,
    pub(super) records: Vec<Record>,
    /// The changes that the records make. It is `None` if there are no records.
    pub(super) delta: Option<Arc<Delta>>,
}

struct Decided {
    outcome: Outcome,
    has_entry: bool,
    follow_up: Option<Box<dyn FollowUp>>,
    responder: Responder,
    submitted_at: Instant,
}

/// What the draft of a group knew at its last entry.
pub(super) struct FactsAtEntry {
    /// The facts hold only at this entry, which may not become the head after all.
    at: Position,
    facts: KnownFacts,
}

/// What deciding needs besides an image and the requests.
pub(super) struct Context<'a> {
    pub(super) clock: &'a dyn Clock,
    pub(super) seed: &'a Seed,
    pub(super) requirements: StorageRequirements,
    pub(super) initial_format: Format,
    pub(super) hook: Option<&'a dyn CommitHook>,
    pub(super) lease_timers: &'a LeaseTimers,
}

impl Group {
    /// Decides requests on a private draft over `image`, so that each sees the ones before it.
    ///
    /// `next` is given the number of requests so far. The group ends when it returns `None`, or when
    /// the group is full.
    pub(super) fn decide(
        image: &Image,
        context: &Context<'_>,
        known: Option<FactsAtEntry>,
        mut next: impl FnMut(usize) -> Option<Submission>,
    ) -> (Self, FactsAtEntry) {
        let after = image.head();
        let facts = known.filter(|it| it.at == after).map(|it| it.facts).unwrap_or_default();
        let mut head = after;
        let mut committed_at = image.committed_at();
        let mut decided = Vec::new();
        let mut records = Vec::new();
        let (facts, changes) = image.with_rows(|rows| {
            let mut draft =
                Draft::new(rows, after.index, context.requirements, context.initial_format)
                    .knowing(facts);
            while decided.len() < GROUP_MAX.items && draft.bytes() < GROUP_MAX.bytes {
                let Some(submission) = next(decided.len()) else { break };
                let Submission { mut request, responder, submitted_at, is_forwarded } = submission;
                let follow_up = match context.hook {
                    Some(hook) if !is_forwarded => hook.prepare(&request),
                    _ => None,
                };
                let lease_steps = context.lease_timers.prepare(&mut request);
                let stamp =
                    context.seed.stamp(head.index.next(), committed_at, context.clock.now());
                let (outcome, body) = match draft.propose(request, stamp) {
                    Ok((accepted, body)) => (Ok(accepted), body),
                    Err(refusal) => (Err(refusal), None),
                };
                if let (Some(steps), Ok(accepted)) = (lease_steps, &outcome) {
                    context.lease_timers.update(steps, accepted);
                }
                for lease in draft.take_ended_leases() {
                    context.lease_timers.stop(&lease);
                }
                let has_entry = body.is_some();
                if let Some(body) = body {
                    let record = Record::chained(head, body);
                    head = record.position();
                    committed_at = stamp.committed_at;
                    records.push(record);
                }
                decided.push(Decided { outcome, has_entry, follow_up, responder, submitted_at });
            }
            (draft.take_known(), draft.into_changes())
        });
        let delta = (head != after).then(|| Arc::new(Delta::new(changes, head, committed_at)));
        (Self { decided, after, records, delta }, FactsAtEntry { at: head, facts })
    }

    pub(super) fn request_count(&self) -> usize {
        self.decided.len()
    }

    /// Gives each caller its outcome. The group must be durable and published.
    pub(super) fn answer(self, statistics: &mut CommitStatistics) {
        let written = self.decided.iter().filter(|it| it.has_entry);
        statistics.record_group(written.map(|it| it.submitted_at));
        for Decided { outcome, follow_up, responder, .. } in self.decided {
            respond(responder, follow_up, outcome);
        }
    }

    /// Tells each caller that the commit failed.
    pub(super) fn fail(self, failure: &CommitError) {
        for Decided { has_entry, follow_up, responder, .. } in self.decided {
            let error = if has_entry { failure.with_entry() } else { failure.without_entry() };
            respond(responder, follow_up, Err(error.into()));
        }
    }
}
