//! Holds back the answer to a create, a growth or a drop until the storage has done its part.

use std::{
    collections::HashSet,
    sync::{Arc, Weak},
};

use futures_util::{StreamExt, stream};
use streambook_model::{
    Accepted, Command, LogIndex, Reply, Request, Result, StepError, Warning,
    internal::{Fencing, StepErrorInternals, StorageRequirements, WorkKind},
};

use super::{Upkeep, lifecycle::Claim, tasks::CLAIMED_STREAMS_MAX};
use crate::pipeline::submission::{CommitHook, FollowUp, Responder};

/// At most this many streams of one atomic entry are worked on at once.
const STEPS_AT_ONCE_MAX: usize = 256;

pub(super) struct LifecycleHook {
    /// The reference is weak because upkeep holds the pipeline, which holds this hook.
    upkeep: Weak<Upkeep>,
    /// With the built-in storage a create or a growth is complete once its entry is.
    is_built_in: bool,
}

/// The steps of one request that need the storage.
struct LifecycleFollowUp {
    upkeep: Arc<Upkeep>,
    steps: Vec<ClaimedStep>,
    is_built_in: bool,
}

struct ClaimedStep {
    /// The step's position in its request.
    position: usize,
    action: Action,
    claim: Claim,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Action {
    Create,
    Grow,
    Drop,
}

impl LifecycleHook {
    pub(super) fn new(upkeep: Weak<Upkeep>, requirements: StorageRequirements) -> Self {
        Self { upkeep, is_built_in: requirements.fencing == Fencing::ByTombstone }
    }
}

impl CommitHook for LifecycleHook {
    /// Claims the streams before the entry is published, so that recovery never races the caller.
    fn prepare(&self, request: &Request) -> Option<Box<dyn FollowUp>> {
        if request.dry_run {
            return None;
        }
        let mut steps = Vec::new();
        let mut seen = HashSet::new();
        // Only a stream's last step is followed up. It covers the work of earlier ones, or undoes it.
        for (position, step) in request.steps.iter().enumerate().rev() {
            let action = match step.command {
                Command::CreateStream(_) if !self.is_built_in => Action::Create,
                Command::IncreasePartitions { .. } if !self.is_built_in => Action::Grow,
                Command::DropStream { .. } => Action::Drop,
                _ => continue,
            };
            if let Some(id) = step.command.stream()
                && seen.insert(id)
            {
                let claim = Claim::new(&self.upkeep.upgrade()?, &request.tenant, id);
                steps.push(ClaimedStep { position, action, claim });
            }
        }
        if steps.is_empty() {
            return None;
        }
        steps.reverse();
        let upkeep = self.upkeep.upgrade()?;
        Some(Box::new(LifecycleFollowUp { upkeep, steps, is_built_in: self.is_built_in }))
    }
}

impl FollowUp for LifecycleFollowUp {
    fn start(self: Box<Self>, accepted: Accepted, responder: Responder) {
        let Self { upkeep, steps, is_built_in } = *self;
        if upkeep.logs.is_absent() {
            let outcome = report_unfinished(&steps, accepted);
            let _ = responder.send(outcome.map_err(StepError::from));
            return;
        }
        // Recovery finishes an embedder's storage work later, but never fences open handles.
        let is_overloaded = upkeep.tasks.claimed_streams() > CLAIMED_STREAMS_MAX;
        if is_overloaded && !is_built_in && responder.is_canceled() {
            return;
        }
        upkeep.tasks.spawn(async move {
            let _ = responder.send(finish_steps(steps, accepted).await);
        });
    }
}

/// Tells a caller who lacks the storage how the streams are now, rather than how they will be.
fn report_unfinished(steps: &[ClaimedStep], mut accepted: Accepted) -> Result<Accepted> {
    for ClaimedStep { position, claim, .. } in steps {
        if claim.unfinished_work()?.is_none() {
            continue;
        }
        accepted.warnings.push(Warning::AwaitsStorage(claim.id().clone()));
        if let Some(record) = claim.record()?
            && let Reply::Stream(promised) = &mut accepted.replies[*position]
        {
            *promised = record;
        }
    }
    Ok(accepted)
}

/// Runs the steps concurrently and all to their end, so that neither a slow step nor a failed one
/// leaves the request's other drops unfenced.
async fn finish_steps(
    steps: Vec<ClaimedStep>,
    mut accepted: Accepted,
) -> Result<Accepted, StepError> {
    let mut running = Vec::new();
    for step in steps {
        let mut reply = accepted.replies[step.position].clone();
        let is_retry = accepted.repeated;
        running.push(async move {
            let confirmed_at = step.finish(&mut reply, is_retry).await;
            (step.position, confirmed_at, reply)
        });
    }
    let finished: Vec<_> =
        stream::iter(running).buffer_unordered(STEPS_AT_ONCE_MAX).collect().await;

    let step_count = accepted.replies.len();
    for (position, confirmed_at, reply) in finished {
        let confirmed_at = confirmed_at.map_err(|it| StepError::at(position, step_count, it))?;
        accepted.index = accepted.index.max(confirmed_at);
        accepted.replies[position] = reply;
    }
    Ok(accepted)
}

impl ClaimedStep {
    /// Does the work that `reply` promises. Returns the index of the entry that confirmed it, or zero
    /// if that took no further entry.
    async fn finish(&self, reply: &mut Reply, is_retry: bool) -> Result<LogIndex> {
        let claim = &self.claim;
        if self.action == Action::Drop {
            claim.fence_open_handles().await?;
        }
        let work = claim.unfinished_work()?;
        // A retry gets the first reply again, which already describes the finished work.
        if is_retry || self.action == Action::Drop {
            return claim.finish_all().await;
        }
        match (reply, self.action) {
            // A stream at version 1 became active in one entry.
            (Reply::Stream(promised), Action::Create) if promised.metadata_version.get() > 1 => {
                claim.finish_create(work.filter(|it| it.kind == WorkKind::Create), promised).await
            }
            (Reply::Stream(stream), Action::Grow) if work.is_some() => {
                let confirmed_at = claim.finish_all().await?;
                *stream = claim.lookup(|view| view.load_stream(claim.id()))?;
                Ok(confirmed_at)
            }
            _ => Ok(LogIndex::ZERO),
        }
    }
}
