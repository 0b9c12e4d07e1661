//! Reads feeds, one at a time or through an index.

use std::ops::ControlFlow;

use super::{Page, PageRequest, View};
use crate::{
    error::{Error, Result},
    ids::{BindingId, CalendarName, UnixMs},
    projections::{
        BuiltIn,
        presence::{self as keys, FeedSet, TimeCount},
    },
    rows::{Key, KeyInternals, KeyRange, decode_row},
    types::{Feed, FeedFilter, FeedKey},
};

/// The unreleased feeds that one short command may touch. There may be millions.
#[derive(Clone, Copy, Debug)]
pub enum FeedSelection<'a> {
    /// Those that a binding owns.
    Binding(&'a BindingId),
    /// Those that name a calendar.
    Calendar(&'a CalendarName),
    /// Those that a filter lets through.
    Matching(&'a FeedFilter),
}

impl View<'_> {
    /// All that is known of one feed.
    pub fn feed(&self, key: &FeedKey) -> Result<Option<Feed>> {
        self.rows[BuiltIn::Presence].read(&keys::feed(self.tenant, key))
    }

    /// How many feeds are selected, and the bytes of their keys.
    ///
    /// # Errors
    /// The storage failed.
    pub fn size_of_feeds(&self, selection: FeedSelection<'_>) -> Result<(usize, usize)> {
        let mut feeds = 0;
        let mut key_bytes = 0;
        self.for_each_feed(selection, |feed| {
            feeds += 1;
            key_bytes += feed.key().map_or(0, FeedKey::bytes);
            Ok(())
        })?;
        Ok((feeds, key_bytes))
    }

    /// The feeds in the view whose observation is from before `time`, and whose observer's loss has
    /// not been logged. If there are none, it reads no feed.
    pub fn newly_unobserved(&self, time: UnixMs, page: &PageRequest) -> Result<Page<FeedKey>> {
        let counts = TimeCount::WatchedSince.key(self.tenant);
        let earlier = KeyRange::under(&counts).before(counts.number(time.get()));
        if self.rows[BuiltIn::Presence].collect(&earlier, 1, |_, _| Ok(()))?.is_empty() {
            return Ok(self.empty_page());
        }
        self.page_of_feeds(None, &FeedFilter::default(), page, |feed| {
            Ok(feed.watched_since().filter(|&at| at < time).and(feed.key()).cloned())
        })
    }

    pub(crate) fn first_feed_of(&self, calendar: &CalendarName) -> Result<Option<FeedKey>> {
        let set = Some(FeedSet::Calendar(calendar.as_str()));
        let key_of = |feed: Feed| Ok(feed.key().cloned());
        let page =
            self.page_of_feeds(set, &FeedFilter::default(), &PageRequest::first(1), key_of)?;
        Ok(page.items.into_iter().next())
    }

    /// Visits the selected feeds one at a time.
    pub(crate) fn for_each_feed(
        &self,
        selection: FeedSelection<'_>,
        mut visit: impl FnMut(Feed) -> Result<()>,
    ) -> Result<()> {
        let all = FeedFilter::default();
        let (set, filter) = match selection {
            FeedSelection::Binding(id) => (Some(FeedSet::Binding(id.as_str())), &all),
            FeedSelection::Calendar(name) => (Some(FeedSet::Calendar(name.as_str())), &all),
            FeedSelection::Matching(filter) => (None, filter),
        };
        let scan = FeedScan::new(self, set, filter);
        self.rows[BuiltIn::Presence].scan(&KeyRange::under(&scan.table), &mut |key, bytes| {
            let is_unreleased = |it: &Feed| it.declaration.as_ref().is_some_and(|it| !it.deleted);
            let feed = scan.read(key, bytes)?.filter(is_unreleased);
            feed.map_or(Ok(()), &mut visit).map(ControlFlow::Continue)
        })
    }

    pub(super) fn page_of_feeds<T>(
        &self,
        set: Option<FeedSet<'_>>,
        filter: &FeedFilter,
        page: &PageRequest,
        mut select: impl FnMut(Feed) -> Result<Option<T>>,
    ) -> Result<Page<T>> {
        let scan = FeedScan::new(self, set, filter);
        // The name prefix applies to the exchange. With the exchange already in the key, it would
        // apply to the next field, so it is checked on each row instead.
        let unprefixed = filter.exchange.as_ref().map(|_| page.clone().with_name_prefix(""));
        self.page_of(
            BuiltIn::Presence,
            scan.table.clone(),
            unprefixed.as_ref().unwrap_or(page),
            |key, bytes| {
                let has_prefix = |it: &Feed| {
                    it.key().is_some_and(|it| it.exchange.starts_with(&page.name_prefix))
                };
                scan.read(key, bytes)?.filter(has_prefix).map_or(Ok(None), &mut select)
            },
        )
    }
}

/// A scan of the feeds of a set, or of all, that a filter lets through.
struct FeedScan<'a> {
    view: &'a View<'a>,
    set: Option<FeedSet<'a>>,
    filter: &'a FeedFilter,
    /// The prefix of the rows to scan.
    table: Key,
    /// Where the feed's fields start in the key of such a row.
    feed_key_at: usize,
}

impl<'a> FeedScan<'a> {
    fn new(view: &'a View<'a>, set: Option<FeedSet<'a>>, filter: &'a FeedFilter) -> Self {
        let table = set.map_or_else(|| keys::feeds(view.tenant), |set| set.key(view.tenant));
        let feed_key_at = table.len();
        let leading_fields = filter.fields().into_iter().map_while(|field| field);
        let table = leading_fields.fold(table, |key, field| key.text(field));
        Self { view, set, filter, table, feed_key_at }
    }

    fn read(&self, key: &[u8], bytes: &[u8]) -> Result<Option<Feed>> {
        let feed: Feed = match self.set {
            Some(set) if !set.holds_copies() => self.member(&key[self.feed_key_at..])?,
            _ => decode_row(key, bytes)?,
        };
        Ok(feed.key().is_some_and(|key| self.filter.matches(key)).then_some(feed))
    }

    /// Reads the feed that a set refers to. `feed_key` is the part of the member's key after the
    /// set's own.
    fn member(&self, feed_key: &[u8]) -> Result<Feed> {
        let row_key = keys::feeds(self.view.tenant).bytes(feed_key).typed();
        let missing =
            || Error::damaged(row_key.key.place(), "an index lists it, but it is missing");
        self.view.rows[BuiltIn::Presence].read(&row_key)?.ok_or_else(missing)
    }
}
