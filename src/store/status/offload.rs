//! How far offloading has got.

use serde::{Deserialize, Serialize};
use streambook_model::{LogIndex, Result};

use super::lag::Lag;
use crate::{state::image::Image, store::Store};

/// Where a store's history goes, and how much of it has yet to get there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct OffloadStatus {
    /// The bucket.
    pub url: String,
    /// Whether this process offloads continuously.
    pub running: bool,
    /// The last entry that the bucket is known to have.
    pub through: LogIndex,
    /// The entries through this one are only in a bucket.
    pub trimmed: LogIndex,
    /// How many entries the bucket lacks.
    pub lag: u64,
    /// How long ago the first of them was committed.
    pub lag_ms: u64,
    /// Why the last attempt of this process failed, if it did.
    pub error: Option<String>,
}

impl OffloadStatus {
    /// Returns `None` for a store that neither offloads nor ever has. It does not ask the bucket.
    pub(super) fn of(store: &Store, image: &Image) -> Result<Option<Self>> {
        let options = &store.engine().options;
        let running = options.offload.as_ref().filter(|_| !options.is_read_only());
        let state = image.log().offload_state().filter(|_| !store.is_past());
        let Some(url) = running.map(|it| &it.url).or(state.as_ref().map(|it| &it.url)) else {
            return Ok(None);
        };
        let through = state.as_ref().filter(|it| it.url == *url).map(|it| it.through.index);
        let through = through.unwrap_or_default();
        let lag = Lag::measure(image, through, through.next(), image.head().index, store.now())?;
        Ok(Some(Self {
            url: url.to_string(),
            running: running.is_some(),
            through,
            trimmed: image.log().trimmed().index,
            lag: lag.entries,
            lag_ms: lag.age_ms,
            error: store.handle.offloader.error().map(|it| it.to_string()),
        }))
    }
}
