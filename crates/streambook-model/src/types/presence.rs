//! What a stream should produce, what it did produce, and the verdict between the two.

use std::time::Duration;

use derive_setters::Setters;
use serde::{Deserialize, Serialize};

use super::keyword_enum;
use crate::{
    check::whole_ms,
    ids::{Actor, BindingId, CalendarName, UnixMs},
    limits::CLOCK_SKEW_MAX,
    types::{FeedKey, OpenTime, StreamIdentifier},
};

/// How long a stream may be silent unless its declaration says otherwise.
pub const STALE_AFTER_MS_DEFAULT: u64 = 60_000;
/// How long an observation stays trustworthy unless a query says otherwise.
pub const OBSERVATION_STALE_AFTER_DEFAULT: Duration = Duration::from_mins(15);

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
    /// The calendar in whose open time its silence is measured.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub calendar: Option<CalendarName>,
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
            calendar: None,
        }
    }

    /// The verdict given this observation, or `None` if the feed is inactive or released.
    pub fn presence(&self, observation: Option<&Observation>) -> Option<Presence> {
        self.is_in_view().then(|| match observation.and_then(Observation::age_ms) {
            None => Presence::Absent,
            Some(age_ms) if age_ms > self.stale_after_ms => Presence::Stale,
            Some(_) => Presence::Present,
        })
    }

    pub(crate) fn is_in_view(&self) -> bool {
        self.is_active && !self.deleted
    }

    /// A released declaration keeps the name of its calendar, but no longer needs it.
    pub(crate) fn calendar_in_use(&self) -> Option<&CalendarName> {
        self.calendar.as_ref().filter(|_| !self.deleted)
    }
}

/// New values for some fields of declarations. The other fields keep theirs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Setters)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[setters(prefix = "with_", strip_option)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Amendment {
    /// How the feeds produce rows.
    pub kind: Option<FeedKind>,
    /// The grid step of a state feed.
    pub expected_cadence_ms: Option<u32>,
    /// Whether they are in the presence view.
    #[setters(rename = "with_active")]
    pub is_active: Option<bool>,
    /// The deployment that owns them.
    pub binding_id: Option<BindingId>,
    /// How long they may be silent.
    pub stale_after_ms: Option<u64>,
    /// The catalog stream that is observed for them. `Some(None)`, or null in JSON, removes it.
    #[serde(with = "serde_with::rust::double_option", skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "utoipa", schema(value_type = Option<StreamIdentifier>))]
    pub stream: Option<Option<StreamIdentifier>>,
    /// Their calendar. `Some(None)`, or null in JSON, removes it.
    #[serde(with = "serde_with::rust::double_option", skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "utoipa", schema(value_type = Option<CalendarName>))]
    pub calendar: Option<Option<CalendarName>>,
}

impl Amendment {
    /// Returns `row` with the new values.
    pub(crate) fn applied_to(&self, row: Declaration) -> Declaration {
        Declaration {
            kind: self.kind.unwrap_or(row.kind),
            expected_cadence_ms: self.expected_cadence_ms.unwrap_or(row.expected_cadence_ms),
            is_active: self.is_active.unwrap_or(row.is_active),
            binding_id: self.binding_id.clone().or(row.binding_id),
            stale_after_ms: self.stale_after_ms.unwrap_or(row.stale_after_ms),
            stream: self.stream.clone().unwrap_or(row.stream),
            calendar: self.calendar.clone().unwrap_or(row.calendar),
            ..row
        }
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
    /// What the feed's calendar said of this. The store sets it, and ignores a given one.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[setters(skip)]
    pub open_time: Option<OpenTime>,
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
            open_time: None,
        }
    }

    /// How old the last event was when this was observed. Without rows there is no age. With a
    /// calendar, only open time counts.
    pub fn age_ms(&self) -> Option<u64> {
        let at = self.observed_at.filter(|_| self.row_count > 0)?;
        Some(self.open_time.map_or(at.since(self.last_seen_ms), |it| it.age_ms))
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
    #[cfg_attr(feature = "utoipa", schema(required))]
    pub declaration: Option<Declaration>,
    /// Its latest observation.
    #[cfg_attr(feature = "utoipa", schema(required))]
    pub observation: Option<Observation>,
    /// The actor that recorded that observation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observer: Option<Actor>,
    /// Whether the log says that this observer has stopped observing it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub observer_lost: bool,
}

impl Feed {
    pub(crate) fn key(&self) -> Option<&FeedKey> {
        let declared = self.declaration.as_ref().map(|it| &it.key);
        declared.or(self.observation.as_ref().map(|it| &it.key))
    }

    pub(crate) fn is_observed_at(&self, time: Option<UnixMs>) -> bool {
        self.observation.as_ref().is_some_and(|it| it.observed_at == time)
    }

    /// The time of its observation, if it is in the view and the loss of its observer would be news.
    pub(crate) fn watched_since(&self) -> Option<UnixMs> {
        self.observation
            .as_ref()
            .filter(|_| self.presence().is_some() && !self.observer_lost)?
            .observed_at
    }

    /// The verdict, or `None` without an active, unreleased declaration.
    pub fn presence(&self) -> Option<Presence> {
        self.declaration.as_ref()?.presence(self.observation.as_ref())
    }

    /// Whether it has a presence row that says `ahead` at the time `now`.
    pub(crate) fn is_ahead_of(&self, now: UnixMs) -> bool {
        self.ahead_until().is_some_and(|until| now < until)
    }

    /// The time until which its presence row says `ahead`, if it has such a row and an observation.
    pub(crate) fn ahead_until(&self) -> Option<UnixMs> {
        let declaration = self.declaration.as_ref().filter(|_| self.presence().is_some())?;
        Some(self.observation.as_ref()?.ahead_until(declaration.stale_after_ms))
    }
}
