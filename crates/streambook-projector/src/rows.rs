//! Reading a generation's rows, as they are now or as they were at a snapshot.

use std::{fmt, panic::resume_unwind, thread};

use rocksdb::{ReadOptions, SnapshotWithThreadMode};
use streambook_model::{
    Digest, Error, Key, KeyRange, Place, Result, RowSource, Visitor,
    internal::{KeyInternals, digest},
};

use crate::{Derived, Mark, Table, database::Db};

/// Options that point into the snapshot, so they come first and are dropped first.
type Frozen<'db> = (ReadOptions, SnapshotWithThreadMode<'db, Db>);

self_cell::self_cell! {
    struct OwnedSnapshot {
        owner: Derived,
        #[covariant]
        dependent: Frozen,
    }
}

/// Every generation at one moment.
pub struct Snapshot(OwnedSnapshot);

impl Derived {
    /// Freezes what has been committed so far.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot(OwnedSnapshot::new(self.clone(), |derived| {
            let (mut options, snapshot) = (ReadOptions::default(), derived.0.db.snapshot());
            options.set_snapshot(&snapshot);
            (options, snapshot)
        }))
    }
}

impl Snapshot {
    /// The rows that `table` had.
    pub fn rows<'a>(&'a self, table: &'a Table) -> TableRows<'a> {
        TableRows { table, frozen: Some(self.0.borrow_dependent()) }
    }
}

impl Table {
    /// Its rows as each read finds them, which suits only its one writer.
    pub fn rows(&self) -> TableRows<'_> {
        TableRows { table: self, frozen: None }
    }
}

/// The rows of one generation.
#[derive(Clone, Copy)]
pub struct TableRows<'a> {
    table: &'a Table,
    frozen: Option<&'a Frozen<'a>>,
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
        self.get(&key)?.map(|bytes| Mark::decode(&bytes).ok_or_else(malformed)).transpose()
    }
}

/// The digest of each, on a thread of its own.
pub fn digests<'a>(all: impl IntoIterator<Item = TableRows<'a>>) -> Vec<Result<Digest>> {
    thread::scope(|scope| {
        let running: Vec<_> =
            all.into_iter().map(|rows| scope.spawn(move || digest(&rows))).collect();
        running.into_iter().map(|it| it.join().unwrap_or_else(|it| resume_unwind(it))).collect()
    })
}

impl RowSource for TableRows<'_> {
    fn get(&self, key: &Key) -> Result<Option<Vec<u8>>> {
        let (derived, handle) = (self.table.derived(), self.table.handle());
        let row = match self.frozen {
            Some((options, _)) => derived.0.db.get_cf_opt(handle, &key[..], options),
            None => derived.0.db.get_cf(handle, &key[..]),
        };
        row.map_err(|cause| derived.fault(Some((self.table, key.place())), &cause))
    }

    fn scan(&self, range: &KeyRange, visit: &mut Visitor<'_>) -> Result<()> {
        let mut options = ReadOptions::default();
        if let Some((_, snapshot)) = self.frozen {
            options.set_snapshot(snapshot);
        }
        // A pass over everything would only push the useful blocks out.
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

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Snapshot").field(self.0.borrow_owner()).finish()
    }
}

impl fmt::Debug for TableRows<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TableRows").field(self.table).finish()
    }
}
