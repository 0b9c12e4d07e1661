//! What a cursor has acknowledged, and how the handles on one durable cursor share that.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Range,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use streambook_model::{LogId, Result, internal::check_limit};

use crate::{entry::Offset, limits::ACKNOWLEDGED_RUNS_MAX};

/// Numbers that a consumer keeps with its mark.
pub type CursorProperties = BTreeMap<String, i64>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Progress {
    /// One past the mark, or 0 without one.
    pub unacknowledged_from: Offset,
    /// Individual acknowledgements past the mark, as start and end. No two runs touch.
    pub runs: BTreeMap<Offset, Offset>,
    pub properties: CursorProperties,
}

impl Progress {
    pub fn mark(&self) -> Option<Offset> {
        self.unacknowledged_from.get().checked_sub(1).map(Offset::new)
    }

    /// Moves the mark to `offset`, unless that is below the mark.
    pub fn set_mark(&mut self, offset: Offset, properties: CursorProperties) {
        let from = offset.plus(1);
        if from < self.unacknowledged_from {
            return;
        }
        let straddling = self.run_at(from);
        self.runs = self.runs.split_off(&from);
        if let Some(run) = straddling {
            self.runs.insert(from, run.end);
        }
        self.unacknowledged_from = from;
        self.properties = properties;
    }

    /// Adds `range` to the runs, and merges the runs that it touches.
    pub fn acknowledge(&mut self, range: Range<Offset>) -> Result<()> {
        let mut start = range.start.max(self.unacknowledged_from);
        let mut end = range.end;
        if start >= end {
            return Ok(());
        }
        while let Some((&first, &last)) = self.runs.range(..=end).next_back()
            && last >= start
        {
            self.runs.remove(&first);
            start = start.min(first);
            end = end.max(last);
        }
        self.runs.insert(start, end);
        check_limit("separate runs of acknowledged offsets", self.runs.len(), ACKNOWLEDGED_RUNS_MAX)
    }

    /// The run of individual acknowledgements that holds `offset`.
    pub fn run_at(&self, offset: Offset) -> Option<Range<Offset>> {
        let (start, end) = self.runs.range(..=offset).next_back()?;
        (offset < *end).then_some(*start..*end)
    }

    /// Counts the unacknowledged records before `end`.
    pub fn backlog(&self, end: Offset) -> u64 {
        let acknowledged = self.runs.iter().map(|(first, last)| end.min(*last).since(*first));
        acknowledged.fold(end.since(self.unacknowledged_from), u64::saturating_sub)
    }
}

/// The progress that all handles on one cursor share.
#[derive(Default)]
pub(crate) struct SharedProgress {
    /// This lock is held across a call to the storage, so that saves cannot overtake one another.
    pub update_lock: async_lock::Mutex<()>,
    /// What was last saved. `None` before the first load, and after a delete.
    pub saved: Mutex<Option<Arc<Progress>>>,
}

/// The durable cursors that are open. Handles must share their progress, since two separate copies
/// could move the mark back.
#[derive(Default)]
pub(crate) struct OpenCursors(Mutex<HashMap<(LogId, String), Weak<SharedProgress>>>);

impl OpenCursors {
    pub(crate) fn share(&self, log: LogId, name: &str) -> Arc<SharedProgress> {
        let mut open = self.0.lock();
        // Closed cursors are removed only when the table is full, which keeps its size in
        // proportion to the open ones.
        if open.len() == open.capacity() {
            open.retain(|_, shared| shared.strong_count() > 0);
        }
        let slot = open.entry((log, name.to_owned())).or_default();
        slot.upgrade().unwrap_or_else(|| {
            let shared = Arc::default();
            *slot = Arc::downgrade(&shared);
            shared
        })
    }
}
