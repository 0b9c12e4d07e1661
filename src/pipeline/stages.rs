//! The three locks of the write pipeline, and the only order in which they can be taken.
//!
//! A group is decided, committed and answered, each under a lock of its own. It takes the next lock
//! before it releases the one it holds. So no group overtakes another, yet one group can be decided
//! while the one before it is being committed.
//!
//! The locks are private, and each guard can only be made from the one before it. A holder of any of
//! them may go on to take the flusher's locks, the image's lock or the queue's, but never the reverse.

#[cfg(not(test))]
use parking_lot::{Mutex, MutexGuard};

#[cfg(test)]
use super::tests::locks::{Mutex, MutexGuard};

/// `D` is the state that deciding needs, and `A` is the state that answering needs.
pub(super) struct Stages<D, A> {
    decide: Mutex<D>,
    commit: Mutex<()>,
    answer: Mutex<A>,
}

/// The right to decide the next group.
pub(super) struct Deciding<'a, D, A> {
    stages: &'a Stages<D, A>,
    pub(super) state: MutexGuard<'a, D>,
}

/// The right to commit a group and to publish it.
pub(super) struct Committing<'a, D, A> {
    stages: &'a Stages<D, A>,
    _guard: MutexGuard<'a, ()>,
}

impl<D, A> Stages<D, A> {
    pub(super) fn new(decide: D, answer: A) -> Self {
        Self { decide: Mutex::new(decide), commit: Mutex::new(()), answer: Mutex::new(answer) }
    }

    pub(super) fn decide(&self) -> Deciding<'_, D, A> {
        Deciding { stages: self, state: self.decide.lock() }
    }

    /// Returns `None` if another thread is deciding.
    pub(super) fn try_decide(&self) -> Option<Deciding<'_, D, A>> {
        Some(Deciding { stages: self, state: self.decide.try_lock()? })
    }

    /// Copies the state of the last stage. This cannot deadlock, since it holds no other lock.
    pub(super) fn answer_state(&self) -> A
    where
        A: Clone,
    {
        self.answer.lock().clone()
    }
}

impl<'a, D, A> Deciding<'a, D, A> {
    /// Returns whether an earlier group is being committed.
    pub(super) fn is_commit_running(&self) -> bool {
        self.stages.commit.is_locked()
    }

    /// Waits until every earlier group has been published, or has failed.
    pub(super) fn wait_for_commit(&self) {
        drop(self.stages.commit.lock());
    }

    /// Waits until every earlier group has been answered.
    pub(super) fn wait_for_answers(&self) {
        self.wait_for_commit();
        drop(self.stages.answer.lock());
    }

    /// Waits for the commit lock, and only then lets the next group be decided.
    pub(super) fn into_committing(self) -> Committing<'a, D, A> {
        let committing = Committing { stages: self.stages, _guard: self.stages.commit.lock() };
        drop(self);
        committing
    }
}

impl<'a, D, A> Committing<'a, D, A> {
    /// Waits for the answer lock, and only then lets the next group be committed.
    pub(super) fn into_answering(self) -> MutexGuard<'a, A> {
        let answering = self.stages.answer.lock();
        drop(self);
        answering
    }
}
