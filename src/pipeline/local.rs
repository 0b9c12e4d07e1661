//! How a single store feeds the pipeline: from two sequencer threads, or from a lone caller's own.

use super::{
    IDLE_INTERVAL, Pipeline, Turn,
    commit::{Commit, LocalCommit},
    submission::Submission,
};

/// One thread can decide while the other waits for the disk.
pub(crate) const SEQUENCER_THREADS: usize = 2;
/// A group of this size is committed as soon as the log is free, so that deciding the next group
/// overlaps with its sync.
const GROUP_WORTH_A_SYNC: usize = 256;

impl Pipeline {
    /// Runs one sequencer thread, until the queue is closed and empty.
    pub(crate) fn run_sequencer(&self) {
        while self.queue.wait(IDLE_INTERVAL) {
            self.commit_queued(&LocalCommit(&self.state));
            self.flusher.merge_and_flush();
        }
    }

    /// Submits the request of a caller who will block for its outcome anyway.
    ///
    /// Without concurrency the caller commits on its own thread, which saves two thread switches.
    /// Otherwise it queues, so that it shares a sync.
    pub(crate) fn commit_or_queue(&self, submission: Submission) {
        if self.try_commit_alone(submission, &LocalCommit(&self.state)) {
            self.flusher.merge_and_flush();
        }
    }

    /// Commits one group from the queue.
    pub(super) fn commit_queued(&self, commit: &dyn Commit) {
        // Requests leave the queue only under this lock, so a lone caller cannot overtake one.
        let turn = self.stages.decide();
        if self.queue.is_empty() {
            return;
        }
        // The group's callers have been told of any failure.
        let _ = self.run_group(turn, commit, |turn, count| self.next_queued(turn, count));
    }

    /// Returns false if the request was queued instead.
    pub(super) fn try_commit_alone(&self, submission: Submission, commit: &dyn Commit) -> bool {
        if let Some(turn) = self.stages.try_decide()
            && turn.state.was_alone
            && self.queue.is_idle()
        {
            let mut only = Some(submission);
            let _ = self.run_group(turn, commit, |_, _| only.take());
            return true;
        }
        // The caller waits for the outcome, so it has no use for a ticket.
        self.submit(submission);
        false
    }

    /// Returns the next request for a group that has `count` so far, or `None` to end the group.
    fn next_queued(&self, turn: &Turn<'_>, count: usize) -> Option<Submission> {
        if count >= GROUP_WORTH_A_SYNC && !turn.is_commit_running() {
            return None;
        }
        if let Some(submission) = self.queue.pop() {
            return Some(submission);
        }
        if count == 0 {
            return None;
        }
        // This group must wait for the one before it anyway, and requests that arrive meanwhile can
        // share its sync.
        turn.wait_for_commit();
        self.queue.pop()
    }
}
