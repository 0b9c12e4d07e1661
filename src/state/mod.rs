//! The read state: the image that reads see, the cache in front of it, and its flush to `derived/`.
//!
//! This is the lowest layer of a store. It knows nothing of how entries are decided or committed.

mod cache;
pub(crate) mod delta;
pub(crate) mod flusher;
pub(crate) mod image;
mod key_filter;
mod names;
mod packed;
mod recent;
mod tokens;

use std::{
    sync::{Arc, OnceLock, PoisonError},
    time::Duration,
};

use crossbeam_utils::sync::ShardedLock;
use event_listener::Event;
use streambook_log::Record;
use streambook_model::{
    BuiltIn, Cursor, CursorFault, Error, Format, KvRecord, LogIndex, Result, RowSource, StoreId,
    StreamIdentifier, StreamMetadata, TenantName,
    internal::{
        CursorInternals, LoggedTokens, PerBuiltIn, View, kv_key, record_key, resolution_key,
    },
};
use streambook_sync::wait_until;

use self::{
    cache::{Resolution, RowCache},
    delta::Delta,
    image::Image,
    names::{NameCache, NameSearch},
    recent::RecentEntries,
    tokens::TokenCache,
};
use crate::options::Options;

pub(crate) struct ReadState {
    store_id: StoreId,
    /// The manifest's format when the store opened, which holds until there is an entry.
    pub(crate) initial_format: Format,
    /// This is `None` once the store is closed, which releases its files while handles still exist.
    image: ShardedLock<Option<Arc<Image>>>,
    /// The cache is filled under the read lock of `image` and invalidated under its write lock, so
    /// the two always describe the same index.
    cache: RowCache,
    /// This is told of each delta under the write lock of `image`.
    names: NameCache,
    /// This is invalidated under the write lock of `image`, before `recent` shows the new head.
    tokens: TokenCache,
    /// These change under the write lock of `image`, so a watch is never ahead of a read, nor behind.
    pub(crate) recent: RecentEntries,
    changed: Event,
    /// Once a fault is recorded here, no further group is committed.
    write_fault: OnceLock<Error>,
}

/// The error of every call on a store that has closed.
pub(crate) fn closed() -> Error {
    Error::Closed("the store".into())
}

/// The error of every write after `fault` has stopped writes.
pub(crate) fn stopped_by(fault: &Error) -> Error {
    Error::WritesStopped(match fault {
        Error::OutcomeUnknown(cause) | Error::WritesStopped(cause) => cause.clone(),
        other => other.to_string(),
    })
}

impl ReadState {
    pub(crate) fn new(image: Image, options: &Options) -> Self {
        let manifest = image.files.directory.manifest();
        Self {
            store_id: manifest.store_id,
            initial_format: manifest.format,
            recent: RecentEntries::new(image.head(), options.recent_bytes()),
            image: ShardedLock::new(Some(Arc::new(image))),
            cache: RowCache::new(options.cache_bytes()),
            names: NameCache::new(options.name_cache_bytes()),
            tokens: TokenCache::new(),
            changed: Event::new(),
            write_fault: OnceLock::new(),
        }
    }

    pub(crate) fn store_id(&self) -> StoreId {
        self.store_id
    }

    /// Returns the current image, for a read that may take long. Holding it delays no writer.
    pub(crate) fn image(&self) -> Result<Arc<Image>> {
        self.image.read().unwrap_or_else(PoisonError::into_inner).clone().ok_or_else(closed)
    }

    /// Returns the index of the image. Unlike the image, it never waits behind a lookup on the disk.
    pub(crate) fn head_index(&self) -> Result<LogIndex> {
        Ok(self.recent.head().ok_or_else(closed)?.index)
    }

    /// Returns the format that the next entry would have.
    pub(crate) fn format(&self) -> Result<Format> {
        self.lookup(&TenantName::default(), |view| view.format(self.initial_format))
    }

    /// Looks up a few rows through the cache. The next publication waits for `read`, so it must not
    /// scan.
    pub(crate) fn lookup<T>(
        &self,
        tenant: &TenantName,
        read: impl FnOnce(&View<'_>) -> Result<T>,
    ) -> Result<T> {
        let guard = self.image.read().unwrap_or_else(PoisonError::into_inner);
        let image = guard.as_ref().ok_or_else(closed)?;
        let rows = PerBuiltIn::from_fn(|it| self.cache.over(it, image.rows(it)));
        let rows = PerBuiltIn::from_fn(|it| &rows[it] as &dyn RowSource);
        read(&View::new(tenant, rows, image.head().index))
    }

    pub(crate) fn cached_stream(
        &self,
        tenant: &TenantName,
        id: &StreamIdentifier,
    ) -> Option<Arc<StreamMetadata>> {
        let key = record_key(tenant, id);
        self.cache.stream(&key).or_else(|| {
            let _filling = self.image.try_read().ok()?;
            self.cache.unpack_stream(key)
        })
    }

    pub(crate) fn cached_resolution(
        &self,
        tenant: &TenantName,
        id: &StreamIdentifier,
    ) -> Option<Resolution> {
        self.cache.resolution(&resolution_key(tenant, id))
    }

    pub(crate) fn cached_kv_record(&self, tenant: &TenantName, key: &str) -> Option<KvRecord> {
        self.cache.kv_record(&kv_key(tenant, key))
    }

    pub(crate) fn cached_tokens(&self) -> Option<Arc<LoggedTokens>> {
        self.tokens.get()
    }

    pub(crate) fn tokens(&self) -> Result<Arc<LoggedTokens>> {
        self.tokens.get_or_read(|| self.image()?.view(&TenantName::default(), |view| view.tokens()))
    }

    pub(crate) fn load_stream(
        &self,
        tenant: &TenantName,
        id: &StreamIdentifier,
    ) -> Result<Arc<StreamMetadata>> {
        if let Some(stream) = self.cached_stream(tenant, id) {
            return Ok(stream);
        }
        self.lookup(tenant, |view| {
            let stream = view.load_stream(id)?;
            self.cache.offer_stream(record_key(tenant, id), &stream);
            Ok(stream)
        })
    }

    pub(crate) fn resolve(&self, tenant: &TenantName, id: &StreamIdentifier) -> Result<Resolution> {
        let key = resolution_key(tenant, id);
        if let Some(resolution) = self.cache.resolution(&key) {
            return Ok(resolution);
        }
        self.lookup(tenant, |view| {
            let resolution = view.resolve(id)?.map(Arc::new);
            self.cache.offer_resolution(key, &resolution);
            Ok(resolution)
        })
    }

    /// Begins a search of the current image, once any other has ended. It delays no writer.
    pub(crate) fn begin_search(&self) -> Result<NameSearch<'_>> {
        self.names.begin_search(|| {
            let guard = self.image.read().unwrap_or_else(PoisonError::into_inner);
            Ok((guard.clone().ok_or_else(closed)?, self.names.take_written()))
        })
    }

    /// Refuses a cursor that does not point into this store's history. If the cursor is ahead of the
    /// image, `catch_up` runs first, because another member of a cluster may have issued it.
    pub(crate) fn check_cursor(
        &self,
        tenant: &TenantName,
        cursor: &Cursor,
        catch_up: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        if cursor.store() != self.store_id {
            return Err(Error::InvalidCursor(CursorFault::OtherStore));
        }
        if cursor.tenant() != tenant {
            return Err(Error::InvalidCursor(CursorFault::OtherScope));
        }
        if cursor.partial().is_some() && cursor.index() == LogIndex::ZERO {
            return Err(Error::InvalidCursor(CursorFault::Malformed));
        }
        if self.image()?.head().index < cursor.index() {
            catch_up()?;
        }
        if self.image()?.position_of(cursor.index())? != cursor.position() {
            return Err(Error::InvalidCursor(CursorFault::Diverged));
        }
        Ok(())
    }

    /// This event fires after each publication, and when the store closes.
    pub(crate) fn changed(&self) -> &Event {
        &self.changed
    }

    /// Wakes everyone who waits on [`changed`](Self::changed), to check their condition again.
    pub(crate) fn wake_waiters(&self) {
        self.changed.notify(usize::MAX);
    }

    /// Waits until reads reflect the entry at `required`.
    pub(crate) fn wait_for(&self, required: LogIndex, timeout: Duration) -> Result<()> {
        let mut applied = LogIndex::ZERO;
        let is_reached = wait_until(&self.changed, timeout, || {
            applied = self.head_index()?;
            Ok(applied >= required)
        })?;
        if is_reached {
            return Ok(());
        }
        Err(Error::Lagging { projection: BuiltIn::Catalog.into(), applied, required })
    }

    /// Shows durable entries, and the delta that they make, to every read and watch.
    pub(crate) fn publish(&self, records: Vec<Record>, delta: &Arc<Delta>) {
        let mut evicted = Vec::new();
        self.update(|current| {
            self.cache.invalidate(&delta.rows);
            self.names.record(&delta.rows);
            self.tokens.invalidate(&delta.rows);
            evicted = self.recent.push(current.head(), records);
            current.with_delta(delta)
        });
        self.wake_waiters();
        drop(evicted);
    }

    /// Releases the files. Every later read fails.
    pub(crate) fn close(&self) {
        self.replace(None);
    }

    /// Refuses every later write. Only the first fault is kept, and that one is returned.
    pub(crate) fn stop_writes(&self, fault: Error) -> &Error {
        self.write_fault.get_or_init(|| fault)
    }

    /// Returns the fault that stopped writes, if one did.
    pub(crate) fn write_fault(&self) -> Option<&Error> {
        self.write_fault.get()
    }

    pub(crate) fn require_no_write_fault(&self) -> Result<()> {
        match self.write_fault() {
            Some(fault) => Err(stopped_by(fault)),
            None => Ok(()),
        }
    }

    /// Refuses if a built-in projection has stopped short of the log. A lookup could then miss an
    /// acknowledged stream, or open one that was dropped.
    pub(crate) fn require_complete(&self) -> Result<()> {
        let Some(Error::Poisoned { .. }) = self.write_fault() else { return Ok(()) };
        let image = self.image()?;
        Err(Error::Lagging {
            projection: BuiltIn::Catalog.into(),
            applied: image.head().index,
            required: image.log().head().index,
        })
    }

    /// Swaps the image for the one that `change` makes, while no lookup is under way.
    fn update(&self, change: impl FnOnce(&Image) -> Image) {
        self.swap(|current| current.map(change));
    }

    /// Swaps the image for one in which any row may differ.
    fn replace(&self, next: Option<Image>) {
        self.swap(|_| {
            self.cache.clear();
            self.names.clear();
            self.tokens.clear();
            self.recent.reset(next.as_ref().map(Image::head));
            next
        });
        self.wake_waiters();
    }

    fn swap(&self, change: impl FnOnce(Option<&Image>) -> Option<Image>) {
        let mut guard = self.image.write().unwrap_or_else(PoisonError::into_inner);
        let next = change(guard.as_deref()).map(Arc::new);
        let previous = std::mem::replace(&mut *guard, next);
        // Dropping an image can free many rows or close a database, so readers must not wait for it.
        drop(guard);
        drop(previous);
    }
}
