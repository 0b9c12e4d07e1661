//! Writes that are not committed yet, and reading through them.

use std::{collections::BTreeMap, fmt, ops::ControlFlow};

use super::{Key, KeyRange, RowSource, Visitor, bounds};
use crate::Result;

/// A row's new bytes, or `None` for a deletion.
type Change = Option<Vec<u8>>;

/// Uncommitted writes to one projection, in key order. The latest of them can be taken back.
#[derive(Default)]
pub struct Changes {
    rows: BTreeMap<Key, Change>,
    undo: Vec<(Key, Option<Change>)>,
    bytes: usize,
}

impl Changes {
    /// `base` as it will be once these are committed.
    pub fn over<'a>(&'a self, base: &'a dyn RowSource) -> Layered<'a> {
        Layered { base, changes: self }
    }

    /// Each changed key, in order, with its new bytes or `None` for a deletion.
    pub fn iter(&self) -> impl Iterator<Item = (&Key, Option<&[u8]>)> {
        self.rows.iter().map(|(key, change)| (key, change.as_deref()))
    }

    /// Roughly the memory that these hold, as an upper bound.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Makes the writes so far safe from [`roll_back`](Self::roll_back).
    pub fn keep(&mut self) {
        self.undo.clear();
    }

    /// Takes back every write since the last [`keep`](Self::keep).
    pub fn roll_back(&mut self) {
        while let Some((key, before)) = self.undo.pop() {
            match before {
                Some(change) => self.rows.insert(key, change),
                None => self.rows.remove(&key),
            };
        }
    }

    /// Commits these to rows that are kept in memory.
    pub fn commit_to(self, rows: &mut BTreeMap<Key, Vec<u8>>) {
        for (key, change) in self.rows {
            match change {
                Some(bytes) => rows.insert(key, bytes),
                None => rows.remove(&key),
            };
        }
    }

    pub(super) fn set(&mut self, key: Key, change: Change) {
        self.bytes +=
            size_of::<(Key, Change)>() + key.len() + change.as_ref().map_or(0, Vec::capacity);
        let before = self.rows.insert(key.clone(), change);
        self.undo.push((key, before));
    }
}

/// Shows no values, which may hold secrets.
impl fmt::Debug for Changes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Changes").field("rows", &self.rows.len()).finish_non_exhaustive()
    }
}

/// Committed rows with [`Changes`] laid over them.
#[derive(Clone, Copy)]
pub struct Layered<'a> {
    base: &'a dyn RowSource,
    changes: &'a Changes,
}

impl RowSource for Layered<'_> {
    fn get(&self, key: &Key) -> Result<Option<Vec<u8>>> {
        self.changes.rows.get(key).map_or_else(|| self.base.get(key), |change| Ok(change.clone()))
    }

    fn scan(&self, range: &KeyRange, visit: &mut Visitor<'_>) -> Result<()> {
        let mut changed = self.changes.rows.range::<Key, _>(bounds(range)).peekable();
        let mut flow = ControlFlow::Continue(());
        let mut offer = |key: &[u8], bytes: Option<&[u8]>| -> Result<_> {
            if let (ControlFlow::Continue(()), Some(bytes)) = (flow, bytes) {
                flow = visit(key, bytes)?;
            }
            Ok(flow)
        };
        self.base.scan(range, &mut |key, bytes| {
            while let Some((earlier, change)) = changed.next_if(|(other, _)| &other[..] < key) {
                if offer(earlier, change.as_deref())?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
            let replacement = changed.next_if(|(other, _)| &other[..] == key);
            offer(key, replacement.map_or(Some(bytes), |(_, change)| change.as_deref()))
        })?;
        for (key, change) in changed {
            if offer(key, change.as_deref())?.is_break() {
                break;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Layered<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Layered").field("changes", self.changes).finish_non_exhaustive()
    }
}
