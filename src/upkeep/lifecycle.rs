//! The storage's part of creating, growing, dropping and purging a stream.
//!
//! The log promises the work, the storage does it, and a second entry confirms it. Every storage
//! call can be repeated, so after a crash at any step, doing the promised work again is right. The
//! second entry has the actor and the reason of the first, whoever finishes the work.

use std::{collections::HashSet, sync::Arc};

use futures_channel::oneshot;
use futures_lite::future::block_on;
use futures_util::{StreamExt, stream};
use streambook_model::{
    Accepted, Command, Error, ErrorCode, LifecycleState, LogIndex, MetadataVersion, ObjectKind,
    Reply, Request, Result, Step, StepError, StreamMetadata, Warning,
    internal::{Fencing, StepErrorInternals, UnfinishedWork, UpkeepCommand, View, WorkKind},
};

use super::{
    all_tenants,
    chores::{Claim, Requester},
};
use crate::{
    Listing,
    engine::{Engine, Responder, closed, reached},
    mutation::reply,
    replication::Freshness,
};

/// Beyond this many streams at once, work that nobody waits for is left to a later recovery.
const BUSY_STREAMS_MAX: usize = 4096;
/// How many streams of one atomic entry are worked on at once.
const STEPS_AT_ONCE_MAX: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Asked {
    Create,
    Grow,
    Drop,
}

/// What a request still needs from the storage once its entry is durable, step by step.
pub(crate) struct FollowUp(Vec<(usize, Asked, Claim)>);

impl FollowUp {
    /// Claims the streams before the entry is published, so that recovery never races the caller.
    pub(crate) fn of(engine: &Arc<Engine>, request: &Request) -> Option<Self> {
        let is_local = engine.plane.staging().fencing == Fencing::ByTombstone;
        // Only a stream's last step is followed up: it covers the work of earlier ones, or undoes it.
        let mut seen = HashSet::new();
        let steps = request.steps.iter().enumerate().rev().filter_map(|(at, step)| {
            let asked = match step.command {
                Command::CreateStream(_) if !is_local => Asked::Create,
                Command::IncreasePartitions { .. } if !is_local => Asked::Grow,
                Command::DropStream { .. } => Asked::Drop,
                _ => return None,
            };
            let id = step.command.stream().filter(|&id| seen.insert(id))?;
            Some((at, asked, Claim::new(engine, &request.tenant, id)))
        });
        let mut steps: Vec<_> = steps.collect();
        steps.reverse();
        Some(Self(steps)).filter(|it| !it.0.is_empty() && !request.dry_run)
    }

    /// Answers the caller once the storage has done its part.
    pub(crate) fn start(self, mut accepted: Accepted, responder: Responder) {
        let Some(engine) = self.0.first().map(|(.., claim)| Arc::clone(&claim.engine)) else {
            return;
        };
        if engine.plane.is_elsewhere() {
            let noted =
                self.0.iter().try_for_each(|(at, _, claim)| claim.leave(*at, &mut accepted));
            return drop(responder.send(noted.map(|()| accepted).map_err(StepError::from)));
        }
        let is_recoverable = engine.plane.staging().fencing != Fencing::ByTombstone;
        if is_recoverable && responder.is_canceled() && engine.chores.load() > BUSY_STREAMS_MAX {
            return;
        }
        engine.chores.spawn(async move {
            // Side by side and to the end, so that neither a slow step nor a failed one leaves the
            // request's other drops unfenced.
            let count = accepted.replies.len();
            let steps = self.0.into_iter().map(|(at, asked, claim)| {
                let (mut reply, repeated) = (accepted.replies[at].clone(), accepted.repeated);
                async move {
                    let confirmed_at = claim.follow_up(asked, &mut reply, repeated).await;
                    Ok((at, confirmed_at.map_err(|error| StepError::at(at, count, error))?, reply))
                }
            });
            let steps: Vec<_> = steps.collect();
            let done: Vec<Result<_, StepError>> =
                stream::iter(steps).buffer_unordered(STEPS_AT_ONCE_MAX).collect().await;
            let outcome = done.into_iter().try_for_each(|step| {
                step.map(|(at, confirmed_at, reply)| {
                    (accepted.index, accepted.replies[at]) =
                        (accepted.index.max(confirmed_at), reply);
                })
            });
            drop(responder.send(outcome.map(|()| accepted)));
        });
    }
}

impl Claim {
    /// Brings `reply` true, and gives the index that confirmed it, if that took another entry.
    async fn follow_up(self, asked: Asked, reply: &mut Reply, repeated: bool) -> Result<LogIndex> {
        if asked == Asked::Drop {
            self.fence_open_handles().await?;
        }
        let work = self.read(|view| view.unfinished_work_of(self.id()))?;
        match (reply, asked) {
            // A retry gets the first reply, which described the finished work.
            _ if repeated || asked == Asked::Drop => self.finish_all().await,
            // At version 1 it became active in one step.
            (Reply::Stream(promised), Asked::Create) if promised.metadata_version.get() > 1 => {
                self.finish_create(work.filter(|it| it.kind == WorkKind::Create), promised).await
            }
            (Reply::Stream(stream), Asked::Grow) if work.is_some() => {
                let confirmed_at = self.finish_all().await?;
                *stream = self.read(|view| view.load_stream(self.id()))?;
                Ok(confirmed_at)
            }
            _ => Ok(LogIndex::ZERO),
        }
    }

    /// Where the tombstone is the durable fence, only handles that are already open need stopping.
    async fn fence_open_handles(&self) -> Result<()> {
        let plane = &self.engine.plane;
        if plane.staging().fencing == Fencing::ByTombstone
            && plane.has_open_handles()
            && let Some(tombstone) = self.read(|view| view.tombstone(self.id()))?
        {
            plane.for_lifecycle()?.fence(&tombstone.retired_log_ids).await?;
        }
        Ok(())
    }

    /// Activates the very record that the caller asked for. If another create has replaced it, or a
    /// drop removed it, the caller gets the error that fits the winner's result.
    async fn finish_create(
        &self,
        work: Option<UnfinishedWork>,
        promised: &Arc<StreamMetadata>,
    ) -> Result<LogIndex> {
        let own_version = MetadataVersion::new(promised.metadata_version.get() - 1);
        let attempt = match work {
            Some(work) => self.attempt(&work, Some(own_version)).await,
            None => Ok(None),
        };
        if let Ok(Some(confirmed_at)) = attempt {
            return Ok(confirmed_at);
        }
        match (self.read(|view| view.stream_record(self.id()))?, attempt) {
            (Some(record), _) if record == *promised => self.read(|view| Ok(view.index())),
            (Some(record), Err(fault)) if record.metadata_version == own_version => Err(fault),
            (Some(record), _) if record.state != LifecycleState::Deleting => {
                Err(Error::AlreadyExists { kind: ObjectKind::Stream, name: self.id().to_string() })
            }
            (Some(_), _) => Err(Error::NoSuchStream(self.id().clone())),
            (None, _) => Err(Error::StreamPermanentlyDeleted(self.id().clone())),
        }
    }

    /// Works until the log promises nothing more for this stream. If it did promise something,
    /// gives an index at which that shows as done, whoever did it.
    async fn finish_all(&self) -> Result<LogIndex> {
        let look = || self.read(|view| Ok((view.unfinished_work_of(self.id())?, view.index())));
        let (mut owed, mut confirmed_at) = (look()?.0, LogIndex::ZERO);
        while let Some(work) = owed {
            let attempt = self.attempt(&work, None).await;
            (owed, confirmed_at) = look()?;
            match attempt {
                Ok(Some(own_entry)) => confirmed_at = own_entry,
                // A failure counts only if the work is still wanted.
                Err(fault) if owed == Some(work) => return Err(fault),
                _ => {}
            }
        }
        Ok(confirmed_at)
    }

    /// Has the storage do `work`, and logs that. `None` means that the log had moved on.
    async fn attempt(
        &self,
        work: &UnfinishedWork,
        expected_version: Option<MetadataVersion>,
    ) -> Result<Option<LogIndex>> {
        let plane = self.engine.plane.for_lifecycle()?;
        let provisions = matches!(work.kind, WorkKind::Create | WorkKind::Grow);
        reached("lifecycle.promised");
        let stored = match work.kind {
            _ if provisions => self.provision(work).await,
            WorkKind::Drop => plane.fence(&work.log_ids).await,
            _ => plane.delete(&work.log_ids).await,
        };
        let confirmed = match stored {
            Ok(()) => self.confirm(work, expected_version).await,
            Err(fault) => Err(fault),
        };
        // Only now is it known whether a drop overtook this, and so will never use these logs.
        let is_overtaken = provisions && !matches!(confirmed, Ok(Some(_))) && self.is_dropped()?;
        if is_overtaken && self.is_unpublished(work).await? {
            plane.delete(&work.log_ids).await?;
        }
        confirmed
    }

    async fn confirm(
        &self,
        work: &UnfinishedWork,
        expected_version: Option<MetadataVersion>,
    ) -> Result<Option<LogIndex>> {
        reached("lifecycle.stored");
        let UnfinishedWork { identifier: id, kind, log_ids, .. } = work.clone();
        let mut step = Step::from(Command::Upkeep(UpkeepCommand::Finish { id, kind, log_ids }));
        step.expected_version = expected_version;
        let mut confirmation = self.engine.mutate(self.tenant(), step, reply::found);
        if let Some(index) = self.read(|view| view.work_requested_at(self.id()))? {
            let Requester { actor, reason, .. } = self.engine.requester_of(index)?;
            confirmation = confirmation.actor(actor);
            if let Some(reason) = reason {
                confirmation = confirmation.reason(reason);
            }
        }
        match confirmation.submit().await {
            Ok(committed) => Ok(committed.value.then_some(committed.index)),
            Err(refusal) if refusal.code() == ErrorCode::VersionConflict => Ok(None),
            Err(fault) => Err(fault),
        }
    }

    async fn provision(&self, work: &UnfinishedWork) -> Result<()> {
        let (plane, id) = (self.engine.plane.for_lifecycle()?, self.id());
        let record = self.read(|view| view.stream_record(id))?;
        let committed =
            record.filter(|_| work.kind == WorkKind::Grow).map_or(0, |it| it.layout.log_count());
        let partitions = u32::try_from(committed).unwrap_or(0)..;
        let label = |partition| self.engine.options.paths.compacted_reader_name(id, partition);
        plane.provision(work.log_ids.iter().copied().zip(partitions.map(label))).await
    }

    fn is_dropped(&self) -> Result<bool> {
        self.read(|view| {
            Ok(view.unfinished_work_of(self.id())?.is_some_and(|it| it.kind == WorkKind::Drop)
                || view.tombstone(self.id())?.is_some())
        })
    }

    /// Whether these logs never held a record, so that deleting them loses nothing. A rival may have
    /// finished the same work before the drop, and a drop without purge keeps what was written.
    async fn is_unpublished(&self, work: &UnfinishedWork) -> Result<bool> {
        let plane = self.engine.plane.for_lifecycle()?;
        plane.fence(&work.log_ids).await?;
        Ok(plane.summary(&work.log_ids).await?.row_count == 0)
    }

    /// Tells a caller who lacks the storage how things stand, rather than how they will.
    fn leave(&self, at: usize, accepted: &mut Accepted) -> Result<()> {
        if self.read(|view| view.unfinished_work_of(self.id()))?.is_some() {
            accepted.warnings.push(Warning::AwaitsStorage(self.id().clone()));
            let record = self.read(|view| view.stream_record(self.id()))?;
            if let (Reply::Stream(promised), Some(record)) = (&mut accepted.replies[at], record) {
                *promised = record;
            }
        }
        Ok(())
    }

    fn read<T>(&self, read: impl FnOnce(&View<'_>) -> Result<T>) -> Result<T> {
        self.engine.read(self.tenant(), read)
    }
}

/// Starts on the promised work that nobody is doing, and gives a way to hear how each piece ends.
pub(super) fn recover(engine: &Arc<Engine>) -> Result<Vec<oneshot::Receiver<Result<()>>>> {
    // A member that only believes that it leads must not have the storage act on old rows.
    engine.freshen(Freshness::Linearizable)?;
    let mut started = Vec::new();
    for tenant in all_tenants(engine)? {
        let (published, tenant) = (engine.published()?, tenant?);
        let changes = Listing::new(Arc::clone(&published), tenant.clone(), |view, page| {
            view.unfinished_changes(page)
        });
        let purges =
            Listing::new(published, tenant.clone(), |view, page| view.unfinished_purges(page));
        for work in changes.chain(purges).take_while(|_| engine.chores.load() < BUSY_STREAMS_MAX) {
            let claim = Claim::new(engine, &tenant, &work?.identifier);
            if !claim.is_sole() {
                continue;
            }
            let (responder, outcome) = oneshot::channel();
            started.push(outcome);
            engine.chores.spawn(async move {
                let outcome = claim.finish_all().await.map(drop);
                if let Err(error) = &outcome {
                    tracing::warn!(stream = %claim.id(), %error, "unfinished work failed again");
                }
                drop(claim);
                drop(responder.send(outcome));
            });
        }
    }
    Ok(started)
}

/// Recovers until nothing is left, or something fails.
pub(super) fn recover_all(engine: &Arc<Engine>) -> Result<()> {
    loop {
        let outcomes: Vec<_> = recover(engine)?.into_iter().map(block_on).collect();
        if outcomes.is_empty() {
            return Ok(());
        }
        outcomes.into_iter().try_for_each(|outcome| outcome.map_err(|_| closed())?)?;
    }
}
