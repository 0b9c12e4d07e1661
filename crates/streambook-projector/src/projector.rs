//! Feeding entries to appliers, for catch-up, rebuild, time travel and verification alike.

use std::{
    fmt, mem,
    panic::resume_unwind,
    sync::{Arc, Mutex},
};

use streambook_log::Record;
use streambook_model::{
    Applier, Entry, Error, LogIndex, Position, ProjectionName, Result,
    internal::{Changes, Run, apply_entry},
};

use crate::{
    database::{Derived, Table},
    mark::Mark,
};

/// The reading thread hands over a chunk once it has this many entries, or [`CHUNK_BYTES`].
const CHUNK_ENTRIES: usize = 1024;
const CHUNK_BYTES: usize = 1024 * 1024;
/// From this size on, a table file of their own is the cheaper way to commit changes.
const INGESTED_BYTES_MIN: usize = 1024 * 1024;
/// An entry of this size takes about as much memory as the rest of a replay.
const LARGE_ENTRY_BYTES: usize = 512 * 1024;

/// Replays in scratch space apply large entries one at a time, since a server runs several at once.
static LARGE_ENTRY_LOCK: Mutex<()> = Mutex::new(());

/// Runs one applier to fill one generation.
pub struct Projector {
    applier: Arc<dyn Applier>,
    table: Table,
    mark: Mark,
    changes: Changes,
    /// What a failed commit held. It is written again before any further entry is applied.
    uncommitted: Option<Run>,
    /// The entries to skip, in order.
    pub quarantined: Vec<LogIndex>,
    /// The last entry to apply, when a replay offers more.
    pub stop_at: Option<LogIndex>,
}

impl Projector {
    /// Resumes a generation from its mark.
    pub fn resume(applier: Arc<dyn Applier>, table: Table, mark: Mark) -> Self {
        Self {
            applier,
            table,
            mark,
            changes: Changes::default(),
            uncommitted: None,
            quarantined: Vec::new(),
            stop_at: None,
        }
    }

    /// Starts a new generation before the first entry. Nobody reads it until it [serves](Self::serve).
    ///
    /// # Errors
    /// The storage failed.
    pub fn start(derived: &Derived, applier: Arc<dyn Applier>, base: Position) -> Result<Self> {
        let table = derived.create_table(&ProjectionName::new(applier.name())?)?;
        let mark = Mark::at_base(applier.version(), base);
        Ok(Self::resume(applier, table, mark))
    }

    /// The applier.
    pub fn applier(&self) -> &Arc<dyn Applier> {
        &self.applier
    }

    /// The generation that it fills.
    pub fn table(&self) -> &Table {
        &self.table
    }

    /// How far the generation has got.
    pub fn mark(&self) -> &Mark {
        &self.mark
    }

    /// Marks the generation as the one to read. Among several so marked, the newest counts.
    ///
    /// # Errors
    /// The storage failed.
    pub fn serve(&mut self) -> Result<()> {
        self.mark.serving = true;
        commit(std::slice::from_mut(self))
    }

    fn wants(&self, index: LogIndex) -> bool {
        index > self.mark.cursor.index && self.stop_at.is_none_or(|last| index <= last)
    }

    fn skips(&self, index: LogIndex) -> bool {
        index == self.mark.cursor.index.next() && self.quarantined.binary_search(&index).is_ok()
    }

    /// Runs the applier on an entry. Its changes can be rolled back until [`advance`](Self::advance).
    fn stage(&mut self, entry: &Entry) -> Result<()> {
        if self.wants(entry.index) && !self.skips(entry.index) {
            let applied = self.mark.cursor.index;
            apply_entry(&*self.applier, applied, entry, &self.table.rows(), &mut self.changes)?;
        }
        Ok(())
    }

    /// Keeps the staged changes of an entry, and moves the cursor past it.
    fn advance(&mut self, position: Position, entry: &Entry) {
        if self.wants(entry.index) {
            if self.skips(entry.index) {
                self.mark.skipped.push(entry.index);
            }
            self.changes.set_savepoint();
            self.mark.cursor = position;
            self.mark.committed_at = entry.committed_at;
        }
    }
}

impl fmt::Debug for Projector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Projector")
            .field("table", &self.table)
            .field("mark", &self.mark)
            .finish_non_exhaustive()
    }
}

/// Applies `records` to projectors that share one database, in bounded memory. Each ignores what
/// lies at or below its cursor. A long run is read, and its chain checked, on a second thread.
///
/// # Errors
/// An entry is unreadable, or an applier failed on it. Everything before that entry is committed,
/// and none of the projectors has applied it.
pub fn replay(
    projectors: &mut [Projector],
    mut records: impl Iterator<Item = Result<Record>> + Send,
) -> Result<()> {
    let _span = tracing::debug_span!(
        "replay",
        projections = projectors.len(),
        after = projectors.iter().map(|it| it.mark.cursor.index.get()).min(),
    )
    .entered();
    if projectors.iter().any(|it| it.uncommitted.is_some()) {
        commit(projectors)?;
    }
    let first = read_chunk(&mut records);
    let outcome = if first.is_last {
        apply_chunk(projectors, first)
    } else {
        std::thread::scope(|scope| {
            let (sender, chunks) = crossbeam_channel::bounded(2);
            scope.spawn(move || {
                loop {
                    let chunk = read_chunk(&mut records);
                    let is_last = chunk.is_last;
                    if sender.send(chunk).is_err() || is_last {
                        break;
                    }
                }
            });
            // An early return drops the receiver, which ends the reading thread.
            for chunk in std::iter::once(first).chain(chunks) {
                apply_chunk(projectors, chunk)?;
            }
            Ok(())
        })
    };
    let committed = commit(projectors);
    outcome.and(committed)
}

struct Chunk {
    records: Vec<Result<Record>>,
    is_last: bool,
}

fn read_chunk(records: &mut impl Iterator<Item = Result<Record>>) -> Chunk {
    let mut chunk = Vec::new();
    let mut bytes = 0;
    for record in records {
        bytes += record.as_ref().map_or(0, |record| record.body().len());
        let is_last = record.is_err();
        chunk.push(record);
        if is_last || chunk.len() == CHUNK_ENTRIES || bytes >= CHUNK_BYTES {
            return Chunk { records: chunk, is_last };
        }
    }
    Chunk { records: chunk, is_last: true }
}

fn apply_chunk(projectors: &mut [Projector], chunk: Chunk) -> Result<()> {
    let batch_bytes = projectors.first().map_or(0, |it| it.table.derived().batch_bytes());
    let is_scratch = projectors.first().is_some_and(|it| it.table.derived().is_scratch());
    for record in &chunk.records {
        // Entries are decoded on this thread, since memory is far cheaper to free on the thread
        // that allocated it.
        let record = record.as_ref().map_err(Clone::clone)?;
        let needs_lock = is_scratch && record.expanded_bytes() >= LARGE_ENTRY_BYTES;
        // A poisoned lock is held all the same, and it guards no data.
        let _guard = needs_lock.then(|| LARGE_ENTRY_LOCK.lock());
        // The entry is freed before the commit, since sorting the changes takes memory too.
        apply_to_all(projectors, record.position(), &record.entry()?)?;
        if projectors.iter().map(|it| it.changes.bytes()).sum::<usize>() > batch_bytes {
            commit(projectors)?;
        }
    }
    Ok(())
}

/// Applies an entry to all projectors or, if an applier fails, to none.
fn apply_to_all(projectors: &mut [Projector], position: Position, entry: &Entry) -> Result<()> {
    if let Err(failure) = projectors.iter_mut().try_for_each(|it| it.stage(entry)) {
        for projector in projectors {
            projector.changes.roll_back();
        }
        return Err(failure);
    }
    for projector in projectors {
        projector.advance(position, entry);
    }
    Ok(())
}

/// Writes each projector's changes and mark. Small runs share one batch, and each large one is
/// sorted and ingested on a thread of its own.
fn commit(projectors: &mut [Projector]) -> Result<()> {
    let Some(derived) = projectors.first().map(|it| it.table.derived().clone()) else {
        return Ok(());
    };
    std::thread::scope(|scope| {
        let mut batch = derived.batch();
        let mut ingests = Vec::new();
        for Projector { table, mark, changes, uncommitted, .. } in &mut *projectors {
            let is_large = changes.bytes() >= INGESTED_BYTES_MIN;
            // A buffer that grew step by step would leave its outgrown allocations with the
            // allocator. A buffer for a whole batch comes straight from the system, and goes back
            // to it.
            let capacity = if is_large { derived.batch_bytes() } else { 0 };
            let changes = mem::replace(changes, Changes::with_capacity(capacity));
            if is_large {
                ingests.push(scope.spawn(move || {
                    let run = uncommitted.insert(changes.into_run());
                    table.ingest(&[run], mark)
                }));
            } else {
                // After a failed commit there are no new changes, and the same run is written again.
                let run = uncommitted.get_or_insert_with(|| changes.into_run());
                batch.add(table, &[run], mark);
            }
        }
        batch.commit()?;
        for ingest in ingests {
            ingest.join().unwrap_or_else(|panic| resume_unwind(panic))?;
        }
        Ok::<(), Error>(())
    })?;
    for projector in projectors {
        projector.uncommitted = None;
    }
    Ok(())
}
