//! The place in a bucket that holds the logs, and what its failures mean.

use std::{future::ready, sync::Arc, time::Duration};

use futures_util::TryStreamExt;
use object_store::{ClientOptions, ObjectStore, local::LocalFileSystem, path::Path};
use slatedb::ErrorKind;
use streambook::{Error, Result, bucket::BucketUrl};
use tokio::sync::OnceCell;

use crate::{
    Cloud,
    providers::{self, ANSWER_TIMEOUT},
    settings::Settings,
};

/// SlateDB repeats a request until it succeeds, but only after it has failed.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct Location {
    pub(super) url: BucketUrl,
    pub(super) objects: Arc<dyn ObjectStore>,
    /// This is set once the bucket has passed its probe.
    pub(super) probed: OnceCell<()>,
    root: Path,
    settings: Arc<Settings>,
}

impl Location {
    pub(super) fn new(cloud: &Cloud, url: &BucketUrl) -> Result<Arc<Self>> {
        if url.fork().is_some() {
            return Err(Error::invalid(
                "all forks share their partition logs, so the URL takes no #",
            ));
        }
        let (objects, prefix) = match url.directory() {
            Some(directory) => {
                let prefix = Path::from_absolute_path(directory);
                let files = LocalFileSystem::new().with_fsync(true);
                let prefix = prefix.map_err(|cause| Error::invalid(format!("{url}: {cause}")))?;
                (Arc::new(files) as Arc<dyn ObjectStore>, prefix)
            }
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

    pub(super) fn is_directory(&self) -> bool {
        self.url.directory().is_some()
    }

    /// Lists the objects that are named by a number, with or without an extension, in order.
    pub(super) async fn numbers_in(&self, directory: &Path) -> Result<Vec<u64>> {
        let number = |path: &Path| path.filename()?.split('.').next()?.parse::<u64>().ok();
        let listing = self.objects.list(Some(directory));
        let numbers = listing.try_filter_map(|it| ready(Ok(number(&it.location))));
        let mut numbers: Vec<_> =
            numbers.try_collect().await.map_err(|it| self.unavailable(&it))?;
        numbers.sort_unstable();
        Ok(numbers)
    }

    /// Describes a failure without any credential.
    pub(super) fn describe(&self, cause: &dyn std::error::Error) -> String {
        format!("{}: {}", self.url, self.settings.describe(cause))
    }

    pub(super) fn unavailable(&self, cause: &dyn std::error::Error) -> Error {
        Error::StorageUnavailable(self.describe(cause))
    }

    pub(super) fn failure(&self, cause: &slatedb::Error) -> Error {
        match cause.kind() {
            ErrorKind::Data => self.damaged(self.describe(cause)),
            _ => self.unavailable(cause),
        }
    }

    pub(super) fn damaged(&self, cause: impl std::fmt::Display) -> Error {
        Error::damaged(self.as_file(), cause)
    }

    pub(super) fn as_file(&self) -> streambook::Place {
        streambook::Place::File(format!("{}/partitions", self.url).into())
    }

    pub(super) fn no_answer(&self, limit: Duration) -> String {
        format!("{} did not answer within {} s", self.url, limit.as_secs())
    }

    /// Gives up on `work`, which must write no log, once the bucket has had its time.
    pub(super) async fn in_time<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let outcome = tokio::time::timeout(ANSWER_TIMEOUT, work).await;
        outcome.map_err(|_| Error::StorageUnavailable(self.no_answer(ANSWER_TIMEOUT)))
    }
}
