//! Adding to a fork of history in a bucket.
//!
//! A segment's name fixes its entries, so writing it twice, or from two members, does no harm.

use bytes::Bytes;
use streambook_model::{Error, Position, Result, StoreId};

use super::{
    forks::{ForkName, ForkRecord},
    log::{OffloadedLog, WITNESS},
    segment::{SEGMENT_BYTES, SEGMENT_ENTRIES, Segment},
};
use crate::{
    archive::{ArchiveHeader, encode_archive},
    manifest::Manifest,
    record::Record,
};

impl OffloadedLog {
    /// Returns whether the bucket has this fork's record.
    ///
    /// # Errors
    /// `invalid_argument` if it holds the history of another store than `store_id`.
    pub fn is_recorded_for(&self, store_id: StoreId) -> Result<bool> {
        let forks = ForkName::list(self.bucket()?)?;
        for fork in &forks {
            if let Some(ForkRecord { store_id: other, .. }) = fork.read_record(self.bucket()?)?
                && other != store_id
            {
                return Err(Error::invalid(format!(
                    "{} holds the history of another store, {other}; restore that from it, or give this one a \
                     URL of its own",
                    self.url()
                )));
            }
        }
        Ok(forks.contains(&self.fork()))
    }

    /// Writes the fork's record.
    ///
    /// # Errors
    /// The bucket failed.
    pub fn write_record(&self, record: &ForkRecord) -> Result<()> {
        self.fork().write_record(self.bucket()?, record)
    }

    /// Records that the fork has reached `head`, so that the loss of its last segments shows.
    ///
    /// # Errors
    /// The bucket failed.
    pub fn write_witness(&self, head: Position) -> Result<()> {
        self.bucket()?.within(self.fork()).put_json(WITNESS, &head)
    }

    /// Takes as many of `records`, which follow `base`, as fit a segment, and encodes them.
    ///
    /// # Errors
    /// A record is unreadable.
    pub fn seal(
        &self,
        manifest: &Manifest,
        base: Position,
        records: impl Iterator<Item = Result<Record>>,
    ) -> Result<SealedSegment> {
        let mut taken = Vec::new();
        let mut entry_bytes = 0;
        for record in records.take(SEGMENT_ENTRIES as usize) {
            let record = record?;
            let bytes = record.body().len() as u64;
            if entry_bytes + bytes > SEGMENT_BYTES && !taken.is_empty() {
                break;
            }
            entry_bytes += bytes;
            taken.push(record);
        }
        let none = || Error::invalid(format!("no entry follows {base}"));
        let head = taken.last().ok_or_else(none)?.position();
        let Manifest { format, store_id, data, .. } = *manifest;
        let header = ArchiveHeader { format, store_id, data, base, head };
        let mut object = Vec::new();
        let failed = |cause| Error::io_from("compress a segment", cause);
        encode_archive(&mut object, &header, taken.iter().cloned().map(Ok), failed)?;
        let (fork, object_bytes) = (self.fork(), object.len() as u64);
        let segment = Segment { fork, base, head, through: head.index, entry_bytes, object_bytes };
        Ok(SealedSegment { segment, records: taken, object: object.into() })
    }

    /// Uploads a segment, reads it back, and compares the two.
    ///
    /// # Errors
    /// The bucket failed, or returned something else.
    pub fn upload(&self, sealed: &SealedSegment) -> Result<Segment> {
        let (objects, name) = (self.segments_of(self.fork())?, sealed.segment.name());
        objects.put(&name, sealed.object.clone())?;
        if objects.get(&name)?.is_none_or(|stored| stored != sealed.object) {
            let action = format_args!("write {}", objects.path(&name));
            return Err(Error::io(action, "it does not read back as it was written"));
        }
        Ok(sealed.segment)
    }

    /// Removes a segment whose entries are all in another.
    ///
    /// # Errors
    /// The bucket failed.
    pub fn delete(&self, segment: &Segment) -> Result<()> {
        self.segments_of(segment.fork)?.delete(&segment.name())
    }
}

/// A segment that is ready to be uploaded.
#[derive(Debug)]
pub struct SealedSegment {
    segment: Segment,
    /// Its entries.
    pub records: Vec<Record>,
    object: Bytes,
}
