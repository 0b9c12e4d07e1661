//! Makes a directory a member of a cluster, and opens it as one.

use std::{path::Path, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use streambook_log::{
    Access, DataLocation, Directory, Manifest, Membership, SourceLog,
    bucket::Buckets,
    offload::{OffloadState, OffloadedLog},
    remove_dir_if_present,
};
use streambook_model::{Error, ErrorCode, Format, Position, Result, StoreId};
use streambook_projector::snapshot::Snapshots;

use super::open::open;
use crate::{
    engine::StoreKind,
    options::{OpenMode, Options},
    replication::replica::Replica,
    state::{closed, image::Files},
    store::{
        Store,
        open::{create_empty, open_files, random_id},
    },
};

/// What all members of one cluster have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterIdentity {
    store_id: StoreId,
    cluster_id: StoreId,
    data: DataLocation,
}

/// What a directory holds, as far as forming a cluster is concerned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StoreRole {
    /// It holds no store, or one without entries.
    Empty,
    /// It holds a single store, whose log ends here.
    Single(Position),
    /// It holds the member with this number.
    Member(ClusterIdentity, u64),
}

impl ClusterIdentity {
    /// The id of the store that the cluster holds.
    pub fn store_id(&self) -> StoreId {
        self.store_id
    }
}

impl StoreRole {
    /// Returns the role of a directory, without changing it.
    ///
    /// # Errors
    /// It holds a store that is locked or cannot be read.
    pub fn of(dir: &Path, options: &Options) -> Result<Self> {
        options.validate()?;
        match Directory::open(dir, Access::ReadOnly, options.lock_wait) {
            Err(error) if error.code() == ErrorCode::NoSuchStore => Ok(Self::Empty),
            directory => Self::of_open(&directory?),
        }
    }

    fn of_open(directory: &Directory) -> Result<Self> {
        let Manifest { store_id, data, member, .. } = directory.manifest();
        if let Some(Membership { cluster_id, node_id }) = member {
            return Ok(Self::Member(ClusterIdentity { store_id, cluster_id, data }, node_id));
        }
        let log = SourceLog::open(directory, &Buckets::default())?;
        if let Some(damage) = log.damage() {
            return Err(damage.clone());
        }
        Ok(if log.head() == log.base() { Self::Empty } else { Self::Single(log.head()) })
    }
}

impl Replica {
    /// Opens a store that has [founded](found) or [joined](join) a cluster. Its calls wait for that
    /// cluster up to `timeout`, and fail until a replicator is [attached](Self::attach).
    ///
    /// # Errors
    /// As [`Store::open_with`], or the store is not a member.
    pub fn open(dir: &Path, options: Options, timeout: Duration) -> Result<(Store, Self)> {
        let options = options.with_mode(OpenMode::Open);
        let store = open(dir, StoreKind::Member { timeout }, options, None)?;
        let replication = store.engine().replication.clone().ok_or_else(closed)?;
        Ok((store, Self::new(replication)?))
    }
}

/// Lets a replicator check its own files before anything in a member's directory is opened for
/// writing. `check` is given the [replicator's directory](Replica::replicator_dir) and the
/// last [note](Replica::note).
///
/// # Errors
/// The directory is locked, its log is damaged, or `check` failed.
pub fn inspect(
    dir: &Path,
    options: &Options,
    check: impl FnOnce(&Path, Option<Vec<u8>>) -> Result<()>,
) -> Result<()> {
    let directory = Directory::open(dir, Access::ReadOnly, options.lock_wait)?;
    let log = SourceLog::open(&directory, &options.buckets)?;
    if let Some(damage) = log.damage() {
        return Err(damage.clone());
    }
    check(&directory.raft_path(), log.note()?)
}

/// Makes the store in `dir`, or a new one, the first member of a new cluster. `first_note` is given
/// the [replicator's directory](Replica::replicator_dir), which does not exist yet.
///
/// # Errors
/// As [`Store::open_with`], or `first_note` failed. Then the store is still a single one.
pub fn found(
    dir: &Path,
    options: &Options,
    node_id: u64,
    first_note: impl FnOnce(&Path) -> Result<Vec<u8>>,
) -> Result<ClusterIdentity> {
    let options = options.clone().with_mode(OpenMode::OpenOrCreate).with_upkeep_interval(None);
    // A restored store logs its fork now, while it can still write by itself.
    Store::open_with(dir, options.clone())?.close()?;

    let Files { log, directory, .. } = &open_files(dir, StoreKind::Single, &options)?;
    if directory.manifest().member.is_some() {
        return Err(changed_while_forming(dir));
    }
    // An earlier attempt may have been interrupted.
    let raft_path = directory.raft_path();
    remove_dir_if_present(&raft_path)?;
    log.append_committed(log.head(), &[], Some(&first_note(&raft_path)?))?;
    let cluster_id = random_id()?;
    directory.add_membership(Membership { cluster_id, node_id })?;
    let Manifest { store_id, data, .. } = directory.manifest();
    Ok(ClusterIdentity { store_id, cluster_id, data })
}

/// Makes an [empty](StoreRole::Empty) directory a member of an existing cluster, with the `format`
/// of another member. If that has trimmed its log, `offloaded` says where to, and this one starts from
/// the last snapshot there. Otherwise it starts with no entries.
///
/// # Errors
/// The directory holds something, or the file system refused.
pub fn join(
    dir: &Path,
    options: &Options,
    node_id: u64,
    identity: ClusterIdentity,
    format: Format,
    offloaded: Option<OffloadState>,
) -> Result<()> {
    let ClusterIdentity { store_id, cluster_id, data } = identity;
    options.require_data_location(data)?;
    match Directory::open(dir, Access::ReadWrite, options.lock_wait) {
        Ok(directory) if StoreRole::of_open(&directory)? == StoreRole::Empty => {
            directory.abandon()?
        }
        Ok(_) => return Err(changed_while_forming(dir)),
        Err(error) if error.code() == ErrorCode::NoSuchStore => {}
        Err(error) => return Err(error),
    }
    let mut manifest = Manifest::new(store_id, data, format);
    manifest.member = Some(Membership { cluster_id, node_id });
    let start = offloaded.map(|state| start_in_bucket(state, options)).transpose();
    let start = start.unwrap_or_else(|error| {
        tracing::warn!(%error, "this member will get the whole log from the leader");
        None
    });
    create_empty(dir, manifest, start).map(drop)
}

/// Returns the state of a log that is trimmed through the last snapshot that a peer's bucket has.
fn start_in_bucket(of_peer: OffloadState, options: &Options) -> Result<OffloadState> {
    let log = Arc::new(OffloadedLog::new(&options.buckets, &of_peer.url, of_peer.fork));
    log.require_gapless(of_peer.through)?;
    let snapshot = Snapshots::of_bucket(&log, of_peer.through).last_through(of_peer.through.index);
    let trimmed = snapshot.unwrap_or(of_peer.trimmed);
    Ok(OffloadState { through: trimmed, trimmed, ..of_peer })
}

fn changed_while_forming(dir: &Path) -> Error {
    Error::invalid(format!("the store at {} changed while its cluster was forming", dir.display()))
}
