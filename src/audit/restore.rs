//! Restores a store to any moment, and fits its payloads to that moment.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use serde::{Deserialize, Serialize};
use streambook_data::{
    IdleLogs, LogKey, LogStorage, Offset, RocksLogStorage, RocksLogStorageInternals,
};
use streambook_log::{DataLocation, Directory};
use streambook_model::{
    Activity, Error, Event, ForkCause, LogIndex, Result, StreamIdentifier, TenantName,
};
use streambook_projector::Projector;

use super::{
    Audit,
    copy::{BuildProjections, Copied, CopyPlan, DataPlan},
    moment::Moment,
    payloads::{LogOwner, PayloadRange},
    rows::{for_each_item, for_each_tenant},
    source::Source,
};

/// Deletions that are in flight together share their compactions.
const DELETIONS_AT_ONCE: usize = 1000;

/// A stream that a copy has as active, although its drop has fenced its logs for good. It can be read,
/// but takes no appends.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct FencedStream {
    /// The stream's tenant.
    pub tenant: TenantName,
    /// The stream.
    pub stream: StreamIdentifier,
    /// Whether a purge of its records was asked for too.
    pub purged: bool,
}

impl Audit {
    /// Makes a working store from this backup, stopped store or bucket, in a missing or empty directory.
    ///
    /// # Errors
    /// As [`restore_to`](Self::restore_to).
    pub fn restore(&self, dir: impl AsRef<Path>) -> Result<Copied> {
        self.restore_to(dir, Moment::Head)
    }

    /// Restores the catalog as it was at a moment. Its streams keep the payloads that this store has
    /// now, including later ones.
    ///
    /// Entries that are only in a bucket may stay there, unread, and the new store then needs that
    /// bucket. [`Copied::trimmed`] says so.
    ///
    /// # Errors
    /// As [`backup`](Self::backup), or the moment lies outside the log.
    pub fn restore_to(&self, dir: impl AsRef<Path>, to: impl Into<Moment>) -> Result<Copied> {
        self.restore_from(dir.as_ref(), None, to.into())
    }

    /// Works like [`restore_to`](Self::restore_to), but takes the entries after this backup's last
    /// from `later`, which is archives or a bucket.
    ///
    /// # Errors
    /// As `restore_to`, or `later` is of another history or leaves a gap.
    pub fn restore_with(
        &self,
        dir: impl AsRef<Path>,
        later: &Self,
        to: impl Into<Moment>,
    ) -> Result<Copied> {
        self.restore_from(dir.as_ref(), Some(later), to.into())
    }

    fn restore_from(&self, dir: &Path, later: Option<&Self>, to: Moment) -> Result<Copied> {
        let (own, checkpoint) = self.open_with_checkpoint()?;
        let payloads_at = own.head.index;
        let source = match later {
            Some(later) => Source::continued(own, later.open()?)?,
            None => own,
        };
        let index = source.index_at(to, self.options.clock.now())?;
        let offloaded = source.trimmed_start(index)?;
        let start = offloaded.as_ref().map_or(source.base, |it| it.trimmed);
        let head = source.require_sound_after(start, index)?;
        if let Some(damage) = source.damage().filter(|_| to == Moment::Head) {
            return Err(damage.clone());
        }
        let plan = CopyPlan {
            source: &source,
            head,
            offloaded,
            cause: ForkCause::Restore,
            data: DataPlan::of_sound(&source, checkpoint.as_ref())?,
            projections: BuildProjections::FromSnapshot { fit_payloads: index != payloads_at },
        };
        self.create_copy(dir, &plan)
    }
}

/// Returns the streams that a copy through `last` brings back, although their logs stay fenced. It stops
/// at damage, which must not prevent a restore of the entries before it.
pub(super) fn fenced_streams(source: &Source, last: LogIndex) -> Result<Vec<FencedStream>> {
    if source.data == DataLocation::Local {
        return Ok(Vec::new());
    }
    let mut created = BTreeSet::new();
    let mut dropped = BTreeMap::new();
    for record in source.tracked(Activity::Search, last, source.head.index) {
        let entry = match record.and_then(|it| it.entry()) {
            Ok(entry) => entry,
            // A bucket that is away may come back.
            Err(fault @ Error::Io { .. }) if source.is_in_bucket(last.next()) => return Err(fault),
            Err(_) => break,
        };
        let key = |id: &StreamIdentifier| (entry.tenant.clone(), id.clone());
        for event in &entry.events {
            match event {
                Event::StreamCreateStarted { stream } | Event::StreamCreated { stream } => {
                    created.insert(key(&stream.identifier));
                }
                Event::StreamDropStarted { stream, purge, .. } => {
                    dropped.insert(key(&stream.identifier), *purge);
                }
                Event::PurgeRequested { identifier } => {
                    dropped.entry(key(identifier)).and_modify(|purged| *purged = true);
                }
                _ => {}
            }
        }
    }
    dropped.retain(|key, _| !created.contains(key));
    let describe = |((tenant, stream), purged)| FencedStream { tenant, stream, purged };
    Ok(dropped.into_iter().map(describe).collect())
}

/// Makes the `data/` of a new store agree with its catalog, which is of an earlier or a later moment.
/// Returns the payloads that a purge removed from streams which the catalog still has.
pub(super) fn fit_payloads(store: &Directory, built_in: &[Projector]) -> Result<Vec<PayloadRange>> {
    let logs = IdleLogs::of(store);
    let mut inventory = logs.inventory()?;
    let mut to_unfence = Vec::new();
    let mut purged = Vec::new();
    for_each_tenant(built_in, |view| {
        for_each_item(
            |page| view.stream_records(None, page),
            |stream| {
                for (&log_id, partition) in stream.layout.log_ids.iter().zip(0..) {
                    inventory.undeleted.remove(&log_id);
                    let Some(state) = inventory.fenced.remove(&log_id) else { continue };
                    if state.is_deleted() && state.end() > Offset::ZERO {
                        let (tenant, stream) = (view.tenant().clone(), stream.identifier.clone());
                        let owner = Some(LogOwner { tenant, stream, partition });
                        let end = Some(state.end());
                        purged.push(PayloadRange { log_id, owner, offset: Offset::ZERO, end });
                    }
                    to_unfence.push((log_id, state));
                }
                Ok(())
            },
        )?;
        for_each_item(
            |page| view.tombstones(None, page),
            |tombstone| {
                for log_id in
                    tombstone.retired_log_ids.iter().filter(|_| !tombstone.purge_requested)
                {
                    inventory.undeleted.remove(log_id);
                }
                Ok(())
            },
        )
    })?;
    logs.unfence(to_unfence)?;

    // The other logs were purged by then, or belong to streams that did not exist yet.
    let storage = RocksLogStorage::open_in(store)?;
    let store_id = store.manifest().store_id;
    let unwanted: Vec<_> = inventory.undeleted.into_iter().collect();
    for some in unwanted.chunks(DELETIONS_AT_ONCE) {
        let deletions: Vec<_> =
            some.iter().map(|&it| storage.delete(LogKey::new(store_id, it))).collect();
        deletions.into_iter().try_for_each(|it| it.wait())?;
    }
    Ok(purged)
}
