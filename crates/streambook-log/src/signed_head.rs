//! Signed heads in files and in buckets.

use std::path::Path;

use streambook_model::{Error, Place, Result};
use streambook_proof::SignedHead;

use crate::{files::read_if_present, offload::OffloadedLog};

const OBJECT: &str = "signed-head";

/// Reads a signed head that Streambook wrote, or returns `None` if there is no such file.
///
/// # Errors
/// The file is damaged or unreadable.
pub fn read_signed_head(path: &Path) -> Result<Option<SignedHead>> {
    read_if_present(path)?.map(|bytes| parse(&bytes, path)).transpose()
}

fn parse(bytes: &[u8], path: &Path) -> Result<SignedHead> {
    let parsed = String::from_utf8_lossy(bytes).parse();
    parsed.map_err(|cause| Error::damaged(Place::File(path.to_owned()), cause))
}

/// Returns whether to write `new` over `kept`. A reader would take a smaller head for a rollback.
pub(crate) fn replaces(new: &SignedHead, kept: &SignedHead) -> bool {
    let (new_head, kept_head) = (new.unverified(), kept.unverified());
    new != kept && (new_head.origin != kept_head.origin || new_head.size >= kept_head.size)
}

impl OffloadedLog {
    /// Reads the newest signed head of this fork, if it has any.
    ///
    /// # Errors
    /// It is damaged, or the bucket is unreadable.
    pub fn signed_head(&self) -> Result<Option<SignedHead>> {
        let objects = self.bucket()?.within(self.fork());
        objects.get(OBJECT)?.map(|bytes| parse(&bytes, objects.path(OBJECT).as_ref())).transpose()
    }

    /// Writes `new`, unless the fork has a later head.
    ///
    /// # Errors
    /// The bucket failed.
    pub fn keep_signed_head(&self, new: &SignedHead) -> Result<()> {
        match self.signed_head() {
            Ok(Some(kept)) if !replaces(new, &kept) => Ok(()),
            Ok(_) | Err(Error::Damaged { .. }) => {
                self.bucket()?.within(self.fork()).put(OBJECT, new.to_string())
            }
            Err(fault) => Err(fault),
        }
    }
}
