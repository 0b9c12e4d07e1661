//! An argument that names history: a path, or the URL of a bucket.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use bytesize::ByteSize;
use streambook::{Error, Offload, audit::Audit, bucket::BucketUrl};

use crate::failure::{Failure, Result};

const SCHEMES: [&str; 4] = ["file:", "s3:", "gs:", "az:"];

/// Clap does not parse a URL, since its error would repeat a password in it.
#[derive(Clone, Debug)]
pub struct Location(PathBuf);

impl From<OsString> for Location {
    fn from(text: OsString) -> Self {
        Self(text.into())
    }
}

impl Location {
    /// Returns the path, unless this is a URL or a directory that a store offloads to.
    pub fn as_path(&self) -> Option<&Path> {
        (self.as_url().is_none() && !self.0.join("forks").is_dir()).then_some(&self.0)
    }

    /// Returns the URL that this is, or that of its directory.
    pub fn to_bucket(&self) -> Result<BucketUrl> {
        let url = self.as_url().map_or_else(|| BucketUrl::of_directory(&self.0), str::parse);
        url.map_err(Failure::input)
    }

    /// Returns the settings for offloading here.
    pub fn to_offload(&self, keep_local: Option<ByteSize>) -> Result<Offload> {
        let mut offload = Offload::to(self.to_bucket()?);
        offload.keep_local_bytes = keep_local.map(|it| it.as_u64());
        Ok(offload)
    }

    /// Returns whether this is written as a URL, and not as a path.
    pub fn is_url(&self) -> bool {
        self.as_url().is_some()
    }

    fn as_url(&self) -> Option<&str> {
        // A URL that lacks a slash must not pass for a directory on this machine.
        let has_scheme = |text: &str| SCHEMES.iter().any(|scheme| text.starts_with(scheme));
        self.0.to_str().filter(|it| it.contains("://") || has_scheme(it))
    }
}

/// Returns the log in one bucket, or in a series of archives.
pub fn history_in(locations: &[Location]) -> Result<Audit> {
    match (locations.iter().map(Location::as_path).collect::<Option<Vec<_>>>(), locations) {
        (Some(paths), _) => Ok(Audit::of_archives(paths)),
        (None, [bucket]) => Ok(Audit::of_bucket(bucket.to_bucket()?)),
        (None, _) => Err(Failure::usage("give one URL, or archives, but not both")),
    }
}

/// Describes a failure to open `locations`. A file that cannot be read is the caller's mistake, but a
/// bucket may only be away.
pub fn open_failure(locations: &[Location], error: Error) -> Failure {
    let has_bucket = locations.iter().any(|it| it.as_path().is_none());
    match error {
        Error::InvalidArgument(_) => Failure::input(error),
        Error::Io { .. } if !has_bucket => Failure::input(error),
        _ => error.into(),
    }
}
