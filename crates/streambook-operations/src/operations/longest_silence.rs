//! Lists presence rows with the longest silence first. No index has that order, so each page takes a
//! pass over the feeds of the verdicts that it shows.

use std::{cmp::Reverse, collections::BTreeMap};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use streambook::{Catalog, FeedKey, Observation, Presence, PresenceFilter, PresenceRow};

use super::prelude::*;
use crate::{json, page::PageBuilder};

/// A page has at most this many rows, since it holds them before it is charged for them.
const ROWS_MAX: usize = 256;

/// A row's place in the listing. A page's token is that of its last row.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Place {
    presence: Reverse<Presence>,
    ahead: Reverse<bool>,
    observation_stale: Reverse<bool>,
    silence_ms: Reverse<Option<u64>>,
    key: FeedKey,
}

impl Place {
    fn of(row: &PresenceRow) -> Self {
        // Present feeds would otherwise change places with every observation.
        let stale = row.observation.as_ref().filter(|_| row.presence == Presence::Stale);
        Self {
            presence: Reverse(row.presence),
            ahead: Reverse(row.ahead),
            observation_stale: Reverse(row.observation_stale),
            silence_ms: Reverse(stale.and_then(Observation::age_ms)),
            key: row.declaration.key.clone(),
        }
    }

    fn to_token(&self) -> String {
        URL_SAFE_NO_PAD.encode(json::plain(self))
    }

    fn from_token(token: &str) -> Result<Self> {
        let bytes = URL_SAFE_NO_PAD.decode(token).ok();
        let place = bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok());
        place.ok_or_else(|| invalid_argument("the page token belongs to another listing"))
    }
}

/// Reads the requested page. Its index is that of the first read.
pub(super) fn page(
    session: &Session,
    catalog: &Catalog,
    filter: &PresenceFilter,
) -> Result<Page<PresenceRow>> {
    let after = session.common.page_token.as_deref().map(Place::from_token).transpose()?;
    let limit = session.page_limit()?.min(ROWS_MAX);
    let index = catalog.presence(filter.clone())?.index();
    // One row beyond the limit shows that another page follows.
    let mut first = BTreeMap::new();
    for verdict in [Presence::Absent, Presence::Stale, Presence::Present] {
        let is_passed = after.as_ref().is_some_and(|after| verdict > after.presence.0);
        if is_passed || first.len() > limit || filter.presence.is_some_and(|it| it != verdict) {
            continue;
        }
        for row in catalog.presence(filter.clone().with_presence(verdict))? {
            let row = row?;
            let place = Place::of(&row);
            if after.as_ref().is_none_or(|after| place > *after) {
                first.insert(place, row);
            }
            if first.len() > limit + 1 {
                first.pop_last();
            }
        }
    }
    let mut page = PageBuilder::new(&session.memory);
    let mut last = None;
    for (place, row) in first {
        let bytes = json::size(&row) + ",".len();
        if page.len() == limit || !page.try_extend([row], bytes)? {
            return Ok(page.finish(last.as_ref().map(Place::to_token), index));
        }
        last = Some(place);
    }
    Ok(page.finish(None, index))
}
