//! Where a test that runs the binary offloads to. Test suites include this file with `#[path]`.

/// Returns a new prefix under the URL in `STREAMBOOK_TEST_BUCKET`, which `scripts/check-s3.sh` sets.
/// Without it, this is a directory beside the test's stores.
pub fn new_bucket() -> String {
    match std::env::var("STREAMBOOK_TEST_BUCKET") {
        Ok(url) => format!("{url}/{:x}", fastrand::u64(..)),
        Err(_) => "bucket".to_owned(),
    }
}
