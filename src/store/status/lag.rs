//! Measures how far a follower of the log is behind, and finds what holds it up.

use serde::{Deserialize, Serialize};
use streambook_model::{Diagnostic, Error, Follower, LogIndex, Result, TenantName, UnixMs};

use crate::state::image::Image;

/// How far a follower is behind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Lag {
    /// The last entry that it has done.
    pub applied: LogIndex,
    /// The entries from the first that it has yet to do, through the head.
    #[serde(rename = "lag")]
    pub entries: u64,
    /// How long ago the first of them was committed, or 0 if that entry is damaged. If it is trimmed,
    /// this is a lower bound.
    #[serde(rename = "lag_ms")]
    pub age_ms: u64,
}

impl Lag {
    /// Measures the lag of a follower whose next entry to handle is `first_pending`.
    pub(super) fn measure(
        image: &Image,
        applied: LogIndex,
        first_pending: LogIndex,
        head: LogIndex,
        now: UnixMs,
    ) -> Result<Self> {
        if first_pending > head {
            return Ok(Self { applied, entries: 0, age_ms: 0 });
        }
        // A status never waits for the bucket, so a trimmed entry counts as old as the next stored one.
        let dated = first_pending.max(image.log().trimmed().index.next());
        let age_ms = match image.log().record(dated) {
            Err(_) if dated > image.log().head().index => now.since(image.committed_at()),
            // A status must not fail on damage, because it shows which followers have stopped
            // there.
            Err(Error::Damaged { .. }) => 0,
            record => image.age_ms(&record?, now)?,
        };
        Ok(Self { applied, entries: head.since(first_pending) + 1, age_ms })
    }
}

/// Returns a follower's last diagnostic, unless the follower has passed that entry or may skip it.
pub(super) fn unresolved_diagnostic(
    image: &Image,
    tenant: &TenantName,
    follower: &Follower,
    applied: LogIndex,
) -> Result<Option<Diagnostic>> {
    image.view(tenant, |view| match view.last_diagnostic(follower)? {
        Some(last) if last.index > applied && !view.is_quarantined(follower, last.index)? => {
            Ok(Some(last))
        }
        _ => Ok(None),
    })
}
