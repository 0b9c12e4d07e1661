//! Derives the state at any moment from the log alone.

use std::{collections::BTreeMap, slice, sync::Arc};

use serde::{Deserialize, Serialize};
use streambook_model::{
    Activity, ChainHash, Digest, LogIndex, ManualClock, ProjectionName, Result, UnixMs,
    internal::digest,
};
use streambook_projector::{replay, snapshot::HistoryRows};

use super::{Audit, copy::unpack, moment::Moment, scratch::Scratch, source::Source};
use crate::{
    engine::StoreKind,
    options::OpenMode,
    store::{Store, open::assemble},
};

/// What a replay arrived at. It is the same on any machine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Replayed {
    /// The last entry that was applied.
    pub index: LogIndex,
    /// The chain hash there.
    pub hash: ChainHash,
    /// The hash of all rows of each projection.
    pub digests: BTreeMap<ProjectionName, Digest>,
    /// The quarantined entries of each projection that skipped any. Its digest depends on them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub skipped: BTreeMap<ProjectionName, Vec<LogIndex>>,
}

impl Audit {
    /// Replays the log into scratch space, and hashes each projection. It reads no stored rows,
    /// and no snapshot.
    ///
    /// # Errors
    /// The moment lies outside the log, the log is damaged before it, or an applier fails.
    pub fn replay(&self, to: impl Into<Moment>) -> Result<Replayed> {
        let source = self.open()?;
        let index = source.index_at(to.into(), self.options.clock.now())?;
        let mut scratch = Scratch::new(&source, &self.options)?;
        replay(&mut scratch.projectors, source.tracked(Activity::Replay, LogIndex::ZERO, index))?;

        let mut customs = Vec::new();
        for applier in &self.options.projections {
            let mut custom = scratch.start_custom(applier)?;
            replay(
                slice::from_mut(&mut custom),
                source.tracked(Activity::Replay, LogIndex::ZERO, index),
            )?;
            customs.push(custom);
        }
        let hash = scratch.cursor().hash;
        let mut replayed =
            Replayed { index, hash, digests: BTreeMap::new(), skipped: BTreeMap::new() };
        for projector in scratch.projectors.iter().chain(&customs) {
            let table = projector.table();
            let skipped = &projector.mark().skipped;
            replayed.digests.insert(table.name().clone(), digest(&table.rows())?);
            if !skipped.is_empty() {
                replayed.skipped.insert(table.name().clone(), skipped.clone());
            }
        }
        Ok(replayed)
    }

    /// Returns a read-only store that answers as the catalog would have at that moment, with its
    /// clock stopped there. It costs a replay from the snapshot before that moment. Its partition logs
    /// cannot be opened.
    ///
    /// # Errors
    /// As [`replay`](Self::replay).
    pub fn store_at(&self, moment: impl Into<Moment>) -> Result<Store> {
        let (source, moment) = (self.open()?, moment.into());
        source.require_from_start()?;
        let index = source.index_at(moment, self.options.clock.now())?;
        let now = if let Moment::Time(time) = moment { Some(time) } else { None };
        self.past_store(&source, index, now, HistoryRows::Omitted)
    }

    /// Returns the store as of `index`. Its clock stands at `now`, or else at the time of that entry.
    pub(super) fn past_store(
        &self,
        source: &Source,
        index: LogIndex,
        now: Option<UnixMs>,
        history: HistoryRows,
    ) -> Result<Store> {
        source.require_from_start()?;
        let (files, temp_dir) = match source.files() {
            Some(files) => (Arc::clone(files), None),
            None => {
                let (files, dir) = unpack(source, index, &self.options)?;
                (Arc::new(files), Some(dir))
            }
        };
        let recovered =
            self.options.plan().replay_to(&files.log, &files.snapshots(), index, history)?;
        if let Some(fault) = recovered.stopped {
            return Err(fault);
        }
        let now = match now {
            Some(time) => time,
            _ if index == LogIndex::ZERO => UnixMs::default(),
            _ => files.log.record(index)?.entry()?.decided_at(),
        };
        let options = self.options.clone().with_mode(OpenMode::ReadOnly);
        let options = options.with_clock(ManualClock::new(now));
        assemble(files, recovered, StoreKind::Past, options, temp_dir)
    }
}
