//! Reading a generation's rows, as they are now or as they were at a snapshot.

use std::{fmt, panic::resume_unwind, thread};

use rocksdb::{ReadOptions, SnapshotWithThreadMode};
use streambook_model::{
    Digest, Error, Key, KeyRange, Place, Result, RowSource, Visitor,
    internal::{KeyInternals, digest},
};

use crate::{
    database::{Derived, Table},
    mark::Mark,
    tuning::Db,
};

/// A snapshot with the read options that point into it. The options come first, so that they are
/// dropped first.
type SnapshotReader<'db> = (ReadOptions, SnapshotWithThreadMode<'db, Db>);

self_cell::self_cell! {
    struct OwnedSnapshot {
        owner: Derived,
        #[covariant]
        dependent: SnapshotReader,
    }
}

/// A view of every generation at one moment.
pub struct DbSnapshot(OwnedSnapshot);

impl Derived {
    /// Takes a snapshot of what has been committed so far.
    pub fn snapshot(&self) -> DbSnapshot {
        DbSnapshot(OwnedSnapshot::new(self.clone(), |derived| {
            let snapshot = derived.0.db.snapshot();
            let mut options = ReadOptions::default();
            options.set_snapshot(&snapshot);
            (options, snapshot)
        }))
    }

    /// Returns the generation that serves reads for each projection, with its mark.
    ///
    /// # Errors
    /// A mark is unreadable.
    pub fn serving(&self) -> Result<Vec<(Table, Mark)>> {
        let mut serving: Vec<(Table, Mark)> = Vec::new();
        for table in self.tables() {
            if let Some(mark) = table.rows().mark()?.filter(|mark| mark.serving) {
                serving.pop_if(|(older, _)| older.name() == table.name());
                serving.push((table, mark));
            }
        }
        Ok(serving)
    }
}

impl DbSnapshot {
    /// The rows that `table` had when the snapshot was taken.
    pub fn rows<'a>(&'a self, table: &'a Table) -> TableRows<'a> {
        TableRows { table, snapshot: Some(self.0.borrow_dependent()) }
    }
}

impl Table {
    /// The table's current rows. They can change between two reads, so this suits only the table's
    /// one writer.
    pub fn rows(&self) -> TableRows<'_> {
        TableRows { table: self, snapshot: None }
    }
}

/// The rows of one generation.
#[derive(Clone, Copy)]
pub struct TableRows<'a> {
    table: &'a Table,
    snapshot: Option<&'a SnapshotReader<'a>>,
}

impl TableRows<'_> {
    /// How far these rows have got. A generation that never committed has no mark.
    ///
    /// # Errors
    /// The mark is unreadable.
    pub fn mark(&self) -> Result<Option<Mark>> {
        let key = Key::from_bytes(Mark::KEY);
        let malformed = || {
            Error::damaged(key.place(), format!("it is not the cursor of {}", self.table.name()))
        };
        let Some(bytes) = self.get(&key)? else { return Ok(None) };
        Mark::decode(&bytes).map(Some).ok_or_else(malformed)
    }
}

/// Computes the digest of each table, on a thread of its own.
pub fn digests<'a>(all: impl IntoIterator<Item = TableRows<'a>>) -> Vec<Result<Digest>> {
    thread::scope(|scope| {
        let running: Vec<_> =
            all.into_iter().map(|rows| scope.spawn(move || digest(&rows))).collect();
        running.into_iter().map(|it| it.join().unwrap_or_else(|it| resume_unwind(it))).collect()
    })
}

impl RowSource for TableRows<'_> {
    fn get(&self, key: &Key) -> Result<Option<Vec<u8>>> {
        let derived = self.table.derived();
        let handle = self.table.handle();
        let row = match self.snapshot {
            Some((options, _)) => derived.0.db.get_cf_opt(handle, &key[..], options),
            None => derived.0.db.get_cf(handle, &key[..]),
        };
        row.map_err(|cause| derived.fault(Some((self.table, key.place())), &cause))
    }

    fn scan(&self, range: &KeyRange, visit: &mut Visitor<'_>) -> Result<()> {
        let mut options = ReadOptions::default();
        if let Some((_, snapshot)) = self.snapshot {
            options.set_snapshot(snapshot);
        }
        // A scan of everything would only push the useful blocks out of the cache.
        options.fill_cache(*range != KeyRange::all());
        if let Some(end) = range.end() {
            options.set_iterate_upper_bound(&end[..]);
        }
        let derived = self.table.derived();
        let mut rows = derived.0.db.raw_iterator_cf_opt(self.table.handle(), options);
        rows.seek(&range.start()[..]);
        while let Some((key, bytes)) = rows.item() {
            if visit(key, bytes)?.is_break() {
                return Ok(());
            }
            rows.next();
        }
        // An iterator that has failed looks like one that has ended.
        let place = || Place::Projection(self.table.name().clone());
        rows.status().map_err(|cause| derived.fault(Some((self.table, place())), &cause))
    }
}

impl fmt::Debug for DbSnapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("DbSnapshot").field(self.0.borrow_owner()).finish()
    }
}

impl fmt::Debug for TableRows<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TableRows").field(self.table).finish()
    }
}
