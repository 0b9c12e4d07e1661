//! The presence view.

use std::{ops::ControlFlow, time::Duration};

use derive_setters::Setters;

use super::{Page, PageRequest, View};
use crate::{
    error::Result,
    ids::UnixMs,
    projections::{
        BuiltIn,
        presence::{self as keys, Counts, FeedSet, TimeCount},
    },
    rows::{KeyRange, decode_row},
    schedule::Schedules,
    types::{
        Feed, FeedFilter, FeedKey, OBSERVATION_STALE_AFTER_DEFAULT, Observation, Presence,
        PresenceCounts, PresenceRow, SearchText,
    },
};

/// Which rows of the presence view to return. The default is all of them.
#[derive(Clone, Debug, PartialEq, Eq, Setters)]
#[setters(prefix = "with_", into, strip_option)]
#[non_exhaustive]
pub struct PresenceFilter {
    /// Only this exchange.
    pub exchange: Option<String>,
    /// Only this market type.
    pub market_type: Option<String>,
    /// Only this symbol.
    pub symbol: Option<String>,
    /// Only this datatype.
    pub datatype: Option<String>,
    /// Only feeds whose `EXCHANGE/MARKET_TYPE/SYMBOL/DATATYPE` contains this.
    pub contains: Option<SearchText>,
    /// Only this verdict.
    pub presence: Option<Presence>,
    /// How old an observation may be before a row reports `observation_stale`.
    pub observation_stale_after: Duration,
}

impl Default for PresenceFilter {
    fn default() -> Self {
        Self {
            exchange: None,
            market_type: None,
            symbol: None,
            datatype: None,
            contains: None,
            presence: None,
            observation_stale_after: OBSERVATION_STALE_AFTER_DEFAULT,
        }
    }
}

impl PresenceFilter {
    /// Whether the filters on its name let this feed through.
    pub fn matches(&self, key: &FeedKey) -> bool {
        key.has_fields(self.identity())
            && self.contains.as_ref().is_none_or(|text| text.is_in(&key.to_string()))
    }

    fn feeds(&self) -> FeedFilter {
        let Self { exchange, market_type, symbol, datatype, .. } = self.clone();
        FeedFilter { exchange, market_type, symbol, datatype }
    }

    fn identity(&self) -> [Option<&str>; 4] {
        [&self.exchange, &self.market_type, &self.symbol, &self.datatype].map(Option::as_deref)
    }

    /// Returns the index that is likely smallest, or `None` if scanning the feeds in key order is
    /// as good.
    fn narrowest_set(&self) -> Option<FeedSet<'_>> {
        let unhealthy = self.presence.filter(|&presence| presence != Presence::Present);
        match (self.identity(), unhealthy) {
            ([Some(_), Some(_), Some(_), _], _) => None,
            ([_, _, Some(symbol), _], _) => Some(FeedSet::Symbol(symbol)),
            (_, Some(presence)) => Some(FeedSet::Verdict(presence)),
            ([.., Some(datatype)], _) => Some(FeedSet::Datatype(datatype)),
            ([None, Some(market_type), ..], _) => Some(FeedSet::MarketType(market_type)),
            _ => self.presence.map(FeedSet::Verdict),
        }
    }
}

impl From<FeedFilter> for PresenceFilter {
    fn from(FeedFilter { exchange, market_type, symbol, datatype }: FeedFilter) -> Self {
        Self { exchange, market_type, symbol, datatype, ..Self::default() }
    }
}

impl View<'_> {
    /// The presence view at the time `now`: one row for each active, unreleased declaration.
    pub fn presence(
        &self,
        filter: &PresenceFilter,
        now: UnixMs,
        page: &PageRequest,
    ) -> Result<Page<PresenceRow>> {
        self.page_of_rows(filter.narrowest_set(), filter, now, page)
    }

    /// The rows of the presence view that name a catalog stream.
    pub fn swept_presence(&self, now: UnixMs, page: &PageRequest) -> Result<Page<PresenceRow>> {
        self.page_of_rows(Some(FeedSet::Swept), &PresenceFilter::default(), now, page)
    }

    /// The observations of feeds that were never declared, by the filters on their names.
    pub fn undeclared(
        &self,
        filter: &PresenceFilter,
        page: &PageRequest,
    ) -> Result<Page<Observation>> {
        self.page_of_feeds(Some(FeedSet::Undeclared), &filter.feeds(), page, |feed| {
            Ok(feed.observation.filter(|it| filter.matches(&it.key)))
        })
    }

    /// How many feeds have each verdict, and how many are ahead of the time `now`.
    pub fn presence_counts(&self, now: UnixMs) -> Result<PresenceCounts> {
        let rows = self.rows[BuiltIn::Presence];
        let Counts { present, stale, absent, undeclared } =
            rows.read(&keys::counts(self.tenant))?.unwrap_or_default();
        let times = TimeCount::AheadUntil.key(self.tenant);
        let mut ahead = 0;
        let later = KeyRange::under(&times).after(&times.number(now.get()));
        rows.scan(&later, &mut |key, bytes| {
            ahead += decode_row::<u64>(key, bytes)?;
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(PresenceCounts { present, stale, absent, undeclared, ahead })
    }

    fn page_of_rows(
        &self,
        set: Option<FeedSet<'_>>,
        filter: &PresenceFilter,
        now: UnixMs,
        page: &PageRequest,
    ) -> Result<Page<PresenceRow>> {
        let silences = self.silences_at(now)?;
        let mut schedules = Schedules::default();
        self.page_of_feeds(set, &filter.feeds(), page, |feed| {
            let wanted =
                feed.presence().filter(|&it| filter.presence.is_none_or(|only| only == it));
            let ahead = feed.is_ahead_of(now);
            let Feed { declaration, observation, observer, .. } = feed;
            let (Some(presence), Some(declaration)) = (wanted, declaration) else {
                return Ok(None);
            };
            if !filter.matches(&declaration.key) {
                return Ok(None);
            }
            let observation_age_ms =
                observation.as_ref().and_then(|it| it.observed_at).map(|at| now.since(at));
            let observation_stale = observation_age_ms
                .is_some_and(|age| Duration::from_millis(age) > filter.observation_stale_after);
            let open = match (&observation, &declaration.calendar) {
                (None, Some(calendar)) => schedules.get(self, calendar)?.is_open_at(now)?,
                _ => observation.as_ref().and_then(|it| it.open_time).is_none_or(|it| it.open),
            };
            Ok(Some(PresenceRow {
                silenced: silences.cover(&declaration.key),
                declaration,
                observation,
                presence,
                observation_age_ms,
                observation_stale,
                ahead,
                open,
                observer,
            }))
        })
    }
}
