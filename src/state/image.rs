//! An immutable view of all built-in projections at one log index.

use std::sync::Arc;

use streambook_log::{
    Directory, Record, SourceLog,
    tree::{Tree, TreeCache, TreeSource},
};
use streambook_model::{
    Applier, BuiltIn, CursorFault, Error, Key, KeyRange, LogIndex, Position, ProgressMonitor,
    Result, RowSource, TenantName, UnixMs, Visitor,
    internal::{PerBuiltIn, View},
};
use streambook_projector::{
    DbSnapshot, Derived, Mark, Recovered, Table, TableRows, recover, snapshot::Snapshots,
};

use super::{
    delta::{Delta, runs_of},
    key_filter::KeyFilter,
};
use crate::options::Options;

/// This many deltas of one tier are merged into one of the next tier.
const DELTAS_PER_TIER: usize = 8;

/// A store's log, and the directory lock that must outlive it.
pub(crate) struct Files {
    pub(crate) log: SourceLog,
    tree: TreeCache,
    pub(crate) directory: Directory,
}

impl Files {
    pub(crate) fn new(log: SourceLog, directory: Directory) -> Self {
        Self { log, tree: TreeCache::default(), directory }
    }

    /// Runs `read` on the Merkle tree, once that has the entries through `index`.
    pub(crate) fn read_tree<T>(
        &self,
        index: LogIndex,
        progress: &ProgressMonitor,
        is_cancelled: &dyn Fn() -> bool,
        read: impl Fn(&Tree) -> Result<T>,
    ) -> Result<T> {
        let Self { log, tree, directory } = self;
        tree.read(TreeSource { log, directory, progress, is_cancelled }, index, read)
    }

    /// Opens the derived state, and catches it up with the log.
    pub(crate) fn recover(&self, options: &Options) -> Result<Recovered> {
        recover(&self.directory, &self.log, &self.snapshots(), options.plan())
    }

    pub(crate) fn snapshots(&self) -> Snapshots<'_> {
        Snapshots::of_store(&self.directory, &self.log)
    }

    /// Raises the manifest to the format of `records`, which are about to be appended. An older
    /// release checks only the manifest before it appends entries of its own.
    pub(crate) fn admit(&self, records: &[Record]) -> Result<()> {
        match records.last().and_then(Record::format) {
            Some(format) => self.directory.raise_format(format),
            None => Ok(()),
        }
    }
}

/// A snapshot of `derived/`, overlaid with the deltas that have not been flushed to it yet.
#[derive(Clone)]
pub(crate) struct Image {
    snapshot: Arc<DbSnapshot>,
    /// The flusher adds this filter of the snapshot's keys once enough has been written.
    key_filter: Option<Arc<KeyFilter>>,
    /// The deltas that the snapshot lacks, oldest first.
    unflushed: Vec<Arc<Delta>>,
    pub(crate) tables: PerBuiltIn<Table>,
    /// The cursor and commit time that all the projections share.
    pub(crate) mark: Mark,
    /// This field is last, so that the derived database closes while the store is still locked.
    pub(crate) files: Arc<Files>,
}

/// The rows of one projection in an image.
#[derive(Clone, Copy)]
pub(crate) struct ImageRows<'a> {
    projection: BuiltIn,
    flushed: TableRows<'a>,
    key_filter: Option<&'a KeyFilter>,
    unflushed: &'a [Arc<Delta>],
}

impl Image {
    /// Takes a snapshot of `tables`, which must hold every entry through `mark`.
    pub(crate) fn new(files: Arc<Files>, tables: PerBuiltIn<Table>, mark: Mark) -> Self {
        let snapshot = Arc::new(tables[BuiltIn::Catalog].derived().snapshot());
        Self { snapshot, key_filter: None, unflushed: Vec::new(), tables, mark, files }
    }

    /// Returns the image that follows this one by `delta`.
    pub(crate) fn with_delta(&self, delta: &Arc<Delta>) -> Self {
        let mut next = self.clone();
        next.mark.cursor = delta.last;
        next.mark.committed_at = delta.committed_at;
        next.unflushed.push(Arc::clone(delta));
        next
    }

    /// Returns the last entry that reads reflect, and that watches may deliver.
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

    pub(crate) fn rows(&self, projection: BuiltIn) -> ImageRows<'_> {
        ImageRows {
            projection,
            flushed: self.flushed_rows(projection),
            key_filter: self.key_filter.as_deref(),
            unflushed: &self.unflushed,
        }
    }

    pub(crate) fn with_rows<T>(&self, read: impl FnOnce(PerBuiltIn<&dyn RowSource>) -> T) -> T {
        let rows = PerBuiltIn::from_fn(|it| self.rows(it));
        read(PerBuiltIn::from_fn(|it| &rows[it] as _))
    }

    pub(crate) fn view<T>(&self, tenant: &TenantName, read: impl FnOnce(&View<'_>) -> T) -> T {
        self.with_rows(|rows| read(&View::new(tenant, rows, self.head().index)))
    }

    /// Returns the position of the entry at `index`, for a cursor that starts there.
    pub(crate) fn position_of(&self, index: LogIndex) -> Result<Position> {
        match self.log().position_at(index)? {
            Some(position) if index <= self.head().index => Ok(position),
            _ => Err(Error::InvalidCursor(CursorFault::Future)),
        }
    }

    /// Returns how far one projection has got. It is past the head only if another has stopped.
    pub(crate) fn mark_of(&self, projection: BuiltIn) -> Result<Option<Mark>> {
        if self.unflushed.is_empty() {
            return self.flushed_rows(projection).mark();
        }
        Ok(Some(self.mark_at_head(projection)))
    }

    /// Returns a lower bound on how long before `now` an entry was logged. Its commit time does not
    /// tell that after the clock has been wrong.
    pub(crate) fn age_ms(&self, record: &Record, now: UnixMs) -> Result<u64> {
        // The header is usually enough, and decoding a large entry is slow.
        let header = record.header()?;
        if !header.committed_at.is_ahead_of(now) {
            return Ok(now.since(header.committed_at));
        }
        self.view(&header.tenant, |view| view.age_ms(&record.entry()?, now))
    }

    pub(crate) fn mark_at_head(&self, projection: BuiltIn) -> Mark {
        Mark { version: projection.version(), ..self.mark.clone() }
    }
}

/// Only the flusher calls these. The images that they return hold the same rows as this one.
impl Image {
    pub(super) fn unflushed_count(&self) -> usize {
        self.unflushed.len()
    }

    pub(super) fn unflushed_bytes(&self) -> usize {
        self.unflushed.iter().map(|delta| delta.bytes).sum()
    }

    pub(super) fn flushed_rows(&self, projection: BuiltIn) -> TableRows<'_> {
        self.snapshot.rows(&self.tables[projection])
    }

    /// Finds consecutive deltas after `index` that fill a tier. Merging by tiers copies each row only
    /// a few times.
    pub(super) fn full_tier_after(&self, index: LogIndex) -> Option<&[Arc<Delta>]> {
        let mut tiers = self.unflushed_after(index).chunk_by(|a, b| a.tier == b.tier);
        tiers.find(|tier| tier.len() >= DELTAS_PER_TIER)
    }

    /// Puts `merged` in place of what is left of `deltas`. If some of them have been flushed
    /// meanwhile, it repeats their rows, which does no harm.
    pub(super) fn with_merged(&self, deltas: &[Arc<Delta>], merged: &Arc<Delta>) -> Self {
        let mut next = self.clone();
        let start = next.unflushed.partition_point(|it| it.last.index < deltas[0].last.index);
        let end = next.unflushed.partition_point(|it| it.last.index <= merged.last.index);
        if start < end {
            next.unflushed.splice(start..end, [Arc::clone(merged)]);
        }
        next
    }

    /// Writes the unflushed deltas to `derived/`, and returns a snapshot that has them.
    pub(super) fn write_unflushed(&self) -> Result<DbSnapshot> {
        // A member's log is not synced with each entry, and rows must never outlast their entries.
        self.log().sync()?;
        if let Some(filter) = &self.key_filter {
            for delta in &self.unflushed {
                filter.insert_keys(&delta.rows);
            }
        }
        let mut updates = Vec::new();
        for (projection, table) in self.tables.iter() {
            let runs = runs_of(&self.unflushed, projection);
            updates.push((table, runs, self.mark_at_head(projection)));
        }
        self.derived().write(&updates)?;
        Ok(self.derived().snapshot())
    }

    /// Reads the entries through `index` from `snapshot`, instead of from their deltas.
    pub(super) fn with_snapshot(&self, snapshot: DbSnapshot, index: LogIndex) -> Self {
        let unflushed = self.unflushed_after(index).to_vec();
        Self { snapshot: Arc::new(snapshot), unflushed, ..self.clone() }
    }

    pub(super) fn has_key_filter(&self) -> bool {
        self.key_filter.is_some()
    }

    /// Adds a filter, into which every later flush inserts its keys.
    pub(super) fn with_key_filter(&self, filter: &Arc<KeyFilter>) -> Self {
        Self { key_filter: Some(Arc::clone(filter)), ..self.clone() }
    }

    fn unflushed_after(&self, index: LogIndex) -> &[Arc<Delta>] {
        &self.unflushed[self.unflushed.partition_point(|delta| delta.last.index <= index)..]
    }
}

impl RowSource for ImageRows<'_> {
    fn get(&self, key: &Key) -> Result<Option<Vec<u8>>> {
        for delta in self.unflushed.iter().rev() {
            if let Some(change) = delta.rows[self.projection].get(key) {
                return Ok(change.map(<[u8]>::to_vec));
            }
        }
        if self.key_filter.is_some_and(|filter| filter.rules_out(self.projection, key)) {
            return Ok(None);
        }
        self.flushed.get(key)
    }

    fn scan(&self, range: &KeyRange, visit: &mut Visitor<'_>) -> Result<()> {
        let Some((newest, unflushed)) = self.unflushed.split_last() else {
            return self.flushed.scan(range, visit);
        };
        newest.rows[self.projection].scan_over(&Self { unflushed, ..*self }, range, visit)
    }
}
