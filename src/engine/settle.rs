//! What follows a commit, once its callers have their replies: its rows go from memory to
//! `derived/`, and the witness catches up. After a crash, replaying the log makes up for the rows.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use streambook_derive::{Projector, replay};
use streambook_model::{BuiltIn, Error, Position, Result};

use super::{Engine, Published, closed, reached};

/// How long rows and the witness may wait when nothing else happens.
pub(crate) const IDLE_INTERVAL: Duration = Duration::from_secs(1);
/// Rows are settled at either bound. A read that misses the cache looks through each group.
const UNSETTLED_GROUPS: usize = 16;
const UNSETTLED_BYTES: usize = 256 * 1024;

/// What only the holder of the right to write `derived/` and the witness needs.
#[derive(Default)]
pub(crate) struct Settler {
    witnessed: Option<(Position, Instant)>,
}

impl Engine {
    /// Puts every published row into `derived/`.
    pub(crate) fn settle(&self) -> Result<()> {
        self.settler.lock().settle(self)
    }

    /// The last thing that a store writes.
    pub(crate) fn settle_for_good(&self) -> Result<()> {
        let mut settler = self.settler.lock();
        // The log has those rows, so nothing is lost.
        let _ = settler.settle(self);
        settler.witness(self)
    }

    /// A sequencer's chores between groups.
    pub(crate) fn tidy_up(&self, is_idle: bool) {
        let backlog = self.backlog();
        // Writers wait only for a settler that has fallen well behind.
        let settler = if backlog > 4 { Some(self.settler.lock()) } else { self.settler.try_lock() };
        let Some(mut settler) = settler else { return };
        if is_idle || backlog > 0 {
            let _ = settler.settle(self);
        }
        if settler.witnessed.is_none_or(|(_, at)| at.elapsed() >= IDLE_INTERVAL)
            && let Err(error) = settler.witness(self)
        {
            tracing::warn!(%error, "the witness of the log's head is out of date");
        }
    }

    /// For a caller that committed on its own thread, and has better things to do than to settle.
    pub(super) fn have_settled(&self) {
        match self.backlog() {
            0 => {}
            1 => self.queue.stir(),
            _ => drop(self.settle()),
        }
    }

    /// The unsettled rows, as a multiple of what is worth settling.
    fn backlog(&self) -> usize {
        let Ok(published) = self.published() else { return 0 };
        let bytes: usize = published.unsettled().iter().map(|group| group.bytes()).sum();
        (bytes / UNSETTLED_BYTES).max(published.unsettled().len() / UNSETTLED_GROUPS)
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
        let mut settler = self.settler.lock();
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
        if current.unsettled().is_empty() {
            return Ok(());
        }
        let snapshot = current.write_unsettled().inspect_err(|fault| {
            let cause = format!("derived rows could not be written ({fault})");
            engine.stopped.get_or_init(|| Error::WritesStopped(cause));
        })?;
        reached("commit.applied");
        engine.amend(|latest| latest.settled_in(snapshot, current.unsettled().len()));
        Ok(())
    }

    fn witness(&mut self, engine: &Engine) -> Result<()> {
        let files = Arc::clone(&engine.published()?.files);
        let head = files.log.sync()?;
        let stored = self.witnessed.map_or_else(|| files.directory.witness(), |it| Ok(it.0))?;
        if head != stored {
            // Noted first, so that a failing disk is tried again only after the interval.
            self.witnessed = Some((stored, Instant::now()));
            files.directory.write_witness(head)?;
            self.witnessed = Some((head, Instant::now()));
        }
        Ok(())
    }
}
