//! Queries on feeds.

use std::{ops::ControlFlow, time::Duration};

use derive_setters::Setters;

use super::{Page, PageRequest, View};
use crate::{
    error::{Error, Result},
    ids::{BindingId, UnixMs},
    projections::{
        BuiltIn,
        presence::{self as keys, Counts, FeedSet},
    },
    rows::{KeyInternals, KeyRange, decode_row},
    types::{
        Feed, FeedKey, OBSERVATION_STALE_AFTER_DEFAULT, Observation, Presence, PresenceCounts,
        PresenceRow,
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
            presence: None,
            observation_stale_after: OBSERVATION_STALE_AFTER_DEFAULT,
        }
    }
}

impl PresenceFilter {
    /// Whether the four identity filters let this feed through.
    pub fn matches(&self, key: &FeedKey) -> bool {
        let mut pairs = self.identity().into_iter().zip(key.fields());
        pairs.all(|(wanted, actual)| wanted.is_none_or(|wanted| wanted == actual))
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

    fn row(&self, feed: Feed, now: UnixMs) -> Option<PresenceRow> {
        let presence =
            feed.presence().filter(|&it| self.presence.is_none_or(|wanted| wanted == it))?;
        let ahead = feed.ahead_until().is_some_and(|until| now < until);
        let Feed { declaration, observation } = feed;
        let observation_age_ms =
            observation.as_ref().and_then(|it| it.observed_at).map(|at| now.since(at));
        let observation_stale = observation_age_ms
            .is_some_and(|age| Duration::from_millis(age) > self.observation_stale_after);
        Some(PresenceRow {
            declaration: declaration?,
            observation,
            presence,
            observation_age_ms,
            observation_stale,
            ahead,
        })
    }
}

impl View<'_> {
    /// All that is known of one feed.
    pub fn feed(&self, key: &FeedKey) -> Result<Option<Feed>> {
        self.rows[BuiltIn::Presence].read(&keys::feed(self.tenant, key))
    }

    /// The presence view at the time `now`: one row for each active, unreleased declaration.
    pub fn presence(
        &self,
        filter: &PresenceFilter,
        now: UnixMs,
        page: &PageRequest,
    ) -> Result<Page<PresenceRow>> {
        self.page_of_feeds(filter.narrowest_set(), filter, page, |feed| filter.row(feed, now))
    }

    /// The rows of the presence view that name a catalog stream.
    pub fn swept_presence(&self, now: UnixMs, page: &PageRequest) -> Result<Page<PresenceRow>> {
        let filter = PresenceFilter::default();
        self.page_of_feeds(Some(FeedSet::Swept), &filter, page, |feed| filter.row(feed, now))
    }

    /// The observations of feeds that were never declared, by the identity filters.
    pub fn undeclared(
        &self,
        filter: &PresenceFilter,
        page: &PageRequest,
    ) -> Result<Page<Observation>> {
        self.page_of_feeds(Some(FeedSet::Undeclared), filter, page, |feed| feed.observation)
    }

    /// How many feeds have each verdict, and how many are ahead of the time `now`.
    pub fn presence_counts(&self, now: UnixMs) -> Result<PresenceCounts> {
        let rows = self.rows[BuiltIn::Presence];
        let Counts { present, stale, absent, undeclared } =
            rows.read(&keys::counts(self.tenant))?.unwrap_or_default();
        let times = keys::ahead_until(self.tenant);
        let mut ahead = 0;
        let later = KeyRange::under(&times).after(&times.number(now.get()));
        rows.scan(&later, &mut |key, bytes| {
            ahead += decode_row::<u64>(key, bytes)?;
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(PresenceCounts { present, stale, absent, undeclared, ahead })
    }

    /// How many unreleased feeds `binding` owns, and the bytes of their keys. It reads no feed.
    ///
    /// # Errors
    /// The storage failed.
    pub fn size_of_binding(&self, binding: &BindingId) -> Result<(usize, usize)> {
        let set = FeedSet::Binding(binding.as_str()).key(self.tenant);
        let mut feeds = 0;
        let mut key_bytes = 0;
        self.rows[BuiltIn::Presence].scan(&KeyRange::under(&set), &mut |key, _| {
            feeds += 1;
            key_bytes += key.len();
            Ok(ControlFlow::Continue(()))
        })?;
        Ok((feeds, key_bytes))
    }

    /// Visits the unreleased feeds that `binding` owns, one at a time, as there may be millions.
    pub(crate) fn for_each_feed_of(
        &self,
        binding: &BindingId,
        mut visit: impl FnMut(Feed) -> Result<()>,
    ) -> Result<()> {
        let set = FeedSet::Binding(binding.as_str()).key(self.tenant);
        self.rows[BuiltIn::Presence].scan(&KeyRange::under(&set), &mut |key, _| {
            visit(self.member(&key[set.len()..])?).map(ControlFlow::Continue)
        })
    }

    fn page_of_feeds<T>(
        &self,
        set: Option<FeedSet<'_>>,
        filter: &PresenceFilter,
        page: &PageRequest,
        select: impl Fn(Feed) -> Option<T>,
    ) -> Result<Page<T>> {
        let table = set.map_or_else(|| keys::feeds(self.tenant), |set| set.key(self.tenant));
        let feed_key_at = table.len();
        let leading_fields = filter.identity().into_iter().map_while(|field| field);
        let table = leading_fields.fold(table, |key, field| key.text(field));
        // The name prefix applies to the exchange. With the exchange already in the key, it would
        // apply to the next field, so it is checked on each row instead.
        let unprefixed = filter.exchange.as_ref().map(|_| page.clone().with_name_prefix(""));
        self.page_of(BuiltIn::Presence, table, unprefixed.as_ref().unwrap_or(page), |key, bytes| {
            let feed: Feed = match set {
                Some(set) if !set.holds_copies() => self.member(&key[feed_key_at..])?,
                _ => decode_row(key, bytes)?,
            };
            let declared = feed.declaration.as_ref().map(|it| &it.key);
            let key = declared.or(feed.observation.as_ref().map(|it| &it.key));
            let is_wanted = key.is_some_and(|key| {
                filter.matches(key) && key.exchange.starts_with(&page.name_prefix)
            });
            Ok(if is_wanted { select(feed) } else { None })
        })
    }

    /// Reads the feed that a set refers to. `feed_key` is the part of the member's key after the
    /// set's own.
    fn member(&self, feed_key: &[u8]) -> Result<Feed> {
        let row_key = keys::feeds(self.tenant).bytes(feed_key).typed();
        let missing =
            || Error::damaged(row_key.key.place(), "an index lists it, but it is missing");
        self.rows[BuiltIn::Presence].read(&row_key)?.ok_or_else(missing)
    }
}
