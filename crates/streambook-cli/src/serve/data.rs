//! `serve --data`: partition logs in a bucket.

use std::{path::Path, time::Duration};

use clap::Args;
use streambook::{Options, bucket::BucketUrl, internal::require_outside};
use streambook_text::parse_duration;

use crate::{
    failure::{Failure, Result},
    location::Location,
};

#[derive(Debug, Args)]
pub struct DataFlags {
    /// Keep the partition logs at this URL, such as s3://BUCKET/PREFIX. Give every member the same
    #[arg(long, value_name = "URL")]
    data: Option<Location>,
    /// The least time between two PUTs of appends [default: 100ms]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, requires = "data")]
    data_flush_interval: Option<Duration>,
}

impl DataFlags {
    /// Adds the log storage, if the flags ask for one.
    pub fn apply(&self, dir: &Path, options: Options) -> Result<Options> {
        let Some(location) = &self.data else { return Ok(options) };
        let url = location.to_bucket()?;
        if let Some(directory) = url.directory() {
            require_outside(dir, &directory).map_err(Failure::input)?;
        }
        self.with_bucket(options, &url)
    }

    #[cfg(feature = "cloud")]
    fn with_bucket(&self, options: Options, url: &BucketUrl) -> Result<Options> {
        use streambook_cloud::{BucketLogOptions, BucketLogStorage, Cloud};

        let mut settings = BucketLogOptions::default();
        settings.flush_interval = self.data_flush_interval.unwrap_or(settings.flush_interval);
        let storage = BucketLogStorage::new(&Cloud::from_env(), url, settings)?;
        Ok(options.with_log_storage(std::sync::Arc::new(storage)))
    }

    #[cfg(not(feature = "cloud"))]
    fn with_bucket(&self, _: Options, _: &BucketUrl) -> Result<Options> {
        Err(Failure::usage("--data needs a streambook that was built with the feature `cloud`"))
    }
}
