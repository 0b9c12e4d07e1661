//! A member's write path. It takes requests in order, a group at a time, and either decides them,
//! if it leads, or forwards them to the member that does.

use std::{
    collections::VecDeque,
    iter,
    sync::{Arc, atomic::Ordering::SeqCst, mpsc},
    thread,
    time::{Duration, Instant},
};

use streambook_model::{
    Accepted, Command, Error, ErrorCode, Request, Result, StepError,
    internal::{StepErrorInternals, check_limit, wire},
    limits,
};

use super::{Freshness, Replication, Replicator, follow, run};
use crate::{
    engine::{
        Engine, GROUP_BYTES_MAX, Group, IDLE_INTERVAL, Outcome, Responder, Seed, Submission, closed,
    },
    upkeep::FollowUp,
};

/// Several times an entry, since an entry leaves out what its observations have in common.
const FORWARDED_REQUEST_BYTES_MAX: usize = 3 * limits::ENTRY_BYTES_MAX;
/// Forwarded groups that may wait for their entries to arrive here.
const UNANSWERED_GROUPS_MAX: usize = 16;
/// No more is forwarded while a group with larger outcomes waits, which bounds them all in bytes.
const UNANSWERED_GROUP_BYTES_MAX: usize = GROUP_BYTES_MAX / UNANSWERED_GROUPS_MAX;
/// Lets an election get on before the leader is sought again.
const RETRY_INTERVAL: Duration = Duration::from_millis(20);

type Line = VecDeque<Submission>;

struct Sequencer {
    engine: Arc<Engine>,
    replication: Arc<Replication>,
    seed: Seed,
    decided: mpsc::SyncSender<Decided>,
}

/// Requests that the leader has decided. Their callers hear once this member's reads reflect that.
struct Decided {
    outcomes: Vec<(Outcome, Option<FollowUp>, Responder)>,
    deadline: Instant,
    /// Dropped once the callers have heard.
    _answered: mpsc::Sender<()>,
}

pub(super) fn start(engine: &Arc<Engine>, replication: Arc<Replication>) -> Result<()> {
    let (seed, (decided, unanswered)) =
        (Seed::random()?, mpsc::sync_channel(UNANSWERED_GROUPS_MAX));
    engine.spawn("answers", move |engine| {
        unanswered.into_iter().for_each(|decided: Decided| decided.answer(engine));
    })?;
    engine.spawn("sequencer", move |engine| {
        let sequencer = Sequencer { engine: Arc::clone(engine), replication, seed, decided };
        while engine.queue.wait(IDLE_INTERVAL) {
            let line = engine.queue.take_group();
            if !line.is_empty() {
                sequencer.serve(line);
                engine.tidy_up();
            }
        }
        sequencer.replication.has_ended.store(true, SeqCst);
        sequencer.replication.stirred.notify(usize::MAX);
    })
}

impl Sequencer {
    fn serve(&self, mut line: Line) {
        if let Err(fault) = self.refuse_invalid_cursors(&mut line) {
            return self.fail_all(line, &fault);
        }
        let mut deadline = self.replication.deadline();
        while !line.is_empty() {
            let unserved = line.len();
            let fault = match self.serve_front(&mut line, deadline) {
                Err(fault) => fault,
                Ok(()) if line.len() < unserved => {
                    deadline = self.replication.deadline();
                    continue;
                }
                Ok(()) => unavailable("no leader took the request in time"),
            };
            let is_passing = fault.code() == ErrorCode::Unavailable;
            if is_passing && Instant::now() < deadline {
                thread::sleep(RETRY_INTERVAL);
                continue;
            }
            return self.fail_all(line, &fault);
        }
    }

    /// Fails the queued requests too, or each group of them would wait as long again.
    fn fail_all(&self, mut line: Line, fault: &Error) {
        line.append(&mut self.engine.queue.take(usize::MAX));
        line.drain(..).for_each(|it| drop(it.responder.send(Err(fault.clone().into()))));
    }

    /// Checks the cursors of checkpoints. One that is ahead of this member needs a majority to be
    /// checked, so on a member this cannot be done when the request is submitted.
    fn refuse_invalid_cursors(&self, line: &mut Line) -> Result<()> {
        let check = |Request { tenant, steps, .. }: &Request| {
            steps.iter().enumerate().try_for_each(|(position, step)| {
                let Command::Checkpoint { cursor, .. } = &step.command else { return Ok(()) };
                let checked = self.engine.check_cursor(tenant, cursor);
                checked.map_err(|error| StepError::at(position, steps.len(), error))
            })
        };
        let mut at = 0;
        while let Some(submission) = line.get(at) {
            let checked = if submission.is_forwarded { Ok(()) } else { check(&submission.request) };
            match checked {
                Ok(()) => at += 1,
                Err(refusal) => match refusal.error {
                    Error::Unavailable(cause) => return Err(unavailable(cause)),
                    lag @ Error::Lagging { .. } => return Err(unavailable(lag)),
                    _ => drop(line.remove(at).map(|it| it.responder.send(Err(refusal)))),
                },
            }
        }
        Ok(())
    }

    /// Answers requests from the front of `line`. After an error, none of the rest was written.
    fn serve_front(&self, line: &mut Line, deadline: Instant) -> Result<()> {
        self.engine.require_running()?;
        if line.iter().all(|it| it.request == Request::default()) {
            return self.pass(line);
        }
        let replicator = self.replication.replicator()?;
        if replicator.await_leader(deadline)? {
            return self.decide(&*replicator, line, deadline);
        }
        // Their own members seek the leader again. Passing them on could go round in a circle.
        let (forwarded, own): (Line, Line) = line.drain(..).partition(|it| it.is_forwarded);
        *line = own;
        for submission in forwarded {
            drop(submission.responder.send(Err(unavailable("the leader has changed").into())));
        }
        if line.is_empty() { Ok(()) } else { self.forward(&*replicator, line, deadline) }
    }

    /// An empty request only waits for those before it. Closing sends one, and needs no majority.
    fn pass(&self, line: &mut Line) -> Result<()> {
        let nothing = self.engine.rehearse(Request::default());
        self.hand_over(line.drain(..).map(|it| (nothing.clone(), None, it.responder)).collect(), 0)
    }

    fn decide(
        &self,
        replicator: &dyn Replicator,
        line: &mut Line,
        deadline: Instant,
    ) -> Result<()> {
        let engine = &self.engine;
        let turn = engine.pause_writes();
        turn.as_ref().ok_or_else(closed)?;
        if follow::is_behind(engine) {
            follow::advance(engine)?;
            engine.tidy_up();
        }
        let state = engine.published()?;
        if state.head() != state.log().head() {
            return Err(unavailable("the leader is still applying earlier entries"));
        }
        let group = Group::decide(engine, &self.seed, &state, iter::from_fn(|| line.pop_front()));
        drop(state);

        // However long it took to find a leader, a write that is sent gets its full time.
        let deadline = deadline.max(self.replication.deadline());
        let Err(fault) = self.commit(replicator, &group, deadline) else {
            engine.answer(group);
            return Ok(());
        };
        // Even a refusal may rest on entries that were not committed, or on a stale state.
        let unwritten = match &fault {
            Error::OutcomeUnknown(cause) => unavailable(cause),
            other => other.clone(),
        };
        group.fail(&fault, &unwritten);
        if Instant::now() < deadline { Ok(()) } else { Err(unwritten) }
    }

    fn commit(&self, replicator: &dyn Replicator, group: &Group, deadline: Instant) -> Result<()> {
        let Some(applied) = &group.applied else {
            // Nothing is written that would prove that this member still leads, so ask.
            let is_current = replicator.confirmed_head(deadline)? == group.after.index;
            return is_current.then_some(()).ok_or_else(|| unavailable("the leader has changed"));
        };
        self.replication.is_committing.store(true, SeqCst);
        let committed = replicator.commit(run::encode(group.after, &group.records), deadline);
        if committed.is_ok() {
            self.engine.publish(applied);
        }
        self.replication.is_committing.store(false, SeqCst);
        if follow::is_behind(&self.engine) {
            self.replication.stirred.notify(usize::MAX);
        }
        committed
    }

    fn forward(
        &self,
        replicator: &dyn Replicator,
        line: &mut Line,
        deadline: Instant,
    ) -> Result<()> {
        let (requests, count) = match encode_front(line) {
            Ok(encoded) => encoded,
            Err(too_large) => {
                drop(line.pop_front().map(|it| it.responder.send(Err(too_large.into()))));
                return Ok(());
            }
        };
        let deadline = deadline.max(self.replication.deadline());
        let mut bytes = 0;
        let answer = replicator.forward(requests, deadline).and_then(|outcomes| {
            bytes = outcomes.len();
            let outcomes = wire::read_outcomes(&outcomes).ok().filter(|it| it.len() == count);
            outcomes
                .ok_or_else(|| Error::OutcomeUnknown("the leader's answer is unreadable".into()))
        });
        let mut outcomes = match answer {
            Err(Error::OutcomeUnknown(cause)) => {
                let unknown = Error::OutcomeUnknown(cause.clone());
                line.drain(..count)
                    .for_each(|it| drop(it.responder.send(Err(unknown.clone().into()))));
                return if Instant::now() < deadline { Ok(()) } else { Err(unavailable(cause)) };
            }
            answer => answer?,
        };
        // Only those at the end are tried again, so that none overtakes another.
        while let Some(Err(last)) = outcomes.last()
            && is_the_leaders_trouble(&last.error)
        {
            outcomes.pop();
        }
        let decided = line.drain(..outcomes.len()).zip(outcomes).map(|(it, outcome)| {
            let outcome = outcome.map_err(|it| {
                if is_the_leaders_trouble(&it.error) { unavailable(it).into() } else { it }
            });
            (outcome, FollowUp::of(&self.engine, &it.request), it.responder)
        });
        self.hand_over(decided.collect(), bytes)
    }

    fn hand_over(
        &self,
        outcomes: Vec<(Outcome, Option<FollowUp>, Responder)>,
        bytes: usize,
    ) -> Result<()> {
        let (deadline, (_answered, answered)) = (self.replication.deadline(), mpsc::channel());
        self.decided.send(Decided { outcomes, deadline, _answered }).map_err(|_| closed())?;
        if bytes > UNANSWERED_GROUP_BYTES_MAX {
            let _ = answered.recv();
        }
        Ok(())
    }
}

impl Decided {
    fn answer(self, engine: &Engine) {
        let accepted = self.outcomes.iter().filter_map(|(outcome, ..)| outcome.as_ref().ok());
        let patience = self.deadline.saturating_duration_since(Instant::now());
        if let Some(last) = accepted.map(|it| it.index).max() {
            // Each outcome is checked below, since the earlier ones may have arrived.
            let _ = engine.wait_for(last, patience);
        }
        // A refusal names no index, and whoever hears it may look here for its cause.
        if self
            .outcomes
            .iter()
            .filter_map(|it| it.0.as_ref().err())
            .any(|it| !is_the_leaders_trouble(&it.error))
        {
            let _ = engine.freshen(Freshness::Linearizable);
        }
        for (outcome, follow_up, responder) in self.outcomes {
            match (outcome.and_then(|it| Ok(require_visible(engine, it)?)), follow_up) {
                (Ok(accepted), Some(follow_up)) => follow_up.start(accepted, responder),
                // After an error, the leader's recovery does the storage's part.
                (outcome, follow_up) => {
                    drop(follow_up);
                    drop(responder.send(outcome));
                }
            }
        }
    }
}

/// A write is acknowledged only by a member whose own reads show it.
fn require_visible(engine: &Engine, accepted: Accepted) -> Result<Accepted> {
    let serving = engine.require_serving(Freshness::Local);
    match serving.and_then(|()| engine.wait_for(accepted.index, Duration::ZERO)) {
        Ok(()) => Ok(accepted),
        Err(cause) => Err(Error::OutcomeUnknown(format!(
            "the leader accepted it, but this member's reads do not show that ({cause})"
        ))),
    }
}

/// The requests at the front of `line` that make one message, and how many those are.
fn encode_front(line: &Line) -> Result<(Vec<u8>, usize)> {
    let (mut bytes, mut count) = (Vec::new(), 0);
    for submission in line {
        let before = bytes.len();
        wire::write_request(&submission.request, &mut bytes);
        if count > 0 && bytes.len() > GROUP_BYTES_MAX {
            bytes.truncate(before);
            break;
        }
        count += 1;
    }
    check_limit("bytes in one request", bytes.len(), FORWARDED_REQUEST_BYTES_MAX)?;
    Ok((bytes, count))
}

/// Whether a request was not written for a reason that another leader would not have.
fn is_the_leaders_trouble(error: &Error) -> bool {
    matches!(error, Error::Unavailable(_) | Error::Closed(_) | Error::WritesStopped(_))
}

fn unavailable(cause: impl ToString) -> Error {
    Error::Unavailable(cause.to_string())
}
