//! A tenant's catalog as one document, and the changes that make a catalog match one.

mod change;
pub(crate) mod check;
mod commands;
pub(crate) mod diff;
mod export;
pub(crate) mod mistake;
mod spec;

use derive_setters::Setters;
use serde::{Deserialize, Serialize};

use self::export::{compact, compact_each};
pub use self::{
    change::{Change, ChangeAction, SpecKind},
    mistake::{Mistake, Mistakes, PlanError},
};
use crate::types::{
    Calendar, Namespace, NewStream, PARTITION_COUNT_KEY, Partitioning, Policy, Properties,
    SchemaConfig, StreamConfig, StreamIdentifier, StreamMetadata, TableCatalog,
};

/// What a tenant's catalog holds, or is to hold, without anything that is local to a store.
///
/// With serde, it reads and writes both forms of `streambook export`: TOML and JSON.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Setters)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
#[setters(prefix = "with_", into, strip_option)]
#[non_exhaustive]
pub struct Document {
    /// The table catalogs.
    #[serde(skip_serializing_if = "Vec::is_empty", serialize_with = "compact_each")]
    pub table_catalogs: Vec<TableCatalog>,
    /// The policy that applies in a namespace that has none of its own.
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "compact")]
    pub default_policy: Option<Policy>,
    /// The namespaces that have a record.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<NamespaceSpec>,
    /// The active streams.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub streams: Vec<StreamSpec>,
    /// The calendars.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub calendars: Vec<Calendar>,
}

/// A namespace in a document.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Setters)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
#[setters(prefix = "with_", into, strip_option)]
#[non_exhaustive]
pub struct NamespaceSpec {
    /// Its name.
    #[setters(skip)]
    pub name: String,
    /// All of its properties.
    #[serde(default, skip_serializing_if = "is_default")]
    pub properties: Properties,
    /// The baseline policy of its streams.
    #[serde(default, skip_serializing_if = "Option::is_none", serialize_with = "compact")]
    pub policy: Option<Box<Policy>>,
}

/// A stream in a document.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Setters)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
#[setters(prefix = "with_", into, strip_option)]
#[non_exhaustive]
pub struct StreamSpec {
    /// Its namespace, which needs no record.
    #[setters(skip)]
    pub namespace: String,
    /// Its name.
    #[setters(skip)]
    pub name: String,
    /// How many partitions it has: 1 by default. The count can only grow.
    #[serde(default = "one")]
    #[setters(into = false)]
    pub partitions: u32,
    /// Whether a drop is refused.
    #[serde(default, skip_serializing_if = "is_default")]
    pub protected: bool,
    /// Whether no other stream of its namespace can have its logical name. Fixed at creation.
    #[serde(default, skip_serializing_if = "is_default")]
    pub exclusive_logical_name: bool,
    /// Fixed at creation.
    #[serde(default, skip_serializing_if = "is_default")]
    pub config: StreamConfig,
    /// Its partitioning, apart from the count. Fixed at creation.
    #[serde(default, skip_serializing_if = "is_default")]
    pub partitioning: Partitioning,
    /// Fixed at creation.
    #[serde(default, skip_serializing_if = "is_default", serialize_with = "compact")]
    pub schema: SchemaConfig,
    /// All of its properties.
    #[serde(default, skip_serializing_if = "is_default")]
    pub properties: Properties,
    /// Its own policy, laid over that of its namespace.
    #[serde(default, skip_serializing_if = "Option::is_none", serialize_with = "compact")]
    pub policy: Option<Box<Policy>>,
}

fn one() -> u32 {
    1
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Document {
    /// Whether it lists nothing.
    pub fn is_empty(&self) -> bool {
        is_default(self)
    }
}

impl NamespaceSpec {
    /// A namespace with no properties and no policy.
    pub fn new(name: impl Into<String>) -> Self {
        Namespace::new(name).into()
    }
}

impl From<Namespace> for NamespaceSpec {
    fn from(Namespace { name, properties, materialization }: Namespace) -> Self {
        Self { name, properties, policy: materialization.map(Box::new) }
    }
}

impl From<NamespaceSpec> for Namespace {
    fn from(NamespaceSpec { name, properties, policy }: NamespaceSpec) -> Self {
        Self { name, properties, materialization: policy.map(|it| *it) }
    }
}

impl StreamSpec {
    /// A stream of one partition, with defaults for the rest.
    pub fn new(id: impl Into<StreamIdentifier>) -> Self {
        let StreamIdentifier { namespace, name } = id.into();
        Self {
            namespace,
            name,
            partitions: 1,
            protected: false,
            exclusive_logical_name: false,
            config: StreamConfig::default(),
            partitioning: Partitioning::default(),
            schema: SchemaConfig::default(),
            properties: Properties::new(),
            policy: None,
        }
    }

    /// Its namespace and name.
    pub fn id(&self) -> StreamIdentifier {
        StreamIdentifier::new(&self.namespace, &self.name)
    }

    /// Its logical name, within its namespace.
    fn logical_id(&self) -> StreamIdentifier {
        StreamIdentifier::new(&self.namespace, self.id().logical_name(&self.properties))
    }
}

impl From<StreamMetadata> for StreamSpec {
    fn from(stream: StreamMetadata) -> Self {
        // Every field is named, so that a new one does not compile until it has a place here.
        let StreamMetadata {
            identifier: StreamIdentifier { namespace, name },
            config,
            mut partitioning,
            schema,
            properties,
            materialization,
            exclusive_logical_name,
            protected,
            layout,
            state: _,
            metadata_version: _,
            source_revision: _,
        } = stream;
        partitioning.config.remove(PARTITION_COUNT_KEY);
        Self {
            namespace,
            name,
            partitions: layout.log_count().try_into().unwrap_or(u32::MAX),
            protected,
            exclusive_logical_name,
            config,
            partitioning,
            schema,
            properties,
            policy: materialization.map(Box::new),
        }
    }
}

impl From<StreamSpec> for NewStream {
    fn from(stream: StreamSpec) -> Self {
        let new = Self {
            id: StreamIdentifier::new(stream.namespace, stream.name),
            config: stream.config,
            partitioning: stream.partitioning,
            schema: stream.schema,
            properties: stream.properties,
            materialization: stream.policy.map(|it| *it),
            source_revision: None,
            exclusive_logical_name: stream.exclusive_logical_name,
            protected: stream.protected,
        };
        new.with_partitions(stream.partitions)
    }
}
