//! Finding the snapshot that saves most of a replay, and starting projections from it.

use std::{fmt, sync::Arc};

use streambook_log::{Directory, SourceLog, offload::OffloadedLog};
use streambook_model::{Error, LogIndex, Position, Result, UnixMs};

use super::{
    directory::SnapshotDir,
    manifest::{SnapshotName, TableSnapshot},
};
use crate::projector::Projector;

/// The bucket is not asked for a better snapshot than one in the store that is this near.
const NEAR_ENTRIES: u64 = 100_000;
const NEAR_MS: u64 = 1000;
/// A projection that none of this many snapshots serves starts from the first entry.
const ATTEMPTS_MAX: usize = 3;

/// Whether a projection that starts from a snapshot gets the rows of `history`. They grow with the
/// log, and few questions need them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HistoryRows {
    /// It gets them.
    All,
    /// It has only the rows of the entries after the snapshot, and must not be read.
    Omitted,
}

/// The snapshots of one log, wherever they are.
pub struct Snapshots<'a> {
    /// Those in the store.
    pub local: Option<SnapshotDir>,
    /// The bucket that has others.
    pub offloaded: Option<Arc<OffloadedLog>>,
    /// Tells whether the log holds a position.
    pub contains: Box<dyn Fn(Position) -> Result<bool> + 'a>,
}

impl<'a> Snapshots<'a> {
    /// Refers to the snapshots of a store.
    pub fn of_store(directory: &Directory, log: &'a SourceLog) -> Self {
        Self {
            local: Some(SnapshotDir::of_store(directory)),
            offloaded: log.offloaded(),
            contains: Box::new(|position| log.contains(position)),
        }
    }

    /// Refers to the snapshots in a bucket, whose log is known to reach `head`.
    pub fn of_bucket(log: &'a Arc<OffloadedLog>, head: Position) -> Self {
        let contains = move |it: Position| Ok(log.entry(it.index, head)?.position() == it);
        Self { local: None, offloaded: Some(Arc::clone(log)), contains: Box::new(contains) }
    }

    /// Refers to no snapshot.
    pub fn none() -> Self {
        Self { local: None, offloaded: None, contains: Box::new(|_| Ok(false)) }
    }

    /// Lists every snapshot through `index`, oldest first.
    ///
    /// # Errors
    /// A place is unreadable.
    pub fn all_through(&self, index: LogIndex) -> Result<Vec<(SnapshotName, SnapshotDir)>> {
        let mut all = [self.in_bucket(index)?, list(self.local.as_ref(), index)?].concat();
        all.sort_by_key(|(name, _)| name.index);
        Ok(all)
    }

    /// Returns the latest position that a snapshot shows to have been committed by `time`.
    pub fn last_committed_by(&self, time: UnixMs, head: LogIndex) -> Option<Position> {
        let is_near = |name: &SnapshotName| time.since(name.committed_at) <= NEAR_MS;
        let found = self.best_first(head, |name| name.committed_at <= time, is_near);
        self.first_position(found)
    }

    /// Returns the position of the last snapshot through `index`.
    pub fn last_through(&self, index: LogIndex) -> Option<Position> {
        self.first_position(self.nearest_to(index))
    }

    /// Gives each projector a new generation from the last snapshot through `index`, if that is ahead
    /// of its cursor. Whatever goes wrong, the projector is still fit for a replay.
    pub fn fast_forward(
        &self,
        projectors: &mut [&mut Projector],
        index: LogIndex,
        history: HistoryRows,
    ) {
        if projectors.iter().all(|it| it.mark().cursor.index >= index) {
            return;
        }
        for (name, dir) in self.nearest_to(index) {
            let is_behind = |it: &&mut &mut Projector| it.mark().cursor.index < name.index;
            for projector in projectors.iter_mut().filter(is_behind) {
                match self.load(name, &dir, projector, history).inspect_err(warn_of) {
                    Ok(()) => {}
                    Err(Error::Damaged { .. }) => break,
                    // Each further attempt could wait for a bucket that is away.
                    Err(_) => return,
                }
            }
        }
    }

    fn load(
        &self,
        name: SnapshotName,
        dir: &SnapshotDir,
        projector: &mut Projector,
        history: HistoryRows,
    ) -> Result<()> {
        let snapshot = dir.read(name)?;
        let is_ahead = |it: &&TableSnapshot| it.mark.cursor.index > projector.mark().cursor.index;
        let Some(stored) = snapshot.table_of(projector.applier()).filter(is_ahead) else {
            return Ok(());
        };
        if !(self.contains)(stored.mark.cursor)? {
            return Ok(());
        }
        let derived = projector.table().derived();
        let table = derived.create_table(&stored.name)?;
        if (history == HistoryRows::All || !stored.is_history())
            && let Err(fault) = stored.layers.iter().try_for_each(|it| dir.load_layer(it, &table))
        {
            derived.drop_table(&table)?;
            return Err(fault);
        }
        *projector = Projector::resume(Arc::clone(projector.applier()), table, stored.mark.clone());
        Ok(())
    }

    fn first_position(&self, snapshots: Vec<(SnapshotName, SnapshotDir)>) -> Option<Position> {
        for (name, dir) in snapshots {
            let position = dir.read(name).map(|it| it.position());
            match position.and_then(|it| Ok((self.contains)(it)?.then_some(it))) {
                Ok(None) | Err(Error::Damaged { .. }) => {}
                found => return found.ok()?,
            }
        }
        None
    }

    fn nearest_to(&self, index: LogIndex) -> Vec<(SnapshotName, SnapshotDir)> {
        self.best_first(index, |_| true, |name| index.since(name.index) <= NEAR_ENTRIES)
    }

    /// Returns a few of the snapshots through `index` that fit, the latest first.
    fn best_first(
        &self,
        index: LogIndex,
        fits: impl Fn(&SnapshotName) -> bool,
        is_near: impl Fn(&SnapshotName) -> bool,
    ) -> Vec<(SnapshotName, SnapshotDir)> {
        let fitting = |listed: Result<Vec<_>>| {
            listed
                .inspect_err(warn_of)
                .into_iter()
                .flatten()
                .filter(|(name, _)| fits(name))
                .collect::<Vec<_>>()
        };
        let mut found = fitting(list(self.local.as_ref(), index));
        if !found.iter().any(|(name, _)| is_near(name)) {
            found.splice(..0, fitting(self.in_bucket(index)));
        }
        // The sort is stable, so a snapshot in the store comes before its copy in the bucket.
        found.sort_by_key(|(name, _)| name.index);
        found.into_iter().rev().take(ATTEMPTS_MAX).collect()
    }

    fn in_bucket(&self, index: LogIndex) -> Result<Vec<(SnapshotName, SnapshotDir)>> {
        let Some(log) = &self.offloaded else { return Ok(Vec::new()) };
        let mut all = Vec::new();
        for (fork, limit) in log.lineage()? {
            all.extend(list(Some(&SnapshotDir::of_fork(log.bucket()?, fork)), index.min(limit))?);
        }
        Ok(all)
    }
}

fn warn_of(error: &Error) {
    tracing::warn!(%error, "a snapshot could not be used");
}

fn list(dir: Option<&SnapshotDir>, through: LogIndex) -> Result<Vec<(SnapshotName, SnapshotDir)>> {
    let Some(dir) = dir else { return Ok(Vec::new()) };
    let names = dir.names()?.into_iter().filter(|name| name.index <= through);
    Ok(names.map(|name| (name, dir.clone())).collect())
}

impl fmt::Debug for Snapshots<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshots").field("local", &self.local).finish_non_exhaustive()
    }
}
