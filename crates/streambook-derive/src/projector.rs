//! Feeding entries to appliers, for catch-up, rebuild, time travel and verification alike.

use std::{fmt, mem, sync::Arc};

use streambook_log::Record;
use streambook_model::{
    Applier, Changes, Entry, LogIndex, Offer, Position, ProjectionName, Result, apply_entry,
};

use crate::{Derived, Mark, Table};

/// Entries, and their stored bytes, that the reading thread hands over at once.
const CHUNK_ENTRIES: usize = 256;
const CHUNK_BYTES: usize = 1024 * 1024;

/// An applier at work on one generation.
pub struct Projector {
    applier: Arc<dyn Applier>,
    table: Table,
    mark: Mark,
    changes: Changes,
    /// The entries to skip, in order.
    pub quarantined: Vec<LogIndex>,
    /// The last entry to apply, when a replay offers more.
    pub stop_at: Option<LogIndex>,
}

impl Projector {
    /// Goes on with a generation from its mark.
    pub fn resume(applier: Arc<dyn Applier>, table: Table, mark: Mark) -> Self {
        Self {
            applier,
            table,
            mark,
            changes: Changes::default(),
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

    /// How far it has got.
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

    fn offer(&mut self, entry: &Entry) -> Result<Offer> {
        if !self.wants(entry.index) || self.skips(entry.index) {
            return Ok(Offer::AlreadyApplied);
        }
        apply_entry(
            &*self.applier,
            self.mark.cursor.index,
            entry,
            &self.table.rows(),
            &mut self.changes,
        )
    }

    fn advance(&mut self, position: Position, entry: &Entry) {
        if self.wants(entry.index) {
            if self.skips(entry.index) {
                self.mark.skipped.push(entry.index);
            }
            self.changes.keep();
            (self.mark.cursor, self.mark.committed_at) = (position, entry.committed_at);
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
/// lies at or below its cursor. A long run is read and decoded on a second thread.
///
/// # Errors
/// An entry is unreadable, or an applier failed on it. Everything before that entry is committed,
/// and none of the projectors has applied it.
pub fn replay(
    projectors: &mut [Projector],
    mut records: impl Iterator<Item = Result<Record>> + Send,
) -> Result<()> {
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
            std::iter::once(first)
                .chain(chunks)
                .try_for_each(|chunk| apply_chunk(projectors, chunk))
        })
    };
    let committed = commit(projectors);
    outcome.and(committed)
}

struct Chunk {
    entries: Vec<Result<(Position, Entry)>>,
    is_last: bool,
}

fn read_chunk(records: &mut impl Iterator<Item = Result<Record>>) -> Chunk {
    let (mut entries, mut bytes) = (Vec::new(), 0);
    for record in records {
        bytes += record.as_ref().map_or(0, |record| record.body().len());
        let entry = record.and_then(|record| Ok((record.position(), record.entry()?)));
        let is_last = entry.is_err();
        entries.push(entry);
        if is_last || entries.len() == CHUNK_ENTRIES || bytes >= CHUNK_BYTES {
            return Chunk { entries, is_last };
        }
    }
    Chunk { entries, is_last: true }
}

fn apply_chunk(projectors: &mut [Projector], chunk: Chunk) -> Result<()> {
    let batch_bytes = projectors.first().map_or(0, |it| it.table.derived().batch_bytes());
    for item in chunk.entries {
        let (position, entry) = item?;
        if let Err(failure) = projectors.iter_mut().try_for_each(|it| it.offer(&entry).map(drop)) {
            projectors.iter_mut().for_each(|it| it.changes.roll_back());
            return Err(failure);
        }
        projectors.iter_mut().for_each(|it| it.advance(position, &entry));
        if projectors.iter().map(|it| it.changes.bytes()).sum::<usize>() > batch_bytes {
            commit(projectors)?;
        }
    }
    Ok(())
}

fn commit(projectors: &mut [Projector]) -> Result<()> {
    let Some(first) = projectors.first() else { return Ok(()) };
    first.table.derived().commit(projectors.iter().map(|it| (&it.table, &it.changes, &it.mark)))?;
    projectors.iter_mut().for_each(|it| drop(mem::take(&mut it.changes)));
    Ok(())
}
