//! The place in a bucket that holds the logs, and what its failures mean.

use std::{sync::Arc, time::Duration};

use object_store::{ClientOptions, ObjectStore, local::LocalFileSystem, path::Path};
use streambook::{Error, Result, bucket::BucketUrl, internal::create_private_dir};
use tokio::sync::OnceCell;

use crate::{
    Cloud,
    providers::{self, ANSWER_TIMEOUT},
    settings::Settings,
};

/// SlateDB repeats a request until it succeeds, but only after it has failed.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct Place {
    pub(super) url: BucketUrl,
    pub(super) objects: Arc<dyn ObjectStore>,
    /// This is set once the bucket has passed its probe.
    pub(super) probed: OnceCell<()>,
    root: Path,
    settings: Arc<Settings>,
}

impl Place {
    pub(super) fn new(cloud: &Cloud, url: &BucketUrl) -> Result<Arc<Self>> {
        if url.fork().is_some() {
            return Err(Error::invalid(
                "all forks share their partition logs, so the URL takes no #",
            ));
        }
        let (objects, prefix) = match url.directory() {
            Some(directory) => (open_directory(&directory)?, Path::default()),
            None => {
                let client = ClientOptions::new().with_timeout(REQUEST_TIMEOUT);
                providers::open(url, &cloud.settings, client)?
            }
        };
        Ok(Arc::new(Self {
            url: url.clone(),
            objects,
            probed: OnceCell::new(),
            // History may be offloaded to the same URL.
            root: prefix.join("partitions"),
            settings: Arc::clone(&cloud.settings),
        }))
    }

    pub(super) fn path(&self, name: &str) -> Path {
        self.root.clone().join(name)
    }

    /// A directory can create a file only if it is missing, but cannot replace one conditionally.
    pub(super) fn has_conditional_updates(&self) -> bool {
        self.url.directory().is_none()
    }

    /// Describes a failure without any credential.
    pub(super) fn describe(&self, cause: &dyn std::error::Error) -> String {
        format!("{}: {}", self.url, self.settings.describe(cause))
    }

    pub(super) fn unavailable(&self, cause: &dyn std::error::Error) -> Error {
        Error::StorageUnavailable(self.describe(cause))
    }

    pub(super) fn damaged(&self, cause: impl std::fmt::Display) -> Error {
        Error::damaged(self.as_file(), cause)
    }

    pub(super) fn as_file(&self) -> streambook::Place {
        streambook::Place::File(format!("{}/partitions", self.url).into())
    }

    pub(super) fn silence(&self, limit: Duration) -> String {
        format!("{} did not answer within {} s", self.url, limit.as_secs())
    }

    /// Gives up on `work`, which must write no log, once the bucket has had its time.
    pub(super) async fn in_time<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let outcome = tokio::time::timeout(ANSWER_TIMEOUT, work).await;
        outcome.map_err(|_| Error::StorageUnavailable(self.silence(ANSWER_TIMEOUT)))
    }
}

fn open_directory(directory: &std::path::Path) -> Result<Arc<dyn ObjectStore>> {
    if !directory.exists() {
        create_private_dir(directory)?;
    }
    let files = LocalFileSystem::new_with_prefix(directory);
    let failed = |cause| Error::io_from(format!("open {}", directory.display()), cause);
    Ok(Arc::new(files.map_err(failed)?.with_fsync(true)))
}
