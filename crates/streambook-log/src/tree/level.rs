//! One file of `tree/`: the roots of all complete subtrees of one height, in order.

use std::{
    fs::File,
    io::{self, ErrorKind},
    os::unix::fs::FileExt,
    path::PathBuf,
    sync::OnceLock,
};

use streambook_model::{Error, Place, Result};
use streambook_proof::TreeHash;

use crate::{files::failed_to, lock::Access};

const HASH_BYTES: u64 = 32;

/// Hashes are only ever added, so a reader needs no lock.
#[derive(Debug)]
pub(super) struct Level {
    path: PathBuf,
    /// A file that this process may not change, which has the first `frozen_count` hashes.
    frozen: Option<File>,
    frozen_count: u64,
    /// The later hashes. Unless this is a writer's level, they go to a temporary file.
    own: OnceLock<File>,
}

impl Level {
    /// Returns an empty level that leaves no file behind.
    pub(super) fn temporary() -> Self {
        let path = "a temporary tree".into();
        Self { path, frozen: None, frozen_count: 0, own: OnceLock::new() }
    }

    /// Opens a file whose first `count` hashes are valid. A writer creates it if it is missing.
    pub(super) fn open(path: PathBuf, count: u64, access: Access) -> Result<Self> {
        let writes = access == Access::ReadWrite;
        let file = File::options().read(true).write(writes).create(writes).open(&path);
        let file = file.map_err(|cause| match cause.kind() {
            ErrorKind::NotFound => Error::damaged(Place::File(path.clone()), "it is missing"),
            _ => failed_to("open", &path)(cause),
        })?;
        Ok(match access {
            Access::ReadWrite => Self { path, own: file.into(), ..Self::temporary() },
            Access::ReadOnly => {
                Self { path, frozen: Some(file), frozen_count: count, own: OnceLock::new() }
            }
        })
    }

    pub(super) fn read(&self, first: u64, count: u64) -> Result<Vec<TreeHash>> {
        let frozen_count = self.frozen_count.saturating_sub(first).min(count);
        let mut bytes = vec![0; (count * HASH_BYTES) as usize];
        let (frozen, own) = bytes.split_at_mut((frozen_count * HASH_BYTES) as usize);
        let read = |file: Option<&File>, into: &mut [u8], first: u64| match file {
            _ if into.is_empty() => Ok(()),
            Some(file) => file.read_exact_at(into, first * HASH_BYTES),
            None => Err(ErrorKind::UnexpectedEof.into()),
        };
        read(self.frozen.as_ref(), frozen, first)
            .and_then(|()| read(self.own.get(), own, first.saturating_sub(self.frozen_count)))
            .map_err(|cause| match cause.kind() {
                ErrorKind::UnexpectedEof => self.damaged("it is cut short"),
                _ => failed_to("read", &self.path)(cause),
            })?;
        Ok(bytes.as_chunks().0.iter().copied().map(TreeHash::from_bytes).collect())
    }

    /// Writes hashes from position `first` on, over anything that a crash has left there.
    pub(super) fn write(&self, first: u64, hashes: &[u8]) -> Result<()> {
        let write = || -> io::Result<()> {
            let file = match self.own.get() {
                Some(file) => file,
                None => {
                    let file = tempfile::tempfile()?;
                    self.own.get_or_init(|| file)
                }
            };
            file.write_all_at(hashes, (first - self.frozen_count) * HASH_BYTES)
        };
        if hashes.is_empty() { Ok(()) } else { write().map_err(failed_to("write", &self.path)) }
    }

    pub(super) fn sync(&self) -> Result<()> {
        self.own.get().map_or(Ok(()), File::sync_data).map_err(failed_to("sync", &self.path))
    }

    pub(super) fn damaged(&self, cause: &str) -> Error {
        Error::damaged(Place::File(self.path.clone()), cause)
    }
}
