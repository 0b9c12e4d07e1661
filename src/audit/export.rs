//! Writing the log, or part of it, to an archive.

use std::{
    ops::{Bound, RangeBounds},
    path::Path,
};

use serde::{Deserialize, Serialize};
use streambook_log::{ArchiveHeader, write_archive};
use streambook_model::{Error, LogIndex, Position, Result};

use super::Audit;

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
}

impl Audit {
    /// Writes the entries with these indexes (`..` for all) to a new file that only its owner can
    /// read. It holds every secret that they do, and no payload of any partition.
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
        source.require_outside(file.as_ref())?;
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
        let (base, head) = (source.position_at(after)?, source.position_at(through)?);
        if through < after {
            let first = after.next();
            return Err(Error::invalid(format!("index {first} comes after index {through}")));
        }
        let header = ArchiveHeader { store_id: source.store_id, data: source.data, base, head };
        let bytes = write_archive(file.as_ref(), &header, source.records(after, through))?;
        Ok(Exported { base, head, entries: through.since(after), bytes })
    }
}
