//! Queries on namespaces, streams, tombstones and table catalogs.

use std::sync::Arc;

use super::{Page, PageRequest, PageToken, View};
use crate::{
    error::{Error, Result},
    ids::LogIndex,
    limits::NAME_BYTES_MAX,
    projections::{
        BuiltIn::{Catalog, History, Materialization, Tombstones},
        catalog, history, materialization, tombstones,
    },
    resolve::Referrer,
    rows::{Key, KeyRange, decode_row},
    types::{
        LifecycleState, Namespace, Policy, StreamCatalogEntry, StreamFilter, StreamIdentifier,
        StreamMetadata, TableCatalog, Tombstone, UnfinishedWork, WorkKind,
    },
};

impl View<'_> {
    /// The last entry that changed a table catalog, policy, namespace, stream, tombstone or calendar.
    pub fn revision(&self) -> Result<LogIndex> {
        Ok(self.rows[Catalog].read(&catalog::revision(self.tenant))?.unwrap_or(LogIndex::ZERO))
    }

    /// The table catalog of this name.
    pub fn table_catalog(&self, name: &str) -> Result<Option<Arc<TableCatalog>>> {
        self.rows[Catalog].shared(&catalog::table_catalog(self.tenant, name))
    }

    /// The registered table catalogs.
    pub fn table_catalogs(&self, page: &PageRequest) -> Result<Page<TableCatalog>> {
        self.page(Catalog, catalog::table_catalogs(self.tenant), page)
    }

    /// The policies that name this table catalog, whether or not it is registered.
    pub fn referrers(&self, table_catalog: &str, page: &PageRequest) -> Result<Page<Referrer>> {
        self.page(Materialization, materialization::referrers(self.tenant, table_catalog), page)
    }

    /// The policy that applies in a namespace that has none of its own.
    pub fn default_policy(&self) -> Result<Option<Arc<Policy>>> {
        self.rows[Materialization].shared(&materialization::default_policy(self.tenant))
    }

    /// The record of this namespace, if it has one.
    pub fn namespace(&self, name: &str) -> Result<Option<Arc<Namespace>>> {
        self.rows[Catalog].shared(&catalog::namespace(self.tenant, name))
    }

    /// The record of this namespace, or [`Error::NoSuchNamespace`].
    pub fn load_namespace(&self, name: &str) -> Result<Arc<Namespace>> {
        self.namespace(name)?.ok_or_else(|| Error::NoSuchNamespace(name.to_owned()))
    }

    /// The namespaces that have a record.
    pub fn namespaces(&self, page: &PageRequest) -> Result<Page<Namespace>> {
        self.page(Catalog, catalog::namespaces(self.tenant), page)
    }

    /// The namespaces that hold streams but have no record.
    pub fn unrecorded_namespaces(&self, page: &PageRequest) -> Result<Page<String>> {
        self.page_of_groups(
            Catalog,
            catalog::streams(self.tenant),
            page,
            |key, bytes| Ok(decode_row::<StreamMetadata>(key, bytes)?.identifier.namespace),
            |name| Ok(self.namespace(name)?.is_none()),
        )
    }

    /// The record of this stream, in whatever state.
    pub fn stream_record(&self, id: &StreamIdentifier) -> Result<Option<Arc<StreamMetadata>>> {
        // This bypasses the row cache, which is kept for active streams that are read often.
        Ok(self.rows[Catalog].read(&catalog::stream(self.tenant, id))?.map(Arc::new))
    }

    /// The record of this stream, if it is active.
    pub fn active_stream(&self, id: &StreamIdentifier) -> Result<Option<Arc<StreamMetadata>>> {
        Ok(self.stream_record(id)?.filter(|stream| stream.state == LifecycleState::Active))
    }

    /// The record of this stream, or the error that says why it is not active. A command that needs
    /// an active stream should refuse with that error.
    pub fn load_stream(&self, id: &StreamIdentifier) -> Result<Arc<StreamMetadata>> {
        self.active_stream(id)?.ok_or_else(|| self.inactive_error(id))
    }

    pub(crate) fn inactive_error(&self, id: &StreamIdentifier) -> Error {
        match self.tombstone(id) {
            Ok(Some(_)) => Error::StreamPermanentlyDeleted(id.clone()),
            Ok(None) => Error::NoSuchStream(id.clone()),
            Err(error) => error,
        }
    }

    /// The active streams of exactly this namespace.
    pub fn streams(&self, namespace: &str, page: &PageRequest) -> Result<Page<StreamIdentifier>> {
        self.page_of(Catalog, catalog::streams(self.tenant).text(namespace), page, |key, bytes| {
            let stream: StreamMetadata = decode_row(key, bytes)?;
            Ok((stream.state == LifecycleState::Active).then_some(stream.identifier))
        })
    }

    /// The records of the streams that `filter` selects. Without a namespace, the page's name prefix
    /// is that of the namespace.
    pub fn stream_records(
        &self,
        filter: impl Into<StreamFilter>,
        page: &PageRequest,
    ) -> Result<Page<Arc<StreamMetadata>>> {
        let StreamFilter { namespace, prefix, all } = filter.into();
        let table = in_namespace(catalog::streams(self.tenant), namespace.as_deref());
        self.page_of(Catalog, table, page, |key, bytes| {
            let stream: Arc<StreamMetadata> = decode_row(key, bytes)?;
            let is_listed = (all || stream.state == LifecycleState::Active)
                && stream.identifier.name.starts_with(&prefix);
            Ok(is_listed.then_some(stream))
        })
    }

    /// The streams of exactly this namespace, also those that are `creating` or `deleting`.
    pub fn stream_entries(
        &self,
        namespace: &str,
        page: &PageRequest,
    ) -> Result<Page<StreamCatalogEntry>> {
        self.page_of(Catalog, catalog::streams(self.tenant).text(namespace), page, |key, bytes| {
            Ok(Some(decode_row::<StreamMetadata>(key, bytes)?.into()))
        })
    }

    /// The active streams of a namespace that have this logical name, in name order.
    pub fn find_by_logical_name(
        &self,
        namespace: &str,
        logical_name: &str,
    ) -> Result<Vec<StreamIdentifier>> {
        let mut active = Vec::new();
        for id in self.holders_of_logical_name(namespace, logical_name, usize::MAX)? {
            if self.unfinished_change(&id)?.is_none_or(|work| work.kind != WorkKind::Create) {
                active.push(id);
            }
        }
        Ok(active)
    }

    /// The `creating` and active streams of a namespace that have this logical name, in name order.
    /// Where there are more than `enough`, some may be left out.
    pub fn holders_of_logical_name(
        &self,
        namespace: &str,
        logical_name: &str,
        enough: usize,
    ) -> Result<Vec<StreamIdentifier>> {
        let aliases = KeyRange::under(&catalog::aliases(self.tenant, namespace, logical_name));
        let same_name = self.stream_record(&StreamIdentifier::new(namespace, logical_name))?;
        let has_own_name = same_name.is_some_and(|stream| {
            stream.state != LifecycleState::Deleting && stream.logical_name() == logical_name
        });
        let names = self.rows[Catalog].collect(&aliases, enough, decode_row)?;
        Ok(sorted_identifiers(namespace, names, has_own_name.then_some(logical_name)))
    }

    /// The streams that have their logical names exclusively.
    pub fn exclusive_streams(&self, page: &PageRequest) -> Result<Page<StreamIdentifier>> {
        self.page(Catalog, catalog::exclusive_names(self.tenant), page)
    }

    /// The stream of a namespace that has this logical name exclusively.
    pub(crate) fn exclusive_holder(
        &self,
        namespace: &str,
        logical_name: &str,
    ) -> Result<Option<StreamIdentifier>> {
        if logical_name.len() > NAME_BYTES_MAX {
            return Ok(None);
        }
        self.rows[Catalog].read(&catalog::exclusive_name(self.tenant, namespace, logical_name))
    }

    /// The streams of a namespace, dropped ones too, that ever had this name or logical name.
    pub fn ever_named(&self, namespace: &str, name: &str) -> Result<Vec<StreamIdentifier>> {
        let name_holders = KeyRange::under(&history::name_holders(self.tenant, namespace, name));
        let entries =
            self.history(&StreamIdentifier::new(namespace, name), &PageRequest::first(1))?;
        let names = self.rows[History].collect(&name_holders, usize::MAX, decode_row)?;
        Ok(sorted_identifiers(namespace, names, (!entries.items.is_empty()).then_some(name)))
    }

    /// The entries that touched this identifier, oldest first.
    pub fn history(&self, id: &StreamIdentifier, page: &PageRequest) -> Result<Page<LogIndex>> {
        self.page(History, history::entries_of_stream(self.tenant, id), page)
    }

    /// The entries that changed a namespace's policy or, without a namespace, the default policy or a
    /// table catalog, oldest first.
    pub fn layer_history(
        &self,
        namespace: Option<&str>,
        page: &PageRequest,
    ) -> Result<Page<LogIndex>> {
        self.page(History, history::entries_of_layer(self.tenant, namespace), page)
    }

    /// The token that starts the [`history`](Self::history) of this identifier after an index.
    pub fn history_after(&self, id: &StreamIdentifier, index: LogIndex) -> PageToken {
        PageToken::after(History, history::entries_of_stream(self.tenant, id).number(index.get()))
    }

    /// The tombstone of this identifier.
    pub fn tombstone(&self, id: &StreamIdentifier) -> Result<Option<Tombstone>> {
        self.rows[Tombstones].read(&tombstones::tombstone(self.tenant, id))
    }

    /// The tombstones of one namespace, or of all. For all, a name prefix is that of the namespace.
    pub fn tombstones(
        &self,
        namespace: Option<&str>,
        page: &PageRequest,
    ) -> Result<Page<Tombstone>> {
        let table = in_namespace(tombstones::tombstones(self.tenant), namespace);
        self.page(Tombstones, table, page)
    }

    /// What the storage still has to do for this identifier.
    pub fn unfinished_work_of(&self, id: &StreamIdentifier) -> Result<Option<UnfinishedWork>> {
        match self.unfinished_change(id)? {
            Some(change) => Ok(Some(change)),
            None => self.rows[Tombstones].read(&tombstones::purge(self.tenant, id)),
        }
    }

    /// The creates, growths and drops that wait for the storage.
    pub fn unfinished_changes(&self, page: &PageRequest) -> Result<Page<UnfinishedWork>> {
        self.page(Catalog, catalog::unfinished_changes(self.tenant), page)
    }

    /// The purges that wait for the storage.
    pub fn unfinished_purges(&self, page: &PageRequest) -> Result<Page<UnfinishedWork>> {
        self.page(Tombstones, tombstones::purges(self.tenant), page)
    }

    /// The create, growth or drop of this stream that waits for the storage.
    pub fn unfinished_change(&self, id: &StreamIdentifier) -> Result<Option<UnfinishedWork>> {
        self.rows[Catalog].read(&catalog::unfinished_work(self.tenant, id))
    }
}

fn sorted_identifiers(
    namespace: &str,
    mut names: Vec<String>,
    extra_name: Option<&str>,
) -> Vec<StreamIdentifier> {
    names.extend(extra_name.map(str::to_owned));
    names.sort();
    names.into_iter().map(|name| StreamIdentifier::new(namespace, name)).collect()
}

/// Narrows the prefix of a tenant's rows to one namespace, if one is given.
pub(crate) fn in_namespace(table: Key, namespace: Option<&str>) -> Key {
    match namespace {
        Some(namespace) => table.text(namespace),
        None => table,
    }
}
