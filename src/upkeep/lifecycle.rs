//! The storage's part of creating, growing, dropping and purging a stream.
//!
//! One entry promises the work, the storage does it, and a second entry confirms it. Every storage
//! call can be repeated, so after a crash at any step it is right to do the promised work again. The
//! second entry has the actor and the reason of the first, whoever finishes the work.

use std::sync::Arc;

use parking_lot::Mutex;
use streambook_model::{
    Actor, Command, Entry, Error, ErrorCode, LifecycleState, LogIndex, MetadataVersion, ObjectKind,
    Result, Step, StreamIdentifier, StreamMetadata, TenantName,
    internal::{Fencing, UnfinishedWork, UpkeepCommand, View, WorkKind},
};

use super::{Upkeep, tasks::Stream};
use crate::{
    failpoint::failpoint,
    mutation::{Mutation, reply},
};

/// Marks a stream as being worked on, until it is dropped.
pub(super) struct Claim {
    upkeep: Arc<Upkeep>,
    stream: Stream,
    /// No other task was at work on the stream when this claim was made.
    pub(super) is_first: bool,
}

/// The last requester is cached, because one large entry may promise work on thousands of streams.
pub(super) type LastRequester = Mutex<Option<Requester>>;

/// The actor and the reason of the entry at `index`.
#[derive(Clone)]
pub(super) struct Requester {
    index: LogIndex,
    actor: Actor,
    reason: Option<String>,
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.upkeep.tasks.release(&self.stream);
    }
}

impl Claim {
    pub(super) fn new(upkeep: &Arc<Upkeep>, tenant: &TenantName, id: &StreamIdentifier) -> Self {
        let stream = (tenant.clone(), id.clone());
        let is_first = upkeep.tasks.claim(stream.clone());
        Self { upkeep: Arc::clone(upkeep), stream, is_first }
    }

    pub(super) fn id(&self) -> &StreamIdentifier {
        &self.stream.1
    }

    pub(super) fn lookup<T>(&self, read: impl FnOnce(&View<'_>) -> Result<T>) -> Result<T> {
        self.upkeep.engine.state.lookup(&self.stream.0, read)
    }

    pub(super) fn record(&self) -> Result<Option<Arc<StreamMetadata>>> {
        self.lookup(|view| view.stream_record(self.id()))
    }

    pub(super) fn unfinished_work(&self) -> Result<Option<UnfinishedWork>> {
        self.lookup(|view| view.unfinished_work_of(self.id()))
    }

    /// Where the tombstone is the durable fence, only the handles that are already open need stopping.
    pub(super) async fn fence_open_handles(&self) -> Result<()> {
        let logs = &self.upkeep.logs;
        if logs.requirements().fencing == Fencing::ByTombstone
            && logs.has_open_handles()
            && let Some(tombstone) = self.lookup(|view| view.tombstone(self.id()))?
        {
            logs.plane_for_lifecycle()?.fence(&tombstone.retired_log_ids).await?;
        }
        Ok(())
    }

    /// Activates exactly the record that the caller asked for. If another create has replaced it, or
    /// a drop has removed it, the caller gets the error that fits that other write's result.
    pub(super) async fn finish_create(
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
        match (self.record()?, attempt) {
            (Some(record), _) if record == *promised => self.lookup(|view| Ok(view.index())),
            (Some(record), Err(fault)) if record.metadata_version == own_version => Err(fault),
            (Some(record), _) if record.state != LifecycleState::Deleting => {
                Err(Error::AlreadyExists { kind: ObjectKind::Stream, name: self.id().to_string() })
            }
            (Some(_), _) => Err(Error::NoSuchStream(self.id().clone())),
            (None, _) => Err(Error::StreamPermanentlyDeleted(self.id().clone())),
        }
    }

    /// Works until the log promises nothing more for this stream. Returns an index at which the work
    /// shows as done, whoever did it, or zero if there was none.
    pub(super) async fn finish_all(&self) -> Result<LogIndex> {
        let mut unfinished = self.unfinished_work()?;
        let mut confirmed_at = LogIndex::ZERO;
        while let Some(work) = unfinished {
            let attempt = self.attempt(&work, None).await;
            (unfinished, confirmed_at) =
                self.lookup(|view| Ok((view.unfinished_work_of(self.id())?, view.index())))?;
            match attempt {
                Ok(Some(own_entry)) => confirmed_at = own_entry,
                // A failure counts only if the work is still wanted.
                Err(fault) if unfinished == Some(work) => return Err(fault),
                _ => {}
            }
        }
        Ok(confirmed_at)
    }

    /// Has the storage do `work`, and logs that. Returns `None` if the log no longer asks for it.
    async fn attempt(
        &self,
        work: &UnfinishedWork,
        expected_version: Option<MetadataVersion>,
    ) -> Result<Option<LogIndex>> {
        let plane = self.upkeep.logs.plane_for_lifecycle()?;
        let provisions = matches!(work.kind, WorkKind::Create | WorkKind::Grow);
        failpoint("lifecycle.promised");
        let stored = match work.kind {
            _ if provisions => self.provision(work).await,
            WorkKind::Drop => plane.fence(&work.log_ids).await,
            _ => plane.delete(&work.log_ids).await,
        };
        let confirmed = match stored {
            Ok(()) => self.confirm(work, expected_version).await,
            Err(fault) => Err(fault),
        };
        // A drop that overtook this work will never use these logs, and only now can that be known.
        let is_overtaken = provisions && !matches!(confirmed, Ok(Some(_))) && self.is_dropped()?;
        if is_overtaken && self.fence_and_check_empty(work).await? {
            plane.delete(&work.log_ids).await?;
        }
        confirmed
    }

    async fn provision(&self, work: &UnfinishedWork) -> Result<()> {
        let plane = self.upkeep.logs.plane_for_lifecycle()?;
        let first_partition = match self.record()? {
            Some(record) if work.kind == WorkKind::Grow => record.layout.log_count(),
            _ => 0,
        };
        let paths = &self.upkeep.engine.options.paths;
        let labels = (u32::try_from(first_partition).unwrap_or(0)..)
            .map(|partition| paths.compacted_reader_name(self.id(), partition));
        plane.provision(work.log_ids.iter().copied().zip(labels)).await
    }

    async fn confirm(
        &self,
        work: &UnfinishedWork,
        expected_version: Option<MetadataVersion>,
    ) -> Result<Option<LogIndex>> {
        failpoint("lifecycle.stored");
        let UnfinishedWork { identifier: id, kind, log_ids, .. } = work.clone();
        let mut step = Step::from(Command::Upkeep(UpkeepCommand::Finish { id, kind, log_ids }));
        step.expected_version = expected_version;
        let mut confirmation =
            Mutation::by_store(&self.upkeep.engine, &self.stream.0, step, reply::found);
        if let Some(index) = self.lookup(|view| view.work_requested_at(self.id()))?
            && let Some(Requester { actor, reason, .. }) = self.requester_of(index)?
        {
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

    /// Returns `None` if the entry is trimmed, since no lifecycle work may wait for the bucket.
    fn requester_of(&self, index: LogIndex) -> Result<Option<Requester>> {
        let mut last = self.upkeep.last_requester.lock();
        if let Some(cached) = last.as_ref().filter(|it| it.index == index) {
            return Ok(Some(cached.clone()));
        }
        let image = self.upkeep.engine.state.image()?;
        if index <= image.log().trimmed().index {
            return Ok(None);
        }
        let Entry { actor, reason, .. } = image.log().record(index)?.entry()?;
        Ok(Some(last.insert(Requester { index, actor, reason }).clone()))
    }

    fn is_dropped(&self) -> Result<bool> {
        self.lookup(|view| {
            Ok(view.unfinished_work_of(self.id())?.is_some_and(|it| it.kind == WorkKind::Drop)
                || view.tombstone(self.id())?.is_some())
        })
    }

    /// Returns whether deleting these logs would lose nothing. Another task may have finished the
    /// same work before the drop, and a drop without a purge keeps what was written since.
    async fn fence_and_check_empty(&self, work: &UnfinishedWork) -> Result<bool> {
        let plane = self.upkeep.logs.plane_for_lifecycle()?;
        plane.fence(&work.log_ids).await?;
        Ok(plane.summary(&work.log_ids).await?.row_count == 0)
    }
}
