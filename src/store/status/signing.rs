//! How far signing has got.

use serde::{Deserialize, Serialize};
use streambook_model::{LogIndex, Result};
use streambook_proof::VerifierKey;

use super::lag::Lag;
use crate::{state::image::Image, store::Store};

/// The newest signed head that a store has, and who signs the next.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct SigningStatus {
    /// The key of this process's signer, if it has one.
    #[cfg_attr(feature = "utoipa", schema(value_type = Option<String>))]
    pub verifier_key: Option<VerifierKey>,
    /// The last entry of that head.
    pub through: LogIndex,
    /// How many entries no signed head covers.
    #[serde(default)]
    pub lag: u64,
    /// How long ago the first of them was committed.
    #[serde(default)]
    pub lag_ms: u64,
    /// Why the last attempt of this process failed, or why the head is unreadable.
    pub error: Option<String>,
}

impl SigningStatus {
    /// Returns `None` for a store that has neither a signer nor a signed head.
    pub(super) fn of(store: &Store, image: &Image) -> Result<Option<Self>> {
        let options = &store.engine().options;
        let signer = options.signer.as_ref().filter(|_| !options.is_read_only());
        let kept = image.files.directory.signed_head();
        if store.is_past() || (signer.is_none() && kept == Ok(None)) {
            return Ok(None);
        }
        let size = kept.iter().flatten().map(|it| it.unverified().size).next();
        let through = size.unwrap_or_default();
        let lag = Lag::measure(image, through, through.next(), image.head().index, store.now())?;
        Ok(Some(Self {
            verifier_key: signer.map(|it| it.verifier_key().clone()),
            through,
            lag: lag.entries,
            lag_ms: lag.age_ms,
            error: store.handle.signing.error().or(kept.err()).map(|it| it.to_string()),
        }))
    }
}
