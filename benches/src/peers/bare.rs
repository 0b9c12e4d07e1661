//! The upper bound: RocksDB writing or scanning the same bytes, and doing nothing else.

use std::{
    hint::black_box,
    path::Path,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use rocksdb::{DB, DBCompressionType, IteratorMode, Options, WriteBatch, WriteOptions};

use crate::Result;

pub struct Bare {
    db: DB,
    next: AtomicU64,
}

impl Bare {
    pub fn open(dir: &Path) -> Result<Self> {
        let mut options = Options::default();
        options.create_if_missing(true);
        options.set_compression_type(DBCompressionType::Lz4);
        let db = DB::open(&options, dir)?;
        let next = match db.iterator(IteratorMode::End).next().transpose()? {
            Some((last, _)) => u64::from_be_bytes(last[..].try_into()?) + 1,
            None => 0,
        };
        Ok(Self { db, next: next.into() })
    }

    pub fn open_read_only(dir: &Path) -> Result<Self> {
        Ok(Self { db: DB::open_for_read_only(&Options::default(), dir, false)?, next: 0.into() })
    }

    /// Writes `row` `count` times with one sync, which RocksDB shares among concurrent callers.
    pub fn write(&self, row: &[u8], count: u64) -> Result {
        let first = self.next.fetch_add(count, Relaxed);
        let mut batch = WriteBatch::default();
        let mut synced = WriteOptions::default();
        for index in first..first + count {
            batch.put(index.to_be_bytes(), row);
        }
        synced.set_sync(true);
        Ok(self.db.write_opt(batch, &synced)?)
    }

    /// Waits for running flushes and compactions.
    pub fn close(self) -> Result {
        Ok(self.db.wait_for_compact(&Default::default())?)
    }

    /// Looks at every row, and returns how many there are.
    pub fn scan(&self) -> Result<u64> {
        let mut rows = self.db.raw_iterator();
        let mut count = 0;
        rows.seek_to_first();
        while black_box(rows.item()).is_some() {
            count += 1;
            rows.next();
        }
        Ok(rows.status().map(|()| count)?)
    }
}
