//! Moves published deltas from memory to `derived/`, and keeps the log's witness up to date.
//!
//! No answer depends on any of this. A crash loses only rows that the next open derives from the log
//! again.

use std::{
    slice,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use event_listener::Event;
use parking_lot::Mutex;
use streambook_model::{BuiltIn, Error, ErrorCode, LogIndex, Position, Result};
use streambook_projector::{Projector, Table, replay};
use streambook_sync::wait_until;

use super::{ReadState, closed, delta::Delta, image::Image, key_filter::KeyFilter};
use crate::{failpoint::failpoint, options::Options, workers::Workers};

/// Deltas and the witness wait at most this long.
const FLUSH_INTERVAL: Duration = Duration::from_secs(1);
/// Writers wait for the flush once the deltas in memory reach this multiple of `flush_bytes`.
const BACKLOG_MAX: usize = 3;
/// Writers wait for a merge that is under way once there are more deltas than this.
const DELTAS_MAX: usize = 128;
/// Filling the key filter reads every stream, which would not pay for a short-lived writer.
const ENTRIES_BEFORE_KEY_FILTER: u64 = 2000;

pub(crate) struct Flusher {
    state: Arc<ReadState>,
    /// Deltas of this total size are flushed without waiting for the interval.
    flush_bytes: usize,
    key_filter_bytes: usize,
    /// Only the holder of this lock writes `derived/` and the witness.
    flushing: Mutex<Progress>,
    /// Only the holder of this lock merges deltas.
    merging: Mutex<()>,
    /// The deltas through this index are being flushed, so merging them would be wasted.
    flushing_through: AtomicU64,
    wake: Event,
}

#[derive(Default)]
struct Progress {
    witnessed: Option<Position>,
    has_failed: bool,
}

impl Flusher {
    pub(crate) fn new(state: Arc<ReadState>, options: &Options) -> Self {
        Self {
            state,
            flush_bytes: options.flush_bytes(),
            key_filter_bytes: options.key_filter_bytes(),
            flushing: Mutex::default(),
            merging: Mutex::default(),
            flushing_through: AtomicU64::new(0),
            wake: Event::new(),
        }
    }

    /// Runs the flusher's thread until the workers stop.
    pub(crate) fn run(&self, workers: &Arc<Workers>) {
        let opened_at = self.head_index();
        let mut witness_due = Instant::now() + FLUSH_INTERVAL;
        loop {
            let timeout = witness_due.saturating_duration_since(Instant::now());
            let _ = wait_until(&self.wake, timeout, || Ok(workers.is_stopping() || self.is_due()));
            if workers.is_stopping() {
                return;
            }
            let mut progress = self.flushing.lock();
            self.flush_unless_failed(&mut progress);
            if self.head_index().since(opened_at) >= ENTRIES_BEFORE_KEY_FILTER
                && let Err(error) = self.start_key_filter(&mut progress, workers)
            {
                tracing::warn!(%error, "creates go on without a filter of known keys");
            }
            if Instant::now() >= witness_due {
                witness_due = Instant::now() + FLUSH_INTERVAL;
                if let Err(error) = self.write_witness(&mut progress) {
                    tracing::warn!(%error, "the witness of the log's head is out of date");
                }
            }
        }
    }

    /// Makes the flusher's thread check whether it has work, or is to stop.
    pub(crate) fn wake(&self) {
        self.wake.notify(usize::MAX);
    }

    /// Whoever has published a delta calls this next. It merges deltas, and wakes the flusher's
    /// thread if there is enough to flush. If that thread is far behind, this flushes on the caller's
    /// own, which slows writers down to its pace.
    pub(crate) fn merge_and_flush(&self) {
        self.merge_deltas();
        match self.backlog() {
            0 => {}
            1..BACKLOG_MAX => self.wake(),
            _ => self.flush_unless_failed(&mut self.flushing.lock()),
        }
    }

    /// Writes every published row to `derived/`.
    pub(crate) fn flush(&self) -> Result<()> {
        self.write_rows(&mut self.flushing.lock())
    }

    /// Puts every published row, and a witness of the head, on the disk.
    pub(crate) fn make_durable(&self) -> Result<()> {
        let mut progress = self.flushing.lock();
        self.write_rows(&mut progress)?;
        self.write_witness(&mut progress)?;
        drop(progress);
        let image = self.state.image()?;
        image.tables.iter().try_for_each(|(_, table)| image.derived().flush(table))
    }

    /// Makes the last writes of a store that is closing.
    pub(crate) fn finish(&self) -> Result<()> {
        let mut progress = self.flushing.lock();
        // A failure loses nothing, because the next open derives those rows from the log.
        let _ = self.write_rows(&mut progress);
        self.write_witness(&mut progress)
    }

    /// Catches a rebuilt projection up to the head, and serves it from then on. Returns the table
    /// that it replaces. The caller must have paused writes.
    pub(crate) fn switch_table(&self, built_in: BuiltIn, rebuilt: &mut Projector) -> Result<Table> {
        let mut progress = self.flushing.lock();
        self.write_rows(&mut progress)?;

        let image = self.state.image()?;
        let remaining = image.log().records(rebuilt.mark().cursor, image.head().index);
        replay(slice::from_mut(rebuilt), remaining)?;
        rebuilt.serve()?;
        let mut tables = image.tables.clone();
        tables[built_in] = rebuilt.table().clone();
        self.state.replace(Some(Image::new(Arc::clone(&image.files), tables, image.mark.clone())));
        Ok(image.tables[built_in].clone())
    }

    fn head_index(&self) -> LogIndex {
        self.state.head_index().unwrap_or(LogIndex::ZERO)
    }

    /// Returns the size of the deltas in memory, as a multiple of `flush_bytes`.
    fn backlog(&self) -> usize {
        self.state.image().map_or(0, |image| image.unflushed_bytes() / self.flush_bytes)
    }

    fn is_due(&self) -> bool {
        self.state.write_fault().is_none() && self.backlog() > 0
    }

    /// Keeps the deltas few, because a read that misses the cache searches each of them.
    fn merge_deltas(&self) {
        let is_far_behind = self.state.image().is_ok_and(|it| it.unflushed_count() > DELTAS_MAX);
        let _merging = match self.merging.try_lock() {
            Some(guard) => guard,
            None if is_far_behind => self.merging.lock(),
            None => return,
        };
        loop {
            let Ok(image) = self.state.image() else { return };
            let flushing_through = LogIndex::new(self.flushing_through.load(Relaxed));
            let Some(deltas) = image.full_tier_after(flushing_through) else { return };
            let merged = Arc::new(Delta::merged(deltas));
            self.state.update(|latest| latest.with_merged(deltas, &merged));
        }
    }

    /// A failed flush is not retried in the background. On a full disk, each attempt would use up the
    /// space that an operator has just freed.
    fn flush_unless_failed(&self, progress: &mut Progress) {
        if !progress.has_failed {
            let _ = self.write_rows(progress);
        }
    }

    /// A failure stops writes. Reads go on, because the deltas then stay in memory.
    fn write_rows(&self, progress: &mut Progress) -> Result<()> {
        let image = self.state.image()?;
        if image.unflushed_count() == 0 {
            return Ok(());
        }
        let through = image.head().index;
        let _span = tracing::debug_span!("flush", %through).entered();
        self.flushing_through.store(through.get(), Relaxed);
        let snapshot = match image.write_unflushed() {
            Ok(snapshot) => snapshot,
            Err(fault) => {
                let cause = format!("derived rows could not be written ({fault})");
                self.state.stop_writes(Error::WritesStopped(cause));
                progress.has_failed = true;
                return Err(fault);
            }
        };
        failpoint("commit.applied");
        self.state.update(|latest| latest.with_snapshot(snapshot, through));
        Ok(())
    }

    /// Starts the key filter, if there is none. The caller's lock keeps flushes out meanwhile, so each
    /// key is either in the snapshot that fills the filter or is inserted by a later flush.
    fn start_key_filter(&self, _flushing: &mut Progress, workers: &Arc<Workers>) -> Result<()> {
        let image = self.state.image()?;
        if image.has_key_filter() {
            return Ok(());
        }
        let filter = Arc::new(KeyFilter::new(self.key_filter_bytes));
        self.state.update(|latest| latest.with_key_filter(&filter));
        let thread_workers = Arc::clone(workers);
        workers.spawn("filter", move || {
            let check_wanted = || {
                // The switch to a rebuilt table drops the image's reference to the filter.
                let is_dropped = Arc::strong_count(&filter) == 1;
                if is_dropped || thread_workers.is_stopping() { Err(closed()) } else { Ok(()) }
            };
            // An incomplete filter is never consulted, and a damaged row is reported to its reader.
            let _ = filter.fill(|projection| image.flushed_rows(projection), check_wanted);
        })
    }

    fn write_witness(&self, progress: &mut Progress) -> Result<()> {
        let files = Arc::clone(&self.state.image()?.files);
        if let Err(error) = files.log.require_in_place() {
            // Writes to deleted files would still be acknowledged.
            if error.code() == ErrorCode::Damaged {
                self.state.stop_writes(Error::WritesStopped(error.to_string()));
            }
            return Err(error);
        }
        let head = files.log.sync()?;
        let witnessed = match progress.witnessed {
            Some(position) => position,
            None => files.directory.witness()?,
        };
        if head != witnessed {
            files.directory.write_witness(head)?;
        }
        progress.witnessed = Some(head);
        Ok(())
    }
}
