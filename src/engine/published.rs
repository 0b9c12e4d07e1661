//! The state that readers see: all built-in projections at one durable index.

use std::sync::Arc;

use streambook_derive::{Derived, Mark, Snapshot, Table, TableRows};
use streambook_log::{Directory, SourceLog};
use streambook_model::{
    Applier, BuiltIn, Changes, Key, KeyRange, PerBuiltIn, Position, Result, RowSource, Run,
    TenantName, UnixMs, View, Visitor,
};

/// A store's log, and the lock that must outlive it.
pub(crate) struct Files {
    pub(crate) log: SourceLog,
    pub(crate) directory: Directory,
}

/// What one group of entries did to the built-in projections.
pub(crate) struct Applied {
    pub(super) rows: PerBuiltIn<Run>,
    /// Its last entry.
    pub(super) cursor: Position,
    committed_at: UnixMs,
}

#[derive(Clone)]
pub(crate) struct Published {
    snapshot: Arc<Snapshot>,
    /// The groups that the snapshot lacks, oldest first.
    unsettled: Vec<Arc<Applied>>,
    pub(crate) tables: PerBuiltIn<Table>,
    /// What the projections have in common: their cursor and its time.
    pub(crate) mark: Mark,
    /// Last, so that the derived database closes while the store is still locked.
    pub(crate) files: Arc<Files>,
}

/// The rows of one projection: those in `derived/`, under those still in memory.
#[derive(Clone, Copy)]
pub(crate) struct PublishedRows<'a> {
    projection: BuiltIn,
    settled: TableRows<'a>,
    unsettled: &'a [Arc<Applied>],
}

impl Applied {
    pub(crate) fn new(rows: PerBuiltIn<Changes>, cursor: Position, committed_at: UnixMs) -> Self {
        Self { rows: rows.map(Changes::into_run), cursor, committed_at }
    }

    pub(super) fn bytes(&self) -> usize {
        self.rows.iter().map(|(_, run)| run.bytes()).sum()
    }
}

impl Published {
    /// Freezes what has been committed to `tables`, which is everything through `mark`.
    pub(crate) fn freeze(files: Arc<Files>, tables: PerBuiltIn<Table>, mark: Mark) -> Self {
        let snapshot = Arc::new(tables[BuiltIn::Catalog].derived().snapshot());
        Self { snapshot, unsettled: Vec::new(), tables, mark, files }
    }

    /// This state, and then the next group.
    pub(super) fn with(&self, group: &Arc<Applied>) -> Self {
        let mut next = self.clone();
        (next.mark.cursor, next.mark.committed_at) = (group.cursor, group.committed_at);
        next.unsettled.push(Arc::clone(group));
        next
    }

    pub(super) fn unsettled(&self) -> &[Arc<Applied>] {
        &self.unsettled
    }

    /// Commits the unsettled groups to `derived/`, and gives a snapshot that has them.
    pub(super) fn write_unsettled(&self) -> Result<Snapshot> {
        // A member's log is not synced with each entry, and rows must never outlast their entries.
        self.log().sync()?;
        let mut batch = self.derived().batch();
        for (projection, table) in self.tables.iter() {
            let runs = self.unsettled.iter().map(|group| &group.rows[projection]);
            batch.add(table, runs, &self.mark_after_unsettled(projection));
        }
        batch.commit().map(|()| self.derived().snapshot())
    }

    /// The same state, with its oldest `groups` read from `snapshot` instead.
    pub(super) fn settled_in(&self, snapshot: Snapshot, groups: usize) -> Self {
        let unsettled = self.unsettled[groups..].to_vec();
        Self { snapshot: Arc::new(snapshot), unsettled, ..self.clone() }
    }

    /// The last entry that reads reflect, and that watches may deliver.
    pub(crate) fn head(&self) -> Position {
        self.mark.cursor
    }

    pub(crate) fn committed_at(&self) -> UnixMs {
        self.mark.committed_at
    }

    /// How far one projection has got, which is past the head only if another has stopped.
    pub(crate) fn mark_of(&self, projection: BuiltIn) -> Result<Option<Mark>> {
        if self.unsettled.is_empty() {
            return self.rows(projection).settled.mark();
        }
        Ok(Some(self.mark_after_unsettled(projection)))
    }

    fn mark_after_unsettled(&self, projection: BuiltIn) -> Mark {
        Mark { version: projection.version(), ..self.mark.clone() }
    }

    pub(crate) fn log(&self) -> &SourceLog {
        &self.files.log
    }

    pub(crate) fn derived(&self) -> &Derived {
        self.tables[BuiltIn::Catalog].derived()
    }

    pub(crate) fn rows(&self, projection: BuiltIn) -> PublishedRows<'_> {
        let settled = self.snapshot.rows(&self.tables[projection]);
        PublishedRows { projection, settled, unsettled: &self.unsettled }
    }

    pub(crate) fn with_sources<T>(&self, read: impl FnOnce(PerBuiltIn<&dyn RowSource>) -> T) -> T {
        let rows = PerBuiltIn::from_fn(|it| self.rows(it));
        read(PerBuiltIn::from_fn(|it| &rows[it] as _))
    }

    pub(crate) fn view<T>(&self, tenant: &TenantName, read: impl FnOnce(&View<'_>) -> T) -> T {
        self.with_sources(|rows| read(&View::new(tenant, rows, self.head().index)))
    }
}

impl RowSource for PublishedRows<'_> {
    fn get(&self, key: &Key) -> Result<Option<Vec<u8>>> {
        match self.unsettled.iter().rev().find_map(|group| group.rows[self.projection].get(key)) {
            Some(change) => Ok(change.map(<[u8]>::to_vec)),
            None => self.settled.get(key),
        }
    }

    fn scan(&self, range: &KeyRange, visit: &mut Visitor<'_>) -> Result<()> {
        let Some((newest, unsettled)) = self.unsettled.split_last() else {
            return self.settled.scan(range, visit);
        };
        newest.rows[self.projection].scan_over(&Self { unsettled, ..*self }, range, visit)
    }
}
