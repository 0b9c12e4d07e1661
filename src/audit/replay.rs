//! Deriving the state at any moment afresh from the log.

use std::{collections::BTreeMap, slice, sync::Arc};

use serde::{Deserialize, Serialize};
use streambook_model::{
    Applier, BuiltIn, ChainHash, Digest, Follower, LogIndex, ManualClock, Position, ProjectionName,
    Result, TenantName, UnixMs,
    internal::{PerBuiltIn, View, digest},
};
use streambook_projector::{Derived, Projector, TableRows, replay};

use super::{Audit, Moment, Source};
use crate::{
    engine::StoreKind,
    options::{OpenMode, Options},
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
    /// Replays the log into scratch space, and hashes each projection. Stored rows play no part.
    ///
    /// # Errors
    /// The moment lies outside the log, the log is damaged before it, or an applier fails.
    pub fn replay(&self, to: impl Into<Moment>) -> Result<Replayed> {
        let source = self.open()?;
        let index = source.index_at(to.into(), self.options.clock.now())?;
        let mut scratch = Scratch::new(&source, &self.options)?;
        replay(&mut scratch.projectors, source.prefix(index))?;

        let mut customs = Vec::new();
        for applier in &self.options.projections {
            let mut custom = scratch.start_custom(applier)?;
            replay(slice::from_mut(&mut custom), source.prefix(index))?;
            customs.push(custom);
        }
        let hash = scratch.cursor().hash;
        let mut replayed =
            Replayed { index, hash, digests: BTreeMap::new(), skipped: BTreeMap::new() };
        for projector in scratch.projectors.iter().chain(&customs) {
            let (table, skipped) = (projector.table(), &projector.mark().skipped);
            replayed.digests.insert(table.name().clone(), digest(&table.rows())?);
            if !skipped.is_empty() {
                replayed.skipped.insert(table.name().clone(), skipped.clone());
            }
        }
        Ok(replayed)
    }

    /// A read-only store that answers as the catalog would have at that moment, with its clock
    /// stopped there. It costs a replay. Its partition logs cannot be opened.
    ///
    /// # Errors
    /// As [`replay`](Self::replay).
    pub fn store_at(&self, moment: impl Into<Moment>) -> Result<Store> {
        self.store_of(&self.open()?, moment.into())
    }

    pub(super) fn store_of(&self, source: &Source, moment: Moment) -> Result<Store> {
        source.require_whole()?;
        let index = source.index_at(moment, self.options.clock.now())?;
        let (files, throwaway) = match source.files() {
            Some(files) => (Arc::clone(files), None),
            None => source.unpack(index).map(|(files, dir)| (Arc::new(files), Some(dir)))?,
        };
        let mut recovered = self.options.plan().replay_to(&files.log, index)?;
        recovered.stopped.take().map_or(Ok(()), Err)?;
        let now = match moment {
            Moment::Time(time) => time,
            _ if index == LogIndex::ZERO => UnixMs::default(),
            _ => files.log.record(index)?.entry()?.decided_at(),
        };
        let options = self.options.clone().with_mode(OpenMode::ReadOnly);
        let options = options.with_clock(ManualClock::new(now));
        assemble(files, recovered, StoreKind::Past, options, throwaway)
    }
}

/// The built-in projections in scratch space, to be fed from the first entry.
pub(super) struct Scratch {
    /// In the order of [`BuiltIn::ALL`], followed by any that were [added](Self::add).
    pub(super) projectors: Vec<Projector>,
    pub(super) derived: Derived,
    base: Position,
}

impl Scratch {
    pub(super) fn new(source: &Source, options: &Options) -> Result<Self> {
        source.require_whole()?;
        let derived = Derived::scratch(options.derived_bytes())?;
        let mut scratch = Self { projectors: Vec::new(), derived, base: source.base };
        for &built_in in BuiltIn::ALL {
            scratch.add(Arc::new(built_in))?;
        }
        Ok(scratch)
    }

    /// Has one more applier run along with the built-in ones, and gives its table.
    pub(super) fn add(&mut self, applier: Arc<dyn Applier>) -> Result<streambook_projector::Table> {
        let projector = Projector::start(&self.derived, applier, self.base)?;
        let table = projector.table().clone();
        self.projectors.push(projector);
        Ok(table)
    }

    /// A custom projection before the first entry, which skips what is quarantined by now. It
    /// needs a pass of its own, because an entry is quarantined only after it was logged.
    pub(super) fn start_custom(&self, applier: &Arc<dyn Applier>) -> Result<Projector> {
        let mut projector = Projector::start(&self.derived, Arc::clone(applier), self.base)?;
        let follower = Follower::Projection(projector.table().name().clone());
        projector.quarantined =
            self.view(&TenantName::default(), |view| view.quarantined_for(&follower))?;
        Ok(projector)
    }

    pub(super) fn of(&self, built_in: BuiltIn) -> &Projector {
        &self.projectors[built_in as usize]
    }

    pub(super) fn cursor(&self) -> Position {
        self.of(BuiltIn::Catalog).mark().cursor
    }

    pub(super) fn view<T>(&self, tenant: &TenantName, read: impl FnOnce(&View<'_>) -> T) -> T {
        let rows = PerBuiltIn::from_fn(|it| self.of(it).table().rows());
        view_of(&rows, tenant, self.cursor().index, read)
    }
}

pub(super) fn view_of<T>(
    rows: &PerBuiltIn<TableRows<'_>>,
    tenant: &TenantName,
    index: LogIndex,
    read: impl FnOnce(&View<'_>) -> T,
) -> T {
    read(&View::new(tenant, PerBuiltIn::from_fn(|it| &rows[it] as _), index))
}
