//! Lists presence rows with the worst first. It reads each verdict's index in turn and never sorts.

use streambook::{Catalog, PageToken, Presence, PresenceFilter, PresenceRow};
use strum::IntoEnumIterator;

use super::prelude::*;
use crate::{json, page::PageBuilder};

/// A page is built from reads of at most this many rows. Each read is charged to the account.
const READ_ROWS_MAX: usize = 256;

/// The groups that the rows are listed in, in order.
#[derive(Clone, Copy, PartialEq, Eq, strum::Display, strum::EnumIter, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
enum Group {
    Absent,
    Stale,
    /// These feeds are present, but were observed too long ago or are ahead of the clock. That
    /// depends on the time of the query, so finding them takes a pass over the present feeds.
    Overdue,
    Present,
}

impl Group {
    fn verdict(self) -> Presence {
        match self {
            Self::Absent => Presence::Absent,
            Self::Stale => Presence::Stale,
            Self::Overdue | Self::Present => Presence::Present,
        }
    }

    /// Returns whether a row that has this group's verdict belongs to the group.
    fn contains(self, row: &PresenceRow) -> bool {
        match self {
            Self::Absent | Self::Stale => true,
            Self::Overdue => !row.is_healthy(),
            Self::Present => row.is_healthy(),
        }
    }
}

/// Reads the requested page. Its token is `GROUP.TOKEN`, and its index is that of the first read.
pub(super) fn page(
    session: &Session,
    catalog: &Catalog,
    filter: &PresenceFilter,
) -> Result<Page<PresenceRow>> {
    let (first, mut token) =
        parse_token(session.common.page_token.as_deref().unwrap_or("absent."))?;
    let limit = session.page_limit()?;
    let index = catalog.presence(filter.clone())?.index();
    let mut page = PageBuilder::new(&session.memory);
    for group in Group::iter().skip_while(|group| *group != first) {
        if filter.presence.is_some_and(|wanted| wanted != group.verdict()) {
            continue;
        }
        let mut read_size = (limit - page.len()).clamp(1, READ_ROWS_MAX);
        loop {
            let listing = catalog.presence(filter.clone().with_presence(group.verdict()))?;
            let read = listing.after(token.clone()).page(read_size)?;
            let room = limit - page.len();
            let mut matches = read.items.iter().enumerate().filter(|(_, row)| group.contains(row));
            if let Some((first_surplus, _)) = matches.nth(room) {
                if room == 0 {
                    return Ok(page.finish(Some(format_token(group, token)), index));
                }
                // Only the end of a read has a token, so the read is repeated up to the surplus.
                read_size = first_surplus;
                continue;
            }
            let rows: Vec<_> = read.items.into_iter().filter(|row| group.contains(row)).collect();
            let bytes = rows.iter().map(|row| json::size(row) + ",".len()).sum();
            if !page.try_extend(rows, bytes)? {
                return Ok(page.finish(Some(format_token(group, token)), index));
            }
            // Once the page is full, reading on only has to show whether another page follows.
            let has_filled = room > 0 && page.len() == limit;
            read_size = if has_filled { 1 } else { (2 * read_size).min(READ_ROWS_MAX) };
            token = read.next_page_token;
            if token.is_none() {
                break;
            }
        }
    }
    Ok(page.finish(None, index))
}

/// Returns the token of a page that starts in `group`, after `token`.
fn format_token(group: Group, token: Option<PageToken>) -> String {
    let within = token.map(|it| it.to_string()).unwrap_or_default();
    format!("{group}.{within}")
}

fn parse_token(token: &str) -> Result<(Group, Option<PageToken>)> {
    let malformed = || invalid_argument("the page token belongs to another listing");
    let (group, within) = token.split_once('.').ok_or_else(malformed)?;
    let within = if within.is_empty() { None } else { Some(within.parse()?) };
    Ok((group.parse().map_err(|_| malformed())?, within))
}
