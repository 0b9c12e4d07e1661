//! Decides when to take a snapshot, and keeps the snapshots of the store and the bucket within bounds.

use std::sync::Arc;

use streambook_log::{bytes_in, offload::OffloadedLog};
use streambook_model::{BuiltIn, Error, LogIndex, Result};
use streambook_projector::snapshot::{Snapshot, SnapshotDir, SnapshotName, TableAt};

use super::upload::Uploaded;
use crate::{
    engine::Engine,
    failpoint::failpoint,
    state::{closed, image::Image},
    workers::Workers,
};

/// The snapshots in a store may take as much space as `log/`. Space is cheaper in a bucket, where they
/// may take this multiple of the segments.
const BUCKET_BYTES_PER_SEGMENT_BYTE: u64 = 2;
/// The snapshots in either place may always take this much.
const BYTES_ALLOWED_MIN: u64 = 16 * 1024 * 1024;

#[derive(Default)]
pub(super) struct SnapshotKeeper {
    local: Option<SnapshotDir>,
    /// The head at which the next snapshot is due. It is unknown until the store's have been listed.
    due: Option<LogIndex>,
    remote: Option<Remote>,
}

struct Remote {
    log: Arc<OffloadedLog>,
    dir: SnapshotDir,
    /// No snapshot through this index needs to be uploaded.
    done: LogIndex,
}

impl SnapshotKeeper {
    pub(super) fn take_if_due(&mut self, engine: &Engine, workers: &Workers) -> Result<()> {
        let Some(interval) = engine.options.snapshot_entries else { return Ok(()) };
        let head = engine.state.head_index()?;
        if head.get() < interval || self.due.is_some_and(|due| head < due) {
            return Ok(());
        }
        // The image keeps the store locked, so nobody else changes its snapshots meanwhile.
        let image = engine.state.image()?;
        let local = self.local(engine)?;
        // After a failure, the next attempt waits as it would after a snapshot.
        self.due = Some(LogIndex::new(head.get().saturating_add(interval)));
        let mut newest = newest_of(&local, &image)?;
        if head >= due_after(newest.as_ref(), interval) {
            // A snapshot must not build on one that has lost a file.
            thin(&local, bytes_in(&image.files.directory.log_path()))?;
            let previous = newest_of(&local, &image)?;
            let taken = take(engine, workers, &local, previous.as_ref().map(|(_, it)| &**it));
            failpoint("snapshot.taken");
            thin(&local, bytes_in(&image.files.directory.log_path()))?;
            taken?;
            newest = newest_of(&local, &*engine.state.image()?)?;
        }
        self.due = Some(due_after(newest.as_ref(), interval));
        Ok(())
    }

    /// Copies the store's newer snapshots to the bucket, once that has their entries.
    pub(super) fn upload(
        &mut self,
        engine: &Engine,
        workers: &Workers,
        to: &Uploaded,
    ) -> Result<()> {
        if !engine.is_leader() {
            return Ok(());
        }
        let local = self.local(engine)?;
        let remote = match self.remote.take().filter(|it| Arc::ptr_eq(&it.log, &to.log)) {
            Some(remote) => remote,
            None => {
                let dir = SnapshotDir::of_fork(to.log.bucket()?, to.log.fork());
                Remote { log: Arc::clone(&to.log), dir, done: LogIndex::ZERO }
            }
        };
        let Remote { dir, done, .. } = self.remote.insert(remote);
        let mut ready = local.names()?;
        ready.retain(|it| *done < it.index && it.index <= to.through);
        let Some(last) = ready.last().map(|it| it.index) else { return Ok(()) };

        let present = dir.names()?.last().map_or(LogIndex::ZERO, |it| it.index);
        let mut damage = Ok(());
        for name in ready.into_iter().filter(|it| it.index > present) {
            match dir.copy_from(&local, name, || require_running(workers)) {
                Err(flaw @ Error::Damaged { .. }) => damage = Err(flaw),
                outcome => outcome?,
            }
        }
        thin(dir, BUCKET_BYTES_PER_SEGMENT_BYTE * to.bytes)?;
        *done = last;
        damage
    }

    fn local(&mut self, engine: &Engine) -> Result<SnapshotDir> {
        let image = engine.state.image()?;
        Ok(self.local.get_or_insert_with(|| SnapshotDir::of_store(&image.files.directory)).clone())
    }
}

fn require_running(workers: &Workers) -> Result<()> {
    if workers.is_stopping() { Err(closed()) } else { Ok(()) }
}

/// Returns the newest readable snapshot, unless it is of another history.
fn newest_of(dir: &SnapshotDir, image: &Image) -> Result<Option<(SnapshotName, Arc<Snapshot>)>> {
    let names = dir.names()?.into_iter().rev().filter(|it| it.index <= image.head().index);
    let Some((name, snapshot)) = names.filter_map(|it| Some((it, dir.read(it).ok()?))).next()
    else {
        return Ok(None);
    };
    let is_own =
        name.index < image.log().trimmed().index || image.log().contains(snapshot.position())?;
    Ok(is_own.then_some((name, snapshot)))
}

/// A larger catalog gets fewer snapshots, so that they cost each entry about one row.
fn due_after(newest: Option<&(SnapshotName, Arc<Snapshot>)>, interval: u64) -> LogIndex {
    let (index, cost) = newest.map_or((0, 0), |(name, it)| (name.index.get(), it.cost()));
    LogIndex::new(index.saturating_add(interval.max(cost)))
}

fn thin(dir: &SnapshotDir, allowed_bytes: u64) -> Result<()> {
    for flaw in dir.thin(allowed_bytes.max(BYTES_ALLOWED_MIN))? {
        tracing::warn!(%flaw, "a snapshot that is not whole was removed");
    }
    Ok(())
}

fn take(
    engine: &Engine,
    workers: &Workers,
    dir: &SnapshotDir,
    previous: Option<&Snapshot>,
) -> Result<()> {
    // A store whose projections have stopped at different entries has no one index to record.
    engine.state.require_complete()?;
    // The custom projections are fixed before the built-in ones, so that none is ahead of those.
    let derived = engine.state.image()?.derived().clone();
    let mut customs = derived.serving()?;
    customs.retain(|(table, _)| BuiltIn::named(table.name().as_str()).is_none());
    let fixed = derived.snapshot();
    let image = engine.state.image()?;

    let built_in: Vec<_> =
        image.tables.iter().map(|(it, table)| (it, table, image.rows(it))).collect();
    let custom: Vec<_> = customs.iter().map(|(table, _)| (table, fixed.rows(table))).collect();
    let mut tables = Vec::new();
    for (projection, table, rows) in &built_in {
        tables.push(TableAt { table, rows, mark: image.mark_at_head(*projection) });
    }
    for (table, rows) in &custom {
        tables.extend(rows.mark()?.map(|mark| TableAt { table, rows, mark }));
    }
    dir.take(&tables, previous, image.log(), &|| require_running(workers))
}
