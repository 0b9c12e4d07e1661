//! Gives an open store access to its partition logs, wherever they are kept.

mod forwarding;
mod read_only;
pub(crate) mod relocate;
pub(crate) mod takeover;

use std::{
    mem,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use streambook_data::{Call, DataPlane, LogStorage, RocksLogStorage, RocksLogStorageInternals};
use streambook_log::DataLocation;
use streambook_model::{Error, Result, internal::StorageRequirements};

pub use self::forwarding::PausedWrites;
use self::{forwarding::Forwarding, read_only::ReadOnly};
use crate::{
    engine::{Engine, StoreKind},
    options::Options,
    state::{closed, image::Files},
};

const MEMBER_LACKS_STORAGE: &str = "this member was started without its cluster's log storage, such \
    as that of --data, so it serves no payloads, and while it leads, other members may not either";

const STORE_LACKS_STORAGE: &str = "this store was opened without its log storage, such as that of \
    --data, so every append and read of a payload fails";

/// The storage that this process has for the logs. It is worked out once, when the store opens, from
/// the [`DataLocation`] in the manifest, and everything else asks [`PartitionLogs`].
enum Storage {
    /// The logs are under `data/`. It is opened on first use, so damage there never blocks the catalog.
    BuiltIn(Weak<Files>),
    /// The logs would be under the `data/` of one member of a cluster, which the others cannot see.
    Unshared(Weak<Files>),
    /// The logs are in the storage that the embedder supplied.
    External(Arc<dyn LogStorage>),
    /// The logs are in a storage that only the leader of this member's cluster may use.
    WithLeader(Forwarding),
    /// The logs are in an embedder's storage that this program was not given, and so never touches.
    Absent,
    /// The store is a view of an earlier index, and the source log cannot say what they held then.
    Past,
}

pub(crate) struct PartitionLogs {
    storage: Storage,
    requirements: StorageRequirements,
    engine: Arc<Engine>,
    opened: Mutex<Opened>,
}

#[derive(Default)]
struct Opened {
    plane: Option<DataPlane>,
    built_in: Option<Arc<RocksLogStorage>>,
    is_closed: bool,
}

/// Returns where a store's logs are, if it is opened with `options`.
pub(crate) fn location(files: &Files, options: &Options) -> DataLocation {
    match options.log_storage {
        Some(_) => options.data_location(),
        None => files.directory.manifest().data,
    }
}

impl PartitionLogs {
    pub(crate) fn new(engine: &Arc<Engine>, files: &Arc<Files>, kind: StoreKind) -> Self {
        let options = &engine.options;
        let location = location(files, options);
        let storage = match (kind, options.log_storage.clone()) {
            (StoreKind::Past, _) => Storage::Past,
            (_, Some(given)) if options.is_read_only() => {
                Storage::External(Arc::new(ReadOnly(given)))
            }
            (_, Some(given)) => Storage::given(engine, given),
            (_, None) if location != DataLocation::Local => Storage::Absent,
            (StoreKind::Member { .. }, None) => Storage::Unshared(Arc::downgrade(files)),
            (StoreKind::Single, None) => Storage::BuiltIn(Arc::downgrade(files)),
        };
        let logs = Self {
            storage,
            requirements: location.requirements(),
            engine: Arc::clone(engine),
            opened: Mutex::default(),
        };
        if let Some(cause) = logs.why_storage_is_missing() {
            tracing::warn!("{cause}");
        }
        logs
    }

    /// Takes over a storage that has a single writer, or starts to follow the leader that does. Any
    /// fork must have been logged.
    pub(crate) fn start(&self) -> Result<()> {
        match &self.storage {
            Storage::WithLeader(forwarding) => forwarding.start(),
            Storage::External(storage) => takeover::by_single_store(&self.engine, &**storage),
            _ => Ok(()),
        }
    }

    /// Waits for the writes that a leader has in its storage, and holds back later ones.
    pub(crate) async fn pause_writes(&self) -> Option<PausedWrites> {
        let Storage::WithLeader(forwarding) = &self.storage else { return None };
        Some(forwarding.pause_writes().await)
    }

    /// Answers a call to the storage that another member has forwarded.
    pub(crate) fn serve(&self, request: &[u8]) -> Result<Call<Vec<u8>>> {
        match &self.storage {
            Storage::WithLeader(forwarding) => forwarding.serve(request),
            _ => Err(Error::Unsupported("it was started without the log storage".to_owned())),
        }
    }

    pub(crate) fn requirements(&self) -> StorageRequirements {
        self.requirements
    }

    pub(crate) fn is_absent(&self) -> bool {
        matches!(self.storage, Storage::Absent)
    }

    pub(crate) fn is_unshared(&self) -> bool {
        matches!(self.storage, Storage::Unshared(_))
    }

    /// Returns the data plane, to read or write payloads.
    pub(crate) fn plane(&self) -> Result<DataPlane> {
        if self.is_unshared() {
            let cause = "a cluster replicates the catalog, not payloads, so its partition logs need a log storage that all members share, such as that of `serve --data URL`";
            return Err(Error::Unsupported(cause.to_owned()));
        }
        self.plane_for_lifecycle()
    }

    /// Unlike [`plane`](Self::plane), this works on a member with unshared logs, since its streams
    /// must still be dropped and purged.
    pub(crate) fn plane_for_lifecycle(&self) -> Result<DataPlane> {
        let mut opened = self.opened.lock();
        if let Some(plane) = &opened.plane {
            return Ok(plane.clone());
        }
        if opened.is_closed {
            return Err(closed());
        }
        let storage = match &self.storage {
            Storage::BuiltIn(files) | Storage::Unshared(files) => opened.open_built_in(files)?,
            Storage::External(storage) => Arc::clone(storage),
            Storage::WithLeader(forwarding) => Arc::new(forwarding.clone()),
            Storage::Past => {
                let cause = "payloads are not in the catalog's log, so they cannot be read as of an earlier moment";
                return Err(Error::Unsupported(cause.to_owned()));
            }
            Storage::Absent => {
                let cause = "this store's partition logs live in a log storage that this program does not have, such as that of `serve --data URL`";
                return Err(Error::Unsupported(cause.to_owned()));
            }
        };
        let state = Arc::clone(&self.engine.state);
        let clock = Arc::clone(&self.engine.options.clock);
        let plane =
            DataPlane::with_format(storage, state.store_id(), clock, move || state.format());
        Ok(opened.plane.insert(plane).clone())
    }

    /// Returns the storage under `data/`, if that is where the logs are.
    pub(crate) fn built_in(&self) -> Result<Option<Arc<RocksLogStorage>>> {
        match &self.storage {
            Storage::BuiltIn(files) | Storage::Unshared(files) => {
                self.opened.lock().open_built_in(files).map(Some)
            }
            Storage::External(_) | Storage::WithLeader(_) | Storage::Absent | Storage::Past => {
                Ok(None)
            }
        }
    }

    /// Returns the storage to ask about its health. This opens `data/`, so that damage shows before
    /// the first use.
    pub(crate) fn storage_for_health(&self) -> Result<Option<Arc<dyn LogStorage>>> {
        match &self.storage {
            Storage::BuiltIn(files) => Ok(Some(self.opened.lock().open_built_in(files)?)),
            Storage::External(storage) => Ok(Some(Arc::clone(storage))),
            Storage::WithLeader(forwarding) => Ok(Some(Arc::clone(forwarding.own_storage()))),
            Storage::Unshared(_) | Storage::Absent | Storage::Past => Ok(None),
        }
    }

    /// Says why a writer can reach no partition log, if it was started without their storage.
    pub(crate) fn missing_storage(&self) -> Option<Error> {
        self.why_storage_is_missing().map(|cause| Error::StorageUnavailable(cause.to_owned()))
    }

    fn why_storage_is_missing(&self) -> Option<&'static str> {
        // A command that only inspects a stopped store is not expected to bring the storage.
        if !self.is_absent() || self.engine.options.is_read_only() {
            return None;
        }
        let is_member = self.engine.replication.is_some();
        Some(if is_member { MEMBER_LACKS_STORAGE } else { STORE_LACKS_STORAGE })
    }

    pub(crate) fn has_open_handles(&self) -> bool {
        self.opened.lock().plane.as_ref().is_some_and(|plane| plane.open_handles() > 0)
    }

    /// Refuses new opens, and waits for the handles that are open.
    pub(crate) fn wait_for_handles(&self, timeout: Duration) -> Result<()> {
        let Some(plane) = self.opened.lock().plane.clone() else { return Ok(()) };
        plane.close(timeout).wait()
    }

    /// Ends the threads of [`start`](Self::start).
    pub(crate) fn stop(&self) {
        if let Storage::WithLeader(forwarding) = &self.storage {
            forwarding.stop();
        }
    }

    /// Releases `data/`, or a storage that has a single writer. A handle that is still open on it
    /// fails from then on.
    pub(crate) fn close(&self) {
        let closed = Opened { is_closed: true, ..Opened::default() };
        let previous = mem::replace(&mut *self.opened.lock(), closed);
        if let Some(storage) = previous.built_in {
            storage.close();
        }
        if previous.is_closed {
            return;
        }
        match &self.storage {
            Storage::External(storage) => takeover::release(&**storage),
            Storage::WithLeader(forwarding) => takeover::release(&**forwarding.own_storage()),
            _ => {}
        }
    }
}

impl Storage {
    fn given(engine: &Arc<Engine>, storage: Arc<dyn LogStorage>) -> Self {
        let Some(replication) = &engine.replication else { return Self::External(storage) };
        if storage.single_writer().is_some() {
            return Self::WithLeader(Forwarding::new(engine, replication, storage));
        }
        if !storage.capabilities().shareable {
            tracing::warn!(
                "the log storage does not say that it is safe to share, so members may issue an \
                 offset twice, move a cursor back, or leave a tail asleep"
            );
        }
        Self::External(storage)
    }
}

impl Opened {
    fn open_built_in(&mut self, files: &Weak<Files>) -> Result<Arc<RocksLogStorage>> {
        if let Some(storage) = &self.built_in {
            return Ok(Arc::clone(storage));
        }
        let files = files.upgrade().filter(|_| !self.is_closed).ok_or_else(closed)?;
        let storage = Arc::new(RocksLogStorage::open_in(&files.directory)?);
        Ok(Arc::clone(self.built_in.insert(storage)))
    }
}
