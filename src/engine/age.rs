//! The age of an entry, which its commit time does not tell after a wrong clock.

use streambook_log::Record;
use streambook_model::{Result, UnixMs};

use super::Published;

impl Published {
    /// How long before `now` an entry was logged, at least.
    pub(crate) fn age_ms(&self, record: &Record, now: UnixMs) -> Result<u64> {
        // The header usually tells, and decoding a large entry is slow.
        let header = record.header()?;
        if !header.committed_at.is_ahead_of(now) {
            return Ok(now.since(header.committed_at));
        }
        self.view(&header.tenant, |view| view.age_ms(&record.entry()?, now))
    }
}
