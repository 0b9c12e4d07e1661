//! A cloud's bucket behind calls that block, each with a deadline.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, TryStreamExt};
use object_store::{ObjectStore, ObjectStoreExt, path::Path};
use streambook::{
    BoxError, Error, Result,
    bucket::{Bucket, ListedObject, OBJECT_BYTES_MAX, PAGE_OBJECTS},
    data::Bytes,
    internal::check_limit,
};
use tokio::runtime::{Builder, Handle, Runtime};

use crate::{providers::ANSWER_TIMEOUT, settings::Settings};

/// Beyond the usual timeout, an object's bytes get as much time as they need at this rate.
const BYTES_PER_SECOND_MIN: u64 = 256 * 1024;

pub(crate) struct CloudBucket {
    store: Arc<dyn ObjectStore>,
    prefix: Path,
    settings: Arc<Settings>,
    handle: Handle,
    /// This is taken only by `drop`.
    runtime: Option<Runtime>,
}

impl CloudBucket {
    pub(crate) fn new(
        store: Arc<dyn ObjectStore>,
        prefix: Path,
        settings: Arc<Settings>,
    ) -> Result<Self> {
        let mut builder = Builder::new_multi_thread();
        let runtime =
            builder.worker_threads(1).thread_name("streambook-cloud").enable_all().build();
        let runtime = runtime.map_err(|cause| Error::io_from("start a thread", cause))?;
        Ok(Self {
            store,
            prefix,
            settings,
            handle: runtime.handle().clone(),
            runtime: Some(runtime),
        })
    }

    fn path(&self, name: &str) -> Path {
        self.prefix.parts().chain(Path::from(name).parts()).collect()
    }

    /// Runs a request that moves `bytes`. The caller may be on any thread, even another runtime's.
    fn run<T: Send + 'static>(
        &self,
        bytes: u64,
        request: impl Future<Output = object_store::Result<T>> + Send + 'static,
    ) -> Result<T, BoxError> {
        let timeout = ANSWER_TIMEOUT + Duration::from_secs(bytes / BYTES_PER_SECOND_MIN);
        let (sender, answer) = std::sync::mpsc::channel();
        self.handle.spawn(async move {
            sender.send(tokio::time::timeout(timeout, request).await).is_ok()
        });
        match answer.recv()? {
            Ok(outcome) => outcome.map_err(|cause| self.settings.describe(&cause).into()),
            Err(_elapsed) => {
                Err(format!("it did not answer within {} s", timeout.as_secs()).into())
            }
        }
    }
}

impl Bucket for CloudBucket {
    fn put(&self, name: &str, bytes: Bytes) -> Result<(), BoxError> {
        let (store, path) = (Arc::clone(&self.store), self.path(name));
        self.run(bytes.len() as u64, async move { store.put(&path, bytes.into()).await.map(drop) })
    }

    fn get(&self, name: &str) -> Result<Option<Bytes>, BoxError> {
        let (store, path) = (Arc::clone(&self.store), self.path(name));
        let Some(object) = self.run(0, async move { if_found(store.get(&path).await) })? else {
            return Ok(None);
        };
        check_limit("bytes in an object", object.meta.size as usize, OBJECT_BYTES_MAX as usize)?;
        self.run(object.meta.size, object.bytes()).map(Some)
    }

    fn list(&self, directory: &str, after: &str) -> Result<Vec<ListedObject>, BoxError> {
        let (store, directory) = (Arc::clone(&self.store), self.path(directory));
        let offset = (!after.is_empty()).then(|| directory.clone().join(after));
        self.run(0, async move {
            let objects = match &offset {
                Some(offset) => store.list_with_offset(Some(&directory), offset),
                None => store.list(Some(&directory)),
            };
            let listed = objects.take(PAGE_OBJECTS).map_ok(|object| {
                let name = object.location.as_ref().strip_prefix(directory.as_ref());
                ListedObject::new(name.unwrap_or_default().trim_start_matches('/'), object.size)
            });
            listed.try_collect().await
        })
    }

    fn delete(&self, name: &str) -> Result<(), BoxError> {
        let (store, path) = (Arc::clone(&self.store), self.path(name));
        self.run(0, async move { if_found(store.delete(&path).await).map(drop) })
    }
}

fn if_found<T>(outcome: object_store::Result<T>) -> object_store::Result<Option<T>> {
    match outcome {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        outcome => outcome.map(Some),
    }
}

impl Drop for CloudBucket {
    fn drop(&mut self) {
        // Dropping a runtime would panic on a thread of another runtime.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

/// The client is left out, since it shows its credentials.
impl std::fmt::Debug for CloudBucket {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("CloudBucket").field("prefix", &self.prefix).finish_non_exhaustive()
    }
}
