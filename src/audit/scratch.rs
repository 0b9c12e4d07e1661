//! Projections in a temporary database, which a replay fills.

use std::sync::Arc;

use streambook_model::{
    Applier, BuiltIn, Follower, LogIndex, Position, Result, TenantName,
    internal::{PerBuiltIn, View},
};
use streambook_projector::{Derived, Projector, Table, TableRows, snapshot::HistoryRows};

use super::source::Source;
use crate::options::Options;

/// The built-in projections in scratch space. They start before the first entry.
pub(super) struct Scratch {
    /// These are in the order of [`BuiltIn::ALL`], followed by any that were [added](Self::add).
    pub(super) projectors: Vec<Projector>,
    pub(super) derived: Derived,
    base: Position,
}

impl Scratch {
    pub(super) fn new(source: &Source, options: &Options) -> Result<Self> {
        source.require_from_start()?;
        let derived = Derived::scratch(options.derived_bytes())?;
        let mut scratch = Self { projectors: Vec::new(), derived, base: source.base };
        for &built_in in BuiltIn::ALL {
            scratch.add(Arc::new(built_in))?;
        }
        Ok(scratch)
    }

    /// Moves the built-in projections to the last snapshot through `index`, if that is ahead of them.
    pub(super) fn fast_forward(&mut self, source: &Source, index: LogIndex, history: HistoryRows) {
        let mut built_in: Vec<_> = self.projectors.iter_mut().take(BuiltIn::ALL.len()).collect();
        source.snapshots().fast_forward(&mut built_in, index, history);
    }

    /// Returns the cursor of the projection that is furthest behind.
    pub(super) fn oldest_cursor(&self) -> Position {
        let cursors = self.projectors.iter().map(|it| it.mark().cursor);
        cursors.min_by_key(|it| it.index).unwrap_or(self.base)
    }

    /// Adds an applier that runs along with the others, from their cursor, and returns its table.
    pub(super) fn add(&mut self, applier: Arc<dyn Applier>) -> Result<Table> {
        let projector = Projector::start(&self.derived, applier, self.oldest_cursor())?;
        let table = projector.table().clone();
        self.projectors.push(projector);
        Ok(table)
    }

    /// Starts a custom projection that skips the entries which are quarantined at the cursor. It
    /// needs a pass of its own, because an entry is quarantined only after it was logged.
    pub(super) fn start_custom(&self, applier: &Arc<dyn Applier>) -> Result<Projector> {
        let mut projector = Projector::start(&self.derived, Arc::clone(applier), self.base)?;
        let follower = Follower::Projection(projector.table().name().clone());
        projector.quarantined =
            self.view(&TenantName::default(), |view| view.quarantined_for(&follower))?;
        Ok(projector)
    }

    pub(super) fn projector(&self, built_in: BuiltIn) -> &Projector {
        &self.projectors[built_in as usize]
    }

    pub(super) fn cursor(&self) -> Position {
        self.projector(BuiltIn::Catalog).mark().cursor
    }

    pub(super) fn view<T>(&self, tenant: &TenantName, read: impl FnOnce(&View<'_>) -> T) -> T {
        view_of(&self.projectors, tenant, read)
    }
}

/// Calls `read` with a view of the rows of `built_in`, which are in the order of [`BuiltIn::ALL`].
pub(super) fn view_of<T>(
    built_in: &[Projector],
    tenant: &TenantName,
    read: impl FnOnce(&View<'_>) -> T,
) -> T {
    let rows = PerBuiltIn::from_fn(|it| built_in[it as usize].table().rows());
    with_view(&rows, tenant, built_in[BuiltIn::Catalog as usize].mark().cursor.index, read)
}

/// Calls `read` with a view of `rows`, which reflect the log through `index`.
pub(super) fn with_view<T>(
    rows: &PerBuiltIn<TableRows<'_>>,
    tenant: &TenantName,
    index: LogIndex,
    read: impl FnOnce(&View<'_>) -> T,
) -> T {
    read(&View::new(tenant, PerBuiltIn::from_fn(|it| &rows[it] as _), index))
}
