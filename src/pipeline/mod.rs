//! The write pipeline: queue, decide, commit, publish, answer.
//!
//! Every write takes this path. A single store and a member of a cluster differ only in the
//! [`Commit`] that they pass to it, and in how they take requests from the queue.

pub(crate) mod commit;
pub(crate) mod group;
pub(crate) mod leases;
pub(crate) mod local;
mod stages;
mod stamp;
pub(crate) mod statistics;
pub(crate) mod submission;
#[cfg(test)]
mod tests;

use std::{
    collections::VecDeque,
    mem,
    sync::{Arc, OnceLock},
    time::Duration,
};

use streambook_model::{
    Clock, Error, Request, Result,
    internal::{Draft, Stamp, StorageRequirements},
};
use streambook_sync::{Capacity, SubmitQueue, Ticket};

use self::{
    commit::{Commit, CommitError},
    group::{Context, FactsAtEntry, Group},
    leases::LeaseTimers,
    stages::{Deciding, Stages},
    stamp::Seed,
    statistics::CommitStatistics,
    submission::{CommitHook, FollowUp, Outcome, Submission},
};
use crate::{
    failpoint::failpoint,
    options::Options,
    state::{ReadState, closed, delta::Delta, flusher::Flusher, image::Image},
};

/// A thread that finds the queue empty checks it again after this long, even if nothing wakes it.
pub(crate) const IDLE_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Pipeline {
    state: Arc<ReadState>,
    flusher: Arc<Flusher>,
    queue: SubmitQueue<Submission>,
    stages: Stages<Decider, CommitStatistics>,
    clock: Arc<dyn Clock>,
    seed: Seed,
    requirements: StorageRequirements,
    hook: OnceLock<Box<dyn CommitHook>>,
    pub(crate) lease_timers: LeaseTimers,
}

/// The state that one group's decision leaves for the next.
struct Decider {
    /// This is false in a read-only store, and once the store has closed.
    is_open: bool,
    /// The delta of the last group that had entries. It may not be published yet, but every delta
    /// before it is.
    last_delta: Option<Arc<Delta>>,
    /// The last group left these, so that the next need not read them again.
    known: Option<FactsAtEntry>,
    /// The last group was one request that did not have to wait, so there is little concurrency.
    was_alone: bool,
}

type Turn<'a> = Deciding<'a, Decider, CommitStatistics>;

/// While this lives no group is decided, and every earlier one has been answered.
pub(crate) struct Paused<'a> {
    pipeline: &'a Pipeline,
    turn: Turn<'a>,
}

impl Pipeline {
    pub(crate) fn new(
        state: Arc<ReadState>,
        flusher: Arc<Flusher>,
        requirements: StorageRequirements,
        options: &Options,
    ) -> Result<Self> {
        let capacity = Capacity { items: options.queue_capacity, bytes: options.queue_bytes() };
        let queue = SubmitQueue::new(capacity);
        if options.is_read_only() {
            queue.close(Error::ReadOnly);
        }
        let decider = Decider {
            is_open: !options.is_read_only(),
            last_delta: None,
            known: None,
            was_alone: true,
        };
        Ok(Self {
            state,
            flusher,
            queue,
            stages: Stages::new(decider, CommitStatistics::default()),
            clock: Arc::clone(&options.clock),
            seed: Seed::random()?,
            requirements,
            hook: OnceLock::new(),
            lease_timers: LeaseTimers::new(Arc::clone(&options.clock)),
        })
    }

    /// Sets the hook. Only the first call counts.
    pub(crate) fn set_hook(&self, hook: Box<dyn CommitHook>) {
        self.hook.get_or_init(|| hook);
    }

    /// Asks the hook for the follow-up of a request that another member has decided.
    pub(crate) fn follow_up_of(&self, request: &Request) -> Option<Box<dyn FollowUp>> {
        self.hook.get()?.prepare(request)
    }

    pub(crate) fn queue(&self) -> &SubmitQueue<Submission> {
        &self.queue
    }

    /// Queues a request without blocking. Returns a ticket if the queue was full, with which the
    /// caller must withdraw the request if it stops waiting.
    pub(crate) fn submit(&self, submission: Submission) -> Option<Ticket> {
        let bytes = submission.request.bytes();
        match self.queue.push(submission, bytes) {
            Ok(ticket) => ticket,
            Err((submission, refusal)) => {
                submission.refuse(refusal);
                None
            }
        }
    }

    /// Returns the outcome that `request` would have now. It bypasses the queue, and writes nothing.
    pub(crate) fn dry_run(&self, request: Request) -> Outcome {
        let image = self.state.image()?;
        self.with_draft(&image, |draft, stamp| Ok(draft.propose(request, stamp)?.0))
    }

    /// Lets `decide` propose requests on a draft over `image`, and throws their entries away.
    pub(crate) fn with_draft<T>(
        &self,
        image: &Image,
        decide: impl FnOnce(&mut Draft<'_>, Stamp) -> T,
    ) -> T {
        let head = image.head().index;
        let stamp = Seed::default().stamp(head.next(), image.committed_at(), self.clock.now());
        image.with_rows(|rows| {
            decide(&mut Draft::new(rows, head, self.requirements, self.state.initial_format), stamp)
        })
    }

    /// Waits until every decided group has been answered, and holds back the next one. Backups and
    /// rebuilds need that, and a member starts each of its groups this way.
    pub(crate) fn pause(&self) -> Paused<'_> {
        let mut turn = self.stages.decide();
        turn.wait_for_answers();
        // The last group has been published or has failed, so nothing may be decided on top of it.
        turn.state.last_delta = None;
        Paused { pipeline: self, turn }
    }

    /// Stops writes after a thread has panicked, and leaves no caller waiting for that thread.
    pub(crate) fn abort(&self, fault: Error) {
        self.queue.close(self.state.stop_writes(fault).clone());
        // Dropping a submission tells its caller that the outcome is unknown.
        drop(self.queue.take_all());
    }

    pub(crate) fn statistics(&self) -> CommitStatistics {
        self.stages.answer_state()
    }

    /// Takes one group through every stage, and answers each of its callers.
    ///
    /// `next` supplies the requests. It is given the turn, and the size of the group so far. An error
    /// says only that a commit was tried and failed: the callers have been told of that already.
    fn run_group(
        &self,
        mut turn: Turn<'_>,
        commit: &dyn Commit,
        mut next: impl FnMut(&Turn<'_>, usize) -> Option<Submission>,
    ) -> Result<(), CommitError> {
        let had_to_wait = turn.is_commit_running();
        let image = match self.image_to_decide_on(&mut turn.state) {
            Ok(image) => image,
            Err(refusal) => {
                let mut count = 0;
                while let Some(submission) = next(&turn, count) {
                    submission.refuse(refusal.clone());
                    count += 1;
                }
                return Ok(());
            }
        };
        let span = tracing::debug_span!("commit", after = %image.head().index);
        let _entered = span.enter();

        let known = turn.state.known.take();
        let (mut group, known) =
            Group::decide(&image, &self.context(), known, |count| next(&turn, count));
        drop(image);
        turn.state.known = Some(known);
        if let Some(delta) = &group.delta {
            turn.state.last_delta = Some(Arc::clone(delta));
        }
        turn.state.was_alone = group.request_count() == 1 && !had_to_wait;

        let committing = turn.into_committing();
        let committed = self.commit_and_publish(&mut group, commit);

        // The answer lock guards the statistics.
        let mut answering = committing.into_answering();
        match &committed {
            Ok(()) => group.answer(&mut answering),
            Err(failure) => {
                // The group may have removed the timer of a lease that it did not end after all.
                self.lease_timers.require_load();
                group.fail(failure);
            }
        }
        committed
    }

    /// Returns an image with every decided entry, durable or not. No reader may ever see it.
    fn image_to_decide_on(&self, decider: &mut Decider) -> Result<Arc<Image>> {
        if !decider.is_open {
            return Err(closed());
        }
        self.state.require_no_write_fault()?;
        let published = self.state.image()?;
        match &decider.last_delta {
            Some(delta) if delta.last.index > published.head().index => {
                Ok(Arc::new(published.with_delta(delta)))
            }
            _ => {
                decider.last_delta = None;
                Ok(published)
            }
        }
    }

    /// The commit comes first: no row, cache or watcher may reveal an entry that could still be lost.
    fn commit_and_publish(
        &self,
        group: &mut Group,
        commit: &dyn Commit,
    ) -> Result<(), CommitError> {
        let Some(delta) = &group.delta else {
            // The group wrote nothing, but its answers are right only if it was decided at the head.
            return commit.commit(group.after, &[]);
        };
        failpoint("commit.decided");
        commit.commit(group.after, &group.records)?;
        failpoint("commit.synced");
        self.state.publish(mem::take(&mut group.records), delta);
        failpoint("commit.published");
        Ok(())
    }

    fn context(&self) -> Context<'_> {
        Context {
            clock: &*self.clock,
            seed: &self.seed,
            requirements: self.requirements,
            initial_format: self.state.initial_format,
            hook: self.hook.get().map(Box::as_ref),
            lease_timers: &self.lease_timers,
        }
    }
}

impl Paused<'_> {
    /// Fails if the store has closed, or was opened read-only.
    pub(crate) fn require_open(&self) -> Result<()> {
        if self.turn.state.is_open { Ok(()) } else { Err(closed()) }
    }

    /// Ends the pause with one group from the front of `submissions`, and answers its callers.
    pub(crate) fn resume_with(
        self,
        submissions: &mut VecDeque<Submission>,
        commit: &dyn Commit,
    ) -> Result<(), CommitError> {
        self.pipeline.run_group(self.turn, commit, |_, _| submissions.pop_front())
    }

    /// Lets no more groups be decided, and has the flusher make its last writes.
    pub(crate) fn close(mut self) -> Result<()> {
        if !self.turn.state.is_open {
            return Ok(());
        }
        self.turn.state.is_open = false;
        self.pipeline.flusher.finish()
    }
}
