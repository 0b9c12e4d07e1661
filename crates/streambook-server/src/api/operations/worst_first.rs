//! Presence rows with the worst first. It reads each verdict's index in turn, and sorts nothing.

use streambook::{Catalog, LogIndex, PageToken, Presence, PresenceFilter, PresenceRow};
use strum::IntoEnumIterator;

use super::prelude::*;
use crate::{
    Problem,
    api::{cost::ANSWER_COPIES, json, session::PAGE_BYTES_MAX},
};

/// A page is built from reads of at most this many rows, each of which is added to the account.
const READ_ROWS_MAX: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq, strum::Display, strum::EnumIter, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
enum Band {
    Absent,
    Stale,
    /// Present, but observed too long ago or ahead of the clock. That depends on the time of the
    /// query, so no index has these: finding them takes a pass over the present feeds.
    Overdue,
    Present,
}

impl Band {
    fn verdict(self) -> Presence {
        match self {
            Self::Absent => Presence::Absent,
            Self::Stale => Presence::Stale,
            Self::Overdue | Self::Present => Presence::Present,
        }
    }

    /// Whether it takes this row of its verdict.
    fn takes(self, row: &PresenceRow) -> bool {
        self.verdict() != Presence::Present || row.is_healthy() == (self == Self::Present)
    }
}

/// The page's token is `BAND.TOKEN`, and its index is that of the first read.
pub(super) fn page(
    session: &Session,
    catalog: &Catalog,
    filter: &PresenceFilter,
) -> Result<Page<PresenceRow>> {
    let (first, mut token) = parse(session.common.page_token.as_deref().unwrap_or("absent."))?;
    let (limit, index) = (session.limit()?, catalog.presence(filter.clone())?.index());
    let bands = Band::iter().skip_while(|band| *band != first);
    let (mut items, mut bytes) = (Vec::new(), 0);
    for band in bands.filter(|band| filter.presence.is_none_or(|it| it == band.verdict())) {
        let mut size = (limit - items.len()).clamp(1, READ_ROWS_MAX);
        loop {
            let listing = catalog.presence(filter.clone().with_presence(band.verdict()))?;
            let (read, room) = (listing.after(token.clone()).page(size)?, limit - items.len());
            match read.items.iter().enumerate().filter(|(_, row)| band.takes(row)).nth(room) {
                Some(_) if room == 0 => return Ok(ending_at(band, token, items, index)),
                // Only the end of a read has a token, so read again up to the first row too many.
                Some((surplus, _)) => size = surplus,
                None => {
                    let rows = Vec::from_iter(read.items.into_iter().filter(|row| band.takes(row)));
                    let more_bytes = rows.iter().map(|row| json::size(row) + 1).sum::<usize>();
                    bytes += more_bytes;
                    if bytes > PAGE_BYTES_MAX && !items.is_empty() {
                        return Ok(ending_at(band, token, items, index));
                    }
                    session.memory.try_add(ANSWER_COPIES * more_bytes)?;
                    items.extend(rows);
                    let has_filled = room > 0 && items.len() == limit;
                    size = if has_filled { 1 } else { (2 * size).min(READ_ROWS_MAX) };
                    token = read.next_page_token;
                    if token.is_none() {
                        break;
                    }
                }
            }
        }
    }
    Ok(Page { items, next_page_token: None, index })
}

/// A page whose successor starts in `band`, after `token`.
fn ending_at(
    band: Band,
    token: Option<PageToken>,
    items: Vec<PresenceRow>,
    index: LogIndex,
) -> Page<PresenceRow> {
    let within = token.map(|it| it.to_string()).unwrap_or_default();
    Page { items, next_page_token: Some(format!("{band}.{within}")), index }
}

fn parse(token: &str) -> Result<(Band, Option<PageToken>)> {
    let malformed = || Problem::invalid("the page token belongs to another listing");
    let (band, within) = token.split_once('.').ok_or_else(malformed)?;
    let within = Some(within).filter(|it| !it.is_empty()).map(str::parse).transpose()?;
    Ok((band.parse().map_err(|_| malformed())?, within))
}
