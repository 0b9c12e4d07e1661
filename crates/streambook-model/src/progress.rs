//! How far a store's long-running work has got.

use std::{
    sync::{
        Arc, Mutex, MutexGuard, PoisonError, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Instant,
};

use serde::{Deserialize, Serialize};

use crate::{check::whole_ms, types::keyword_enum};

keyword_enum! {
    /// One pass of long-running work. Each counts entries, unless it says otherwise.
    pub enum Activity {
        /// Looking for the entry at a time.
        Search,
        /// Deriving the state at some moment, or the state that an open lacks.
        Replay,
        /// Rebuilding projections on request.
        Rebuild,
        /// Checking the log, and the rows against it.
        Verify,
        /// Copying the log to a new store.
        Copy,
        /// Copying the files of `data/` to a new store. It counts bytes.
        CopyPayloads,
        /// Writing an archive.
        Export,
        /// Adding entries to the Merkle tree.
        BuildTree,
    }
}

/// How far one [`Activity`] has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Progress {
    /// What is being done.
    pub activity: Activity,
    /// How much of it is done.
    pub done: u64,
    /// How much there is at most.
    pub total: u64,
    /// How long it has been running.
    pub elapsed_ms: u64,
    /// The mean rate so far.
    pub per_second: u64,
    /// How long the rest takes at that rate. It is missing until there is a rate.
    pub left_ms: Option<u64>,
}

/// Lists the long-running work of the stores and audits that were given it. Clones share the list,
/// so another thread can look while a call blocks.
#[derive(Clone, Debug, Default)]
pub struct ProgressMonitor(Arc<Mutex<Vec<Weak<Task>>>>);

/// One running activity. It leaves its monitor when it is dropped.
#[derive(Debug)]
pub struct Task {
    activity: Activity,
    done: AtomicU64,
    total: u64,
    started: Instant,
}

impl ProgressMonitor {
    /// What is running now, oldest first.
    pub fn running(&self) -> Vec<Progress> {
        self.tasks().iter().filter_map(Weak::upgrade).map(|task| task.progress()).collect()
    }

    /// Locks the list, and forgets the tasks that have ended.
    fn tasks(&self) -> MutexGuard<'_, Vec<Weak<Task>>> {
        let mut tasks = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        tasks.retain(|task| task.strong_count() > 0);
        tasks
    }
}

impl Task {
    /// Lists a new activity in `monitor`.
    pub fn start(monitor: &ProgressMonitor, activity: Activity, total: u64) -> Arc<Self> {
        let task = Arc::new(Self { activity, done: 0.into(), total, started: Instant::now() });
        monitor.tasks().push(Arc::downgrade(&task));
        task
    }

    /// Notes that `count` more are done.
    pub fn advance(&self, count: u64) {
        self.done.fetch_add(count, Relaxed);
    }

    /// Counts each of `items` as done when it is taken.
    pub fn count<I: Iterator>(self: Arc<Self>, items: I) -> impl Iterator<Item = I::Item> {
        items.inspect(move |_| self.advance(1))
    }

    fn progress(&self) -> Progress {
        let Self { activity, total, .. } = *self;
        let done = self.done.load(Relaxed).min(total);
        let elapsed = self.started.elapsed();
        let rate = done as f64 / elapsed.as_secs_f64();
        let left_ms = (done > 0).then(|| ((total - done) as f64 / rate * 1e3) as u64);
        let elapsed_ms = whole_ms(elapsed);
        Progress { activity, done, total, elapsed_ms, per_second: rate as u64, left_ms }
    }
}
