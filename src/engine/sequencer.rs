//! The write path: decide a group, append it with one sync, and only then publish and reply.
//!
//! Each of those steps has a lock, and a group takes the next before it gives up the last. So
//! groups never overtake each other, yet one is decided while the one before it is being synced.

use std::{iter, sync::Arc};

use parking_lot::MutexGuard;
use streambook_model::{Request, Result, Step, TenantName};

use super::{
    Applied, Engine, Published, Responder,
    group::{Group, Seed, stopped_by},
    queue::Submission,
    reached,
    settle::IDLE_INTERVAL,
};
use crate::{Mutation, OpenMode, mutation::Extract};

/// One can decide while the other waits for the disk.
pub(crate) const SEQUENCER_THREADS: usize = 2;
/// A group this large goes to the log as soon as that is free, so that the next is decided while it
/// is synced.
const GROUP_WORTH_A_SYNC: usize = 256;

/// What only the holder of the right to decide needs.
pub(crate) struct Writer {
    seed: Seed,
    /// The last group with entries, which may not be published yet. All before it are.
    latest: Option<Arc<Applied>>,
    /// Whether the last request had no company, so that there is no crowd to share a sync with.
    is_alone: bool,
}

type Turn<'a> = MutexGuard<'a, Option<Writer>>;

pub(crate) fn run_sequencer(engine: &Arc<Engine>) {
    while engine.queue.wait(IDLE_INTERVAL) {
        // Lock before taking, so that a request on its way is in the queue or under the lock.
        let turn = engine.writer.lock();
        engine.commit_group(turn, engine.next_group());
        engine.tidy_up();
    }
}

impl Engine {
    /// For a caller that will block anyway. A lone one commits on its own thread, which saves two
    /// hand-offs; in a crowd it queues, to share a sync.
    pub(crate) fn commit_or_queue(self: &Arc<Self>, request: Request, responder: Responder) {
        let is_clear =
            |turn: &Turn<'_>| turn.as_ref().is_some_and(|it| it.is_alone) && self.queue.is_clear();
        match self.writer.try_lock().filter(is_clear) {
            Some(turn) => {
                self.commit_group(turn, iter::once(Submission::unqueued(request, responder)));
                self.tidy_up();
            }
            None => drop(self.queue.push(request, responder)),
        }
    }

    /// A write by the store's own actor.
    pub(crate) fn mutate<T>(
        self: &Arc<Self>,
        tenant: &TenantName,
        step: impl Into<Step>,
        extract: Extract<T>,
    ) -> Mutation<T> {
        let mut request = Request::new(tenant.clone(), [step]);
        request.actor = self.options.actor.clone();
        Mutation::new(Arc::clone(self), Ok(request), extract)
    }

    pub(crate) fn is_read_only(&self) -> bool {
        self.options.mode == OpenMode::ReadOnly
    }

    /// Waits until every group that was decided has been answered, and holds back the next.
    pub(crate) fn pause_writes(&self) -> Turn<'_> {
        let turn = self.writer.lock();
        drop((self.appending.lock(), self.answering.lock()));
        turn
    }

    /// Takes requests from the queue for as long as the log is busy with the group before.
    fn next_group(&self) -> impl Iterator<Item = Submission> {
        let has_room = |&taken: &usize| taken < GROUP_WORTH_A_SYNC || self.appending.is_locked();
        (0..).take_while(has_room).map_while(|taken| {
            self.queue.pop().or_else(|| {
                // This group would wait for the log anyway, and whoever comes meanwhile can join it.
                (taken > 0).then(|| drop(self.appending.lock()))?;
                self.queue.pop()
            })
        })
    }

    /// Commits as many of `submissions` as fit in one group, and answers each of those.
    fn commit_group(
        self: &Arc<Self>,
        mut turn: Turn<'_>,
        submissions: impl Iterator<Item = Submission>,
    ) {
        let mut submissions = submissions.peekable();
        let (Some(_), Some(writer)) = (submissions.peek(), turn.as_mut()) else { return };
        let was_free = !self.appending.is_locked();
        let group = match self.require_running().and_then(|()| writer.state(self)) {
            Ok(state) => Group::decide(self, &writer.seed, &state, submissions),
            Err(refusal) => {
                let refuse = |it: Submission| drop(it.responder.send(Err(refusal.clone().into())));
                return submissions.for_each(refuse);
            }
        };
        writer.latest = group.applied.clone().or(writer.latest.take());
        writer.is_alone = group.is_of_one() && was_free;

        let appending = self.appending.lock();
        drop(turn);
        // The group before this one may have failed meanwhile, and this one was judged on top of it.
        let failure = self.require_running().and_then(|()| self.make_durable(&group)).err();
        if let Some(fault) = &failure {
            self.stopped.get_or_init(|| fault.clone());
        }

        let mut statistics = self.answering.lock();
        drop(appending);
        group.answer(failure.as_ref(), &mut statistics);
    }

    pub(crate) fn require_running(&self) -> Result<()> {
        self.stopped.get().map_or(Ok(()), |fault| Err(stopped_by(fault)))
    }

    /// The sync comes first: no row, cache or watcher may reveal an entry that could still be lost.
    fn make_durable(&self, group: &Group) -> Result<()> {
        let Some(applied) = &group.applied else { return Ok(()) };
        reached("commit.decided");
        let files = Arc::clone(&self.published()?.files);
        files.log.append(group.after, &group.records)?;
        reached("commit.synced");
        self.publish(applied);
        reached("commit.published");
        Ok(())
    }
}

impl Writer {
    /// A member of a cluster commits only on its sequencer, so it never counts as alone.
    pub(crate) fn new(is_member: bool) -> Result<Self> {
        Ok(Self { seed: Seed::random()?, latest: None, is_alone: !is_member })
    }

    /// The rows with every decided entry applied, durable or not. They are only for deciding.
    fn state(&mut self, engine: &Engine) -> Result<Arc<Published>> {
        let published = engine.published()?;
        self.latest.take_if(|it| it.cursor.index <= published.head().index);
        Ok(self.latest.iter().fold(published, |state, latest| Arc::new(state.with(latest))))
    }
}
