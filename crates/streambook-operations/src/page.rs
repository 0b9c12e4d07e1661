//! Pages of a listing, which are bounded in bytes as well as in items.

use serde::{Deserialize, Serialize};
use streambook::{Cursor, LogIndex};
use utoipa::ToSchema;

use crate::{cost::ANSWER_COPIES, memory::Account, problem::Result};

/// The most JSON in a page's items. It leaves room for the rest of the answer within 8 MiB.
const PAGE_BYTES_MAX: usize = (8 * 1024 - 16) * 1024;

/// Part of a listing.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Page<T> {
    #[allow(missing_docs, reason = "a doc comment would become part of the OpenAPI document")]
    #[schema(inline)]
    pub items: Vec<T>,
    /// Asks for the next page. The last has none; another may be short, or even empty.
    pub next_page_token: Option<String>,
    /// The log index that this page was read at. A watch can start there.
    pub index: LogIndex,
}

/// Part of a listing whose changes a watch can follow.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct WatchablePage<T> {
    #[allow(missing_docs, reason = "a doc comment would become part of the OpenAPI document")]
    #[serde(flatten)]
    #[schema(inline)]
    pub page: Page<T>,
    /// Starts a watch just after this page was read. Later pages may be newer, so watch from the first.
    pub cursor: Cursor,
}

impl<T> From<WatchablePage<T>> for Page<T> {
    fn from(watchable: WatchablePage<T>) -> Self {
        watchable.page
    }
}

/// Collects the items of a page, within the page's size and the request's memory.
pub(crate) struct PageBuilder<'a, T> {
    memory: &'a Account,
    items: Vec<T>,
    bytes: usize,
}

impl<'a, T> PageBuilder<'a, T> {
    pub(crate) fn new(memory: &'a Account) -> Self {
        Self { memory, items: Vec::new(), bytes: 0 }
    }

    pub(crate) fn len(&self) -> usize {
        self.items.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    /// Returns the size of the items so far, as JSON.
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Adds items whose JSON takes `bytes`, or returns false if the page must end before them.
    ///
    /// An empty page takes items of any size, so that a listing always makes progress.
    ///
    /// # Errors
    /// The page is empty, and there is no memory for these items.
    pub(crate) fn try_extend(
        &mut self,
        items: impl IntoIterator<Item = T>,
        bytes: usize,
    ) -> Result<bool> {
        if !self.is_empty() && self.bytes + bytes > PAGE_BYTES_MAX {
            return Ok(false);
        }
        if let Err(refusal) = self.memory.try_add(ANSWER_COPIES * bytes) {
            return if self.is_empty() { Err(refusal) } else { Ok(false) };
        }
        self.bytes += bytes;
        self.items.extend(items);
        Ok(true)
    }

    pub(crate) fn finish(self, next_page_token: Option<String>, index: LogIndex) -> Page<T> {
        Page { items: self.items, next_page_token, index }
    }
}
