//! The default storage: every log in one RocksDB database.

mod checkpoint;
mod commit;
mod keys;
mod open;
mod queue;
mod read;
mod reclaim;

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
    thread::{self, JoinHandle},
};

use bytes::Bytes;
use parking_lot::RwLock;
use rocksdb::DB;
use streambook_model::{Error, Result, UnixMs};

use self::queue::{Change, Queue, Tip};
use crate::{
    Call, Capabilities, Entry, EntryHeader, LogKey, LogState, LogStorage, NewEntry, Offset,
    ReadRequest, Trim,
};

fn closed() -> Error {
    Error::Closed("the log storage".into())
}

/// Durable storage in a local directory. It needs no provisioning.
///
/// One thread commits the writes in groups, with one sync for each group. Reads run on the thread
/// that asks. After a failed sync, writes stop until the directory is opened again.
pub struct RocksLogStorage {
    path: PathBuf,
    /// `None` once closed.
    database: RwLock<Option<Database>>,
    /// `None` if read-only.
    queue: Option<Arc<Queue>>,
}

struct Database {
    db: Arc<DB>,
    threads: Vec<JoinHandle<()>>,
}

impl RocksLogStorage {
    /// Opens the logs in a directory, which is created, private to its owner, if it is missing.
    ///
    /// # Errors
    /// The directory is in use, damaged, of a newer format, or holds something else.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let db = Arc::new(open::for_writing(path)?);
        reclaim::merge_small_files(&db)?;
        let queue = Arc::<Queue>::default();
        let (reclaims, deleted) = crossbeam_channel::bounded(reclaim::BACKLOG_MAX);
        let reclaimer = spawn("streambook-reclaim", &db, move |db| reclaim::run(db, &deleted))?;
        let jobs = Arc::clone(&queue);
        let committer =
            spawn("streambook-append", &db, move |db| commit::run(db, &jobs, &reclaims))?;
        let database = Database { db, threads: vec![committer, reclaimer] };
        Ok(Self { path: path.to_owned(), database: Some(database).into(), queue: Some(queue) })
    }

    /// Opens the logs without writing a byte or creating a directory. Writes give
    /// [`Error::ReadOnly`].
    ///
    /// This takes no lock. The caller must make sure that no writer has the directory open.
    ///
    /// # Errors
    /// [`Error::NoSuchStore`] if there are no logs here, and otherwise as [`open`](Self::open).
    pub fn open_read_only(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let database = Database { db: Arc::new(open::for_reading(path)?), threads: Vec::new() };
        Ok(Self { path: path.to_owned(), database: Some(database).into(), queue: None })
    }

    /// Copies every log, as of one moment after all acknowledged writes, into a new directory.
    /// Blocks until the copy is durable, while writes go on.
    ///
    /// On the same file system, a writer's copy shares its unchanging files with the original.
    ///
    /// # Errors
    /// `target` or `target.tmp` exists, or the copy could not be written.
    pub fn checkpoint(&self, target: impl AsRef<Path>) -> Result<()> {
        let copy = if self.queue.is_some() { checkpoint::of_live } else { checkpoint::of_idle };
        self.with_db(|db| copy(db, target.as_ref()))
    }

    /// Finishes the queued writes and releases the directory. Later calls give [`Error::Closed`].
    /// Dropping the storage does the same.
    pub fn close(&self) {
        if let Some(queue) = &self.queue {
            queue.close();
        }
        let mut database = self.database.write();
        let Some(Database { db, threads }) = database.take() else { return };
        for thread in threads {
            // Callers of a thread that panicked were already told that their outcome is unknown.
            let _ = thread.join();
        }
        // After a full disk RocksDB's close waits for its own recovery, which only this interrupts.
        db.cancel_all_background_work(false);
    }

    fn with_db<T>(&self, work: impl FnOnce(&DB) -> Result<T>) -> Result<T> {
        work(&self.database.read().as_ref().ok_or_else(closed)?.db)
    }

    fn write<T: Send + 'static>(
        &self,
        log: LogKey,
        change: Change,
        reply: fn(Tip) -> Option<T>,
    ) -> Call<T> {
        let Some(queue) = &self.queue else { return Call::ready(Err(Error::ReadOnly)) };
        let committed = queue.submit(log, change);
        Call::new(async move { reply(committed.await?).ok_or_else(queue::lost_reply) })
    }
}

fn spawn(
    name: &str,
    db: &Arc<DB>,
    run: impl FnOnce(&DB) + Send + 'static,
) -> Result<JoinHandle<()>> {
    let db = Arc::clone(db);
    (thread::Builder::new().name(name.to_owned()).spawn(move || run(&db)))
        .map_err(|error| Error::io("start a thread", error))
}

impl LogStorage for RocksLogStorage {
    fn capabilities(&self) -> Capabilities {
        Capabilities::default().with_durable_fencing(true)
    }

    fn state(&self, log: LogKey) -> Call<LogState> {
        Call::ready(self.with_db(|db| read::state(db, log)))
    }

    fn append(&self, log: LogKey, entry: NewEntry, now: UnixMs) -> Call<EntryHeader> {
        self.write(log, Change::Append(entry, now), |tip| tip.last)
    }

    fn read(&self, log: LogKey, request: ReadRequest) -> Call<Vec<Entry>> {
        Call::ready(self.with_db(|db| read::entries(db, log, request)))
    }

    fn trim(&self, log: LogKey, trim: Trim) -> Call<Offset> {
        self.write(log, Change::Trim(trim), |tip| Some(tip.trim_mark))
    }

    fn fence(&self, log: LogKey) -> Call<()> {
        self.write(log, Change::Fence, |_| Some(()))
    }

    fn delete(&self, log: LogKey) -> Call<()> {
        self.write(log, Change::Delete, |_| Some(()))
    }

    fn load_cursor(&self, log: LogKey, name: &str) -> Call<Option<Bytes>> {
        Call::ready(self.with_db(|db| read::cursor(db, log, name)))
    }

    fn list_cursors(&self, log: LogKey) -> Call<Vec<String>> {
        Call::ready(self.with_db(|db| read::cursor_names(db, log)))
    }

    fn save_cursor(&self, log: LogKey, name: &str, bytes: Option<Bytes>) -> Call<()> {
        self.write(log, Change::Cursor(name.to_owned(), bytes), |_| Some(()))
    }
}

impl Drop for RocksLogStorage {
    fn drop(&mut self) {
        self.close();
    }
}

impl fmt::Debug for RocksLogStorage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("RocksLogStorage").field("path", &self.path))
            .field("read_only", &self.queue.is_none())
            .finish_non_exhaustive()
    }
}
