//! Planned maintenance.

use serde::{Deserialize, Serialize};

use crate::{
    ids::{SilenceId, UnixMs},
    secrets::redact_text,
    types::{FeedFilter, FeedKey},
};

/// A time during which nobody is to be paged for some feeds. It changes no verdict.
#[derive(Clone, derive_more::Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Silence {
    /// Its number in the tenant.
    pub id: SilenceId,
    /// The feeds that it covers, including any that are declared later.
    #[serde(flatten)]
    pub feeds: FeedFilter,
    /// Its start.
    pub from: UnixMs,
    /// Its end, which it does not include.
    pub until: UnixMs,
    /// Why it was added.
    #[debug("{:?}", redact_text(reason))]
    pub reason: String,
}

impl Silence {
    /// Whether it covers this feed at the time `now`.
    pub fn covers(&self, key: &FeedKey, now: UnixMs) -> bool {
        (self.from..self.until).contains(&now) && self.feeds.matches(key)
    }
}

/// The end of a silence, with the feeds for which a page is now due.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct SilenceEnd {
    /// The silence.
    pub silence: Silence,
    /// How many of its feeds are stale, absent, ahead or without an observer, and in no other silence.
    pub unhealthy_count: u64,
    /// The first hundred of those.
    pub unhealthy: Vec<FeedKey>,
}
