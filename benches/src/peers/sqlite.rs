//! The same catalog in SQLite: a hash-chained log, the same two checks and the same rows.

use std::path::Path;

use rusqlite::{CachedStatement, Connection, OptionalExtension, Row, params};
use streambook::{
    ChainHash, Entry, Event, LogIndex, NewStream, Position, StreamIdentifier, StreamMetadata,
    TableIdentifier,
    internal::{EntryInternals, PositionInternals},
};

use super::entry_of;
use crate::{Result, streams::new_stream};

const TUNING: &str = "
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA mmap_size = 2000000000;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA cache_size = -262144;
    PRAGMA wal_autocheckpoint = 100000;";

const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS log (position INTEGER PRIMARY KEY, hash BLOB, body BLOB);
    CREATE TABLE IF NOT EXISTS streams (tenant, namespace, name, position, record,
        PRIMARY KEY (tenant, namespace, name)) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS inputs (tenant, namespace, name, properties,
        PRIMARY KEY (tenant, namespace, name)) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS history (tenant, namespace, name, position,
        PRIMARY KEY (tenant, namespace, name, position)) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS tombstones (tenant, namespace, name,
        PRIMARY KEY (tenant, namespace, name)) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS policies (tenant, namespace, catalog, template,
        PRIMARY KEY (tenant, namespace)) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS catalogs (tenant, name, type,
        PRIMARY KEY (tenant, name)) WITHOUT ROWID;";

/// The default policy is that of the empty namespace. No policy is decoded or merged.
const RESOLVE: &str = "
    SELECT i.properties, replace(coalesce(n.template, d.template), '${stream.logicalName}', i.name), c.type
    FROM inputs i
    LEFT JOIN policies n ON n.tenant = i.tenant AND n.namespace = i.namespace
    LEFT JOIN policies d ON d.tenant = i.tenant AND d.namespace = ''
    JOIN catalogs c ON c.tenant = i.tenant AND c.name = coalesce(n.catalog, d.catalog)
    WHERE i.tenant = 'default' AND i.namespace = ? AND i.name = ?";

pub struct Sqlite {
    pub connection: Connection,
    head: Position,
}

/// The statements that derive a stream's three rows from an entry.
struct Appliers<'a>([CachedStatement<'a>; 3]);

impl Sqlite {
    pub fn open(dir: &Path) -> Result<Self> {
        let connection = Connection::open(dir.join("sqlite.db"))?;
        connection.execute_batch(&[TUNING, TABLES].concat())?;
        let last = "SELECT position, hash FROM log ORDER BY position DESC LIMIT 1";
        let position = |row: &Row<'_>| {
            let index = LogIndex::new(row.get::<_, i64>(0)?.cast_unsigned());
            Ok(Position { index, hash: ChainHash::from_bytes(row.get(1)?) })
        };
        let head = connection.query_row(last, [], position).optional()?.unwrap_or_default();
        Ok(Self { connection, head })
    }

    /// Makes a database that holds the streams numbered below `streams`.
    pub fn fill(dir: &Path, streams: u64) -> Result {
        Self::open(dir)?.create((0..streams).map(new_stream))
    }

    /// Closes the database, which writes a checkpoint.
    pub fn close(self) -> Result {
        Ok(self.connection.close().map_err(|(_, error)| error)?)
    }

    /// Creates streams in one transaction, and so with one sync.
    pub fn create(&mut self, streams: impl Iterator<Item = NewStream>) -> Result {
        let transaction = self.connection.transaction()?;
        let mut is_dropped = transaction.prepare_cached(
            "SELECT 1 FROM tombstones WHERE tenant = 'default' AND namespace = ? AND name = ?",
        )?;
        // Without `OR REPLACE`, the primary key is the check that the name is free.
        let mut appliers = Appliers::prepare(&transaction, "INSERT")?;
        for stream in streams {
            if is_dropped.exists([&stream.id.namespace, &stream.id.name])? {
                return Err("permanently deleted".into());
            }
            let entry = entry_of(self.head.index.next(), stream);
            let body = entry.encode();
            append(&transaction, &mut self.head, &body)?;
            appliers.apply(&entry, &body)?;
        }
        drop((is_dropped, appliers));
        Ok(transaction.commit()?)
    }

    /// Adds entries to the log, and to nothing else.
    pub fn log(&mut self, bodies: impl Iterator<Item = Result<Vec<u8>>>) -> Result {
        let transaction = self.connection.transaction()?;
        for body in bodies {
            append(&transaction, &mut self.head, &body?)?;
        }
        Ok(transaction.commit()?)
    }

    /// Makes the three tables anew from the log, checking its chain, in one transaction.
    pub fn rebuild(&mut self) -> Result {
        let transaction = self.connection.transaction()?;
        transaction
            .execute_batch("DELETE FROM streams; DELETE FROM inputs; DELETE FROM history")?;
        let mut appliers = Appliers::prepare(&transaction, "INSERT OR REPLACE")?;
        let mut log = transaction.prepare("SELECT hash, body FROM log ORDER BY position")?;
        let mut rows = log.query([])?;
        let mut head = Position::default();
        while let Some(row) = rows.next()? {
            let body = row.get_ref(1)?.as_blob()?;
            head = head.followed_by(body);
            if head.hash.as_bytes() != row.get_ref(0)?.as_blob()? {
                return Err("the chain is broken".into());
            }
            appliers.apply(&Entry::decode(head.index, body)?, body)?;
        }
        drop(rows);
        drop((log, appliers));
        Ok(transaction.commit()?)
    }

    pub fn set_default_policy(&self, catalog: &str, template: &str) -> Result {
        self.connection
            .execute("INSERT INTO catalogs VALUES ('default', ?, 'iceberg')", [catalog])?;
        let policy = "INSERT INTO policies VALUES ('default', '', ?, ?)";
        Ok(self.connection.execute(policy, [catalog, template]).map(drop)?)
    }

    /// Reads and decodes a stream's record.
    pub fn load(&self, id: &StreamIdentifier) -> Result<Entry> {
        let sql = "SELECT position, record FROM streams
            WHERE tenant = 'default' AND namespace = ? AND name = ?";
        let decode = |row: &Row<'_>| {
            let index = LogIndex::new(row.get::<_, i64>(0)?.cast_unsigned());
            Ok(Entry::decode(index, row.get_ref(1)?.as_blob()?))
        };
        Ok(self.connection.prepare_cached(sql)?.query_row([&id.namespace, &id.name], decode)??)
    }

    pub fn resolve(&self, id: &StreamIdentifier) -> Result<TableIdentifier> {
        let table =
            |row: &Row<'_>| Ok(TableIdentifier::new(&id.namespace, row.get::<_, String>(1)?));
        Ok(self.connection.prepare_cached(RESOLVE)?.query_row([&id.namespace, &id.name], table)?)
    }
}

fn append(connection: &Connection, head: &mut Position, body: &[u8]) -> Result {
    *head = head.followed_by(body);
    let row = params![head.index.get().cast_signed(), head.hash.as_bytes(), body];
    Ok(connection.prepare_cached("INSERT INTO log VALUES (?, ?, ?)")?.execute(row).map(drop)?)
}

impl<'a> Appliers<'a> {
    fn prepare(connection: &'a Connection, insert: &str) -> Result<Self> {
        let into = |table, rest| {
            connection
                .prepare_cached(&format!("{insert} INTO {table} VALUES ('default', ?, ?, {rest})"))
        };
        Ok(Self([into("streams", "?, ?")?, into("inputs", "?")?, into("history", "?")?]))
    }

    fn apply(&mut self, entry: &Entry, body: &[u8]) -> Result {
        let [streams, inputs, history] = &mut self.0;
        let index = entry.index.get().cast_signed();
        for stream in entry.events.iter().filter_map(Event::stream) {
            let StreamMetadata {
                identifier: StreamIdentifier { namespace, name }, properties, ..
            } = &**stream;
            let properties: String =
                properties.iter().flat_map(|(key, value)| [key, "=", value, ";"]).collect();
            streams.execute(params![namespace, name, index, body])?;
            inputs.execute(params![namespace, name, properties])?;
            history.execute(params![namespace, name, index])?;
        }
        Ok(())
    }
}
