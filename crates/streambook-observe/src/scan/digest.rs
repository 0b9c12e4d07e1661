//! Recognises a file that is a copy of another, however the two are packed.

use serde::{Deserialize, Serialize};

/// A hash of the feeds and times of some rows, whatever their order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct RowDigest(u64);

impl RowDigest {
    /// Adds rows of one feed. `feed_hash` must be the same in every run, as its id is not.
    pub fn add(&mut self, feed_hash: u32, times: &[u64]) {
        for ms in times {
            let product = (ms ^ (u64::from(feed_hash) << 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            // Without the shift, all times with the same sum would give the same digest.
            self.0 = self.0.wrapping_add(product ^ (product >> 29));
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.0 = self.0.wrapping_add(other.0);
    }
}
