//! Numbers the feeds of a run, so that a key is held once however many files have it.

use foldhash::HashMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use streambook_model::FeedKey;

use crate::{error::FileError, limits::FEEDS_MAX};

/// The number of a feed within one run and its cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct FeedId(pub u32);

impl FeedId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The table that assigns [`FeedId`]s. All threads of a run share it.
pub(crate) struct FeedIds(Mutex<Table>);

struct Table {
    keys: Vec<FeedKey>,
    ids: HashMap<FeedKey, FeedId>,
}

impl FeedIds {
    /// Starts from the feeds of a cache, which keep their numbers.
    pub fn new(keys: Vec<FeedKey>) -> Self {
        let ids = keys.iter().cloned().zip((0..).map(FeedId)).collect();
        Self(Mutex::new(Table { keys, ids }))
    }

    /// Returns the id of `key`, and assigns one if the key is new.
    pub fn id(&self, key: FeedKey) -> Result<FeedId, FileError> {
        let mut table = self.0.lock();
        if let Some(id) = table.ids.get(&key) {
            return Ok(*id);
        }
        key.validate()?;
        if table.keys.len() >= FEEDS_MAX {
            return Err(FileError::limit("feeds", FEEDS_MAX as u64 + 1, FEEDS_MAX as u64));
        }
        let id = FeedId(table.keys.len() as u32);
        table.keys.push(key.clone());
        table.ids.insert(key, id);
        Ok(id)
    }

    /// Returns the distinct values of one identity field among `feeds`.
    pub fn values(&self, feeds: &[FeedId], field: usize) -> Vec<String> {
        let table = self.0.lock();
        let mut values: Vec<_> =
            feeds.iter().map(|id| table.keys[id.index()].fields()[field]).collect();
        values.sort_unstable();
        values.dedup();
        values.into_iter().map(str::to_owned).collect()
    }

    /// Returns all keys, indexed by [`FeedId::index`].
    pub fn into_keys(self) -> Vec<FeedKey> {
        self.0.into_inner().keys
    }
}
