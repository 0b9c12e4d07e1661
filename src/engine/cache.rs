//! Decoded rows, so that a hot read costs one hash lookup.

use quick_cache::{Weighter, sync::Cache};
use streambook_derive::TableRows;
use streambook_model::{
    BuiltIn, Changes, Key, KeyRange, PerBuiltIn, Result, RowDecoder, RowSource, SharedRow, Visitor,
};

/// What an entry takes before its content, and what a decoded row's maps and strings add.
const ENTRY_BYTES: u64 = 160;
const DECODED_ROW_BYTES: u64 = 1600;
const DECODED_BYTES_PER_STORED_BYTE: u64 = 8;

/// A missing row is cached too: most namespaces have no policy, and every resolution asks.
#[derive(Clone)]
struct Cached {
    row: Option<SharedRow>,
    bytes: u64,
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<Key, Cached> for ByBytes {
    fn weight(&self, key: &Key, cached: &Cached) -> u64 {
        ENTRY_BYTES + key.len() as u64 + cached.bytes
    }
}

type Shelf = Cache<Key, Cached, ByBytes>;

/// Only the two projections behind loads and resolution have one.
pub(super) struct RowCache(PerBuiltIn<Option<Shelf>>);

impl RowCache {
    pub(super) fn new(bytes: usize) -> Self {
        let capacity = bytes as u64 / 2;
        let shelf =
            || Shelf::with_weighter((capacity / DECODED_ROW_BYTES) as usize, capacity, ByBytes);
        Self(PerBuiltIn::from_fn(|it| {
            matches!(it, BuiltIn::Catalog | BuiltIn::Materialization).then(shelf)
        }))
    }

    pub(super) fn over<'a>(&'a self, projection: BuiltIn, rows: TableRows<'a>) -> CachedRows<'a> {
        CachedRows { shelf: self.0[projection].as_ref(), rows }
    }

    /// Forgets the rows that changed or, if those are not known, everything.
    pub(super) fn forget(&self, changes: Option<&PerBuiltIn<Changes>>) {
        for (projection, shelf) in self.0.iter() {
            match (shelf, changes) {
                (Some(shelf), Some(changes)) => {
                    changes[projection].iter().for_each(|(key, _)| drop(shelf.remove(key)));
                }
                (Some(shelf), None) => shelf.clear(),
                (None, _) => {}
            }
        }
    }
}

pub(super) struct CachedRows<'a> {
    shelf: Option<&'a Shelf>,
    rows: TableRows<'a>,
}

impl RowSource for CachedRows<'_> {
    fn get(&self, key: &Key) -> Result<Option<Vec<u8>>> {
        self.rows.get(key)
    }

    fn scan(&self, range: &KeyRange, visit: &mut Visitor<'_>) -> Result<()> {
        self.rows.scan(range, visit)
    }

    fn get_shared(&self, key: &Key, decode: RowDecoder) -> Result<Option<SharedRow>> {
        let Some(shelf) = self.shelf else { return self.rows.get_shared(key, decode) };
        if let Some(cached) = shelf.get(key) {
            return Ok(cached.row);
        }
        let stored = self.rows.get(key)?;
        let row = stored.as_ref().map(|bytes| decode(key, bytes)).transpose()?;
        let bytes = stored
            .map_or(0, |it| DECODED_ROW_BYTES + DECODED_BYTES_PER_STORED_BYTE * it.len() as u64);
        shelf.insert(key.clone(), Cached { row: row.clone(), bytes });
        Ok(row)
    }
}
