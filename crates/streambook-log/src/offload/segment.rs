//! A segment: an archive in a bucket, whose name says which entries it holds.

use streambook_model::{
    ChainHash, Error, LogIndex, Place, Position, Result, limits::ENTRY_BYTES_MAX,
};

use super::forks::ForkName;
use crate::{
    archive::{ArchiveHeader, ArchiveReader},
    bucket::ListedObject,
    record::Record,
};

/// A segment holds at most this many bytes of entries, unless it holds just one.
pub const SEGMENT_BYTES: u64 = 4 * 1024 * 1024;
/// A segment holds at most this many entries, so a search for one knows where to start listing.
pub const SEGMENT_ENTRIES: u64 = 65_536;

/// A segment, as a listing describes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    /// The fork under whose prefix it lies.
    pub fork: ForkName,
    /// The position before its first entry.
    pub base: Position,
    /// The position of its last entry.
    pub head: Position,
    /// The last entry that the log takes from it. A parent's segment may go on past the fork.
    pub through: LogIndex,
    /// The bytes of its entries.
    pub entry_bytes: u64,
    /// The size of the object.
    pub object_bytes: u64,
}

/// The entries of a segment, all of which have been checked.
#[derive(Debug)]
pub struct SegmentEntries {
    pub(super) header: ArchiveHeader,
    pub(super) records: Vec<Record>,
}

impl Segment {
    /// The object's name, which sorts by the first entry.
    pub(super) fn name(&self) -> String {
        let Self { base, head, entry_bytes, .. } = self;
        let first = name_before(base.index.next());
        format!("{first}-{:020}-{entry_bytes}-{}-{}.archive", head.index, base.hash, head.hash)
    }

    /// Returns `None` for an object that is no segment.
    pub(super) fn parse(fork: ForkName, object: &ListedObject) -> Option<Self> {
        let mut parts = object.name.strip_suffix(".archive")?.split('-');
        let first: LogIndex = parts.next()?.parse().ok()?;
        let through: LogIndex = parts.next()?.parse().ok()?;
        let entry_bytes = parts.next()?.parse().ok()?;
        let mut hash = || parts.next()?.parse::<ChainHash>().ok();
        let base = Position { index: first.previous(), hash: hash()? };
        let head = Position { index: through, hash: hash()? };
        let segment = Self { fork, base, head, through, entry_bytes, object_bytes: object.bytes };
        let is_within_limits = (1..=SEGMENT_ENTRIES).contains(&segment.entries())
            && entry_bytes <= ENTRY_BYTES_MAX as u64;
        (is_within_limits && segment.name() == object.name).then_some(segment)
    }

    /// How many entries it holds.
    pub fn entries(&self) -> u64 {
        self.head.index.since(self.base.index)
    }

    /// Returns the error for a segment that cannot be used.
    pub(super) fn damaged(&self, path: &str, problem: impl std::fmt::Display) -> Error {
        let (first, last) = (self.base.index.next(), self.through);
        let cause = format!("entries {first} to {last} are in the segment {path}, which {problem}");
        Error::damaged(Place::Entry(first), cause)
    }

    /// Checks that `object` is this segment, whole.
    pub(super) fn decode(&self, object: &[u8], path: &str) -> Result<SegmentEntries> {
        let unreadable = |error| match error {
            Error::NewerFormat { .. } => error,
            _ => self.damaged(path, "is cut short or has been changed"),
        };
        let reader = ArchiveReader::new(object, path.as_ref()).map_err(unreadable)?;
        let header = *reader.header();
        if (header.base, header.head) != (self.base, self.head) {
            return Err(self.damaged(path, "holds other entries than its name says"));
        }
        let mut records = Vec::with_capacity(self.entries() as usize);
        let mut bytes = 0;
        for record in reader {
            let record = record.map_err(unreadable)?;
            bytes += record.body().len() as u64;
            if bytes > self.entry_bytes {
                return Err(self.damaged(path, "holds more bytes than its name says"));
            }
            records.push(record);
        }
        Ok(SegmentEntries { header, records })
    }
}

impl SegmentEntries {
    /// The position at `index`, if that is the base or one of the entries.
    pub fn position_at(&self, index: LogIndex) -> Option<Position> {
        let base = self.header.base;
        if index == base.index {
            Some(base)
        } else {
            self.starting_at(index).first().map(Record::position)
        }
    }

    /// The entries from `index` on, or none if this lacks that one.
    pub(crate) fn starting_at(&self, index: LogIndex) -> &[Record] {
        let skipped = index.get().checked_sub(self.header.base.index.next().get());
        skipped.and_then(|it| self.records.get(it as usize..)).unwrap_or_default()
    }

    pub(super) fn memory_bytes(&self) -> usize {
        self.records.iter().map(|it| size_of::<Record>() + it.body().len()).sum()
    }
}

/// Returns the text that sorts just before the names of the segments that start with `first`.
pub(super) fn name_before(first: LogIndex) -> String {
    format!("{first:020}")
}
