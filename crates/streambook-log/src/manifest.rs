//! `store.json`, the manifest that identifies a store and its format.

use std::path::Path;

use serde::{Deserialize, Serialize};
use streambook_model::{
    Error, ForkCause, Format, LogIndex, Place, Position, Result, StoreId,
    internal::{Fencing, PositionInternals, StorageRequirements},
};

use crate::{
    bucket::to_json, files::read_if_present, publish::replace_file, versioned::from_versioned_json,
};

pub(crate) const MANIFEST_FILE: &str = "store.json";
/// This file marks a directory in which a store is being created, and which may therefore be cleared.
pub(crate) const UNFINISHED_FILE: &str = "unfinished";

/// Where a store's partition logs are kept.
// Members of a cluster send these by position, so a new one goes last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DataLocation {
    /// Under `data/`.
    Local,
    /// In the embedder's own storage, which needs no provisioning.
    External,
    /// In the embedder's own storage, which provisions each log.
    ExternalProvisioned,
    /// As `External`, but it cannot fence a log durably, so drops are refused.
    ExternalUnfenced,
    /// As `ExternalProvisioned`, but it cannot fence a log durably.
    ExternalProvisionedUnfenced,
}

impl DataLocation {
    /// What the storage there must do before a stream's record can move on.
    pub fn requirements(self) -> StorageRequirements {
        let (provisions, fencing) = match self {
            Self::Local => (false, Fencing::ByTombstone),
            Self::External => (false, Fencing::ByStorage),
            Self::ExternalProvisioned => (true, Fencing::ByStorage),
            Self::ExternalUnfenced => (false, Fencing::Unsupported),
            Self::ExternalProvisionedUnfenced => (true, Fencing::Unsupported),
        };
        StorageRequirements { provisions, fencing }
    }
}

/// A record that entries after `at` may have been lost. The entry after `at` must log that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fork {
    /// How this copy came to be.
    pub cause: ForkCause,
    /// The head of the log at that moment.
    pub at: LogIndex,
}

/// A store's place in a cluster. Such a store is written only through replication.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Membership {
    /// A random id, drawn when the cluster is founded. A cluster made from a backup has the same
    /// store id, but another cluster id.
    pub cluster_id: StoreId,
    /// The member's number.
    pub node_id: u64,
}

/// The file that makes a directory a store. It is written last, so an interrupted creation is not a
/// store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Manifest {
    /// No entry has a later format than this, so a release that reads it may open the store.
    pub format: Format,
    /// The store's id.
    pub store_id: StoreId,
    /// The position before the first entry.
    pub base: Position,
    /// Where the partition logs are.
    pub data: DataLocation,
    /// The fork to log, if this is a copy of another store.
    pub fork: Option<Fork>,
    /// The cluster and number of this store, if it is a member of a cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub member: Option<Membership>,
    /// The checksum of all the other fields. The first release wrote none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    checksum: Option<u32>,
}

impl Manifest {
    /// The manifest of a store whose log starts from its id.
    pub fn new(store_id: StoreId, data: DataLocation, format: Format) -> Self {
        let base = Position::genesis(store_id);
        Self { format, store_id, base, data, fork: None, member: None, checksum: None }
    }

    pub(crate) fn write(&self, root: &Path) -> Result<()> {
        let with_checksum = Self { checksum: Some(self.expected_checksum()?), ..*self };
        replace_file(&root.join(MANIFEST_FILE), &to_json(&with_checksum)?)
    }

    fn expected_checksum(&self) -> Result<u32> {
        let fields =
            serde_json::to_vec(&Self { checksum: None, ..*self }).map_err(encoding_failed)?;
        Ok(crc32c::crc32c(&fields))
    }

    /// Reads the manifest of the store in `root`. This needs no lock.
    ///
    /// # Errors
    /// It is missing, damaged or of a newer format.
    pub fn read(root: &Path) -> Result<Self> {
        let path = root.join(MANIFEST_FILE);
        let json = read_if_present(&path)?.ok_or_else(|| {
            if root.join("log/CURRENT").exists() && !root.join(UNFINISHED_FILE).exists() {
                Error::damaged(
                    Place::File(path.clone()),
                    "it is missing, although the log is there",
                )
            } else {
                Error::NoSuchStore(root.to_owned())
            }
        })?;
        let manifest: Self = from_versioned_json(&json, &path)?;
        let damaged = |cause| Error::damaged(Place::File(path.clone()), cause);
        if manifest.format < Format::V1 || manifest.base != Position::genesis(manifest.store_id) {
            return Err(damaged("its format, store id and base do not belong together"));
        }
        if let Some(stored) = manifest.checksum
            && stored != manifest.expected_checksum()?
        {
            return Err(damaged("its checksum does not match its fields"));
        }
        Ok(manifest)
    }
}

fn encoding_failed(cause: serde_json::Error) -> Error {
    Error::io_from("encode the manifest", cause)
}
