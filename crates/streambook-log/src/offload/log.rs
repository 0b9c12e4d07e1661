//! Reading one fork of history from a bucket.

use std::{
    cmp::Reverse,
    collections::HashMap,
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;
use streambook_model::{Error, LogIndex, Place, Position, Result, internal::PositionInternals};

use super::{
    cache::SegmentCache,
    forks::{ForkName, ForkRecord, Parent},
    segment::{SEGMENT_ENTRIES, Segment, SegmentEntries, name_before},
};
use crate::{
    archive::ArchiveHeader,
    bucket::{BucketUrl, Buckets, Objects},
    record::Record,
};

pub(super) const SEGMENTS: &str = "segments";
pub(super) const WITNESS: &str = "witness.json";
/// A listing for a read goes this many entries further, for the reads that follow.
const LISTED_AHEAD: u64 = 4 * SEGMENT_ENTRIES;
/// A merge can hide a segment from one listing, or remove it just after one.
const READ_ATTEMPTS: usize = 3;
/// One read returns at most this many entries.
const READ_ENTRIES_MAX: usize = 256;
/// Records that name each other as parents would otherwise be followed for ever.
const ANCESTORS_MAX: usize = 1000;
const END: LogIndex = LogIndex::new(u64::MAX);

/// The entries of one fork of history in a bucket, from index 1. Nothing is read until it is asked.
#[derive(Debug)]
pub struct OffloadedLog {
    url: BucketUrl,
    fork: ForkName,
    buckets: Buckets,
    bucket: OnceLock<Objects>,
    ancestors: OnceLock<Vec<Parent>>,
    /// The last listing that was made for a read.
    listed: Mutex<Arc<[Segment]>>,
    cache: SegmentCache,
}

impl OffloadedLog {
    /// Refers to a fork, which the bucket need not have yet.
    pub fn new(buckets: &Buckets, url: &BucketUrl, fork: ForkName) -> Self {
        Self {
            url: url.without_fork(),
            fork,
            buckets: buckets.clone(),
            bucket: OnceLock::new(),
            ancestors: OnceLock::new(),
            listed: Mutex::default(),
            cache: SegmentCache::default(),
        }
    }

    /// The bucket's URL.
    pub fn url(&self) -> &BucketUrl {
        &self.url
    }

    /// The fork.
    pub fn fork(&self) -> ForkName {
        self.fork
    }

    /// Connects, without a request.
    ///
    /// # Errors
    /// This program cannot reach such a URL.
    pub fn bucket(&self) -> Result<&Objects> {
        if let Some(bucket) = self.bucket.get() {
            return Ok(bucket);
        }
        let bucket = self.buckets.connect(&self.url)?;
        Ok(self.bucket.get_or_init(|| bucket))
    }

    /// Reads the fork's record.
    ///
    /// # Errors
    /// It is unreadable. A missing one is no proof of damage, since a volume may not be mounted.
    pub fn record(&self) -> Result<ForkRecord> {
        self.fork.read_record(self.bucket()?)?.ok_or_else(|| no_history(&self.url))
    }

    /// Lists this fork and then its ancestors, each with the last entry that is taken from it.
    ///
    /// # Errors
    /// A record is unreadable.
    pub fn lineage(&self) -> Result<Vec<(ForkName, LogIndex)>> {
        let mut lineage = vec![(self.fork, END)];
        let mut limit = END;
        for parent in self.ancestors()? {
            limit = limit.min(parent.through.index);
            lineage.push((parent.fork, limit));
        }
        Ok(lineage)
    }

    fn ancestors(&self) -> Result<&[Parent]> {
        if let Some(ancestors) = self.ancestors.get() {
            return Ok(ancestors);
        }
        let mut ancestors = Vec::new();
        let mut next = self.record()?.parent;
        while let Some(parent) = next.filter(|_| ancestors.len() < ANCESTORS_MAX) {
            ancestors.push(parent);
            // The entries of a fork that was deleted show as missing.
            next = parent.fork.read_record(self.bucket()?)?.and_then(|it| it.parent);
        }
        Ok(self.ancestors.get_or_init(|| ancestors))
    }

    /// Returns the last entry that was uploaded, even if its segment is lost.
    ///
    /// # Errors
    /// The bucket is unreadable.
    pub fn head(&self) -> Result<Position> {
        let record = self.record()?;
        let start = record.parent.map_or(Position::genesis(record.store_id), |it| it.through);
        let witness = self.bucket()?.within(self.fork).get_json(WITNESS)?.unwrap_or(start);
        let later = self.segments(witness.index, END)?;
        Ok(later.iter().map(|it| it.head).max_by_key(|it| it.index).unwrap_or(witness))
    }

    /// Describes the entries through `head` as the header of one archive would.
    ///
    /// # Errors
    /// The bucket is unreadable.
    pub fn header(&self, head: Position) -> Result<ArchiveHeader> {
        let ForkRecord { mut format, store_id, mut data, .. } = self.record()?;
        if head.index > LogIndex::ZERO {
            match self.segment_with(head.index, head) {
                Ok(last) => (format, data) = (last.header.format, last.header.data),
                // The entries before the damage can still be read.
                Err(Error::Damaged { .. }) => {}
                Err(fault) => return Err(fault),
            }
        }
        Ok(ArchiveHeader { format, store_id, data, base: Position::genesis(store_id), head })
    }

    /// Lists the segments with entries after `after` and through `through`. They are in the order of
    /// their first entries, and then longest first.
    ///
    /// # Errors
    /// The bucket is unreadable.
    pub fn segments(&self, after: LogIndex, through: LogIndex) -> Result<Vec<Segment>> {
        let start = name_before(LogIndex::new(after.get().saturating_sub(SEGMENT_ENTRIES)));
        let mut segments = Vec::new();
        for (fork, limit) in self.lineage()?.into_iter().filter(|&(_, limit)| limit > after) {
            let end = name_before(through.min(limit).next());
            let objects = self.segments_of(fork)?.list_between(&start, Some(&end))?;
            let listed = objects.iter().filter_map(|object| Segment::parse(fork, object));
            segments.extend(listed.map(|it| Segment { through: it.through.min(limit), ..it }));
        }
        segments.retain(|it| it.through > after);
        segments.sort_by_key(|it| (it.base.index, Reverse(it.through)));
        Ok(segments)
    }

    /// Checks, by the names of the segments alone, that they lead from index 1 to `head`.
    ///
    /// # Errors
    /// `damaged`, with the first entries that are missing.
    pub fn require_gapless(&self, head: Position) -> Result<()> {
        let check = || {
            let segments = without_foreign(self.segments(LogIndex::ZERO, head.index)?, head);
            let mut reached = LogIndex::ZERO;
            for segment in &segments {
                if segment.base.index <= reached {
                    reached = reached.max(segment.through);
                }
            }
            if reached >= head.index {
                return Ok(());
            }
            Err(self.missing(reached.next(), &segments, head.index))
        };
        retry_damaged(check)
    }

    /// Downloads a segment, and checks it against its name.
    ///
    /// # Errors
    /// It is missing or damaged, or the bucket is unreadable.
    pub fn download(&self, segment: &Segment) -> Result<SegmentEntries> {
        let (objects, name) = (self.segments_of(segment.fork)?, segment.name());
        let path = objects.path(&name);
        let object = objects.get(&name)?.ok_or_else(|| segment.damaged(&path, "is missing"))?;
        let mut entries = segment.decode(&object, &path)?;
        let is_other = |it: &Parent| {
            it.fork == segment.fork
                && entries.position_at(it.through.index).is_some_and(|found| found != it.through)
        };
        if self.ancestors()?.iter().any(is_other) {
            return Err(self.foreign(segment));
        }
        entries.records.truncate(segment.through.since(segment.base.index) as usize);
        Ok(entries)
    }

    /// Returns the error for a segment whose entries are not those of this log.
    pub fn foreign(&self, segment: &Segment) -> Error {
        let path = format!("{}/{}/{SEGMENTS}/{}", self.url, segment.fork, segment.name());
        segment.damaged(&path, "is of another history")
    }

    /// Returns one entry. `anchor` is a position at or after it that the log is known to hold.
    ///
    /// # Errors
    /// Its segment is missing, damaged or of another history, or the bucket is unreadable.
    pub fn entry(&self, index: LogIndex, anchor: Position) -> Result<Record> {
        let record = self.segment_with(index, anchor)?.starting_at(index).first().cloned();
        record.ok_or_else(|| self.missing(index, &[], index))
    }

    /// Returns some of the entries that follow `previous`, going no further than `through`.
    ///
    /// # Errors
    /// As [`entry`](Self::entry).
    pub fn entries_after(
        &self,
        previous: Position,
        through: LogIndex,
        anchor: Position,
    ) -> Result<Vec<Record>> {
        let first = previous.index.next();
        let segment = self.segment_with(first, anchor)?;
        if segment.position_at(previous.index) != Some(previous) {
            let (last, url) = (segment.header.head.index, &self.url);
            let cause = format!("entries {first} to {last} in {url} do not follow {previous}");
            return Err(Error::damaged(Place::Entry(first), cause));
        }
        let count = (through.since(previous.index) as usize).min(READ_ENTRIES_MAX);
        Ok(segment.starting_at(first).iter().take(count).cloned().collect())
    }

    /// Makes the next reads go to the bucket.
    pub fn clear_cache(&self) {
        self.cache.clear();
    }

    pub(super) fn segments_of(&self, fork: ForkName) -> Result<Objects> {
        Ok(self.bucket()?.within(fork).within(SEGMENTS))
    }

    /// No lock is held during a request, so that each reader waits for only its own.
    fn segment_with(&self, index: LogIndex, anchor: Position) -> Result<Arc<SegmentEntries>> {
        if let Some(segment) = self.cache.get(index) {
            return Ok(segment);
        }
        let listed = Arc::clone(&self.listed.lock());
        // The last segment of a listing has no successor there, which would show if it is foreign.
        let has_successor = listed.last().is_some_and(|last| last.base.index >= index);
        let segment = match has_successor.then(|| self.download_with(index, &listed, anchor)) {
            None | Some(Err(Error::Damaged { .. })) => retry_damaged(|| {
                let ahead = LogIndex::new(index.get().saturating_add(LISTED_AHEAD));
                let listed = self.segments(listed_behind(index), ahead)?;
                let listed = Arc::from(without_foreign(listed, anchor));
                *self.listed.lock() = Arc::clone(&listed);
                self.download_with(index, &listed, anchor)
            }),
            Some(outcome) => outcome,
        };
        if let Err(Error::Damaged { .. }) = segment {
            // If the record is gone too, the whole bucket is away.
            self.record()?;
        }
        let segment = Arc::new(segment?);
        self.cache.insert(&segment);
        Ok(segment)
    }

    /// Downloads the segment with the entry at `index`. During a merge there are two, which must agree.
    fn download_with(
        &self,
        index: LogIndex,
        listed: &[Segment],
        anchor: Position,
    ) -> Result<SegmentEntries> {
        let before = listed.iter().map(|it| it.through).filter(|&it| it < index).max();
        let gap_start = before.unwrap_or(listed_behind(index)).next();
        let mut found = Err(self.missing(gap_start, listed, anchor.index));
        for segment in listed.iter().filter(|it| it.base.index < index && index <= it.through) {
            let entries = self.download(segment).and_then(|entries| {
                let is_other = entries.position_at(anchor.index).is_some_and(|it| it != anchor);
                if is_other { Err(self.foreign(segment)) } else { Ok(entries) }
            });
            match (&found, entries) {
                (_, Err(fault)) if !matches!(fault, Error::Damaged { .. }) => return Err(fault),
                (Err(_), entries) => found = entries,
                (Ok(first), Ok(second)) => {
                    let common = first.header.head.index.min(second.header.head.index);
                    let both = first.position_at(common).zip(second.position_at(common));
                    if both.is_some_and(|(a, b)| a != b) {
                        return Err(self.foreign(segment));
                    }
                }
                (Ok(_), Err(_)) => {}
            }
        }
        found
    }

    /// Returns the error for the entries from `first` up to the next of `listed`, or through `last`.
    pub fn missing(&self, first: LogIndex, listed: &[Segment], last: LogIndex) -> Error {
        let next = listed.iter().map(|it| it.base.index).find(|&base| base >= first);
        let last = next.unwrap_or(last).max(first);
        let cause = format!(
            "entries {first} to {last} are missing from {}: no segment of this history has them",
            self.url
        );
        Error::damaged(Place::Entry(first), cause)
    }
}

/// A listing for a read starts this far back, so that a missing segment's whole range can be named.
fn listed_behind(index: LogIndex) -> LogIndex {
    LogIndex::new(index.get().saturating_sub(SEGMENT_ENTRIES + 1))
}

/// Removes the segments that the later ones, or `anchor`, show to be of another history.
fn without_foreign(listed: Vec<Segment>, anchor: Position) -> Vec<Segment> {
    let mut known = HashMap::from([(anchor.index, vec![anchor.hash])]);
    let mut kept = Vec::new();
    for segment in listed.into_iter().rev() {
        let ends_here = segment.through == segment.head.index;
        let hashes = known.get(&segment.head.index).filter(|_| ends_here);
        if hashes.is_none_or(|hashes| hashes.contains(&segment.head.hash)) {
            if segment.base.index != anchor.index {
                known.entry(segment.base.index).or_default().push(segment.base.hash);
            }
            kept.push(segment);
        }
    }
    kept.reverse();
    kept
}

fn retry_damaged<T>(attempt: impl Fn() -> Result<T>) -> Result<T> {
    for _ in 1..READ_ATTEMPTS {
        match attempt() {
            Err(Error::Damaged { .. }) => {}
            outcome => return outcome,
        }
    }
    attempt()
}

pub(super) fn no_history(url: &BucketUrl) -> Error {
    let cause = "it holds no such history; check the URL and, for a volume, that it is mounted";
    Error::io(format_args!("read {url}"), cause)
}
