//! What a snapshot consists of, and the names of its objects.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};
use streambook_model::{
    Applier, BuiltIn, Digest, Format, LogIndex, Position, ProjectionName, UnixMs,
};

use crate::mark::Mark;

/// A row counts once more toward the cost of a snapshot for each time that it has this size.
const ROW_BYTES: u64 = 256;

/// The manifest of a snapshot.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    /// The first format that has this layout of a manifest and of its files.
    pub(super) format: Format,
    /// The built-in projections, which share one cursor, and then the custom ones, which may be
    /// behind it.
    pub tables: Vec<TableSnapshot>,
}

/// One projection in a snapshot.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableSnapshot {
    /// The projection.
    pub name: ProjectionName,
    /// How far the rows have got, and what they were derived with.
    pub mark: Mark,
    /// Its rows, oldest first. Only `history` has more than one layer.
    pub layers: Vec<Layer>,
}

/// The rows that a projection has if it is given only a range of entries.
///
/// `history` grows with the log, but never reads or removes a row. So its layers add up to the whole,
/// and a snapshot shares all but the last with the one before it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Layer {
    /// The entry before the range.
    pub after: LogIndex,
    /// The last entry of the range.
    pub through: LogIndex,
    /// How many rows there are.
    pub rows: u64,
    /// The bytes of their keys and values.
    pub row_bytes: u64,
    /// The hashes of its table files, in key order.
    pub files: Vec<Digest>,
}

/// Names a snapshot's manifest. Names sort by index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SnapshotName {
    /// The last entry that it reflects.
    pub index: LogIndex,
    /// The commit time of that entry.
    pub committed_at: UnixMs,
    /// The hash of the manifest.
    pub(super) hash: Digest,
}

impl Snapshot {
    /// The last entry that it reflects.
    pub fn position(&self) -> Position {
        self.tables.first().map(|it| it.mark.cursor).unwrap_or_default()
    }

    /// Returns the rows that this version of `applier` made, if there are any.
    pub fn table_of(&self, applier: &Arc<dyn Applier>) -> Option<&TableSnapshot> {
        let table = self.tables.iter().find(|it| it.name.as_str() == applier.name());
        table.filter(|it| it.mark.version == applier.version())
    }

    /// About how many rows of usual size the next snapshot will have to write again.
    pub fn cost(&self) -> u64 {
        let rewritten = self.tables.iter().filter(|it| !it.is_history());
        let layers = rewritten.flat_map(|it| &it.layers);
        layers.map(|it| it.rows.max(it.row_bytes / ROW_BYTES)).sum()
    }

    pub(super) fn files(&self) -> impl Iterator<Item = Digest> {
        self.tables.iter().flat_map(|it| &it.layers).flat_map(|it| &it.files).copied()
    }
}

impl TableSnapshot {
    /// Whether this is the projection that is kept in layers.
    pub fn is_history(&self) -> bool {
        is_history(&self.name)
    }
}

pub(super) fn is_history(name: &ProjectionName) -> bool {
    *name == BuiltIn::History.into()
}

pub(super) fn hash_of(bytes: &[u8]) -> Digest {
    Digest::from_bytes(blake3::hash(bytes).into())
}

impl SnapshotName {
    pub(super) fn parse(name: &str) -> Option<Self> {
        let mut parts = name.strip_suffix(".json")?.split('-');
        Some(Self {
            index: parts.next()?.parse().ok()?,
            committed_at: parts.next()?.parse().ok()?,
            hash: parts.next()?.parse().ok()?,
        })
    }
}

impl fmt::Display for SnapshotName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:020}-{}-{}.json", self.index, self.committed_at, self.hash)
    }
}
