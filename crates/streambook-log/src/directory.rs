//! A store's directory: its creation, its lock and the witness of its log's head.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
    time::Duration,
};

use parking_lot::Mutex;
use streambook_model::{Error, Format, ObjectKind, Place, Position, Result};
use streambook_proof::SignedHead;
use tempfile::TempDir;

use crate::{
    files::{
        create_private_dir, failed_to, read_if_present, remove_dir_if_present, remove_if_present,
    },
    lock::{Access, LOCK_FILE, Lock},
    manifest::{DataLocation, Fork, MANIFEST_FILE, Manifest, Membership, UNFINISHED_FILE},
    offload::OffloadState,
    publish::replace_file,
    signed_head::{read_signed_head, replaces},
    versioned::refuse_newer_format,
};

const WITNESS_FILE: &str = "witness";
const SIGNED_HEAD_FILE: &str = "signed-head";
/// The prefix of the temporary directories that matter only to the writer that made them.
const STAGING_PREFIX: &str = ".streambook-staging-";

/// A store's directory, locked for as long as this lives.
#[derive(Debug)]
pub struct Directory {
    root: PathBuf,
    manifest: Mutex<Manifest>,
    writing_signed_head: Mutex<()>,
    access: Access,
    _lock: Lock,
}

impl Directory {
    /// Locks an existing store, waiting up to `timeout` for another process to release it.
    ///
    /// # Errors
    /// There is no store, it has a newer format, or it stays locked. None of these touches it.
    pub fn open(root: &Path, access: Access, timeout: Duration) -> Result<Self> {
        Manifest::read(root)?;
        let lock = Lock::acquire(root, access, timeout)?;
        // The manifest is read again, because whoever held the lock may have changed it.
        let manifest = Manifest::read(root)?;
        if access == Access::ReadWrite {
            remove_stale_staging(root);
            remove_unfinished_marker(root)?;
        }
        Ok(Self::new(root, manifest, access, lock))
    }

    fn new(root: &Path, manifest: Manifest, access: Access, lock: Lock) -> Self {
        let (root, manifest) = (root.to_owned(), manifest.into());
        Self { root, manifest, writing_signed_head: Mutex::default(), access, _lock: lock }
    }

    /// Makes a store in a missing or empty directory. `fill` puts the log there, returns the log's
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
        refuse_newer_format(manifest.format.get(), root)?;
        require_vacant(root)?;
        create_private_dir(root)?;
        let lock = Lock::acquire(root, Access::ReadWrite, Duration::from_secs(2))?;
        // The check is repeated, because another creation may have held the lock.
        require_vacant(root)?;
        let mut directory = Self::new(root, manifest, Access::ReadWrite, lock);
        directory.clear()?;
        replace_file(&root.join(UNFINISHED_FILE), b"")?;
        let head = match fill(&mut directory) {
            Ok(head) => head,
            Err(error) => {
                let _ = directory.clear();
                return Err(error);
            }
        };
        directory.write_witness(head)?;
        directory.manifest().write(root)?;
        remove_unfinished_marker(root)?;
        Ok(directory)
    }

    /// Removes the databases of an unfinished creation.
    fn clear(&self) -> Result<()> {
        remove_if_present(&self.data_witness_path())?;
        remove_if_present(&self.raft_witness_path())?;
        remove_if_present(&self.root.join(SIGNED_HEAD_FILE))?;
        OffloadState::remove(&self.root)?;
        let databases = [self.log_path(), self.derived_path(), self.data_path(), self.raft_path()];
        let caches = [self.snapshots_path(), self.tree_path()];
        databases.iter().chain(&caches).try_for_each(|path| remove_dir_if_present(path))
    }

    /// The path of the store's directory.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The content of `store.json`.
    pub fn manifest(&self) -> Manifest {
        *self.manifest.lock()
    }

    /// During [`create`](Self::create), marks the new store as a copy that may lack later entries.
    pub fn mark_fork(&mut self, fork: Fork) {
        self.manifest.get_mut().fork = Some(fork);
    }

    /// Records in this existing store that its next writer must log a fork.
    ///
    /// # Errors
    /// The store is read-only, or a file operation failed.
    pub fn record_fork(&self, fork: Fork) -> Result<()> {
        self.change_manifest(|manifest| manifest.fork = Some(fork))
    }

    /// Records where the partition logs are kept from now on.
    ///
    /// # Errors
    /// The store is read-only, or a file operation failed.
    pub fn relocate_data(&self, data: DataLocation) -> Result<()> {
        self.change_manifest(|manifest| manifest.data = data)
    }

    /// Makes the store a member of a cluster. This cannot be undone.
    ///
    /// # Errors
    /// The store is read-only, or a file operation failed.
    pub fn add_membership(&self, member: Membership) -> Result<()> {
        self.change_manifest(|manifest| manifest.member = Some(member))
    }

    /// Durably shuts out the releases that cannot read `format`, unless they are already. This must
    /// come before the first entry of that format is appended.
    ///
    /// # Errors
    /// This release cannot read it either, the store is read-only, or a file operation failed.
    pub fn raise_format(&self, format: Format) -> Result<()> {
        if format <= self.manifest().format {
            return Ok(());
        }
        refuse_newer_format(format.get(), &self.root)?;
        self.change_manifest(|manifest| manifest.format = manifest.format.max(format))
    }

    fn change_manifest(&self, change: impl FnOnce(&mut Manifest)) -> Result<()> {
        self.require_writable()?;
        let mut current = self.manifest.lock();
        let mut changed = *current;
        change(&mut changed);
        changed.write(&self.root)?;
        *current = changed;
        Ok(())
    }

    /// Discards the store, so that the next [`create`](Self::create) here clears it.
    ///
    /// # Errors
    /// The store is read-only, or a file operation failed.
    pub fn abandon(self) -> Result<()> {
        self.require_writable()?;
        replace_file(&self.root.join(UNFINISHED_FILE), b"")?;
        remove_if_present(&self.root.join(MANIFEST_FILE))
    }

    pub(crate) fn require_writable(&self) -> Result<()> {
        if self.access == Access::ReadWrite { Ok(()) } else { Err(Error::ReadOnly) }
    }

    /// The access with which the store was opened.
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

    /// Where the snapshots of the projections are.
    pub fn snapshots_path(&self) -> PathBuf {
        self.root.join("snapshots")
    }

    /// Where the Merkle tree is.
    pub fn tree_path(&self) -> PathBuf {
        self.root.join("tree")
    }

    /// Where the built-in storage keeps partition logs.
    pub fn data_path(&self) -> PathBuf {
        self.root.join("data")
    }

    /// Where a member of a cluster keeps its votes and the entries that are being agreed on.
    pub fn raft_path(&self) -> PathBuf {
        self.root.join("raft")
    }

    /// Where the [witness](crate::database::Witness) of `data/` is. It lies outside that directory,
    /// so that it also notices when all of `data/` is an older copy.
    pub fn data_witness_path(&self) -> PathBuf {
        self.root.join("data.witness")
    }

    /// Where the witness of `raft/` is.
    pub fn raft_witness_path(&self) -> PathBuf {
        self.root.join("raft.witness")
    }

    /// Makes a temporary directory on the store's own file system, where a checkpoint needs only
    /// links. If a crash leaves it behind, the next writer removes it.
    ///
    /// # Errors
    /// The store is read-only, or a file operation failed.
    pub fn staging(&self) -> Result<TempDir> {
        self.require_writable()?;
        let staging = tempfile::Builder::new().prefix(STAGING_PREFIX).tempdir_in(&self.root);
        staging.map_err(failed_to("make a temporary directory in", &self.root))
    }

    /// Reads the log's witness: a position that the log once durably reached. It is kept outside
    /// RocksDB, whose recovery cannot tell a truncated log from a complete one.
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
    /// The store is read-only, or a file operation failed.
    pub fn write_witness(&self, head: Position) -> Result<()> {
        self.require_writable()?;
        replace_file(&self.root.join(WITNESS_FILE), format!("{head}\n").as_bytes())
    }

    /// Reads the newest signed head that the store was given, if any.
    ///
    /// # Errors
    /// The file is damaged or unreadable.
    pub fn signed_head(&self) -> Result<Option<SignedHead>> {
        read_signed_head(&self.root.join(SIGNED_HEAD_FILE))
    }

    /// Keeps `new`, unless the store has a later head of the same origin.
    ///
    /// # Errors
    /// The store is read-only, or a file operation failed.
    pub fn keep_signed_head(&self, new: &SignedHead) -> Result<()> {
        self.require_writable()?;
        let _writing = self.writing_signed_head.lock();
        if self.signed_head().ok().flatten().is_some_and(|kept| !replaces(new, &kept)) {
            return Ok(());
        }
        replace_file(&self.root.join(SIGNED_HEAD_FILE), new.to_string().as_bytes())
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

/// If the marker outlived the creation, losing the manifest would let the next creation clear a
/// real store.
fn remove_unfinished_marker(root: &Path) -> Result<()> {
    remove_if_present(&root.join(UNFINISHED_FILE))
}

/// Checks that `root` is missing, is empty, or holds only an unfinished store.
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
    // A freshly formatted volume holds `lost+found`.
    let harmless = [LOCK_FILE, "unfinished.new", "lost+found"].map(OsStr::new);
    let is_empty = names.iter().all(|name| harmless.contains(&name.as_os_str()));
    let is_abandoned = has(UNFINISHED_FILE) && has(LOCK_FILE) && !has(MANIFEST_FILE);
    if is_empty || is_abandoned { Ok(()) } else { Err(taken()) }
}
