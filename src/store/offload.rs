//! Offloading on request, and how far long-running work has got.

use streambook_model::{Progress, Result};

use super::Store;
use crate::{offload::Offloaded, options::Offload};

impl Store {
    /// Uploads the entries and snapshots that the bucket lacks, and trims `log/` if `settings` ask for
    /// that. [`Options::with_offload`](crate::Options::with_offload) does so continuously.
    ///
    /// A member that does not lead uploads nothing, and only trims. After any failure it can be repeated.
    ///
    /// # Errors
    /// `io` if the bucket cannot be reached, `invalid_argument` if it holds another history, `damaged`
    /// if it has lost entries that are trimmed, or `upgrade_required` for a trim before format 2.
    pub fn offload(&self, settings: &Offload) -> Result<Offloaded> {
        self.handle.offloader.offload_once(settings)
    }

    /// The verifications, replays, rebuilds and copies that are running on this store, oldest first.
    pub fn progress(&self) -> Vec<Progress> {
        self.engine().options.progress.running()
    }
}
