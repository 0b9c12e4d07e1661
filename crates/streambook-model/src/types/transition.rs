//! What a watch of presence is told beside a verdict.

use serde::{Deserialize, Serialize};

use crate::{
    ids::{Actor, UnixMs},
    types::FeedKey,
};

/// Why a feed got a new verdict, or turned `ahead`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Evidence {
    /// How long it had been silent when it was observed, in open time. An absent feed has no age.
    pub age_ms: Option<u64>,
    /// How long it may be silent.
    pub stale_after_ms: u64,
    /// Its last event, if it has one.
    pub last_seen_ms: Option<UnixMs>,
    /// Whether a silence covered it, so that nobody is to be paged.
    pub silenced: bool,
}

/// The feeds that an observer stopped observing, or that are observed again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct ObserverChange {
    /// The actor of their last observation before the gap.
    pub observer: Actor,
    /// The time of the latest of those observations.
    pub last_observed_at: UnixMs,
    /// Whether silences covered all of these feeds, so that nobody is to be paged.
    pub silenced: bool,
    /// The feeds.
    pub feeds: Vec<FeedKey>,
}
