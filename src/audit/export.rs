//! Writes the log, or part of it, to an archive.

use std::{
    ops::{Bound, RangeBounds},
    path::Path,
};

use serde::{Deserialize, Serialize};
use streambook_log::{ArchiveHeader, write_archive};
use streambook_model::{Activity, Error, LogIndex, Position, Result};

use super::{Audit, source::Source};

/// An archive that was written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Exported {
    /// The position before its first entry.
    pub base: Position,
    /// The position of its last entry.
    pub head: Position,
    /// How many entries it holds.
    pub entries: u64,
    /// The size of the file.
    pub bytes: u64,
    /// Set if it was asked for by index, and this store is a copy that forked at or before its base.
    /// An earlier archive that was exported from the original then does not lead to it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub forked_at: Option<LogIndex>,
}

impl Audit {
    /// Writes the entries with these indexes (`..` for all) to a new file that only its owner can
    /// read. It holds every secret in those entries, and no payload of any partition.
    ///
    /// # Errors
    /// The path is taken, the range lies outside the log, or an entry in it is damaged. Then there
    /// is no archive.
    pub fn export(
        &self,
        file: impl AsRef<Path>,
        indexes: impl RangeBounds<LogIndex>,
    ) -> Result<Exported> {
        let source = self.open()?;
        let after = match indexes.start_bound() {
            Bound::Included(first) => first.previous(),
            Bound::Excluded(&before) => before,
            Bound::Unbounded => source.base.index,
        };
        let through = match indexes.end_bound() {
            Bound::Included(&last) => last,
            Bound::Excluded(next) => next.previous(),
            Bound::Unbounded => source.head.index,
        };
        let fork = source.files().and_then(|files| files.directory.manifest().fork);
        let forked_at = fork.map(|fork| fork.at.next()).filter(|&index| index <= after);
        Ok(Exported { forked_at, ..export_range(&source, file.as_ref(), after, through)? })
    }

    /// Exports the entries that follow `anchor`, which is the head of the previous archive. With
    /// `last`, they end at that index.
    ///
    /// # Errors
    /// As [`export`](Self::export), or the log does not hold the anchor, as after a restore.
    pub fn export_after(
        &self,
        file: impl AsRef<Path>,
        anchor: Position,
        last: Option<LogIndex>,
    ) -> Result<Exported> {
        let source = self.open()?;
        let is_past_head = anchor.index > source.head.index && source.damage().is_none();
        if is_past_head || source.position_at(anchor.index)? != anchor {
            return Err(Error::invalid(format!(
                "the log does not hold {anchor}: its history has forked, or the anchor is of \
                 another store. Export the whole log to start a new series of archives"
            )));
        }
        export_range(&source, file.as_ref(), anchor.index, last.unwrap_or(source.head.index))
    }
}

fn export_range(
    source: &Source,
    file: &Path,
    after: LogIndex,
    through: LogIndex,
) -> Result<Exported> {
    source.require_outside(file)?;
    let base = source.position_at(after)?;
    let head = source.position_at(through)?;
    if through < after {
        let first = after.next();
        return Err(Error::invalid(format!("index {first} comes after index {through}")));
    }
    let Source { format, store_id, data, .. } = *source;
    let header = ArchiveHeader { format, store_id, data, base, head };
    let bytes = write_archive(file, &header, source.tracked(Activity::Export, after, through))?;
    Ok(Exported { base, head, entries: through.since(after), bytes, forked_at: None })
}
