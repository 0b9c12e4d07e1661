//! How long a feed was up and down.

use serde::{Deserialize, Serialize};

use crate::{ids::UnixMs, types::FeedKey};

/// How one feed spent a window of time. The four durations add up to the window.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Uptime {
    /// The feed.
    #[serde(flatten)]
    pub key: FeedKey,
    /// The open time for which an observation says that it was present.
    pub up_ms: u64,
    /// The open time for which an observation says that it was stale or absent.
    pub down_ms: u64,
    /// The open time for which no observation vouches, and any part of the window in the future.
    pub unobserved_ms: u64,
    /// The time for which its calendar was closed.
    pub closed_ms: u64,
    /// `up_ms / (up_ms + down_ms)`, unless both are 0.
    pub uptime: Option<f64>,
    /// The times that `down_ms` counts, oldest first. Closed or unobserved time ends an outage.
    pub outages: Vec<Outage>,
    /// How many earlier outages are not listed, because only the latest 10,000 are.
    pub outages_omitted: u64,
}

/// A time during which a feed was down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Outage {
    /// Its start.
    pub from: UnixMs,
    /// Its end, which it does not include.
    pub to: UnixMs,
}
