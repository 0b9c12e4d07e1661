//! Checks a group of changes in order, and turns those that pass into edits of rows.

use std::collections::{HashMap, hash_map};

use bytes::Bytes;
use streambook_model::Result;

use super::keys;
use crate::{
    entry::{Entry, Offset},
    storage::{
        LogKey, LogState,
        change::{Change, Changed},
    },
};

/// What a database holds before the group.
pub trait StoredRows {
    /// The state of a log.
    ///
    /// # Errors
    /// It cannot be read.
    fn state(&self, log: LogKey) -> Result<LogState>;

    /// The bytes of a cursor.
    ///
    /// # Errors
    /// They cannot be read.
    fn cursor(&self, log: LogKey, name: &str) -> Result<Option<Bytes>>;

    /// False only if a log has no cursor.
    ///
    /// # Errors
    /// They cannot be listed.
    fn may_have_cursors(&self, log: LogKey) -> Result<bool>;
}

/// A change to the rows of entries and cursors.
#[derive(Debug)]
pub enum Edit {
    /// Sets the value of a key.
    Put(Vec<u8>, Bytes),
    /// Removes a key.
    Delete(Vec<u8>),
    /// Removes the keys from the first up to the second.
    DeleteRange(Vec<u8>, Vec<u8>),
}

/// A group of changes, whose rows must be written atomically before any outcome is given.
#[derive(Debug, Default)]
pub struct Staged {
    /// The outcome of each change.
    pub outcomes: Vec<Result<Changed>>,
    /// The edits, in order.
    pub edits: Vec<Edit>,
    /// The key and the new value of each state that has changed.
    pub states: Vec<(Vec<u8>, Vec<u8>)>,
}

/// Stages one group after another. It remembers states, so it is void once a write has failed.
#[derive(Debug)]
pub struct Stager {
    states: HashMap<LogKey, CachedState>,
    states_max: usize,
}

#[derive(Debug)]
struct CachedState {
    state: LogState,
    /// Whether the current group has written to the log.
    is_changed: bool,
}

#[derive(Default)]
struct Group {
    edits: Vec<Edit>,
    changed: Vec<LogKey>,
    /// The cursors that this group has saved or removed, by key.
    cursors: HashMap<Vec<u8>, Option<Bytes>>,
}

impl Stager {
    /// A stager that keeps up to `states_max` states from one group to the next.
    pub fn new(states_max: usize) -> Self {
        Self { states: HashMap::new(), states_max }
    }

    /// Whether the next group will not ask for the state of `log`.
    pub fn has_state(&self, log: LogKey) -> bool {
        self.states.contains_key(&log)
    }

    /// Stages a group, which must be written before the next.
    pub fn stage(&mut self, changes: Vec<(LogKey, Change)>, rows: &impl StoredRows) -> Staged {
        let mut group = Group::default();
        let mut outcomes = Vec::with_capacity(changes.len());
        for (log, change) in changes {
            outcomes.push(self.cached(log, rows).and_then(|it| group.add(log, it, change, rows)));
        }
        let mut states = Vec::with_capacity(group.changed.len());
        for log in group.changed {
            if let Some(CachedState { state, is_changed }) = self.states.get_mut(&log) {
                states.push((keys::state(log), state.encode(log)));
                *is_changed = false;
            }
        }
        if self.states.len() > self.states_max {
            self.states = HashMap::new();
        }
        Staged { outcomes, edits: group.edits, states }
    }

    fn cached(&mut self, log: LogKey, rows: &impl StoredRows) -> Result<&mut CachedState> {
        Ok(match self.states.entry(log) {
            hash_map::Entry::Occupied(known) => known.into_mut(),
            hash_map::Entry::Vacant(unknown) => {
                unknown.insert(CachedState { state: rows.state(log)?, is_changed: false })
            }
        })
    }
}

impl Group {
    fn add(
        &mut self,
        log: LogKey,
        CachedState { state, is_changed }: &mut CachedState,
        change: Change,
        rows: &impl StoredRows,
    ) -> Result<Changed> {
        let changed = match change {
            Change::Provision(_) => return Ok(Changed::Done),
            Change::Append(entry, condition, now) => {
                let entry = state.append_if(log, entry, condition, now)?;
                self.put_entry(log, &entry);
                Changed::Appended(entry.header)
            }
            Change::Import(imported, entries) => {
                *state = *imported;
                entries.iter().for_each(|entry| self.put_entry(log, entry));
                Changed::Done
            }
            Change::Trim(trim) => {
                let from = state.stored_from();
                let mark = state.trim(log, trim)?;
                if from < state.stored_from() {
                    let end = keys::entry(log, state.stored_from());
                    self.edits.push(Edit::DeleteRange(keys::entry(log, from), end));
                }
                Changed::Trimmed(mark)
            }
            Change::Fence => {
                state.fence();
                Changed::Done
            }
            Change::Delete => {
                // A range costs every read until it is compacted, so a log without rows gets none.
                let has_entries = state.end() > Offset::ZERO;
                if !state.is_deleted()
                    && (has_entries || *is_changed || rows.may_have_cursors(log)?)
                {
                    self.edits.push(Edit::DeleteRange(keys::state(log), keys::end(log)));
                }
                state.delete();
                if has_entries { Changed::Emptied } else { Changed::Done }
            }
            Change::SaveCursor(name, bytes) => {
                state.check_undeleted(log)?;
                self.save_cursor(keys::cursor(log, &name), bytes);
                Changed::Done
            }
            Change::ReplaceCursor { name, expected, bytes } => {
                state.check_undeleted(log)?;
                let key = keys::cursor(log, &name);
                let found = match self.cursors.get(&key) {
                    Some(saved) => saved.clone(),
                    None => rows.cursor(log, &name)?,
                };
                if found != expected {
                    return Ok(Changed::Replaced(false));
                }
                self.save_cursor(key, Some(bytes));
                Changed::Replaced(true)
            }
        };
        if !*is_changed {
            *is_changed = true;
            self.changed.push(log);
        }
        Ok(changed)
    }

    fn put_entry(&mut self, log: LogKey, entry: &Entry) {
        let key = keys::entry(log, entry.header.last_record());
        self.edits.push(Edit::Put(key, entry.encode(log).into()));
    }

    fn save_cursor(&mut self, key: Vec<u8>, bytes: Option<Bytes>) {
        self.cursors.insert(key.clone(), bytes.clone());
        self.edits.push(match bytes {
            Some(bytes) => Edit::Put(key, bytes),
            None => Edit::Delete(key),
        });
    }
}
