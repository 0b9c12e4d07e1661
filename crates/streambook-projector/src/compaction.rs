//! How eagerly each generation is compacted.
//!
//! Few sorted runs make reads quick, but keeping them few rewrites each row more often the more
//! rows there are. So while table files pour in, more runs are put up with.

use std::{
    collections::BTreeMap,
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use crate::{Derived, Table};

pub(crate) const RUNS_WHEN_CALM: i32 = 8;
const RUNS_WHEN_BUSY: i32 = 24;
/// Nobody reads a generation that is still being filled.
pub(crate) const RUNS_WHEN_UNREAD: i32 = 64;
const CALM_AFTER: Duration = Duration::from_secs(3);

/// The column families that are busy.
#[derive(Default)]
pub(crate) struct Pace(Mutex<BTreeMap<String, Busy>>);

struct Busy {
    is_read: bool,
    last_file_at: Instant,
}

impl Derived {
    /// Has the generations that are no longer busy compacted. Call it every now and then.
    pub fn restore_compaction_trigger(&self) {
        let is_calm = |busy: &Busy| busy.is_read && busy.last_file_at.elapsed() >= CALM_AFTER;
        let is_gone = |family: &str| self.0.db.cf_handle(family).is_none();
        for (family, _) in self.busy().extract_if(.., |family, it| is_calm(it) || is_gone(family)) {
            self.allow_runs(&family, RUNS_WHEN_CALM);
        }
    }

    /// For a generation that is about to take in a table file.
    pub(crate) fn note_busy(&self, table: &Table, is_read: bool) {
        let (mut all, family) = (self.busy(), table.family_name());
        if all.insert(family.clone(), Busy { is_read, last_file_at: Instant::now() }).is_none() {
            self.allow_runs(&family, if is_read { RUNS_WHEN_BUSY } else { RUNS_WHEN_UNREAD });
        }
    }

    /// For a generation that has been filled.
    pub(crate) fn note_read(&self, table: &Table) {
        let (mut all, family) = (self.busy(), table.family_name());
        if let Some(busy) = all.get_mut(&family) {
            busy.is_read = true;
            self.allow_runs(&family, RUNS_WHEN_BUSY);
        }
    }

    fn busy(&self) -> MutexGuard<'_, BTreeMap<String, Busy>> {
        self.0.pace.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A failure costs only speed, and the generation may have been dropped meanwhile.
    fn allow_runs(&self, family: &str, runs: i32) {
        if let Some(handle) = self.0.db.cf_handle(family) {
            let setting = [("level0_file_num_compaction_trigger", &*runs.to_string())];
            let _ = self.0.db.set_options_cf(&handle, &setting);
        }
    }
}
