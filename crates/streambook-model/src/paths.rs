//! Names for records, as watches and the browsing commands show them.

use std::fmt;

use crate::{
    event::Object,
    types::{FeedKey, StreamIdentifier},
};

/// The path segment under which tombstones lie.
pub const TOMBSTONE_SEGMENT: &str = "_tombstones";

/// Gives every record a path. Paths are only labels: replacing the layout changes no behaviour.
///
/// A record's path must be its kind's prefix followed by its name, for browsing to find it.
pub trait CatalogPaths: fmt::Debug + Send + Sync + 'static {
    /// The prefix of the metadata paths of a namespace's streams.
    fn namespace_prefix(&self, namespace: &str) -> String;

    /// The prefix of the paths of the lifecycle records of a namespace's streams.
    fn stream_config_prefix(&self, namespace: &str) -> String;

    /// The prefix of the paths of namespace records.
    fn namespaces_prefix(&self) -> String;

    /// The prefix of the paths of table catalogs.
    fn table_catalogs_prefix(&self) -> String;

    /// The path of a stream's metadata.
    fn stream_metadata_path(&self, id: &StreamIdentifier) -> String {
        self.namespace_prefix(&id.namespace) + &id.name
    }

    /// The path of a stream's lifecycle record.
    fn stream_config_path(&self, id: &StreamIdentifier) -> String {
        self.stream_config_prefix(&id.namespace) + &id.name
    }

    /// The prefix of the paths of a stream's partitions.
    fn partition_prefix(&self, id: &StreamIdentifier) -> String {
        self.stream_metadata_path(id) + "-partition-"
    }

    /// The path of one partition of a stream.
    fn partition_metadata_path(&self, id: &StreamIdentifier, partition: u32) -> String {
        format!("{}{partition}", self.partition_prefix(id))
    }

    /// The path of a namespace's record.
    fn namespace_path(&self, namespace: &str) -> String {
        self.namespaces_prefix() + namespace
    }

    /// The path of a table catalog.
    fn table_catalog_path(&self, name: &str) -> String {
        self.table_catalogs_prefix() + name
    }

    /// The prefix of the paths of tombstones.
    fn stream_tombstone_prefix(&self) -> String {
        self.stream_config_prefix(TOMBSTONE_SEGMENT)
    }

    /// The path of a stream's tombstone.
    fn stream_tombstone_path(&self, id: &StreamIdentifier) -> String {
        format!("{}{id}", self.stream_tombstone_prefix())
    }

    /// The label of one partition's log.
    fn compacted_reader_name(&self, id: &StreamIdentifier, partition: u32) -> String {
        format!("{id}-partition-{partition}")
    }

    /// The path of a feed's declaration and observation. A `/` or `%` within a field is
    /// percent-encoded.
    fn feed_path(&self, key: &FeedKey) -> String {
        let fields = key.fields().map(|field| field.replace('%', "%25").replace('/', "%2F"));
        format!("/feeds/{}", fields.join("/"))
    }

    /// The path of the record that an event is about.
    fn object_path(&self, object: Object<'_>) -> String {
        match object {
            Object::Tenant => "/".to_owned(),
            Object::DefaultPolicy => "/default-policy".to_owned(),
            Object::TableCatalog(name) => self.table_catalog_path(name),
            Object::Namespace(name) => self.namespace_path(name),
            Object::Stream(id) => self.stream_metadata_path(id),
            Object::Tombstone(id) => self.stream_tombstone_path(id),
            Object::Feed(key) => self.feed_path(key),
            Object::Consumer(id) => format!("/consumers/{id}"),
            Object::Projection(name) => format!("/projections/{name}"),
            Object::Kv(key) => format!("/kv/{key}"),
            Object::KvLease(fence) => format!("/kv-leases/{fence}"),
            Object::Calendar(name) => format!("/calendars/{name}"),
            Object::Silence(id) => format!("/silences/{id}"),
            Object::Observer(actor) => format!("/observers/{actor}"),
            Object::Token(name) => format!("/tokens/{name}"),
        }
    }
}

/// Stream metadata under one root, by default `/streams`, and the rest under another,
/// `/admin/streams`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DefaultPaths {
    metadata_root: String,
    admin_root: String,
}

impl DefaultPaths {
    /// The default layout under other roots, given without a trailing `/`.
    pub fn new(metadata_root: impl Into<String>, admin_root: impl Into<String>) -> Self {
        Self { metadata_root: metadata_root.into(), admin_root: admin_root.into() }
    }
}

impl Default for DefaultPaths {
    fn default() -> Self {
        Self::new("/streams", "/admin/streams")
    }
}

impl CatalogPaths for DefaultPaths {
    fn namespace_prefix(&self, namespace: &str) -> String {
        format!("{}/{namespace}/", self.metadata_root)
    }

    fn stream_config_prefix(&self, namespace: &str) -> String {
        format!("{}/{namespace}/", self.admin_root)
    }

    fn namespaces_prefix(&self) -> String {
        self.stream_config_prefix("_namespaces")
    }

    fn table_catalogs_prefix(&self) -> String {
        self.stream_config_prefix("_tablecatalogs")
    }
}
