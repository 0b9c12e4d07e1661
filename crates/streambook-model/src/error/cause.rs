//! The error beneath an [`Error::Io`](super::Error::Io).

use std::{error::Error, fmt, ops::Deref, panic::AssertUnwindSafe, sync::Arc};

use crate::applier::BoxError;

/// An error of the operating system or of a storage, which clones share.
///
/// Any two are equal, since the error that holds one has its text too.
pub struct Cause(AssertUnwindSafe<Arc<dyn Error + Send + Sync>>);

impl Cause {
    pub(crate) fn new(error: BoxError) -> Self {
        Self(AssertUnwindSafe(error.into()))
    }
}

impl Deref for Cause {
    type Target = dyn Error + Send + Sync;

    fn deref(&self) -> &Self::Target {
        &*self.0.0
    }
}

impl Clone for Cause {
    fn clone(&self) -> Self {
        Self(AssertUnwindSafe(Arc::clone(&self.0)))
    }
}

impl PartialEq for Cause {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Cause {}

/// The output is opaque, because another crate's error may quote a secret.
impl fmt::Debug for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Cause(..)")
    }
}
