//! Streams: their names, their records, and what is left of them after a drop.

use std::{fmt, str::FromStr};

use derive_setters::Setters;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{check_namespace_name, keyword_enum};
use crate::{
    check::{check_limit, check_name},
    error::{Error, Result},
    ids::{LogId, LogIndex, MetadataVersion, UnixMs},
    limits::{NAME_BYTES_MAX, PARTITIONS_MAX},
    types::{Policy, Properties},
};

/// The stream property that gives its logical name.
pub const LOGICAL_NAME_PROPERTY: &str = "lakestream.source.logical.name";
/// The stream property that gives its logical name when [`LOGICAL_NAME_PROPERTY`] does not.
pub const KAFKA_TOPIC_PROPERTY: &str = "lakestream.kafka.topic.name";
/// The key in [`Partitioning::config`] that holds the partition count.
pub const PARTITION_COUNT_KEY: &str = "numPartitions";

/// Names a stream. As text it is `NAMESPACE/NAME`, split at the last `/`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct StreamIdentifier {
    /// Its namespace, which may contain `/`.
    pub namespace: String,
    /// Its name, which may not contain `/`.
    pub name: String,
}

impl StreamIdentifier {
    /// Names a stream. The names are checked when a command uses them.
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// The name that a source gave the stream in `properties`, or else its own.
    pub fn logical_name<'a>(&'a self, properties: &'a Properties) -> &'a str {
        let is_name = |key| key == LOGICAL_NAME_PROPERTY || key == KAFKA_TOPIC_PROPERTY;
        // Of the two keys, the one that takes precedence sorts last.
        let names =
            properties.iter().filter(|&(key, name)| is_name(key) && !name.trim().is_empty());
        names.last().map_or(&self.name, |(_, name)| name)
    }

    pub(crate) fn validate(&self) -> Result<()> {
        check_namespace_name(&self.namespace)?;
        check_name("stream name", &self.name)?;
        if self.name.contains('/') {
            return Err(Error::invalid(format!("the stream name {:?} contains '/'", self.name)));
        }
        Ok(())
    }
}

impl fmt::Display for StreamIdentifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

impl FromStr for StreamIdentifier {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let invalid = || Error::invalid(format!("{text:?} is not of the form NAMESPACE/NAME"));
        let (namespace, name) = text.rsplit_once('/').ok_or_else(invalid)?;
        let id = Self::new(namespace, name);
        id.validate()?;
        Ok(id)
    }
}

impl From<&StreamIdentifier> for StreamIdentifier {
    fn from(id: &StreamIdentifier) -> Self {
        id.clone()
    }
}

/// Settings that the catalog keeps but does not read. Fixed at creation.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Setters)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
#[setters(prefix = "with_", into)]
#[non_exhaustive]
pub struct StreamConfig {
    /// The settings.
    pub properties: Properties,
}

/// Describes a stream's records. Fixed at creation, and never enforced.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Setters)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
#[setters(prefix = "with_", into)]
#[non_exhaustive]
pub struct SchemaConfig {
    /// Free text, customarily `AVRO`, `JSON`, `PROTOBUF` or the default, `NONE`.
    pub schema_type: String,
    /// The settings of that schema type.
    pub properties: Properties,
}

impl Default for SchemaConfig {
    fn default() -> Self {
        Self { schema_type: "NONE".to_owned(), properties: Properties::new() }
    }
}

keyword_enum! {
    /// How records are spread over partitions.
    #[derive(Default)]
    pub enum PartitioningStrategy {
        /// By partition index.
        #[default]
        Indexed,
        /// Reserved, and refused at creation.
        Range,
    }
}

/// A strategy and its settings.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Setters)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
#[setters(prefix = "with_", into)]
#[non_exhaustive]
pub struct Partitioning {
    /// The strategy.
    pub strategy: PartitioningStrategy,
    /// The count under [`PARTITION_COUNT_KEY`] (1 if missing), and any other keys, kept untouched.
    pub config: Properties,
}

impl Partitioning {
    /// `count` indexed partitions.
    pub fn indexed(count: u32) -> Self {
        let mut partitioning = Self::default();
        partitioning.set_count(count as usize);
        partitioning
    }

    /// The partition count.
    ///
    /// # Errors
    /// It is not an integer, is below 1, or is above [`PARTITIONS_MAX`].
    pub fn count(&self) -> Result<usize> {
        let Some(text) = self.config.get(PARTITION_COUNT_KEY) else { return Ok(1) };
        let invalid = |_| Error::invalid(format!("the partition count {text:?} is not an integer"));
        check_partition_count(text.parse().map_err(invalid)?)
    }

    pub(crate) fn set_count(&mut self, count: usize) {
        self.config.insert(PARTITION_COUNT_KEY, count.to_string());
    }
}

pub(crate) fn check_partition_count(count: i64) -> Result<usize> {
    if count < 1 {
        return Err(Error::invalid(format!("a stream needs at least 1 partition, not {count}")));
    }
    let count = usize::try_from(count).unwrap_or(usize::MAX);
    check_limit("partitions", count, PARTITIONS_MAX)?;
    Ok(count)
}

keyword_enum! {
    /// Where a stream is in its life. A finished deletion has no state, only a [`Tombstone`].
    pub enum LifecycleState {
        /// Its logs are being provisioned.
        Creating,
        /// It is in use.
        Active,
        /// Reserved: no operation seals a stream.
        Sealed,
        /// Reserved: no operation truncates a stream.
        Truncating,
        /// Its logs are being fenced.
        Deleting,
    }
}

/// The logs behind a stream. A log's place in the list is its partition index.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct StreamLayout {
    /// One log for each partition.
    pub log_ids: Vec<LogId>,
}

impl StreamLayout {
    /// A layout of these logs.
    pub fn new(log_ids: Vec<LogId>) -> Self {
        Self { log_ids }
    }

    /// The number of partitions.
    pub fn log_count(&self) -> usize {
        self.log_ids.len()
    }

    /// The strategy and the count, without any other setting.
    pub fn partitioning(&self) -> Partitioning {
        let mut partitioning = Partitioning::default();
        partitioning.set_count(self.log_count());
        partitioning
    }

    /// The log of a partition.
    ///
    /// # Errors
    /// The partition lies outside the layout.
    pub fn log_of(&self, partition: u32) -> Result<LogId> {
        self.log_ids.get(partition as usize).copied().ok_or_else(|| {
            let count = self.log_count();
            Error::invalid(format!("partition {partition} is outside a layout of {count}"))
        })
    }
}

impl Serialize for StreamLayout {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use serde::ser::SerializeStruct;
        let mut layout = serializer.serialize_struct("StreamLayout", 2)?;
        layout.serialize_field("partitioning", &self.partitioning())?;
        layout.serialize_field("log_ids", &self.log_ids)?;
        layout.end()
    }
}

/// Everything that `create_stream` takes.
#[derive(Clone, Debug, PartialEq, Eq, Setters)]
#[setters(prefix = "with_", into, strip_option)]
#[non_exhaustive]
pub struct NewStream {
    /// Its name. The namespace needs no record.
    #[setters(skip)]
    pub id: StreamIdentifier,
    /// Settings that are fixed at creation.
    pub config: StreamConfig,
    /// How many partitions it has.
    pub partitioning: Partitioning,
    /// What its records look like.
    pub schema: SchemaConfig,
    /// Its first properties.
    pub properties: Properties,
    /// Its own policy, laid over that of its namespace.
    pub materialization: Option<Policy>,
    /// The source's revision of these properties. Only a higher one replaces them.
    #[setters(into = false)]
    pub source_revision: Option<u64>,
    /// While the stream lives, its logical name cannot change, and no other stream of its
    /// namespace can have it.
    #[setters(into = false)]
    pub exclusive_logical_name: bool,
    /// It cannot be dropped until it is unprotected.
    #[setters(into = false)]
    pub protected: bool,
}

impl NewStream {
    /// A stream of one partition, with defaults for the rest.
    pub fn new(id: impl Into<StreamIdentifier>) -> Self {
        Self {
            id: id.into(),
            config: StreamConfig::default(),
            partitioning: Partitioning::default(),
            schema: SchemaConfig::default(),
            properties: Properties::new(),
            materialization: None,
            source_revision: None,
            exclusive_logical_name: false,
            protected: false,
        }
    }

    /// Sets the partition count.
    #[must_use]
    pub fn with_partitions(mut self, count: u32) -> Self {
        self.partitioning.set_count(count as usize);
        self
    }

    /// Checks everything that needs no state, and gives the partition count.
    pub(crate) fn validate(&self) -> Result<usize> {
        self.id.validate()?;
        if self.partitioning.strategy != PartitioningStrategy::Indexed {
            return Err(Error::invalid("only the partitioning strategy \"indexed\" is supported"));
        }
        check_limit("bytes in a schema type", self.schema.schema_type.len(), NAME_BYTES_MAX)?;
        self.config.properties.validate()?;
        self.partitioning.config.validate()?;
        self.schema.properties.validate()?;
        self.properties.validate()?;
        if self.exclusive_logical_name {
            check_name("exclusive logical name", self.id.logical_name(&self.properties))?;
        }
        self.materialization.as_ref().map_or(Ok(()), Policy::validate)?;
        self.partitioning.count()
    }
}

impl<Id: Into<StreamIdentifier>> From<Id> for NewStream {
    fn from(id: Id) -> Self {
        Self::new(id)
    }
}

/// A stream's record at one moment.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct StreamMetadata {
    /// Its name.
    pub identifier: StreamIdentifier,
    /// Settings fixed at creation.
    pub config: StreamConfig,
    /// Its partitioning, with the current count.
    pub partitioning: Partitioning,
    /// What its records look like.
    pub schema: SchemaConfig,
    /// Its current properties.
    pub properties: Properties,
    /// Its own policy, not the merged one.
    pub materialization: Option<Policy>,
    /// It is always `active` in a loaded record. Events also show the other states.
    pub state: LifecycleState,
    /// Its committed logs.
    pub layout: StreamLayout,
    /// Rises with every write to this record.
    pub metadata_version: MetadataVersion,
    /// The last source revision that was applied.
    pub source_revision: Option<u64>,
    /// Whether its logical name cannot change, and no other stream of its namespace can have it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub exclusive_logical_name: bool,
    /// Whether a drop is refused.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub protected: bool,
}

impl StreamMetadata {
    /// The record that `stream` has once it is created, active at version 1, on these logs.
    pub fn new(stream: NewStream, log_ids: Vec<LogId>) -> Self {
        Self {
            identifier: stream.id,
            config: stream.config,
            partitioning: stream.partitioning,
            schema: stream.schema,
            properties: stream.properties,
            materialization: stream.materialization,
            state: LifecycleState::Active,
            layout: StreamLayout { log_ids },
            metadata_version: MetadataVersion::new(1),
            source_revision: stream.source_revision,
            exclusive_logical_name: stream.exclusive_logical_name,
            protected: stream.protected,
        }
    }

    /// The name that its source knows it by. It never identifies storage.
    pub fn logical_name(&self) -> &str {
        self.identifier.logical_name(&self.properties)
    }

    /// Each property map, with the name that a refusal gives it.
    pub(crate) fn property_maps(&self) -> impl Iterator<Item = (&'static str, &Properties)> {
        let overrides = self.materialization.as_ref().map(|policy| &policy.connection_overrides);
        let own = [
            ("config.properties", &self.config.properties),
            ("partitioning.config", &self.partitioning.config),
            ("schema.properties", &self.schema.properties),
            ("properties", &self.properties),
        ];
        own.into_iter().chain(overrides.map(|map| ("connection_overrides", map)))
    }
}

/// A stream in a listing that also shows unfinished creates and drops.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct StreamCatalogEntry {
    /// Its name.
    pub identifier: StreamIdentifier,
    /// `creating`, `active` or `deleting`.
    pub state: LifecycleState,
    /// Its current properties.
    pub properties: Properties,
    /// The version of its record.
    pub metadata_version: MetadataVersion,
}

impl From<StreamMetadata> for StreamCatalogEntry {
    fn from(stream: StreamMetadata) -> Self {
        let StreamMetadata { identifier, state, properties, metadata_version, .. } = stream;
        Self { identifier, state, properties, metadata_version }
    }
}

/// Which streams to list. The default is the active streams of every namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, Setters)]
#[setters(prefix = "with_", into, strip_option)]
#[non_exhaustive]
pub struct StreamFilter {
    /// Only the streams of exactly this namespace.
    pub namespace: Option<String>,
    /// Only the streams whose own name starts with this.
    pub prefix: String,
    /// Also the streams that are `creating` or `deleting`.
    pub all: bool,
}

/// Selects the active streams of one namespace, or of all.
impl From<Option<&str>> for StreamFilter {
    fn from(namespace: Option<&str>) -> Self {
        Self { namespace: namespace.map(str::to_owned), ..Self::default() }
    }
}

/// What remains of a dropped identifier, for ever.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Tombstone {
    /// The name that can never be used again.
    pub identifier: StreamIdentifier,
    /// When it was dropped.
    pub deleted_at: UnixMs,
    /// The entry that dropped it.
    pub index: LogIndex,
    /// Whether any drop asked for the data to be deleted.
    pub purge_requested: bool,
    /// The logs that it had, which are never used again.
    pub retired_log_ids: Vec<LogId>,
}
