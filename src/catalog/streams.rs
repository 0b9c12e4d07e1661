//! Operations on streams and their tombstones.

use std::sync::Arc;

use streambook_model::{
    Command, Error, NewStream, Properties, Result, StreamCatalogEntry, StreamFilter,
    StreamIdentifier, StreamLayout, StreamMetadata, Tombstone,
};

use crate::{
    catalog::Catalog,
    listing::Listing,
    mutation::{Mutation, reply},
};

/// # Streams
///
/// Where a stream must be active, the error is `stream_permanently_deleted` if it has a tombstone,
/// and otherwise `no_such_stream`. [`Error::is_no_such_stream`](crate::Error::is_no_such_stream)
/// covers both.
///
/// A create, growth or drop that needs work from the log storage is logged first. It may then fail
/// with that storage's fault, or with `unsupported` if this program was not given the storage.
impl Catalog {
    /// Creates a stream. Its namespace needs no record, and gets none.
    ///
    /// Refused with `already_exists` or `stream_permanently_deleted`, or with `no_such_stream` if a
    /// concurrent drop wins. If the storage fails to provision its logs, it stays `creating` until
    /// a retry or the store's own upkeep finishes it.
    pub fn create_stream(&self, stream: impl Into<NewStream>) -> Mutation<Arc<StreamMetadata>> {
        self.mutate(Command::CreateStream(Box::new(stream.into())), reply::stream)
    }

    /// Grows an active stream to `target` partitions, which appear all at once. A lower target
    /// changes nothing, except that it completes a growth that was left unfinished.
    pub fn increase_partitions(
        &self,
        id: &StreamIdentifier,
        target: u32,
    ) -> Mutation<Arc<StreamMetadata>> {
        self.mutate(Command::IncreasePartitions { id: id.clone(), target }, reply::stream)
    }

    /// Replaces all properties of an active stream, unless a revision at least as high was applied
    /// before. Either way it returns the current record.
    pub fn replace_stream_properties(
        &self,
        id: &StreamIdentifier,
        properties: impl Into<Properties>,
        source_revision: u64,
    ) -> Mutation<Arc<StreamMetadata>> {
        let command = Command::ReplaceStreamProperties {
            id: id.clone(),
            properties: properties.into(),
            source_revision,
        };
        self.mutate(command, reply::stream)
    }

    /// Makes a drop of this active stream fail with `stream_protected`, and returns its record.
    pub fn protect_stream(&self, id: &StreamIdentifier) -> Mutation<Arc<StreamMetadata>> {
        self.mutate(Command::SetStreamProtection { id: id.clone(), protected: true }, reply::stream)
    }

    /// Allows dropping this active stream again, and returns its record.
    pub fn unprotect_stream(&self, id: &StreamIdentifier) -> Mutation<Arc<StreamMetadata>> {
        self.mutate(
            Command::SetStreamProtection { id: id.clone(), protected: false },
            reply::stream,
        )
    }

    /// Deletes an identifier for ever, even one that never named a stream, and returns whether it
    /// had a record. Once this returns, its logs take no more writes, even through open handles.
    ///
    /// With `purge` their data is deleted too, even if an earlier drop kept it. Refused with
    /// `stream_protected`, or with `unsupported` if the storage cannot fence.
    pub fn drop_stream(&self, id: &StreamIdentifier, purge: bool) -> Mutation<bool> {
        self.mutate(Command::DropStream { id: id.clone(), purge }, reply::found)
    }

    /// Returns the record of an active stream.
    ///
    /// # Errors
    /// The stream is not active.
    pub fn load_stream(&self, id: &StreamIdentifier) -> Result<Arc<StreamMetadata>> {
        self.engine().require_current(self.store.freshness)?;
        self.engine().state.load_stream(self.name(), id)
    }

    /// Returns the committed logs of an active stream.
    ///
    /// # Errors
    /// The stream is not active.
    pub fn get_layout(&self, id: &StreamIdentifier) -> Result<StreamLayout> {
        Ok(self.load_stream(id)?.layout.clone())
    }

    /// Returns whether a stream is active.
    pub fn stream_exists(&self, id: &StreamIdentifier) -> Result<bool> {
        match self.load_stream(id) {
            Err(Error::NoSuchStream(_) | Error::StreamPermanentlyDeleted(_)) => Ok(false),
            loaded => loaded.map(|_| true),
        }
    }

    /// Lists the active streams of exactly this namespace. An unknown namespace has none.
    pub fn list_streams(&self, namespace: &str) -> Result<Listing<StreamIdentifier>> {
        let namespace = namespace.to_owned();
        self.list(move |view, page| view.streams(&namespace, page))
    }

    /// Lists whole records, by namespace and then by name. `filter` is a [`StreamFilter`], or
    /// `Some(namespace)` or `None` for the active streams of one namespace or of all.
    ///
    /// With its [`cursor`](Listing::cursor), a cache can be filled and then kept up without any load.
    /// A prefix without a namespace reads the record of every stream.
    pub fn list_stream_records(
        &self,
        filter: impl Into<StreamFilter>,
    ) -> Result<Listing<Arc<StreamMetadata>>> {
        let filter: StreamFilter = filter.into();
        // Within one namespace the names are in key order, so the scan can skip the others.
        let key_prefix = filter.namespace.as_ref().map(|_| filter.prefix.clone());
        let listing = self.list(move |view, page| view.stream_records(filter.clone(), page))?;
        Ok(listing.starting_with(key_prefix.unwrap_or_default()))
    }

    /// Lists the streams of exactly this namespace, including those that are `creating` or
    /// `deleting`.
    pub fn list_stream_entries(&self, namespace: &str) -> Result<Listing<StreamCatalogEntry>> {
        let namespace = namespace.to_owned();
        self.list(move |view, page| view.stream_entries(&namespace, page))
    }

    /// Returns the active streams of a namespace that have this logical name. It uses an index.
    pub fn find_streams_by_logical_name(
        &self,
        namespace: &str,
        logical_name: &str,
    ) -> Result<Vec<StreamIdentifier>> {
        self.scan(|view| view.find_by_logical_name(namespace, logical_name))
    }

    /// Returns the tombstone of an identifier, if it was dropped.
    pub fn get_tombstone(&self, id: &StreamIdentifier) -> Result<Option<Tombstone>> {
        self.lookup(|view| view.tombstone(id))
    }

    /// Lists the tombstones of one namespace, or of all.
    pub fn list_tombstones(&self, namespace: Option<&str>) -> Result<Listing<Tombstone>> {
        let namespace = namespace.map(str::to_owned);
        self.list(move |view, page| view.tombstones(namespace.as_deref(), page))
    }
}
