//! What follows a commit, once its callers have their replies: its rows are merged with others in
//! memory and then go to `derived/`, and the witness catches up. After a crash, replaying the log
//! makes up for the rows.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use event_listener::Event;
use parking_lot::Mutex;
use streambook_model::{BuiltIn, Error, ErrorCode, LogIndex, Position, Result};
use streambook_projector::{Projector, replay};

use super::{Applied, Engine, Published, closed, known::KnownKeys, reached, wait_until};

/// How long rows and the witness may wait.
pub(crate) const IDLE_INTERVAL: Duration = Duration::from_secs(1);
/// Writers wait for a settler that is behind by this many times what is worth settling.
const BACKLOG_MAX: usize = 3;
/// They wait for whoever merges, too, past this many groups.
const GROUPS_MAX: usize = 128;
/// Filling the filter of known keys reads every stream, which a short-lived writer would not repay.
const ENTRIES_BEFORE_FILTER: u64 = 2000;

/// What the threads that merge and settle rows share.
#[derive(Default)]
pub(super) struct Settling {
    /// The right to write `derived/` and the witness.
    settler: Mutex<Settler>,
    /// The right to merge groups.
    merger: Mutex<()>,
    /// The groups through this index are on their way to `derived/`, and not worth merging.
    taken_through: AtomicU64,
    /// Fires when there is enough to settle, and when it is time to stop.
    pub(super) stirred: Event,
}

#[derive(Default)]
struct Settler {
    witnessed: Option<Position>,
    has_failed: bool,
}

pub(crate) fn run_settler(engine: &Arc<Engine>) {
    let head = || engine.published().map(|it| it.head().index).unwrap_or_default();
    let opened_at = head();
    let is_worth_it = || engine.stopped.get().is_none() && engine.backlog() > 0;
    let is_due = || Ok(engine.workers.is_stopping() || is_worth_it());
    let mut witness_due = Instant::now() + IDLE_INTERVAL;
    loop {
        let timeout = witness_due.saturating_duration_since(Instant::now());
        let waited = wait_until(&engine.settling.stirred, timeout, is_due);
        if waited.is_err() || engine.workers.is_stopping() {
            return;
        }
        let mut settler = engine.settling.settler.lock();
        settler.settle_unasked(engine);
        if let Ok(current) = engine.published() {
            current.derived().restore_compaction_trigger();
        }
        if head().since(opened_at) >= ENTRIES_BEFORE_FILTER
            && let Err(error) = settler.learn_keys(engine)
        {
            tracing::warn!(%error, "creates go on without a filter of known keys");
        }
        if Instant::now() >= witness_due {
            witness_due = Instant::now() + IDLE_INTERVAL;
            if let Err(error) = settler.witness(engine) {
                tracing::warn!(%error, "the witness of the log's head is out of date");
            }
        }
    }
}

impl Engine {
    /// Puts every published row into `derived/`.
    pub(crate) fn settle(&self) -> Result<()> {
        self.settling.settler.lock().settle(self)
    }

    /// The last thing that a store writes.
    pub(crate) fn settle_for_good(&self) -> Result<()> {
        let mut settler = self.settling.settler.lock();
        // The log has those rows, so nothing is lost.
        let _ = settler.settle(self);
        settler.witness(self)
    }

    /// The chores of whoever has published a group.
    pub(crate) fn tidy_up(&self) {
        self.merge_groups();
        match self.backlog() {
            0 => {}
            1..BACKLOG_MAX => drop(self.settling.stirred.notify(1)),
            _ => self.settling.settler.lock().settle_unasked(self),
        }
    }

    /// Keeps the groups few, since a read that misses the cache looks through each.
    fn merge_groups(&self) {
        let (merger, groups) = (&self.settling.merger, self.published().map(|it| it.groups()));
        let is_behind = groups.is_ok_and(|groups| groups > GROUPS_MAX);
        let Some(_right) = (if is_behind { Some(merger.lock()) } else { merger.try_lock() }) else {
            return;
        };
        while let Ok(current) = self.published()
            && let taken = LogIndex::new(self.settling.taken_through.load(Relaxed))
            && let Some(groups) = current.worth_merging_after(taken)
        {
            let merged = Arc::new(Applied::merged(groups));
            self.amend(|latest| latest.with_merged(groups, &merged));
        }
    }

    /// The unsettled rows, as a multiple of what is worth settling.
    fn backlog(&self) -> usize {
        self.published().map_or(0, |it| it.unsettled_bytes() / self.options.unsettled_bytes())
    }

    /// Catches a rebuilt projection up to the head, and serves it from then on. Gives the state
    /// that it replaced.
    pub(crate) fn switch(
        &self,
        built_in: BuiltIn,
        rebuilt: &mut Projector,
    ) -> Result<Arc<Published>> {
        let turn = self.pause_writes();
        turn.as_ref().ok_or_else(closed)?;
        let mut settler = self.settling.settler.lock();
        settler.settle(self)?;

        let current = self.published()?;
        let rest = current.log().records(rebuilt.mark().cursor, current.head().index);
        replay(std::slice::from_mut(rebuilt), rest)?;
        rebuilt.serve()?;
        let mut tables = current.tables.clone();
        tables[built_in] = rebuilt.table().clone();
        let next = Published::freeze(Arc::clone(&current.files), tables, current.mark.clone());
        self.replace(Some(next));
        Ok(current)
    }
}

impl Settler {
    /// A failure stops writes. Reads go on, as the rows then stay in memory.
    fn settle(&mut self, engine: &Engine) -> Result<()> {
        let current = engine.published()?;
        if current.groups() == 0 {
            return Ok(());
        }
        engine.settling.taken_through.store(current.head().index.get(), Relaxed);
        let snapshot = current.write_unsettled().inspect_err(|fault| {
            let cause = format!("derived rows could not be written ({fault})");
            engine.stopped.get_or_init(|| Error::WritesStopped(cause));
            self.has_failed = true;
        })?;
        reached("commit.applied");
        engine.amend(|latest| latest.settled_in(snapshot, current.head().index));
        Ok(())
    }

    /// Never after a failure: on a full disk, each try would use up the space that was just freed.
    fn settle_unasked(&mut self, engine: &Engine) {
        if !self.has_failed {
            let _ = self.settle(engine);
        }
    }

    /// Starts the filter of known keys, if there is none. Nothing settles meanwhile, so each key is
    /// either in the snapshot that is scanned, or is noted when it settles.
    fn learn_keys(&mut self, engine: &Arc<Engine>) -> Result<()> {
        let current = engine.published()?;
        if current.knows_keys() {
            return Ok(());
        }
        let known = Arc::new(KnownKeys::new(engine.options.filter_bytes()));
        engine.amend(|latest| latest.with_known(&known));
        engine.spawn("filter", move |engine| {
            // A rebuild's switch lets go of the filter.
            let is_wanted = || !engine.workers.is_stopping() && Arc::strong_count(&known) > 1;
            // An incomplete filter is never asked, and whoever needs a damaged row is told of it.
            let _ = known.complete(|it| current.settled_rows(it), is_wanted);
        })
    }

    fn witness(&mut self, engine: &Engine) -> Result<()> {
        let files = Arc::clone(&engine.published()?.files);
        if let Err(error) = files.log.require_in_place() {
            // Writes to deleted files would still be acknowledged.
            if error.code() == ErrorCode::Damaged {
                engine.stopped.get_or_init(|| Error::WritesStopped(error.to_string()));
            }
            return Err(error);
        }
        let head = files.log.sync()?;
        if head != self.witnessed.map_or_else(|| files.directory.witness(), Ok)? {
            files.directory.write_witness(head)?;
        }
        self.witnessed = Some(head);
        Ok(())
    }
}
