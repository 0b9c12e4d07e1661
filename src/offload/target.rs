//! Whether a store may offload to a URL.

use std::path::Path;

use streambook_log::{
    bucket::BucketUrl,
    offload::{ForkName, OffloadedLog},
    require_outside,
};
use streambook_model::{Error, Position, Result, StoreId, internal::PositionInternals};

use crate::options::Options;

/// Refuses, when a store opens, a URL that could never work or that holds another store's history.
/// `known` is the URL that the store has offloaded to before. That one is not contacted.
pub(crate) fn check_at_open(
    root: &Path,
    store_id: StoreId,
    known: Option<&BucketUrl>,
    options: &Options,
) -> Result<()> {
    let Some(settings) = options.offload.as_ref().filter(|_| !options.is_read_only()) else {
        return Ok(());
    };
    require_elsewhere(root, &settings.url)?;
    let first = ForkName(Position::genesis(store_id));
    let log = OffloadedLog::new(&options.buckets, &settings.url, first);
    log.bucket()?;
    if known == Some(&settings.url) {
        return Ok(());
    }
    match log.is_recorded_for(store_id) {
        Err(refusal @ Error::InvalidArgument(_)) => Err(refusal),
        // The uploader checks again, and reports a bucket that it cannot reach.
        _ => Ok(()),
    }
}

/// A bucket inside the store would be lost with it.
pub(super) fn require_elsewhere(root: &Path, url: &BucketUrl) -> Result<()> {
    url.directory().map_or(Ok(()), |directory| require_outside(root, &directory))
}
