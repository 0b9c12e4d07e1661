//! The state that readers see: all built-in projections at one durable index.

use std::sync::Arc;

use streambook_log::{Directory, SourceLog};
use streambook_model::{
    Applier, BuiltIn, Key, KeyRange, LogIndex, Position, Result, RowSource, TenantName, UnixMs,
    Visitor,
    internal::{Changes, PerBuiltIn, Run, View},
};
use streambook_projector::{Derived, Mark, Snapshot, Table, TableRows};

/// A store's log, and the lock that must outlive it.
pub(crate) struct Files {
    pub(crate) log: SourceLog,
    pub(crate) directory: Directory,
}

use super::known::KnownKeys;

/// How many groups of one tier are merged into one of the next.
const GROUPS_PER_TIER: usize = 8;

/// What one group of entries, or several in a row, did to the built-in projections.
pub(crate) struct Applied {
    pub(super) rows: PerBuiltIn<Run>,
    /// Its last entry.
    pub(super) cursor: Position,
    committed_at: UnixMs,
    /// How many merges its rows have been through.
    tier: u8,
    bytes: usize,
}

#[derive(Clone)]
pub(crate) struct Published {
    snapshot: Arc<Snapshot>,
    /// The keys of the snapshot, once enough has been written to make that worth knowing.
    known: Option<Arc<KnownKeys>>,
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
    known: Option<&'a KnownKeys>,
    unsettled: &'a [Arc<Applied>],
}

impl Applied {
    pub(crate) fn new(rows: PerBuiltIn<Changes>, cursor: Position, committed_at: UnixMs) -> Self {
        Self::of_runs(rows.map(Changes::into_run), cursor, committed_at, 0)
    }

    /// One group that does what `groups` do, of which there is one at least.
    pub(super) fn merged(groups: &[Arc<Self>]) -> Self {
        let last = &groups[groups.len() - 1];
        let rows = PerBuiltIn::from_fn(|it| Run::merged(&runs_of(groups, it)));
        Self::of_runs(rows, last.cursor, last.committed_at, last.tier + 1)
    }

    fn of_runs(rows: PerBuiltIn<Run>, cursor: Position, committed_at: UnixMs, tier: u8) -> Self {
        let bytes = rows.iter().map(|(_, run)| run.bytes()).sum();
        Self { rows, cursor, committed_at, tier, bytes }
    }
}

fn runs_of(groups: &[Arc<Applied>], projection: BuiltIn) -> Vec<&Run> {
    groups.iter().map(|group| &group.rows[projection]).filter(|run| !run.is_empty()).collect()
}

impl Published {
    /// Freezes what has been committed to `tables`, which is everything through `mark`.
    pub(crate) fn freeze(files: Arc<Files>, tables: PerBuiltIn<Table>, mark: Mark) -> Self {
        let snapshot = Arc::new(tables[BuiltIn::Catalog].derived().snapshot());
        Self { snapshot, known: None, unsettled: Vec::new(), tables, mark, files }
    }

    /// This state, and then the next group.
    pub(super) fn with(&self, group: &Arc<Applied>) -> Self {
        let mut next = self.clone();
        (next.mark.cursor, next.mark.committed_at) = (group.cursor, group.committed_at);
        next.unsettled.push(Arc::clone(group));
        next
    }

    /// How many are unsettled.
    pub(super) fn groups(&self) -> usize {
        self.unsettled.len()
    }

    pub(super) fn unsettled_bytes(&self) -> usize {
        self.unsettled.iter().map(|group| group.bytes).sum()
    }

    fn unsettled_after(&self, index: LogIndex) -> &[Arc<Applied>] {
        &self.unsettled[self.unsettled.partition_point(|group| group.cursor.index <= index)..]
    }

    /// Groups in a row that fill a tier. Merging by tiers copies each row only a few times.
    pub(super) fn worth_merging_after(&self, index: LogIndex) -> Option<&[Arc<Applied>]> {
        let mut tiers = self.unsettled_after(index).chunk_by(|a, b| a.tier == b.tier);
        tiers.find(|tier| tier.len() >= GROUPS_PER_TIER)
    }

    /// The same state, with `merged` in place of what is left of `groups`. If some have settled
    /// meanwhile, it repeats their rows, which does no harm.
    pub(super) fn with_merged(&self, groups: &[Arc<Applied>], merged: &Arc<Applied>) -> Self {
        let mut next = self.clone();
        let start = next.unsettled.partition_point(|it| it.cursor.index < groups[0].cursor.index);
        let end = next.unsettled.partition_point(|it| it.cursor.index <= merged.cursor.index);
        if start < end {
            next.unsettled.splice(start..end, [Arc::clone(merged)]);
        }
        next
    }

    /// Commits the unsettled groups to `derived/`, and gives a snapshot that has them.
    pub(super) fn write_unsettled(&self) -> Result<Snapshot> {
        // A member's log is not synced with each entry, and rows must never outlast their entries.
        self.log().sync()?;
        if let Some(known) = &self.known {
            for (projection, run) in self.unsettled.iter().flat_map(|group| group.rows.iter()) {
                known.note(projection, run.iter().map(|(key, _)| key));
            }
        }
        let update =
            |(it, table)| (table, runs_of(&self.unsettled, it), self.mark_after_unsettled(it));
        self.derived().write(&Vec::from_iter(self.tables.iter().map(update)))?;
        Ok(self.derived().snapshot())
    }

    /// The same state, with the groups through `index` read from `snapshot` instead.
    pub(super) fn settled_in(&self, snapshot: Snapshot, index: LogIndex) -> Self {
        let unsettled = self.unsettled_after(index).to_vec();
        Self { snapshot: Arc::new(snapshot), unsettled, ..self.clone() }
    }

    pub(super) fn knows_keys(&self) -> bool {
        self.known.is_some()
    }

    /// The same state, which from now on tells `known` of the keys that it settles.
    pub(super) fn with_known(&self, known: &Arc<KnownKeys>) -> Self {
        Self { known: Some(Arc::clone(known)), ..self.clone() }
    }

    /// The rows of one projection, without those that are still in memory.
    pub(super) fn settled_rows(&self, projection: BuiltIn) -> TableRows<'_> {
        self.snapshot.rows(&self.tables[projection])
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
            return self.settled_rows(projection).mark();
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
        let (settled, known) = (self.settled_rows(projection), self.known.as_deref());
        PublishedRows { projection, settled, known, unsettled: &self.unsettled }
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
            None if self.known.is_some_and(|it| it.rules_out(self.projection, key)) => Ok(None),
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
