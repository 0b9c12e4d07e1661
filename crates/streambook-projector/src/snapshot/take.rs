//! Taking a snapshot from the rows that a store serves.

use std::{slice, sync::Arc};

use streambook_log::{SourceLog, merge_start};
use streambook_model::{BuiltIn, Error, Format, LogIndex, Result, RowSource};

use super::{
    directory::SnapshotDir,
    manifest::{Layer, Snapshot, TableSnapshot, is_history},
};
use crate::{
    database::{Derived, Table},
    mark::Mark,
    projector::{Projector, replay},
};

/// The memory for making a layer of `history`.
const LAYER_MEMORY_BYTES: usize = 16 * 1024 * 1024;
/// Scanning this many rows costs about as much as replaying one entry.
const ROWS_PER_ENTRY: u64 = 2;

/// The rows that a projection has at `mark`.
#[derive(Clone)]
pub struct TableAt<'a> {
    /// The generation.
    pub table: &'a Table,
    /// Its rows, which must not change.
    pub rows: &'a dyn RowSource,
    /// How far they have got.
    pub mark: Mark,
}

impl SnapshotDir {
    /// Writes a snapshot of `tables`, the built-in ones first. `previous` is the newest one here. It
    /// gives up as soon as `check_wanted` fails.
    ///
    /// # Errors
    /// The rows could not be read or written. Files may then be left for [`thin`](Self::thin).
    pub fn take(
        &self,
        tables: &[TableAt<'_>],
        previous: Option<&Snapshot>,
        log: &SourceLog,
        check_wanted: &(dyn Fn() -> Result<()> + Sync),
    ) -> Result<()> {
        let mut snapshot = Snapshot { format: Format::V2, tables: Vec::new() };
        for TableAt { table, rows, mark } in tables {
            let name = table.name().clone();
            let through = mark.cursor.index;
            let earlier =
                previous.filter(|_| is_history(&name)).and_then(|it| extensible(it, mark));
            let extended = earlier.map(|it| self.extend(it, through, log, check_wanted));
            let layers = match extended {
                Some(Ok(layers)) => layers,
                // The earlier layers, or the entries since, cannot be read.
                None | Some(Err(Error::Damaged { .. } | Error::Io { .. })) => {
                    let options = table.derived().options_for(&name);
                    vec![self.write_layer(*rows, LogIndex::ZERO..through, options, check_wanted)?]
                }
                Some(Err(fault)) => return Err(fault),
            };
            snapshot.tables.push(TableSnapshot { name, mark: mark.clone(), layers });
        }
        self.write(&snapshot)
    }

    /// Returns the layers of `history` through `through`. The last is new, and takes the place of the
    /// latest ones if those have become many.
    fn extend(
        &self,
        earlier: &TableSnapshot,
        through: LogIndex,
        log: &SourceLog,
        check_wanted: &(dyn Fn() -> Result<()> + Sync),
    ) -> Result<Vec<Layer>> {
        let start = earlier.mark.cursor;
        let mut sizes: Vec<_> =
            earlier.layers.iter().map(|it| it.through.since(it.after)).collect();
        sizes.push(through.since(start.index));
        let (kept, merged) =
            earlier.layers.split_at(merge_start(&sizes).unwrap_or(sizes.len() - 1));

        let scratch = Derived::scratch(LAYER_MEMORY_BYTES)?;
        let mut projector = Projector::start(&scratch, Arc::new(BuiltIn::History), start)?;
        for layer in merged {
            self.load_layer(layer, projector.table())?;
        }
        let records = log.records(start, through).map(|it| check_wanted().and(it));
        replay(slice::from_mut(&mut projector), records)?;
        let after = merged.first().map_or(start.index, |it| it.after);
        let (rows, options) = (projector.table().rows(), scratch.options_for(&earlier.name));
        let layer = self.write_layer(&rows, after..through, options, check_wanted)?;
        Ok(kept.iter().cloned().chain([layer]).collect())
    }
}

/// Returns the `history` of `previous`, if adding a layer to it is cheaper than writing all its rows.
fn extensible<'a>(previous: &'a Snapshot, mark: &Mark) -> Option<&'a TableSnapshot> {
    let earlier = previous.tables.iter().find(|it| it.is_history())?;
    let rows: u64 = earlier.layers.iter().map(|it| it.rows).sum();
    let entries = mark.cursor.index.since(earlier.mark.cursor.index);
    (earlier.mark.version == mark.version && entries > 0 && rows > ROWS_PER_ENTRY * entries)
        .then_some(earlier)
}

impl std::fmt::Debug for TableAt<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("TableAt").field("table", self.table).finish_non_exhaustive()
    }
}
