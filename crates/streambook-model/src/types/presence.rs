//! What a stream should produce, what it did produce, and the verdict between the two.

use std::{fmt, time::Duration};

use derive_setters::Setters;
use serde::{Deserialize, Serialize};

use super::keyword_enum;
use crate::{
    check::{check_name, whole_ms},
    error::Result,
    ids::{BindingId, UnixMs},
    limits::CLOCK_SKEW_MAX,
    types::StreamIdentifier,
};

/// How long a stream may be silent unless its declaration says otherwise.
pub const STALE_AFTER_MS_DEFAULT: u64 = 60_000;
/// How long an observation stays trustworthy unless a query says otherwise.
pub const OBSERVATION_STALE_AFTER_DEFAULT: Duration = Duration::from_mins(15);

/// Identifies a feed: the subject of one declaration and one observation. Compared exactly.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct FeedKey {
    /// The venue, such as `binance`.
    pub exchange: String,
    /// The market type, such as `spot` or `perp`.
    pub market_type: String,
    /// The instrument, such as `BTCUSDT`.
    pub symbol: String,
    /// The kind of data, such as `trades` or `book`.
    pub datatype: String,
}

impl FeedKey {
    /// Identifies a feed.
    pub fn new(
        exchange: impl Into<String>,
        market_type: impl Into<String>,
        symbol: impl Into<String>,
        datatype: impl Into<String>,
    ) -> Self {
        Self {
            exchange: exchange.into(),
            market_type: market_type.into(),
            symbol: symbol.into(),
            datatype: datatype.into(),
        }
    }

    /// The four fields, in key order.
    pub fn fields(&self) -> [&str; 4] {
        [&self.exchange, &self.market_type, &self.symbol, &self.datatype]
    }

    /// Checks the four fields.
    ///
    /// # Errors
    /// One is empty or too long.
    pub fn validate(&self) -> Result<()> {
        let names = ["exchange", "market_type", "symbol", "datatype"];
        names.into_iter().zip(self.fields()).try_for_each(|(name, value)| check_name(name, value))
    }
}

impl fmt::Display for FeedKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.fields().join("/"))
    }
}

keyword_enum! {
    /// How a feed produces rows.
    #[derive(Default)]
    pub enum FeedKind {
        /// One row at each step of a grid, such as candles.
        State,
        /// A row whenever something happens, such as trades.
        #[default]
        Event,
    }
}

keyword_enum! {
    /// The verdict on a declared feed, from best to worst.
    pub enum Presence {
        /// Its last event was recent when it was observed.
        Present,
        /// It had gone quiet when it was observed.
        Stale,
        /// It was never observed, or has no rows.
        Absent,
    }
}

/// Says what a feed should produce. It replaces the whole of an earlier declaration.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Setters)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[setters(prefix = "with_", strip_option)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Declaration {
    /// The feed.
    #[serde(flatten)]
    #[setters(skip)]
    pub key: FeedKey,
    /// How it produces rows.
    #[serde(default)]
    pub kind: FeedKind,
    /// The grid step of a state feed; 0 for events.
    #[serde(default)]
    pub expected_cadence_ms: u32,
    /// Only active feeds are reconciled.
    #[setters(rename = "with_active")]
    #[serde(default = "is_active_default")]
    pub is_active: bool,
    /// The deployment that owns it.
    pub binding_id: Option<BindingId>,
    /// Whether its producer released it.
    #[serde(default)]
    pub deleted: bool,
    /// When this was stated. Of two rows for one feed, the one with the later plausible time wins,
    /// and on a tie the one written last. It defaults to the store's time.
    pub updated_at: Option<UnixMs>,
    /// How long it may be silent before it is stale.
    #[serde(default = "stale_after_ms_default")]
    pub stale_after_ms: u64,
    /// A catalog stream whose partitions are observed automatically.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stream: Option<StreamIdentifier>,
}

fn is_active_default() -> bool {
    true
}

fn stale_after_ms_default() -> u64 {
    STALE_AFTER_MS_DEFAULT
}

impl Declaration {
    /// An active event feed, stale after [`STALE_AFTER_MS_DEFAULT`].
    pub fn new(key: FeedKey) -> Self {
        Self {
            key,
            kind: FeedKind::Event,
            expected_cadence_ms: 0,
            is_active: true,
            binding_id: None,
            deleted: false,
            updated_at: None,
            stale_after_ms: STALE_AFTER_MS_DEFAULT,
            stream: None,
        }
    }

    /// The verdict given this observation, or `None` if the feed is inactive or released.
    pub fn presence(&self, observation: Option<&Observation>) -> Option<Presence> {
        (self.is_active && !self.deleted).then(|| match observation.and_then(Observation::age_ms) {
            None => Presence::Absent,
            Some(age_ms) if age_ms > self.stale_after_ms => Presence::Stale,
            Some(_) => Presence::Present,
        })
    }
}

/// A snapshot of what has landed for a feed. It replaces an earlier one, and is never added to it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Setters)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[setters(prefix = "with_", strip_option)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Observation {
    /// The feed.
    #[serde(flatten)]
    #[setters(skip)]
    pub key: FeedKey,
    /// The earliest event time.
    pub first_seen_ms: UnixMs,
    /// The latest event time.
    pub last_seen_ms: UnixMs,
    /// The rows present.
    pub row_count: u64,
    /// The median gap between rows in time order, zeros included, rounded down.
    #[serde(default)]
    pub measured_cadence_ms: u32,
    /// When this was stated. Of two rows for one feed, the one with the later plausible time wins,
    /// and on a tie the one written last. It defaults to the store's time.
    pub observed_at: Option<UnixMs>,
}

impl Observation {
    /// An observation of no rows.
    pub fn new(key: FeedKey) -> Self {
        Self {
            key,
            first_seen_ms: UnixMs::default(),
            last_seen_ms: UnixMs::default(),
            row_count: 0,
            measured_cadence_ms: 0,
            observed_at: None,
        }
    }

    /// How old the last event was when this was observed. Without rows there is no age.
    pub fn age_ms(&self) -> Option<u64> {
        self.observed_at.filter(|_| self.row_count > 0).map(|at| at.since(self.last_seen_ms))
    }

    /// Whether this, or its last event, is implausibly far in the future. Each may lead `now` by
    /// [`CLOCK_SKEW_MAX`], and the last event by the feed's `stale_after_ms` if that is more.
    pub fn is_ahead_of(&self, now: UnixMs, stale_after_ms: u64) -> bool {
        now < self.ahead_until(stale_after_ms)
    }

    fn ahead_until(&self, stale_after_ms: u64) -> UnixMs {
        let skew_ms = whole_ms(CLOCK_SKEW_MAX);
        let observed = self.observed_at.unwrap_or_default().get().saturating_sub(skew_ms);
        let last_seen = if self.row_count > 0 { self.last_seen_ms.get() } else { 0 };
        UnixMs::new(observed.max(last_seen.saturating_sub(stale_after_ms.max(skew_ms))))
    }
}

/// All that is known of one feed, whether or not it is in the presence view.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Feed {
    /// Its latest declaration, which may be inactive or released.
    pub declaration: Option<Declaration>,
    /// Its latest observation.
    pub observation: Option<Observation>,
}

impl Feed {
    /// The verdict, or `None` without an active, unreleased declaration.
    pub fn presence(&self) -> Option<Presence> {
        self.declaration.as_ref()?.presence(self.observation.as_ref())
    }

    /// The time until which its presence row says `ahead`, if it has such a row and an observation.
    pub(crate) fn ahead_until(&self) -> Option<UnixMs> {
        let declaration = self.declaration.as_ref().filter(|_| self.presence().is_some())?;
        Some(self.observation.as_ref()?.ahead_until(declaration.stale_after_ms))
    }
}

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
}

impl PresenceRow {
    /// Whether a check should pass: the feed is present, and its observation is fresh and plausible.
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
    /// How old the last event was when the feed was observed.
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
        });
        let FlatRow { declaration, presence, observation_age_ms, observation_stale, ahead, .. } =
            row;
        Self { declaration, observation, presence, observation_age_ms, observation_stale, ahead }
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
