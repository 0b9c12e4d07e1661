//! `data` and `serve --data`: where a store keeps its partition logs.

use std::{path::Path, time::Duration};

use clap::{Args, Subcommand};
use serde_json::json;
use streambook::{OpenMode, Options, Store, bucket::BucketUrl, internal::require_outside};
use streambook_text::parse_duration;

use crate::{
    context::Context,
    failure::{Failure, Outcome, Result},
    location::Location,
};

#[derive(Debug, Subcommand)]
pub enum Data {
    /// Give up partition logs that are lost, and start every partition again at offset 0
    ///
    /// It works only if data/, or the URL of --data, is missing or empty, and logs a fork of history.
    Reset {
        /// For a store whose bucket is lost: the empty URL that takes its place
        #[arg(long, value_name = "URL")]
        data: Option<Location>,
    },
    /// Copy the partition logs from data/ to a bucket, for `serve --data URL`
    ///
    /// It works only on a store that has just been restored, and on a URL that is empty.
    Move {
        /// Such as s3://BUCKET/PREFIX
        #[arg(value_name = "URL")]
        to: Location,
    },
}

impl Data {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        context.globals.viewpoint.refuse_any()?;
        let dir = context.dir()?;
        let options = |data| {
            DataFlags { data, data_flush_interval: None }
                .apply(dir, context.options(OpenMode::Open)?)
        };
        let (store, text) = match self {
            Self::Reset { data } => (
                Store::reset_data(dir, options(data)?)?,
                "Every partition starts again at offset 0. History forked, so consumers are held.",
            ),
            Self::Move { to } => (
                Store::move_data(dir, options(Some(to))?)?,
                "The partition logs are moved. Serve the store with --data, and then delete its data/.",
            ),
        };
        let head = store.head()?;
        store.close()?;
        context.out.report(&json!({"head": head}), text)
    }
}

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
