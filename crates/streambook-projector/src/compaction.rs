//! Compaction pacing: a generation may have more sorted runs while it takes in table files.
//!
//! Few runs make reads quick, but keeping them few rewrites each row more often the more rows there
//! are. So RocksDB's compaction trigger is raised during a burst of ingests, and restored after it.

use std::{
    collections::BTreeMap,
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use crate::tuning::{Db, RUNS_WHEN_IDLE, RUNS_WHILE_FILLING};

/// The trigger of a generation that serves reads during a burst.
const RUNS_DURING_BURST: i32 = 24;
/// A burst is over once no file has been ingested for this long.
const BURST_TIMEOUT: Duration = Duration::from_secs(3);

/// The column families whose compaction trigger is raised, by name.
#[derive(Default)]
pub(crate) struct CompactionPacer(Mutex<BTreeMap<String, Burst>>);

struct Burst {
    is_serving: bool,
    last_ingest_at: Instant,
}

impl CompactionPacer {
    /// Raises the trigger of a column family that is about to ingest a table file.
    pub(crate) fn before_ingest(&self, db: &Db, family: &str, is_serving: bool) {
        let mut bursts = self.bursts();
        let burst = Burst { is_serving, last_ingest_at: Instant::now() };
        if bursts.insert(family.to_owned(), burst).is_none() {
            set_trigger(
                db,
                family,
                if is_serving { RUNS_DURING_BURST } else { RUNS_WHILE_FILLING },
            );
        }
    }

    /// Lowers the trigger of a column family that has been filled, and is about to serve reads.
    pub(crate) fn before_serving(&self, db: &Db, family: &str) {
        if let Some(burst) = self.bursts().get_mut(family) {
            burst.is_serving = true;
            set_trigger(db, family, RUNS_DURING_BURST);
        }
    }

    /// Restores the trigger of each column family whose burst is over, and forgets dropped ones.
    pub(crate) fn end_finished_bursts(&self, db: &Db) {
        let is_over = |family: &String, burst: &mut Burst| {
            let is_idle = burst.is_serving && burst.last_ingest_at.elapsed() >= BURST_TIMEOUT;
            is_idle || db.cf_handle(family).is_none()
        };
        for (family, _) in self.bursts().extract_if(.., is_over) {
            set_trigger(db, &family, RUNS_WHEN_IDLE);
        }
    }

    fn bursts(&self) -> MutexGuard<'_, BTreeMap<String, Burst>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Errors are ignored: a failure costs only speed, and the family may have been dropped meanwhile.
fn set_trigger(db: &Db, family: &str, runs: i32) {
    if let Some(handle) = db.cf_handle(family) {
        let setting = [("level0_file_num_compaction_trigger", &*runs.to_string())];
        let _ = db.set_options_cf(&handle, &setting);
    }
}
