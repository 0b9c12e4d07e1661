//! Where an audit finds its log.

use std::{path::PathBuf, time::Duration};

use streambook_log::{Access, Directory, Manifest, bucket::BucketUrl};

use crate::store::Store;

/// The location of a log that has not been opened yet.
#[derive(Clone, Debug)]
pub(super) enum Origin {
    Running(Store),
    Directory(PathBuf),
    Archives(Vec<PathBuf>),
    Bucket(BucketUrl),
}

impl Origin {
    /// Returns whether this is a view of a store as of an earlier index.
    pub(super) fn is_past(&self) -> bool {
        matches!(self, Self::Running(store) if store.is_past())
    }

    /// Returns the store's manifest, or `None` if this is no store or it cannot be read.
    pub(super) fn manifest(&self) -> Option<Manifest> {
        match self {
            Self::Running(store) => {
                let image = store.engine().state.image().ok()?;
                Some(image.files.directory.manifest())
            }
            Self::Directory(root) => {
                let directory = Directory::open(root, Access::ReadOnly, Duration::ZERO).ok()?;
                Some(directory.manifest())
            }
            Self::Archives(_) | Self::Bucket(_) => None,
        }
    }
}
