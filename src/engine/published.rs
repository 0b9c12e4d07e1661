//! The state that readers see: all built-in projections at one durable index.

use std::sync::Arc;

use streambook_derive::{Derived, Mark, Snapshot, Table, TableRows};
use streambook_log::{Directory, SourceLog};
use streambook_model::{BuiltIn, PerBuiltIn, Position, RowSource, TenantName, UnixMs, View};

/// A store's log, and the lock that must outlive it.
pub(crate) struct Files {
    pub(crate) log: SourceLog,
    pub(crate) directory: Directory,
}

pub(crate) struct Published {
    pub(crate) snapshot: Snapshot,
    pub(crate) tables: PerBuiltIn<Table>,
    /// What the tables have in common: their cursor and its time.
    pub(crate) mark: Mark,
    /// Last, so that the derived database closes while the store is still locked.
    pub(crate) files: Arc<Files>,
}

impl Published {
    /// Freezes what has been committed to `tables`, which is everything through `mark`.
    pub(crate) fn freeze(files: Arc<Files>, tables: PerBuiltIn<Table>, mark: Mark) -> Self {
        Self { snapshot: tables[BuiltIn::Catalog].derived().snapshot(), tables, mark, files }
    }

    /// The last entry that reads reflect, and that watches may deliver.
    pub(crate) fn head(&self) -> Position {
        self.mark.cursor
    }

    pub(crate) fn committed_at(&self) -> UnixMs {
        self.mark.committed_at
    }

    pub(crate) fn log(&self) -> &SourceLog {
        &self.files.log
    }

    pub(crate) fn derived(&self) -> &Derived {
        self.tables[BuiltIn::Catalog].derived()
    }

    pub(crate) fn rows(&self, projection: BuiltIn) -> TableRows<'_> {
        self.snapshot.rows(&self.tables[projection])
    }

    pub(crate) fn with_sources<T>(&self, read: impl FnOnce(PerBuiltIn<&dyn RowSource>) -> T) -> T {
        let rows = PerBuiltIn::from_fn(|it| self.rows(it));
        read(PerBuiltIn::from_fn(|it| &rows[it] as _))
    }

    pub(crate) fn view<T>(&self, tenant: &TenantName, read: impl FnOnce(&View<'_>) -> T) -> T {
        self.with_sources(|rows| read(&View::new(tenant, rows, self.head().index)))
    }
}
