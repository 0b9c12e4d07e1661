//! Works out how feeds spent a window of time, from their rows in the `history` projection.

mod versions;
mod walk;

use std::{ops::ControlFlow, time::Duration};

use derive_setters::Setters;

use self::{versions::Calendars, walk::uptime_of};
use super::{Page, PageRequest, PageToken, View};
use crate::{
    error::{Error, Result},
    ids::UnixMs,
    projections::{
        BuiltIn,
        history::{self, Sample},
        presence,
    },
    rows::{KeyRange, decode_row},
    types::{FeedFilter, FeedKey, Uptime},
};

/// Which feeds and which window of time to report on.
#[derive(Clone, Debug, PartialEq, Eq, Setters)]
#[setters(prefix = "with_")]
#[non_exhaustive]
pub struct UptimeQuery {
    /// The feeds: all by default.
    pub feeds: FeedFilter,
    /// The start of the window.
    #[setters(skip)]
    pub since: UnixMs,
    /// The end of the window, which it does not include.
    #[setters(skip)]
    pub until: UnixMs,
    /// How long an observation vouches for a feed, unless another follows sooner. The default is the
    /// store's setting.
    #[setters(strip_option)]
    pub observation_stale_after: Option<Duration>,
}

impl UptimeQuery {
    /// Asks about every feed.
    pub fn new(since: UnixMs, until: UnixMs) -> Self {
        Self { feeds: FeedFilter::default(), since, until, observation_stale_after: None }
    }
}

impl View<'_> {
    /// The time from which a feed that once had rows has been observed without any.
    pub fn absent_since(&self, key: &FeedKey) -> Result<Option<UnixMs>> {
        let newest_first = KeyRange::under(&history::samples(self.tenant, key));
        let mut empty_since = None;
        let mut had_rows = false;
        self.rows[BuiltIn::History].scan(&newest_first, &mut |key, bytes| {
            let sample: Sample = decode_row(key, bytes)?;
            had_rows = sample.age_ms.is_some();
            if had_rows {
                return Ok(ControlFlow::Break(()));
            }
            empty_since = Some(sample.at);
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(empty_since.filter(|_| had_rows))
    }

    /// A row for each feed that is in the presence view, or was up or down in the window.
    pub fn uptime(
        &self,
        query: &UptimeQuery,
        now: UnixMs,
        request: &PageRequest,
    ) -> Result<Page<Uptime>> {
        let UptimeQuery { since, until, .. } = *query;
        if until <= since {
            return Err(Error::invalid(format!(
                "the window ends at {}, which is not after its start at {}",
                until.describe(),
                since.describe()
            )));
        }
        let mut calendars = Calendars::new(self);
        let mut page = self.empty_page::<Uptime>();
        let mut page_bytes = 0;
        let mut request = request.clone();
        loop {
            let feeds =
                self.page_of_feeds(None, &query.feeds, &request, |it| Ok(it.declaration))?;
            for declaration in feeds.items {
                let row = uptime_of(self, &declaration.key, query, now, &mut calendars)?;
                if row.uptime.is_none() && !declaration.is_in_view() {
                    continue;
                }
                if let Some(last) = page.items.last()
                    && (page.items.len() == request.limit || page_bytes > request.bytes_max)
                {
                    let last = presence::feed(self.tenant, &last.key).key;
                    page.next_page_token = Some(PageToken::after(BuiltIn::Presence, last));
                    return Ok(page);
                }
                page_bytes += row.key.bytes() + size_of::<Uptime>() + size_of_val(&row.outages[..]);
                page.items.push(row);
            }
            let Some(token) = feeds.next_page_token else { return Ok(page) };
            request.token = Some(token);
        }
    }
}
