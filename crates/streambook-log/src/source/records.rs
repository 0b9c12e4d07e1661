//! Reading consecutive entries, and checking their chain.

use std::{collections::VecDeque, fmt, ops::Range};

use bytes::Bytes;
use rocksdb::DBRawIterator;
use streambook_model::{ChainHash, LogIndex, Position, Result};

use super::log::{SourceLog, key, missing_entry, split_row};
use crate::record::Record;

/// This many short entries share one buffer. A replay frees them on another thread, which is slow.
const BATCH_ENTRIES_MAX: u64 = 16;
const SHORT_BYTES_MAX: usize = 1024;

/// An iterator over consecutive entries. It ends after its first error, which names the first bad
/// index.
pub struct Records<'a> {
    log: &'a SourceLog,
    /// This is made only once it is needed, since it keeps trimmed tables on the disk.
    rows: Option<DBRawIterator<'a>>,
    /// What has been read and checked, but not yet returned.
    batch: VecDeque<Result<Record>>,
    /// The last entry that was checked.
    previous: Position,
    through: LogIndex,
}

/// The stored hash of an unchecked entry, and where its bytes lie in the batch's buffer.
type Unchecked = (ChainHash, Range<usize>);

impl<'a> Records<'a> {
    pub(super) fn new(log: &'a SourceLog, after: Position, through: LogIndex) -> Self {
        Self { log, rows: None, batch: VecDeque::new(), previous: after, through }
    }

    fn read_batch(&mut self) -> Result<()> {
        let next = self.previous.index.next();
        let mut rows = match self.rows.take() {
            Some(rows) => rows,
            None => {
                // An iterator keeps the rows that it starts with, so it is made before the check.
                let mut rows = self.log.db.raw_iterator();
                if let Some((bucket, trimmed)) = self.log.bucket_with(next) {
                    drop(rows);
                    let through = self.through.min(trimmed.index);
                    let records = bucket.entries_after(self.previous, through, trimmed)?;
                    records.into_iter().for_each(|record| self.push(record));
                    return Ok(());
                }
                rows.seek(key(next));
                rows
            }
        };
        self.read_stored(&mut rows)?;
        self.rows = Some(rows);
        Ok(())
    }

    fn read_stored(&mut self, rows: &mut DBRawIterator<'_>) -> Result<()> {
        let (entries, buffer) = self.take_short_rows(rows);
        if entries.is_empty() {
            let record = self.read_one(rows)?;
            self.push(record);
            return Ok(());
        }
        for (hash, body) in entries {
            self.push(Record::verified(self.previous, hash, buffer.slice(body))?);
        }
        Ok(())
    }

    /// Copies the next rows into one buffer. It stops before any row that is long or faulty.
    fn take_short_rows(&self, rows: &mut DBRawIterator<'_>) -> (Vec<Unchecked>, Bytes) {
        let count = self.through.since(self.previous.index).min(BATCH_ENTRIES_MAX) as usize;
        let mut entries = Vec::with_capacity(count);
        let mut buffer = Vec::new();
        let mut index = self.previous.index.next();
        while entries.len() < count
            && let Some((found, row)) = rows.item()
            && found == key(index)
            && let Ok((hash, body)) = split_row(index, row)
            && body.len() <= SHORT_BYTES_MAX
        {
            buffer.reserve(body.len() * (count - entries.len()));
            entries.push((hash, buffer.len()..buffer.len() + body.len()));
            buffer.extend_from_slice(body);
            rows.next();
            index = index.next();
        }
        (entries, buffer.into())
    }

    fn read_one(&self, rows: &mut DBRawIterator<'_>) -> Result<Record> {
        let index = self.previous.index.next();
        let verify =
            |hash, body: &[u8]| Record::verified(self.previous, hash, body.to_vec().into());
        let Some((found, row)) = rows.item() else {
            // An iterator that has failed looks like one that has ended, and it fails on a bad file
            // even if that holds only later entries. A lookup opens just the file with this one.
            return self.log.with_row(index, verify)?;
        };
        if found != key(index) {
            return Err(missing_entry(index));
        }
        let (hash, body) = split_row(index, row)?;
        let record = verify(hash, body)?;
        rows.next();
        Ok(record)
    }

    fn push(&mut self, record: Record) {
        self.previous = record.position();
        self.batch.push_back(Ok(record));
    }
}

impl Iterator for Records<'_> {
    type Item = Result<Record>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.batch.is_empty()
            && self.previous.index < self.through
            && let Err(error) = self.read_batch()
        {
            self.batch.push_back(Err(error));
            self.through = LogIndex::ZERO;
        }
        self.batch.pop_front()
    }
}

impl fmt::Debug for Records<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Records").field("previous", &self.previous).finish_non_exhaustive()
    }
}
