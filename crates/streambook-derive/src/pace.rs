//! How eagerly each generation is compacted.
//!
//! Few sorted runs make reads quick, but keeping them few rewrites each row more often the more
//! rows there are. So while table files pour in, more runs are put up with.

use std::{
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use crate::{Derived, Table};

pub(crate) const RUNS_WHEN_CALM: i32 = 8;
const RUNS_WHEN_BUSY: i32 = 24;
/// Nobody reads a generation that is still being filled.
pub(crate) const RUNS_WHEN_UNREAD: i32 = 64;
const CALM_AFTER: Duration = Duration::from_secs(3);

/// The column families that are busy: the runs that each may have, and when it last took in one.
#[derive(Default)]
pub(crate) struct Pace(Mutex<Vec<(String, i32, Instant)>>);

impl Derived {
    /// Has the generations that are no longer busy compacted. Call it every now and then.
    pub fn calm_down(&self) {
        let mut busy = self.0.pace.0.lock().unwrap_or_else(PoisonError::into_inner);
        for (family, ..) in busy.extract_if(.., |(.., at)| at.elapsed() >= CALM_AFTER) {
            self.allow_runs(&family, RUNS_WHEN_CALM);
        }
    }

    pub(crate) fn note_busy(&self, table: &Table, is_read: bool) {
        let mut busy = self.0.pace.0.lock().unwrap_or_else(PoisonError::into_inner);
        let family = table.family_name();
        let runs = if is_read { RUNS_WHEN_BUSY } else { RUNS_WHEN_UNREAD };
        let before = busy.extract_if(.., |(other, ..)| *other == family).last();
        if before.is_none_or(|(_, allowed, _)| allowed != runs) {
            self.allow_runs(&family, runs);
        }
        busy.push((family, runs, Instant::now()));
    }

    /// A failure costs only speed, and the generation may have been dropped meanwhile.
    fn allow_runs(&self, family: &str, runs: i32) {
        if let Some(handle) = self.0.db.cf_handle(family) {
            let setting = [("level0_file_num_compaction_trigger", &*runs.to_string())];
            let _ = self.0.db.set_options_cf(&handle, &setting);
        }
    }
}
