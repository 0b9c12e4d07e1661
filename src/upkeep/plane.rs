//! The store's way to its partition logs, wherever they are.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use streambook_data::{DataPlane, LogStorage, RocksLogStorage, RocksLogStorageInternals};
use streambook_log::DataLocation;
use streambook_model::{Clock, Error, Result, StoreId, internal::Staging};

use super::read_only::ReadOnly;
use crate::{
    OpenMode, Options,
    engine::{Files, closed},
};

enum Location {
    /// Under `data/`. It is opened on first use, so damage there never blocks the catalog.
    Local(Weak<Files>),
    /// In storage that the embedder brought.
    Given(Arc<dyn LogStorage>),
    /// In storage that this program was not given, and so never touches.
    Elsewhere,
    /// Nowhere: the catalog's log cannot say what they held at an earlier index.
    Past,
}

#[derive(Default)]
struct State {
    plane: Option<DataPlane>,
    local: Option<Arc<RocksLogStorage>>,
    is_closed: bool,
}

pub(crate) struct Plane {
    location: Location,
    /// Whether the logs would be under the `data/` of one member of a cluster, unseen by the rest.
    is_unshared: bool,
    staging: Staging,
    store: StoreId,
    clock: Arc<dyn Clock>,
    state: Mutex<State>,
}

impl Plane {
    pub(crate) fn new(files: &Arc<Files>, options: &Options) -> Self {
        let (manifest, read_only) =
            (files.directory.manifest(), options.mode == OpenMode::ReadOnly);
        let (location, data) = match (&options.log_storage, manifest.data) {
            (Some(storage), _) => {
                let storage = Arc::clone(storage);
                let storage = if read_only { Arc::new(ReadOnly(storage)) } else { storage };
                (Location::Given(storage), options.data_location())
            }
            (None, data @ DataLocation::Local) => (Location::Local(Arc::downgrade(files)), data),
            (None, data) => (Location::Elsewhere, data),
        };
        let location = if options.is_past { Location::Past } else { location };
        let (staging, clock) = (data.staging(), Arc::clone(&options.clock));
        let is_unshared = options.replication.is_some() && matches!(location, Location::Local(_));
        let (store, state) = (manifest.store_id, Mutex::default());
        Self { location, is_unshared, staging, store, clock, state }
    }

    pub(crate) fn staging(&self) -> Staging {
        self.staging
    }

    pub(crate) fn is_elsewhere(&self) -> bool {
        matches!(self.location, Location::Elsewhere)
    }

    pub(crate) fn is_unshared(&self) -> bool {
        self.is_unshared
    }

    pub(crate) fn get(&self) -> Result<DataPlane> {
        if self.is_unshared {
            let cause = "a cluster replicates the catalog, not payloads, so its partition logs need a log storage that all members share";
            return Err(Error::Unsupported(cause.to_owned()));
        }
        self.for_lifecycle()
    }

    /// A stream's lifecycle goes on even where its logs cannot be opened.
    pub(super) fn for_lifecycle(&self) -> Result<DataPlane> {
        let mut state = self.state.lock();
        if let Some(plane) = &state.plane {
            return Ok(plane.clone());
        }
        let storage = match &self.location {
            _ if state.is_closed => return Err(closed()),
            Location::Local(_) => self.open_local(&mut state)?.ok_or_else(closed)?,
            Location::Given(storage) => Arc::clone(storage),
            Location::Past => {
                let cause = "payloads are not in the catalog's log, so they cannot be read as of an earlier moment";
                return Err(Error::Unsupported(cause.to_owned()));
            }
            Location::Elsewhere => {
                let cause = "this store's partition logs live in a log storage that this program does not have";
                return Err(Error::Unsupported(cause.to_owned()));
            }
        };
        Ok(state.plane.insert(DataPlane::new(storage, self.store, Arc::clone(&self.clock))).clone())
    }

    /// The storage under `data/`, if that is where the logs are.
    pub(crate) fn local(&self) -> Result<Option<Arc<RocksLogStorage>>> {
        self.open_local(&mut self.state.lock())
    }

    fn open_local(&self, state: &mut State) -> Result<Option<Arc<RocksLogStorage>>> {
        if let (Location::Local(files), None) = (&self.location, &state.local) {
            let files = files.upgrade().filter(|_| !state.is_closed).ok_or_else(closed)?;
            state.local = Some(Arc::new(RocksLogStorage::open_in(&files.directory)?));
        }
        Ok(state.local.clone())
    }

    /// The storage to ask about its health. It opens `data/`, so that damage shows before any use.
    pub(crate) fn storage(&self) -> Result<Option<Arc<dyn LogStorage>>> {
        match &self.location {
            Location::Given(storage) => Ok(Some(Arc::clone(storage))),
            Location::Local(_) if !self.is_unshared => Ok(self.local()?.map(|it| it as _)),
            Location::Local(_) | Location::Elsewhere | Location::Past => Ok(None),
        }
    }

    pub(crate) fn has_open_handles(&self) -> bool {
        self.state.lock().plane.as_ref().is_some_and(|plane| plane.open_handles() > 0)
    }

    /// Refuses new opens, and waits for the handles that are open.
    pub(crate) fn wait_for_handles(&self, timeout: Duration) -> Result<()> {
        let plane = self.state.lock().plane.clone();
        plane.map_or(Ok(()), |plane| plane.close(timeout).wait())
    }

    /// Releases `data/`. A handle that is still open on it fails from here on.
    pub(crate) fn close(&self) {
        let closed = std::mem::replace(
            &mut *self.state.lock(),
            State { is_closed: true, ..State::default() },
        );
        if let Some(storage) = closed.local {
            storage.close();
        }
    }
}
