//! What Streambook is measured against.

use std::{path::Path, sync::Arc};

use rusqlite::{Connection, params};
use streambook::{
    Clock, Entry, Event, LogId, LogIndex, NewStream, Position, StreamIdentifier, StreamMetadata,
    SystemClock,
};

use crate::Result;

/// The entry that Streambook would log for this create.
fn entry_of(index: LogIndex, stream: NewStream) -> Entry {
    let log_ids = (0..4).map(|partition| LogId::new(4 * index.get() + partition)).collect();
    let stream = Arc::new(StreamMetadata::new(stream, log_ids));
    Entry::new(index, SystemClock.now(), vec![Event::StreamCreated { stream }])
}

/// The limit: RocksDB syncing rows of the same size as the log's, and doing nothing else.
pub struct Bare {
    db: rocksdb::DB,
    row: Vec<u8>,
    next: std::sync::atomic::AtomicU64,
}

impl Bare {
    pub fn create(dir: &Path, typical: NewStream) -> Result<Self> {
        let mut options = rocksdb::Options::default();
        options.create_if_missing(true);
        options.set_compression_type(rocksdb::DBCompressionType::Lz4);
        let body = entry_of(LogIndex::new(1_000_000), typical).encode();
        let row = [&Position::default().followed_by(&body).hash.as_bytes()[..], &body].concat();
        Ok(Self { db: rocksdb::DB::open(&options, dir)?, row, next: 0.into() })
    }

    /// Writes `count` rows with one sync, which RocksDB shares among concurrent callers.
    pub fn write(&self, count: u64) -> Result {
        let first = self.next.fetch_add(count, std::sync::atomic::Ordering::Relaxed);
        let (mut batch, mut synced) =
            (rocksdb::WriteBatch::default(), rocksdb::WriteOptions::default());
        (first..first + count).for_each(|index| batch.put(index.to_be_bytes(), &self.row));
        synced.set_sync(true);
        Ok(self.db.write_opt(batch, &synced)?)
    }
}

/// The same catalog in SQLite: a hash-chained log, the same two checks and the same rows.
pub struct Sqlite {
    connection: Connection,
    head: Position,
}

const SET_UP: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA cache_size = -262144;
    PRAGMA wal_autocheckpoint = 10000;
    CREATE TABLE IF NOT EXISTS log (position INTEGER PRIMARY KEY, hash BLOB, body BLOB);
    CREATE TABLE IF NOT EXISTS streams (tenant, namespace, name, record,
        PRIMARY KEY (tenant, namespace, name)) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS inputs (tenant, namespace, name, properties,
        PRIMARY KEY (tenant, namespace, name)) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS history (tenant, namespace, name, position,
        PRIMARY KEY (tenant, namespace, name, position)) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS tombstones (tenant, namespace, name,
        PRIMARY KEY (tenant, namespace, name)) WITHOUT ROWID;";

impl Sqlite {
    pub fn open(path: &Path) -> Result<Self> {
        let connection = Connection::open(path)?;
        connection.execute_batch(SET_UP)?;
        Ok(Self { connection, head: Position::default() })
    }

    /// Creates streams in one transaction, and so with one sync.
    pub fn create(&mut self, streams: impl Iterator<Item = NewStream>) -> Result {
        let transaction = self.connection.transaction()?;
        let prepare = |sql| transaction.prepare_cached(sql);
        let mut buried = prepare(
            "SELECT 1 FROM tombstones WHERE tenant = 'default' AND namespace = ? AND name = ?",
        )?;
        let mut append = prepare("INSERT INTO log VALUES (?, ?, ?)")?;
        // Its primary key is the check that the name is free.
        let mut record = prepare("INSERT INTO streams VALUES ('default', ?, ?, ?)")?;
        let mut inputs = prepare("INSERT INTO inputs VALUES ('default', ?, ?, ?)")?;
        let mut history = prepare("INSERT INTO history VALUES ('default', ?, ?, ?)")?;
        for stream in streams {
            let StreamIdentifier { namespace, name } = stream.id.clone();
            if buried.exists([&namespace, &name])? {
                return Err("permanently deleted".into());
            }
            let properties: String =
                stream.properties.iter().flat_map(|(key, value)| [key, "=", value, ";"]).collect();
            let body = entry_of(self.head.index.next(), stream).encode();
            self.head = self.head.followed_by(&body);
            let index = i64::try_from(self.head.index.get())?;
            append.execute(params![index, self.head.hash.as_bytes(), body])?;
            record.execute(params![namespace, name, body])?;
            inputs.execute(params![namespace, name, properties])?;
            history.execute(params![namespace, name, index])?;
        }
        drop((buried, append, record, inputs, history));
        Ok(transaction.commit()?)
    }

    /// Reads and decodes the record that the entry at `index` created.
    pub fn load(&self, id: &StreamIdentifier, index: LogIndex) -> Result<Entry> {
        let sql =
            "SELECT record FROM streams WHERE tenant = 'default' AND namespace = ? AND name = ?";
        let decode = |row: &rusqlite::Row<'_>| Ok(Entry::decode(index, row.get_ref(0)?.as_blob()?));
        Ok(self.connection.prepare_cached(sql)?.query_row([&id.namespace, &id.name], decode)??)
    }
}
