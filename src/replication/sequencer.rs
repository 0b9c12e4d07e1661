//! How a member feeds the pipeline. It takes requests from the queue in order, and runs them through
//! the pipeline if it leads. Otherwise it forwards them to the member that does.
//!
//! A member has one sequencer thread, and so decides a group only once the one before it is
//! committed. A group that was decided on top of a lost one would have to fail, while a request that
//! is still queued can go to the next leader.

use std::{
    collections::VecDeque,
    sync::{Arc, atomic::Ordering::SeqCst},
    thread,
    time::{Duration, Instant},
};

use streambook_model::{
    Command, Error, ErrorCode, Format, Request, Result, StepError,
    internal::{CommandInternals, StepErrorInternals, UpkeepCommand},
};

use super::{
    Replication, Replicator, commit::ReplicatedCommit, follower, forward::Forwarder, unavailable,
};
use crate::pipeline::{IDLE_INTERVAL, group::GROUP_MAX, submission::Submission};

/// The sequencer gives an election this long before it looks for the leader again.
const RETRY_INTERVAL: Duration = Duration::from_millis(20);

/// Requests that have left the queue and have not been answered, oldest first.
type Batch = VecDeque<Submission>;

pub(crate) struct Sequencer {
    pub(crate) replication: Arc<Replication>,
    pub(crate) forwarder: Forwarder,
}

impl Sequencer {
    /// Runs the sequencer's thread, until the queue is closed and empty.
    pub(crate) fn run(self) {
        let replication = &self.replication;
        let queue = replication.pipeline.queue();
        while queue.wait(IDLE_INTERVAL) {
            let mut batch = queue.take(GROUP_MAX);
            if batch.is_empty() {
                continue;
            }
            if let Err(fault) = self.serve(&mut batch) {
                // The queued requests fail too, or each batch of them would wait as long again.
                for submission in batch.into_iter().chain(queue.take_all()) {
                    submission.refuse(fault.clone());
                }
            }
            replication.flusher.merge_and_flush();
        }
        replication.has_sequencer_ended.store(true, SeqCst);
        replication.wake_follower.notify(usize::MAX);
    }

    /// Serves `batch` through changes of leader. After an error, nothing that is left in it was written.
    fn serve(&self, batch: &mut Batch) -> Result<()> {
        self.refuse_invalid_cursors(batch)?;
        self.prepare_upgrades(batch)?;
        let mut deadline = self.replication.deadline();
        while !batch.is_empty() {
            let count_before = batch.len();
            let fault = match self.serve_front(batch, deadline) {
                Ok(()) if batch.len() < count_before => {
                    deadline = self.replication.deadline();
                    continue;
                }
                Ok(()) => unavailable("no leader took the request in time"),
                Err(fault) => fault,
            };
            if fault.code() != ErrorCode::Unavailable || Instant::now() >= deadline {
                return Err(fault);
            }
            thread::sleep(RETRY_INTERVAL);
        }
        Ok(())
    }

    /// Serves some requests from the front of `batch`.
    fn serve_front(&self, batch: &mut Batch, deadline: Instant) -> Result<()> {
        self.replication.state.require_no_write_fault()?;
        // Closing sends an empty request to wait for those before it, and must need no majority.
        if batch.iter().all(|it| it.request == Request::default()) {
            return self.forwarder.answer_empty_requests(batch);
        }
        let replicator = self.replication.replicator()?;
        if replicator.await_leader(deadline)? {
            self.serve_as_leader(&*replicator, batch)
        } else {
            self.forwarder.forward(&*replicator, batch)
        }
    }

    fn serve_as_leader(&self, replicator: &dyn Replicator, batch: &mut Batch) -> Result<()> {
        let replication = &*self.replication;
        // The pause keeps the follower thread out, and discards the delta of a group that failed.
        let paused = replication.pipeline.pause();
        paused.require_open()?;
        if follower::is_behind(&replication.state) {
            follower::apply_next(&replication.state, &paused)?;
            replication.flusher.merge_and_flush();
        }
        let image = replication.state.image()?;
        if image.head() != image.log().head() {
            return Err(unavailable("the leader is still applying earlier entries"));
        }
        drop(image);

        let term =
            replicator.leading_term().ok_or_else(|| unavailable("the leader has changed"))?;
        replication.pipeline.lease_timers.enter(term);
        let commit = ReplicatedCommit::new(replication, replicator, term);
        replication.is_committing.store(true, SeqCst);
        let committed = paused.resume_with(batch, &commit);
        replication.is_committing.store(false, SeqCst);
        if follower::is_behind(&replication.state) {
            replication.wake_follower.notify(usize::MAX);
        }
        // The group's callers have been answered. The rest of the batch fails too only if the commit
        // used up its time.
        match committed {
            Err(failure) if commit.has_timed_out() => Err(failure.without_entry()),
            _ => Ok(()),
        }
    }

    /// Has every member raise its format before the entry that logs that, and refuses the upgrade if
    /// one cannot. The member that forwarded a request has done so.
    fn prepare_upgrades(&self, batch: &mut Batch) -> Result<()> {
        let mut position = 0;
        while let Some(Submission { request, is_forwarded, .. }) = batch.get(position) {
            if let [step] = &request.steps[..]
                && let Command::Upkeep(UpkeepCommand::RaiseFormat(format)) = step.command
                && !is_forwarded
                && format > self.replication.state.format()?
                && let Err(refusal) = self.raise_format_for(request, format)
                && let Some(upgrade) = batch.remove(position)
            {
                upgrade.refuse(refusal);
            } else {
                position += 1;
            }
        }
        Ok(())
    }

    fn raise_format_for(&self, request: &Request, format: Format) -> Result<(), StepError> {
        // A request that will be refused must not shut the older release out.
        self.replication.pipeline.dry_run(request.clone())?;
        Ok(self.replication.replicator()?.raise_format(format, request.dry_run)?)
    }

    /// Refuses the checkpoints whose cursors are invalid. A single store does this on submission, but
    /// a member may need a majority for it, and submitting must not block.
    fn refuse_invalid_cursors(&self, batch: &mut Batch) -> Result<()> {
        let mut position = 0;
        while let Some(submission) = batch.get(position) {
            let Err(refusal) = self.check_cursors(submission) else {
                position += 1;
                continue;
            };
            match refusal.error {
                Error::Unavailable(cause) => return Err(unavailable(cause)),
                lagging @ Error::Lagging { .. } => return Err(unavailable(lagging)),
                _ => {}
            }
            if let Some(invalid) = batch.remove(position) {
                invalid.refuse(refusal);
            }
        }
        Ok(())
    }

    fn check_cursors(&self, submission: &Submission) -> Result<(), StepError> {
        // The member that forwarded a request has checked it.
        if submission.is_forwarded {
            return Ok(());
        }
        let Request { tenant, steps, .. } = &submission.request;
        for (position, step) in steps.iter().enumerate() {
            // A trimmed cursor was checked on submission, and no other write may wait for the bucket.
            if let Some(cursor) = step.command.cursor()
                && cursor.index() >= self.replication.state.image()?.log().trimmed().index
            {
                let catch_up = || self.replication.read_barrier();
                let checked = self.replication.state.check_cursor(tenant, cursor, catch_up);
                checked.map_err(|error| StepError::at(position, steps.len(), error))?;
            }
        }
        Ok(())
    }
}
