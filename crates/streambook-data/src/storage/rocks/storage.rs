//! The storage's handle, which starts its two threads and implements [`LogStorage`].

use std::{
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    path::Path,
    sync::Arc,
    thread::{self, JoinHandle},
};

use bytes::Bytes;
use parking_lot::Mutex;
use rocksdb::DB;
use streambook_log::{
    Access, Directory, create_private_dir,
    database::{OpenDirectory, Witness},
    remove_if_present,
};
use streambook_model::{Error, Result, StoreId, UnixMs};

use super::{
    checkpoint,
    commit::Committer,
    database::Database,
    inspect,
    open::{self, Compactions, Location},
    read, reclaim,
};
use crate::{
    call::Call,
    condition::Condition,
    entry::{Entry, EntryHeader, NewEntry, Offset},
    storage::{
        Capabilities, Change, Changed, LogKey, LogState, LogStorage, ReadRequest, Trim,
        queue::{self, Queue, closed},
    },
    writes_as_changes,
};

/// Durable storage in a local directory. It needs no provisioning.
///
/// One thread commits the writes in groups, with one sync for each group. Reads run on the thread
/// that asks. After a failed sync, writes stop until the directory is opened again.
pub struct RocksLogStorage {
    database: Arc<Database>,
    /// `None` if read-only.
    queue: Option<Arc<Queue>>,
    /// `None` if read-only or closed.
    writer: Mutex<Option<Writer>>,
}

struct Writer {
    committer: JoinHandle<Witness>,
    reclaimer: JoinHandle<()>,
    directory: Arc<OpenDirectory>,
}

impl RocksLogStorage {
    /// Opens the logs in a directory, which is created, private to its owner, if it is missing.
    ///
    /// # Errors
    /// The directory is in use, damaged, of a newer format, or holds something else. Damage is
    /// found before any file is changed.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_or_create(Location::standalone(path.as_ref()))
    }

    fn open_or_create(location: Location) -> Result<Self> {
        if !location.holds_database()? {
            create_private_dir(&location.path)?;
        }
        let directory = OpenDirectory::hold(&location.path)?;
        let db = open::or_create(&location)?;
        Self::start(location, directory, db)
    }

    fn start(location: Location, directory: OpenDirectory, db: DB) -> Result<Self> {
        reclaim::merge_small_files(&db)?;
        let witness = Witness::create(&location.witness, &db)?;
        let database = Arc::new(Database::new(location, db));
        let queue = Arc::new(Queue::new(queue::QUEUE_MAX));
        let directory = Arc::new(directory);
        let (reclaims, deleted) = crossbeam_channel::bounded(reclaim::BACKLOG_MAX);
        let shared = Arc::clone(&database);
        let reclaimer = spawn("streambook-reclaim", move || {
            let _ = catch_unwind(AssertUnwindSafe(|| reclaim::run(&shared, &deleted)));
            // After a panic, dropping each request tells its caller that the outcome is unknown.
            for _request in &deleted {}
        })?;
        let committer =
            Committer::new(Arc::clone(&database), Arc::clone(&directory), witness, reclaims);
        let jobs = Arc::clone(&queue);
        let committer = spawn("streambook-append", move || committer.run(&jobs))?;
        let writer = Writer { committer, reclaimer, directory };
        Ok(Self { database, queue: Some(queue), writer: Mutex::new(Some(writer)) })
    }

    /// Opens the logs without writing a byte or creating a directory. Writes give
    /// [`Error::ReadOnly`].
    ///
    /// This takes no lock. The caller must make sure that no writer has the directory open.
    ///
    /// # Errors
    /// [`Error::NoSuchStore`] if there are no logs here, and otherwise as [`open`](Self::open).
    pub fn open_read_only(path: impl AsRef<Path>) -> Result<Self> {
        Self::for_reading(Location::standalone(path.as_ref()))
    }

    fn for_reading(location: Location) -> Result<Self> {
        let db = open::for_reading(&location)?;
        let database = Arc::new(Database::new(location, db));
        Ok(Self { database, queue: None, writer: Mutex::new(None) })
    }

    /// Copies every log, as of one moment after all acknowledged writes, into a new directory.
    /// Blocks until the copy is durable, while writes go on.
    ///
    /// On the same file system, a writer's copy shares its unchanging files with the original.
    ///
    /// # Errors
    /// `target` or `target.tmp` exists, or the copy could not be written.
    pub fn checkpoint(&self, target: impl AsRef<Path>) -> Result<()> {
        self.with_db(|db| match self.queue {
            Some(_) => checkpoint::of_writable(db, target.as_ref()),
            None => checkpoint::of_read_only(db, target.as_ref()),
        })
    }

    /// Finishes the queued writes and releases the directory. Later calls give [`Error::Closed`].
    /// Dropping the storage does the same.
    pub fn close(&self) {
        if let Some(queue) = &self.queue {
            queue.close(closed());
        }
        // The lock is held to the end, so that a second caller returns only once the directory is
        // free.
        let mut guard = self.writer.lock();
        let Some(Writer { committer, reclaimer, directory }) = guard.take() else {
            return self.database.close(None);
        };
        // Callers of a thread that panicked were already told that their outcome is unknown.
        let witness = committer.join();
        let _ = reclaimer.join();
        self.database.close(witness.ok().filter(|_| directory.require_in_place().is_ok()));
    }

    fn with_db<T>(&self, work: impl FnOnce(&DB) -> Result<T>) -> Result<T> {
        self.database.with(work)
    }

    fn write(&self, log: LogKey, change: Change) -> impl Future<Output = Result<Changed>> + use<> {
        let submitted = self.queue.as_ref().map(|queue| queue::submit(queue, log, change));
        async { submitted.ok_or(Error::ReadOnly)?.await }
    }
}

fn spawn<T: Send + 'static>(
    name: &str,
    run: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    thread::Builder::new()
        .name(name.to_owned())
        .spawn(run)
        .map_err(|error| Error::io_from("start a thread", error))
}

impl LogStorage for RocksLogStorage {
    fn capabilities(&self) -> Capabilities {
        Capabilities::default().with_durable_fencing(true)
    }

    fn write_failure(&self) -> Option<Error> {
        self.database.stopped()
    }

    fn known_damage(&self) -> Option<Error> {
        self.database.damage()
    }

    fn state(&self, log: LogKey) -> Call<LogState> {
        Call::ready(self.with_db(|db| read::state(db, log)))
    }

    fn read(&self, log: LogKey, request: ReadRequest) -> Call<Vec<Entry>> {
        Call::ready(self.with_db(|db| read::entries(db, log, request)))
    }

    fn load_cursor(&self, log: LogKey, name: &str) -> Call<Option<Bytes>> {
        Call::ready(self.with_db(|db| read::cursor(db, log, name)))
    }

    fn list_cursors(&self, log: LogKey) -> Call<Vec<String>> {
        Call::ready(self.with_db(|db| read::cursor_names(db, log)))
    }

    writes_as_changes!();
}

impl Drop for RocksLogStorage {
    fn drop(&mut self) {
        self.close();
    }
}

impl fmt::Debug for RocksLogStorage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RocksLogStorage")
            .field("path", &self.database.location.path)
            .field("read_only", &self.queue.is_none())
            .finish_non_exhaustive()
    }
}

/// The methods of [`RocksLogStorage`] that only Streambook's own crates may call.
pub trait RocksLogStorageInternals: Sized {
    /// Opens a store's `data/` with the access that `store` has.
    ///
    /// # Errors
    /// As [`open`](RocksLogStorage::open). A `data/` that is missing or empty is damaged.
    fn open_in(store: &Directory) -> Result<Self>;

    /// Checks that nothing is left of a store's partition logs.
    ///
    /// # Errors
    /// Something is, or the directory cannot be listed.
    fn require_lost_in(store: &Directory) -> Result<()>;

    /// Gives a store that has no `data/` an empty one.
    ///
    /// # Errors
    /// As [`require_lost_in`](Self::require_lost_in) and [`open`](RocksLogStorage::open).
    fn create_in(store: &Directory) -> Result<Self>;

    /// Checks what [`IdleLogs::check_structure`](crate::IdleLogs::check_structure) does, while writes go on.
    ///
    /// # Errors
    /// The logs are damaged, or could not be read.
    fn check_structure(&self, store: StoreId) -> Result<()>;
}

impl RocksLogStorageInternals for RocksLogStorage {
    fn open_in(store: &Directory) -> Result<Self> {
        let location = Location::in_store(store);
        if !location.holds_database()? {
            return Err(location.missing_error());
        }
        if store.access() == Access::ReadOnly {
            return Self::for_reading(location);
        }
        let directory = OpenDirectory::hold(&location.path)?;
        let db = open::existing_for_writing(&location, Compactions::Automatic)?;
        Self::start(location, directory, db)
    }

    fn require_lost_in(store: &Directory) -> Result<()> {
        let location = Location::in_store(store);
        match location.holds_database() {
            Ok(false) => Ok(()),
            Ok(true) if open::is_unfinished(&location) => Ok(()),
            Ok(true) | Err(Error::Damaged { .. }) => Err(Error::invalid(format!(
                "{} still holds partition logs: salvage them, or move their files elsewhere first",
                location.path.display()
            ))),
            Err(error) => Err(error),
        }
    }

    fn create_in(store: &Directory) -> Result<Self> {
        Self::require_lost_in(store)?;
        remove_if_present(&store.data_witness_path())?;
        Self::open_or_create(Location::in_store(store))
    }

    fn check_structure(&self, store: StoreId) -> Result<()> {
        self.with_db(|db| inspect::check_live_structure(db, &self.database.location, store))
    }
}
