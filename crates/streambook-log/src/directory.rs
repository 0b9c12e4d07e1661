//! A store's directory: its creation, its lock and the witness of its log's head.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
    time::Duration,
};

use streambook_model::{Error, ObjectKind, Place, Position, Result};
use tempfile::TempDir;

use crate::{
    files::{create_private_dir, failed_to, read_if_present, remove_if_present, replace_file},
    lock::{LOCK_FILE, Lock},
    manifest::{DataLocation, Fork, MANIFEST_FILE, Manifest, Membership},
};

const WITNESS_FILE: &str = "witness";
/// Marks a directory whose content is a store in the making, and so may be cleared.
pub(crate) const UNFINISHED_FILE: &str = "unfinished";
/// Starts the names of directories that matter only to the writer that made them.
const STAGING_PREFIX: &str = ".streambook-staging-";

/// Whether an open may change anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// It writes no byte, and shares the store with other readers.
    ReadOnly,
    /// It has the store to itself.
    ReadWrite,
}

/// A store's directory, locked for as long as this lives.
#[derive(Debug)]
pub struct Directory {
    root: PathBuf,
    manifest: Manifest,
    access: Access,
    _lock: Lock,
}

impl Directory {
    /// Locks an existing store, waiting up to `patience` for another process to let go.
    ///
    /// # Errors
    /// There is no store, it has a newer format, or it stays locked. None of these touches it.
    pub fn open(root: &Path, access: Access, patience: Duration) -> Result<Self> {
        Manifest::read(root)?;
        let lock = Lock::acquire(root, access, patience)?;
        // Again, because whoever held the lock may have changed it.
        let manifest = Manifest::read(root)?;
        if access == Access::ReadWrite {
            remove_stale_staging(root);
            remove_unfinished_marker(root)?;
        }
        Ok(Self { root: root.to_owned(), manifest, access, _lock: lock })
    }

    /// Makes a store in a missing or empty directory. `fill` puts its log there, gives the log's
    /// head, and may amend the manifest.
    ///
    /// # Errors
    /// The directory holds something else, or `fill` failed. What a failed creation leaves is not
    /// a store, and the next creation clears it.
    pub fn create(
        root: &Path,
        manifest: Manifest,
        fill: impl FnOnce(&mut Self) -> Result<Position>,
    ) -> Result<Self> {
        require_vacant(root)?;
        create_private_dir(root)?;
        let lock = Lock::acquire(root, Access::ReadWrite, Duration::from_secs(2))?;
        // Again, because another creation may have held the lock.
        require_vacant(root)?;
        let mut directory =
            Self { root: root.to_owned(), manifest, access: Access::ReadWrite, _lock: lock };
        directory.clear()?;
        replace_file(root, UNFINISHED_FILE, b"")?;
        let head = fill(&mut directory).inspect_err(|_| drop(directory.clear()))?;
        directory.write_witness(head)?;
        directory.manifest.write(root)?;
        remove_unfinished_marker(root)?;
        Ok(directory)
    }

    /// Removes the databases of an unfinished creation.
    fn clear(&self) -> Result<()> {
        remove_if_present(&self.data_witness_path())?;
        remove_if_present(&self.raft_witness_path())?;
        let databases = [self.log_path(), self.derived_path(), self.data_path(), self.raft_path()];
        (databases.iter().filter(|path| path.exists()))
            .try_for_each(|path| std::fs::remove_dir_all(path).map_err(failed_to("remove", path)))
    }

    /// The directory itself.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// What the store says of itself.
    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// During [`create`](Self::create), marks the new store as a copy that may lack later entries.
    pub fn mark_fork(&mut self, fork: Fork) {
        self.manifest.fork = Some(fork);
    }

    /// Has the next writer log a fork in this very store.
    ///
    /// # Errors
    /// The store is read-only, or the file system refused.
    pub fn record_fork(&mut self, fork: Fork) -> Result<()> {
        self.require_writable()?;
        self.mark_fork(fork);
        self.manifest.write(&self.root)
    }

    /// Records where the partition logs are kept from now on.
    ///
    /// # Errors
    /// The store is read-only, or the file system refused.
    pub fn relocate_data(&mut self, data: DataLocation) -> Result<()> {
        self.require_writable()?;
        self.manifest.data = data;
        self.manifest.write(&self.root)
    }

    /// Makes the store a member of a cluster, for good.
    ///
    /// # Errors
    /// The store is read-only, or the file system refused.
    pub fn enrol(&mut self, member: Membership) -> Result<()> {
        self.require_writable()?;
        self.manifest.member = Some(member);
        self.manifest.write(&self.root)
    }

    /// Gives the store up, so that the next [`create`](Self::create) here clears it.
    ///
    /// # Errors
    /// The store is read-only, or the file system refused.
    pub fn abandon(self) -> Result<()> {
        self.require_writable()?;
        replace_file(&self.root, UNFINISHED_FILE, b"")?;
        remove_if_present(&self.root.join(MANIFEST_FILE))
    }

    fn require_writable(&self) -> Result<()> {
        if self.access == Access::ReadWrite { Ok(()) } else { Err(Error::ReadOnly) }
    }

    /// How it was opened.
    pub fn access(&self) -> Access {
        self.access
    }

    /// Where the source log is.
    pub fn log_path(&self) -> PathBuf {
        self.root.join("log")
    }

    /// Where the projections are.
    pub fn derived_path(&self) -> PathBuf {
        self.root.join("derived")
    }

    /// Where the built-in storage keeps partition logs.
    pub fn data_path(&self) -> PathBuf {
        self.root.join("data")
    }

    /// Where a member of a cluster keeps its votes and the entries that are being agreed on.
    pub fn raft_path(&self) -> PathBuf {
        self.root.join("raft")
    }

    /// The [witness](crate::database::Witness) of `data/`. It lies outside, so that it also tells
    /// when all of `data/` is an older copy.
    pub fn data_witness_path(&self) -> PathBuf {
        self.root.join("data.witness")
    }

    /// The witness of `raft/`.
    pub fn raft_witness_path(&self) -> PathBuf {
        self.root.join("raft.witness")
    }

    /// A temporary directory on the store's own file system, where a checkpoint copies nothing.
    /// If a crash leaves it behind, the next writer removes it.
    ///
    /// # Errors
    /// The store is read-only, or the file system refused.
    pub fn staging(&self) -> Result<TempDir> {
        self.require_writable()?;
        let staging = tempfile::Builder::new().prefix(STAGING_PREFIX).tempdir_in(&self.root);
        staging.map_err(failed_to("make a temporary directory in", &self.root))
    }

    /// A position that the log once durably reached. It is kept outside RocksDB, whose recovery
    /// cannot tell a cut tail from the end.
    ///
    /// # Errors
    /// The file is missing or damaged.
    pub fn witness(&self) -> Result<Position> {
        let path = self.root.join(WITNESS_FILE);
        let content = read_if_present(&path)?;
        let position = content.and_then(|bytes| str::from_utf8(&bytes).ok()?.parse().ok());
        position
            .ok_or_else(|| Error::damaged(Place::File(path), "it is missing, or is not INDEX:HASH"))
    }

    /// Records that the log has durably reached `head`.
    ///
    /// # Errors
    /// The store is read-only, or the file system refused.
    pub fn write_witness(&self, head: Position) -> Result<()> {
        self.require_writable()?;
        replace_file(&self.root, WITNESS_FILE, format!("{head}\n").as_bytes())
    }
}

fn remove_stale_staging(root: &Path) {
    for entry in std::fs::read_dir(root).into_iter().flatten().flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(STAGING_PREFIX.as_bytes()) {
            // It only takes up space, so the open does not depend on this.
            let _ = std::fs::remove_dir_all(entry.path());
        }
    }
}

/// If it outlived the creation, losing the manifest would let the next creation clear a real store.
fn remove_unfinished_marker(root: &Path) -> Result<()> {
    remove_if_present(&root.join(UNFINISHED_FILE))
}

fn require_vacant(root: &Path) -> Result<()> {
    let taken =
        || Error::AlreadyExists { kind: ObjectKind::Path, name: root.display().to_string() };
    if !root.is_dir() {
        return if root.exists() { Err(taken()) } else { Ok(()) };
    }
    let names = std::fs::read_dir(root)
        .and_then(|entries| {
            entries.map(|entry| Ok(entry?.file_name())).collect::<Result<Vec<_>, _>>()
        })
        .map_err(failed_to("list", root))?;
    let has = |name: &str| names.iter().any(|it| it == name);
    // The last is what a fresh volume holds.
    let harmless = [LOCK_FILE, "unfinished.new", "lost+found"].map(OsStr::new);
    let is_empty = names.iter().all(|name| harmless.contains(&name.as_os_str()));
    let is_abandoned = has(UNFINISHED_FILE) && has(LOCK_FILE) && !has(MANIFEST_FILE);
    if is_empty || is_abandoned { Ok(()) } else { Err(taken()) }
}
