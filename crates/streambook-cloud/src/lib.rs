//! Lets a Streambook store offload its history to S3, Google Cloud Storage or Azure Blob Storage, and
//! keep its partition logs there in a [`BucketLogStorage`].
//!
//! ```no_run
//! use streambook::{Offload, Options, Store};
//! use streambook_cloud::Cloud;
//!
//! let offload = Offload::to("s3://backups/catalog".parse()?).with_keep_local_bytes(256 << 20);
//! let options = Options::default().with_connector(Cloud::from_env()).with_offload(offload);
//! let store = Store::open_with("store", options)?;
//! # Ok::<(), streambook::Error>(())
//! ```
//!
//! Each bucket has a small runtime of its own, so the caller needs none. If the process has no default
//! cryptography provider for rustls, `ring` becomes that.

mod bucket;
mod logs;
mod providers;
mod settings;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
};

use object_store::ClientOptions;
use streambook::{
    Result,
    bucket::{Bucket, BucketUrl, Connector},
};

pub use self::logs::{BucketLogOptions, BucketLogStorage};
use self::{bucket::CloudBucket, settings::Settings};

/// What Streambook's benchmarks need from this crate, beyond its public API.
///
/// **Unstable.** Any release may change or remove anything here.
pub mod internal {
    pub use crate::logs::open_bare;
}

/// A [`Connector`] for `s3://`, `gs://` and `az://` URLs.
///
/// Its settings are those of the `object_store` crate, such as `AWS_ACCESS_KEY_ID`, `AWS_ENDPOINT` or
/// `GOOGLE_SERVICE_ACCOUNT`. Without credentials among them it refuses to connect, and does not ask
/// the cloud's metadata service, unless `STREAMBOOK_CLOUD_CREDENTIALS` is `instance`.
#[derive(Debug)]
pub struct Cloud {
    settings: Arc<Settings>,
    /// A store asks for its bucket several times, and each would otherwise get its own connections.
    connected: Mutex<HashMap<String, Arc<CloudBucket>>>,
}

impl Cloud {
    /// Takes the settings from the environment, as it is now.
    pub fn from_env() -> Self {
        let variables = std::env::vars_os();
        Self::new(
            variables
                .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok())),
        )
    }

    /// Takes only these settings, which have the names of the environment's variables.
    pub fn new(settings: impl IntoIterator<Item = (impl AsRef<str>, impl Into<String>)>) -> Self {
        Self { settings: Arc::new(Settings::new(settings)), connected: Mutex::default() }
    }
}

impl Connector for Cloud {
    fn connect(&self, url: &BucketUrl) -> Result<Arc<dyn Bucket>> {
        let mut connected = self.connected.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(bucket) = connected.get(url.as_str()) {
            return Ok(Arc::clone(bucket) as _);
        }
        let client = ClientOptions::new().with_timeout_disabled();
        let (store, prefix) = providers::open(url, &self.settings, client)?;
        let bucket = Arc::new(CloudBucket::new(store, prefix, Arc::clone(&self.settings))?);
        connected.insert(url.as_str().to_owned(), Arc::clone(&bucket));
        Ok(bucket)
    }
}
