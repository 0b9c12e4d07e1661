//! The rows of the presence view, and their counts.

use serde::{Deserialize, Serialize};

use crate::{
    ids::{Actor, UnixMs},
    types::{Declaration, Observation, OpenTime, Presence},
};

/// One row of the presence view: an active declaration, joined with its observation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "FlatRow", into = "FlatRow")]
#[non_exhaustive]
pub struct PresenceRow {
    /// What the feed should produce.
    pub declaration: Declaration,
    /// What it did produce, if anyone has looked.
    pub observation: Option<Observation>,
    /// The verdict.
    pub presence: Presence,
    /// How long before the query the observation was made.
    pub observation_age_ms: Option<u64>,
    /// Whether the observer itself has gone quiet, so that the verdict is frozen.
    pub observation_stale: bool,
    /// Whether the observation [is ahead of the clock](Observation::is_ahead_of), so that the verdict
    /// proves nothing.
    pub ahead: bool,
    /// Whether its calendar was open when it was observed, or is now if it never was. A feed without
    /// a calendar is always open.
    pub open: bool,
    /// Whether a silence covers it now.
    pub silenced: bool,
    /// The actor that recorded the observation.
    pub observer: Option<Actor>,
}

impl PresenceRow {
    /// Whether a check should fail: the feed is not healthy, and no silence covers it.
    pub fn needs_attention(&self) -> bool {
        !self.is_healthy() && !self.silenced
    }

    /// Whether the feed is present, and its observation is fresh and plausible.
    pub fn is_healthy(&self) -> bool {
        self.presence == Presence::Present && !self.observation_stale && !self.ahead
    }
}

/// One row of the presence view, whose observed fields are null when there is no observation.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
struct FlatRow {
    #[serde(flatten)]
    declaration: Declaration,
    first_seen_ms: Option<UnixMs>,
    last_seen_ms: Option<UnixMs>,
    row_count: Option<u64>,
    measured_cadence_ms: Option<u32>,
    observed_at: Option<UnixMs>,
    /// How old the last event was when the feed was observed. With a calendar, only open time counts.
    age_ms: Option<u64>,
    presence: Presence,
    /// How long before the query the observation was made.
    observation_age_ms: Option<u64>,
    /// Whether the observer itself has gone quiet, so that the verdict is frozen.
    observation_stale: bool,
    /// Whether the last event or the observation is implausibly far in the future, so that the
    /// verdict proves nothing.
    #[serde(default)]
    ahead: bool,
    /// Whether its calendar was open when it was observed, or is now if it never was.
    #[serde(default = "open_default")]
    open: bool,
    /// Whether a silence covers it now.
    #[serde(default)]
    silenced: bool,
    /// The actor that recorded the observation.
    observer: Option<Actor>,
}

fn open_default() -> bool {
    true
}

impl From<PresenceRow> for FlatRow {
    fn from(row: PresenceRow) -> Self {
        let observed = row.observation.as_ref();
        Self {
            declaration: row.declaration,
            first_seen_ms: observed.map(|it| it.first_seen_ms),
            last_seen_ms: observed.map(|it| it.last_seen_ms),
            row_count: observed.map(|it| it.row_count),
            measured_cadence_ms: observed.map(|it| it.measured_cadence_ms),
            observed_at: observed.and_then(|it| it.observed_at),
            age_ms: observed.and_then(Observation::age_ms),
            presence: row.presence,
            observation_age_ms: row.observation_age_ms,
            observation_stale: row.observation_stale,
            ahead: row.ahead,
            open: row.open,
            silenced: row.silenced,
            observer: row.observer,
        }
    }
}

impl From<FlatRow> for PresenceRow {
    fn from(row: FlatRow) -> Self {
        let observation = row.row_count.map(|row_count| Observation {
            key: row.declaration.key.clone(),
            first_seen_ms: row.first_seen_ms.unwrap_or_default(),
            last_seen_ms: row.last_seen_ms.unwrap_or_default(),
            row_count,
            measured_cadence_ms: row.measured_cadence_ms.unwrap_or_default(),
            observed_at: row.observed_at,
            open_time: (row.declaration.calendar.as_ref())
                .map(|_| OpenTime { age_ms: row.age_ms.unwrap_or_default(), open: row.open }),
        });
        Self {
            declaration: row.declaration,
            observation,
            presence: row.presence,
            observation_age_ms: row.observation_age_ms,
            observation_stale: row.observation_stale,
            ahead: row.ahead,
            open: row.open,
            silenced: row.silenced,
            observer: row.observer,
        }
    }
}

#[cfg(feature = "utoipa")]
impl utoipa::PartialSchema for PresenceRow {
    fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
        FlatRow::schema()
    }
}

#[cfg(feature = "utoipa")]
impl utoipa::ToSchema for PresenceRow {
    fn schemas(schemas: &mut Vec<(String, utoipa::openapi::RefOr<utoipa::openapi::Schema>)>) {
        FlatRow::schemas(schemas);
    }
}

/// How many feeds of a tenant have each verdict.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct PresenceCounts {
    /// Feeds that are present.
    pub present: u64,
    /// Feeds that are stale.
    pub stale: u64,
    /// Feeds that are absent.
    pub absent: u64,
    /// Feeds that were observed but never declared.
    pub undeclared: u64,
    /// Feeds whose row says `ahead`. Each is also counted under its verdict.
    #[serde(default)]
    pub ahead: u64,
}
