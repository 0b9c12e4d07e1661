//! Reading what is left of the logs, from one database or from several views of a damaged one.
//!
//! No view has everything. The database as its MANIFEST lists it has the sound blocks of a damaged
//! table, and a repaired copy has the tables that the MANIFEST lost. An entry never changes and has
//! its own checksum, and a state only moves forward, so views can be merged.

use std::{collections::BTreeSet, iter::from_fn, ops::Range};

use bytes::Bytes;
use rocksdb::{DB, DBRawIterator, ReadOptions};
use streambook_model::{LogId, Result, StoreId};

use super::{keys, read};
use crate::{
    entry::{Entry, Offset},
    storage::{LogKey, LogState},
};

/// Offsets of a log that were written, and cannot be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gap {
    /// The log.
    pub log: LogId,
    /// The records that are missing.
    pub offsets: Range<Offset>,
    /// Whether an earlier salvage recorded them as lost.
    pub is_recorded: bool,
}

/// The next part of a log.
pub(super) enum Part {
    Entry(Entry),
    Gap(Gap),
}

/// Databases that hold the same logs. Of two that have a cursor, the first counts.
pub(super) struct Views<'a> {
    pub dbs: Vec<&'a DB>,
    pub store: StoreId,
}

impl Views<'_> {
    /// Lists every log that has a state, an entry or a cursor.
    pub fn logs(&self) -> Result<impl Iterator<Item = LogKey>> {
        let log = |id| LogKey::new(self.store, LogId::new(id));
        let mut ids = BTreeSet::new();
        for db in &self.dbs {
            let contents = keys::contents(db)?;
            let families: [&dyn Fn() -> _; 2] =
                [&|| db.raw_iterator(), &|| db.raw_iterator_cf(&contents)];
            for rows in families {
                let first_id_from = |from| {
                    let rows = seek_past_damage(rows, from..u64::MAX, |id| keys::state(log(id)))?;
                    keys::number_after(&keys::state(log(0)), rows.key()?)
                };
                let mut found = first_id_from(0);
                while let Some(id) = found {
                    ids.insert(id);
                    found = id.checked_add(1).and_then(first_id_from);
                }
            }
        }
        Ok(ids.into_iter().map(log))
    }

    /// The latest state that any view has.
    pub fn state(&self, log: LogKey) -> LogState {
        let states = self.dbs.iter().filter_map(|db| read::state(db, log).ok());
        let progress =
            |it: &LogState| (it.end(), it.stored_from, it.trim_mark, it.fenced, it.deleted);
        states.max_by_key(progress).unwrap_or_default()
    }

    /// The cursors of a log, by name. A name may repeat, and then its last bytes count.
    pub fn cursors(&self, log: LogKey) -> Vec<(String, Bytes)> {
        let mut cursors = Vec::new();
        for db in self.dbs.iter().rev() {
            for name in read::cursor_names(db, log).unwrap_or_default() {
                if let Ok(Some(bytes)) = read::cursor(db, log, &name) {
                    cursors.push((name, bytes));
                }
            }
        }
        cursors
    }

    /// Visits the entries that `state` says are stored, any that follow them, and the gaps between
    /// them.
    pub fn walk(
        &self,
        log: LogKey,
        state: &LogState,
        mut visit: impl FnMut(Part) -> Result<()>,
    ) -> Result<()> {
        let mut next = state.stored_from();
        let end = state.end();
        let mut views = Vec::new();
        for db in &self.dbs {
            let contents = keys::contents(db)?;
            let rows = move || {
                let mut options = ReadOptions::default();
                options.set_iterate_upper_bound(keys::end(log));
                options.fill_cache(false);
                db.raw_iterator_cf_opt(&contents, options)
            };
            views.push(readable_rows(rows, log, next..end).peekable());
        }
        let gap = |offsets, is_recorded| Part::Gap(Gap { log: log.log, offsets, is_recorded });
        loop {
            // The next row is the one that ends first, in any view, after what was visited.
            for view in &mut views {
                while view.next_if(|row| row.end() <= next).is_some() {}
            }
            let ends =
                views.iter_mut().enumerate().filter_map(|(n, it)| Some((it.peek()?.end(), n)));
            let Some(row) = ends.min().and_then(|(_, earliest)| views[earliest].next()) else {
                return if next < end { visit(gap(next..end, false)) } else { Ok(()) };
            };
            let from = next;
            next = row.end();
            match row {
                Row::Lost { end, follows_damage } => visit(gap(from..end, !follows_damage))?,
                Row::Entry(entry) => {
                    if from < entry.header.offset {
                        visit(gap(from..entry.header.offset, false))?;
                    }
                    visit(Part::Entry(entry))?;
                }
            }
        }
    }
}

enum Row {
    Entry(Entry),
    /// An earlier salvage lost the records from the entry before this up to `end`.
    Lost {
        end: Offset,
        follows_damage: bool,
    },
}

impl Row {
    fn end(&self) -> Offset {
        match self {
            Self::Entry(entry) => entry.header.end(),
            Self::Lost { end, .. } => *end,
        }
    }
}

/// Iterates over the readable rows among the entries of one log. It searches beyond damage only
/// within `stored`.
fn readable_rows<'a>(
    new_iterator: impl Fn() -> DBRawIterator<'a>,
    log: LogKey,
    stored: Range<Offset>,
) -> impl Iterator<Item = Row> {
    let key = move |offset| keys::entry(log, Offset::new(offset));
    let mut rows = new_iterator();
    let mut next = stored.start.get();
    rows.seek(key(next));
    from_fn(move || {
        let mut follows_damage = false;
        loop {
            if rows.status().is_err() {
                rows = seek_past_damage(&new_iterator, next..stored.end.get(), key)?;
                follows_damage = true;
            }
            let last = keys::last_record(log, rows.key()?)?;
            let row = match rows.value()? {
                [] => Ok(Row::Lost { end: last.plus(1), follows_damage }),
                bytes => Entry::decode(log, last, bytes).map(Row::Entry),
            };
            next = last.plus(1).get();
            rows.next();
            match row {
                Ok(row) => return Some(row),
                Err(_) => follows_damage = true,
            }
        }
    })
}

/// Returns an iterator at the key of the lowest number in `range` at which a seek does not fail.
///
/// A damaged block does not say which keys it held, so this probes. Each step is an eighth of the
/// distance covered so far, so it can miss a short sound stretch only behind a far longer damaged
/// one.
fn seek_past_damage<'a>(
    new_iterator: impl Fn() -> DBRawIterator<'a>,
    range: Range<u64>,
    key: impl Fn(u64) -> Vec<u8>,
) -> Option<DBRawIterator<'a>> {
    let seek = |number| {
        // An iterator that has failed may go on failing at a sound block that it read before.
        let mut rows = new_iterator();
        rows.seek(key(number));
        rows.status().is_ok().then_some(rows)
    };
    // Every probe before `low` has failed.
    let mut low = range.start;
    let mut probe = range.start;
    let mut found = loop {
        if low >= range.end {
            return None;
        }
        if let Some(rows) = seek(probe) {
            break rows;
        }
        low = probe + 1;
        probe = low.saturating_add((low - range.start) / 8).min(range.end - 1);
    };
    while low < probe {
        let middle = low.midpoint(probe);
        match seek(middle) {
            Some(rows) => {
                found = rows;
                probe = middle;
            }
            None => low = middle + 1,
        }
    }
    Some(found)
}
