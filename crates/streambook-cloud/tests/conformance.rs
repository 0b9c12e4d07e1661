//! Runs the conformance suite on the partition logs in a bucket.

use std::{env, time::Duration};

use streambook::{
    BoxError,
    bucket::BucketUrl,
    data::conformance::{check, check_restart, check_shared},
};
use streambook_cloud::{BucketLogOptions, BucketLogStorage, Cloud};

/// It runs under the URL in `STREAMBOOK_TEST_BUCKET`, or else in a temporary directory.
#[test]
fn the_bucket_storage_conforms() -> Result<(), BoxError> {
    let dir = tempfile::Builder::new().prefix("conformance-").rand_bytes(16).tempdir()?;
    let url: BucketUrl = match env::var("STREAMBOOK_TEST_BUCKET") {
        // The directory's random name keeps runs apart in the bucket too.
        Ok(url) => format!("{url}/{}", dir.path().file_name().unwrap_or_default().display()),
        Err(_) => format!("file://{}", dir.path().display()),
    }
    .parse()?;
    let cloud = Cloud::from_env();
    let options = BucketLogOptions::default().with_flush_interval(Duration::from_millis(1));
    let open = || BucketLogStorage::new(&cloud, &url, options);
    check_shared(open)?;
    check_restart(open)?;
    // This comes last, so that no take-over has to load all that it writes.
    Ok(check(&open()?)?)
}
