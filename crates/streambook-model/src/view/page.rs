//! Listings, one bounded page at a time.

use std::{fmt, ops::ControlFlow, str::FromStr};

use derive_setters::Setters;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _};

use super::View;
use crate::{
    check::check_limit,
    codec::{self, Stored},
    error::{Error, Result},
    ids::{LogIndex, serde_as_text},
    limits::PAGE_ITEMS_MAX,
    projections::BuiltIn,
    rows::{Key, KeyRange, decode_row},
};

/// By default, a page ends early once its rows are this large.
const PAGE_BYTES_MAX: usize = 8 * 1024 * 1024;

/// Which page of a listing to read.
#[derive(Clone, Debug, PartialEq, Eq, Setters)]
#[setters(prefix = "with_")]
#[non_exhaustive]
pub struct PageRequest {
    /// The most items to return: 1 to [`PAGE_ITEMS_MAX`].
    pub limit: usize,
    /// Where the page before ended.
    pub token: Option<PageToken>,
    /// Only names that start with this. For feeds, the name is the exchange.
    #[setters(into)]
    pub name_prefix: String,
    /// The page ends early once its stored rows are larger than this: 8 MiB by default.
    pub bytes_max: usize,
}

impl PageRequest {
    /// The first `limit` items.
    pub fn first(limit: usize) -> Self {
        Self { limit, token: None, name_prefix: String::new(), bytes_max: PAGE_BYTES_MAX }
    }

    /// Refuses a prefix, for a listing of items that have numbers instead of names.
    pub(super) fn refuse_name_prefix(&self, items: &str) -> Result<()> {
        if self.name_prefix.is_empty() {
            return Ok(());
        }
        Err(Error::invalid(format!("{items} have no names, so they cannot be listed by prefix")))
    }
}

/// Part of a listing, in name order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Page<T> {
    /// The items.
    pub items: Vec<T>,
    /// Asks for the next page. The last page has none.
    pub next_page_token: Option<PageToken>,
    /// The log index that this page was read at. A watch can start there.
    pub index: LogIndex,
}

/// Where a page ended. It holds for that listing only.
///
/// It does not expire, but a later release may refuse it with `invalid_argument`: then list again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PageToken {
    /// The number of the listing, which tells apart listings whose keys look alike.
    listing: u8,
    last: Key,
}

/// The listing number of [`View::page_of_groups`].
const GROUPS: u8 = u8::MAX;

/// Returns a projection's listing number. A projection whose keys change takes a new number, so
/// that its old tokens are refused.
fn listing_of(projection: BuiltIn) -> u8 {
    match projection {
        BuiltIn::Catalog => 0,
        BuiltIn::Tombstones => 1,
        BuiltIn::Materialization => 2,
        BuiltIn::Presence => 3,
        BuiltIn::Bookkeeping => 4,
        BuiltIn::History => 5,
    }
}

impl PageToken {
    /// The token of a page of `projection` whose last row has this key.
    pub(super) fn after(projection: BuiltIn, last: Key) -> Self {
        Self { listing: listing_of(projection), last }
    }
}

impl fmt::Display for PageToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&codec::to_token(&[&[self.listing], &self.last[..]].concat()))
    }
}

impl FromStr for PageToken {
    type Err = Error;

    fn from_str(token: &str) -> Result<Self> {
        match codec::from_token::<Vec<u8>>(token).as_deref() {
            Some(&[listing, ref last @ ..]) => Ok(Self { listing, last: Key::from_bytes(last) }),
            _ => Err(Error::invalid("the page token is malformed")),
        }
    }
}

serde_as_text!(PageToken);

impl View<'_> {
    /// A page of the rows under `table`, as they are stored.
    pub(super) fn page<T: Stored>(
        &self,
        projection: BuiltIn,
        table: Key,
        request: &PageRequest,
    ) -> Result<Page<T>> {
        self.page_of(projection, table, request, |key, bytes| decode_row(key, bytes).map(Some))
    }

    /// A page of the rows under `table` that `select` turns into items.
    pub(super) fn page_of<T>(
        &self,
        projection: BuiltIn,
        table: Key,
        request: &PageRequest,
        select: impl FnMut(&[u8], &[u8]) -> Result<Option<T>>,
    ) -> Result<Page<T>> {
        self.page_within(projection, table, |range| range, request, select)
    }

    /// Like [`page_of`](Self::page_of), for the part of the listing that `narrow` leaves.
    pub(super) fn page_within<T>(
        &self,
        projection: BuiltIn,
        table: Key,
        narrow: impl FnOnce(KeyRange) -> KeyRange,
        request: &PageRequest,
        mut select: impl FnMut(&[u8], &[u8]) -> Result<Option<T>>,
    ) -> Result<Page<T>> {
        let listing = listing_of(projection);
        let range = narrow(range_of(listing, table, request)?);
        let mut page = self.empty_page();
        let mut last = None;
        let mut page_bytes = 0;
        self.rows[projection].scan(&range, &mut |key, bytes| {
            let Some(item) = select(key, bytes)? else { return Ok(ControlFlow::Continue(())) };
            if page.items.len() == request.limit || page_bytes > request.bytes_max {
                page.next_page_token = last.take().map(|last| PageToken { listing, last });
                return Ok(ControlFlow::Break(()));
            }
            page.items.push(item);
            page_bytes += bytes.len();
            last = Some(Key::from_bytes(key));
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(page)
    }

    /// A page of the distinct names that follow `table` in its keys. It seeks once for each name.
    pub(super) fn page_of_groups(
        &self,
        projection: BuiltIn,
        table: Key,
        request: &PageRequest,
        name_of: impl Fn(&[u8], &[u8]) -> Result<String>,
        is_wanted: impl Fn(&str) -> Result<bool>,
    ) -> Result<Page<String>> {
        let mut range = range_of(GROUPS, table.clone(), request)?;
        let mut page = self.empty_page::<String>();
        // No text holds this byte, so it sorts after every key of the group.
        let end_of_group = |name: &str| table.clone().text(name).bytes(&[u8::MAX]);
        while let Some(name) = self.rows[projection].collect(&range, 1, &name_of)?.pop() {
            range = range.after(&end_of_group(&name));
            if !is_wanted(&name)? {
                continue;
            }
            if page.items.len() == request.limit {
                page.next_page_token = page
                    .items
                    .last()
                    .map(|last| PageToken { listing: GROUPS, last: end_of_group(last) });
                break;
            }
            page.items.push(name);
        }
        Ok(page)
    }

    pub(super) fn empty_page<T>(&self) -> Page<T> {
        Page { items: Vec::new(), next_page_token: None, index: self.index }
    }
}

fn range_of(listing: u8, table: Key, request: &PageRequest) -> Result<KeyRange> {
    if request.limit == 0 {
        return Err(Error::invalid("a page must have room for 1 item at least"));
    }
    check_limit("items in a page", request.limit, PAGE_ITEMS_MAX)?;
    let prefix = table.text_start(&request.name_prefix);
    match &request.token {
        None => Ok(KeyRange::under(&prefix)),
        Some(token) if token.listing == listing && token.last.starts_with(&prefix) => {
            Ok(KeyRange::under(&prefix).after(&token.last))
        }
        Some(_) => Err(Error::invalid("the page token belongs to another listing")),
    }
}
