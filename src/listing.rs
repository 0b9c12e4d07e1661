//! Listings that are read a page at a time, at one log index.

use std::{fmt, sync::Arc, vec};

use streambook_model::{
    Cursor, Error, LogIndex, Page, PageToken, Result, Subject, TenantName,
    internal::{CursorInternals, PageRequest, View},
};

use crate::state::image::Image;

/// An iteration reads pages of at most this many items and bytes.
const ITEMS_PER_READ: usize = 1024;
const BYTES_PER_READ: usize = 256 * 1024;

type Query<T> = Box<dyn Fn(&View<'_>, &PageRequest) -> Result<Page<T>> + Send + Sync>;

/// Items in name order, all as of one [`index`](Self::index), however long the reading takes.
///
/// Iterate over it, which holds little in memory, or take one [`page`](Self::page) and come back
/// with its token. It keeps the store's files open while it lives.
///
/// ```
/// use streambook::{Store, StreamIdentifier};
///
/// let catalog = Store::temporary()?.catalog();
/// for name in ["carts", "clicks", "views"] {
///     catalog.create_stream(StreamIdentifier::new("web", name)).run()?;
/// }
///
/// let first = catalog.list_streams("web")?.starting_with("c").page(1)?;
/// let rest = catalog.list_streams("web")?.starting_with("c").after(first.next_page_token).into_vec()?;
/// assert_eq!((&*first.items[0].name, &*rest[0].name, rest.len()), ("carts", "clicks", 1));
/// # Ok::<(), streambook::Error>(())
/// ```
#[must_use = "a listing reads nothing until it is iterated or paged"]
pub struct Listing<T> {
    image: Arc<Image>,
    tenant: TenantName,
    query: Query<T>,
    /// The page to read once `buffered` runs out, if there is one.
    next: Option<PageRequest>,
    buffered: vec::IntoIter<T>,
}

impl<T> Listing<T> {
    pub(crate) fn new(
        image: Arc<Image>,
        tenant: TenantName,
        query: impl Fn(&View<'_>, &PageRequest) -> Result<Page<T>> + Send + Sync + 'static,
    ) -> Self {
        Self {
            image,
            tenant,
            query: Box::new(query),
            next: Some(PageRequest::first(ITEMS_PER_READ)),
            buffered: vec::IntoIter::default(),
        }
    }

    /// The log index that the items reflect. A watch can start there, and miss nothing.
    pub fn index(&self) -> LogIndex {
        self.image.head().index
    }

    /// The cursor from which a watch of `subject` delivers every change after these items. Unlike
    /// the [`index`](Self::index), it notices when history has been replaced, so it can be stored.
    pub fn cursor(&self, subject: impl Into<Subject>) -> Cursor {
        let store = self.image.files.directory.manifest().store_id;
        Cursor::new(store, self.tenant.clone(), subject.into(), self.image.head())
    }

    /// Keeps only the names that start with `prefix`. Where an item has several names, it is the first
    /// by which the listing is ordered: a feed's exchange, or the namespace in a listing across them.
    pub fn starting_with(mut self, prefix: impl Into<String>) -> Self {
        self.next = self.next.map(|next| next.with_name_prefix(prefix));
        self
    }

    /// Starts where an earlier page of the same listing ended.
    pub fn after(mut self, token: impl Into<Option<PageToken>>) -> Self {
        self.next = self.next.map(|next| next.with_token(token.into()));
        self
    }

    /// Reads up to `limit` items. Call it instead of iterating, not after.
    ///
    /// # Errors
    /// The limit is 0 or above [`PAGE_ITEMS_MAX`](crate::limits::PAGE_ITEMS_MAX), the token is of
    /// another listing, or the rows are unreadable.
    pub fn page(mut self, limit: usize) -> Result<Page<T>> {
        match self.next.take() {
            Some(request) if self.buffered.len() == 0 => self.read(&request.with_limit(limit)),
            _ => Err(already_iterated()),
        }
    }

    /// Reads all the items.
    ///
    /// # Errors
    /// The rows are unreadable.
    pub fn into_vec(self) -> Result<Vec<T>> {
        self.collect()
    }

    fn read(&self, request: &PageRequest) -> Result<Page<T>> {
        self.image.view(&self.tenant, |view| (self.query)(view, request))
    }
}

fn already_iterated() -> Error {
    Error::invalid("a listing that was iterated cannot be paged")
}

impl<T> Iterator for Listing<T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Result<T>> {
        while self.buffered.len() == 0 {
            let request = self.next.take()?.with_bytes_max(BYTES_PER_READ);
            match self.read(&request) {
                Ok(page) => {
                    self.next = page.next_page_token.map(|token| request.with_token(Some(token)));
                    self.buffered = page.items.into_iter();
                }
                Err(fault) => return Some(Err(fault)),
            }
        }
        self.buffered.next().map(Ok)
    }
}

impl<T> fmt::Debug for Listing<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listing").field("index", &self.index()).finish_non_exhaustive()
    }
}

/// The methods of [`Listing`] that only Streambook's own crates may call.
pub trait ListingInternals<T> {
    /// Reads the page after `token`, which ends early once its stored rows pass `bytes_max`. A
    /// server builds one answer from several of these, and checks its memory in between.
    ///
    /// # Errors
    /// As [`Listing::page`].
    fn page_after(
        &self,
        token: Option<PageToken>,
        limit: usize,
        bytes_max: usize,
    ) -> Result<Page<T>>;
}

impl<T> ListingInternals<T> for Listing<T> {
    fn page_after(
        &self,
        token: Option<PageToken>,
        limit: usize,
        bytes_max: usize,
    ) -> Result<Page<T>> {
        let request = self.next.clone().ok_or_else(already_iterated)?;
        self.read(&request.with_token(token).with_limit(limit).with_bytes_max(bytes_max))
    }
}
