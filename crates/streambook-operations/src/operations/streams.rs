//! Operations on streams and their tombstones.

use std::sync::Arc;

use streambook::{
    Catalog, Command, Error, Family, LifecycleState, Listing, MetadataVersion, NewStream,
    PARTITION_COUNT_KEY, Partitioning, Policy, Properties, Reads, SchemaConfig, Scope,
    StreamCatalogEntry, StreamConfig, StreamFilter, StreamIdentifier, StreamLayout, StreamMetadata,
    Subject, Tombstone, internal::CatalogInternals,
};

use super::prelude::*;
use crate::{cost::RecordSize, page::WatchablePage};

/// List the streams of exactly this namespace.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ListStreams {
    pub namespace: String,
    /// Only names that start with this.
    #[serde(default)]
    pub prefix: String,
    /// Also those that are being created or deleted.
    #[serde(default)]
    pub all: bool,
}

impl ListStreams {
    /// Returns the streams in every state, whatever `all` is.
    pub(super) fn listing(
        &self,
        catalog: &Catalog,
    ) -> streambook::Result<Listing<StreamCatalogEntry>> {
        Ok(catalog.list_stream_entries(&self.namespace)?.starting_with(&self.prefix))
    }
}

impl Routed for ListStreams {
    const ROUTE: Route = Route::list("namespaces/{namespace}/streams");
}

impl Operation for ListStreams {
    type Output = Page<StreamCatalogEntry>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        let mut page = session.page(self.listing(&session.catalog()?)?)?;
        page.items.retain(|it| self.all || it.state == LifecycleState::Active);
        Ok(page)
    }
}

/// List the whole records of the streams, across namespaces.
///
/// The `cursor` is that of a watch of the family `streams` with the same `namespace`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ListStreamRecords {
    /// Only those of this namespace.
    pub namespace: Option<String>,
    /// Only those whose own name starts with this. Without `namespace`, it reads every record.
    pub prefix: String,
    /// Also those that are being created or deleted.
    pub all: bool,
}

impl ListStreamRecords {
    pub(super) fn listing(
        &self,
        catalog: &Catalog,
    ) -> streambook::Result<Listing<Arc<StreamMetadata>>> {
        let filter = StreamFilter::from(self.namespace.as_deref());
        catalog.list_stream_records(filter.with_prefix(&self.prefix).with_all(self.all))
    }
}

impl Routed for ListStreamRecords {
    const ROUTE: Route = Route::list("streams");
}

impl Operation for ListStreamRecords {
    type Output = WatchablePage<Arc<StreamMetadata>>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        let listing = self.listing(&session.catalog()?)?;
        let scope = self.namespace.map_or(Scope::Tenant, Scope::Namespace);
        session.watchable_page(listing, Subject::new(Family::Streams, scope))
    }
}

/// Find the active streams that have a logical name.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct FindStreams {
    pub namespace: String,
    pub name: String,
}

impl Routed for FindStreams {
    const ROUTE: Route = Route::read("namespaces/{namespace}/logical-names/{name}");
}

impl Operation for FindStreams {
    type Output = Vec<StreamIdentifier>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        Ok(session.catalog()?.find_streams_by_logical_name(&self.namespace, &self.name)?)
    }
}

/// Create a stream. Its namespace needs no record.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateStream {
    #[serde(flatten)]
    pub id: StreamIdentifier,
    /// Short for the count in `partitioning`: 1 by default.
    #[schema(minimum = 1, maximum = 100_000)]
    pub partitions: Option<i64>,
    #[serde(default)]
    pub config: StreamConfig,
    #[serde(default)]
    pub partitioning: Partitioning,
    #[serde(default)]
    pub schema: SchemaConfig,
    #[serde(default)]
    pub properties: Properties,
    /// Its own policy, laid over that of its namespace.
    pub materialization: Option<Policy>,
    /// The source's revision of these properties. Only a higher one replaces them.
    pub source_revision: Option<u64>,
    /// While it lives, its logical name cannot change, and no other stream of its namespace can have it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub exclusive_logical_name: bool,
    /// It cannot be dropped until it is unprotected.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub protected: bool,
}

impl CreateStream {
    pub(super) fn into_new_stream(self) -> streambook::Result<NewStream> {
        let mut stream = NewStream::new(self.id)
            .with_config(self.config)
            .with_partitioning(self.partitioning)
            .with_schema(self.schema)
            .with_properties(self.properties)
            .with_exclusive_logical_name(self.exclusive_logical_name)
            .with_protected(self.protected);
        stream.materialization = self.materialization;
        stream.source_revision = self.source_revision;
        // The catalog validates the count, so that both spellings are refused in the same words.
        if let Some(count) = self.partitions.map(|it| it.to_string()) {
            if stream.partitioning.config.get(PARTITION_COUNT_KEY).is_some_and(|it| it != count) {
                return Err(Error::invalid("partitions and partitioning give different counts"));
            }
            stream.partitioning.config.insert(PARTITION_COUNT_KEY, count);
        }
        Ok(stream)
    }
}

impl Routed for CreateStream {
    const ROUTE: Route = Route::write(Method::Post, "namespaces/{namespace}/streams")
        .with_target(Target::Creation)
        .with_workload(Workload::Lifecycle);
}

impl AsyncOperation for CreateStream {
    type Output = Written<Arc<StreamMetadata>>;

    async fn run_async(self, session: &Session) -> Result<Self::Output> {
        let stream = self.into_new_stream()?;
        let size = RecordSize::of_partitions(stream.partitioning.count().unwrap_or(0));
        session.memory.try_add(size.cost())?;
        session.execute(Command::CreateStream(Box::new(stream))).await
    }

    fn version(written: &Self::Output) -> Option<MetadataVersion> {
        Some(written.result.metadata_version)
    }
}

/// Get the record of an active stream. The `ETag` is its version.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct GetStream {
    #[serde(flatten)]
    pub id: StreamIdentifier,
}

impl Routed for GetStream {
    const ROUTE: Route =
        Route::read("namespaces/{namespace}/streams/{name}").with_target(Target::Stream);
}

impl AsyncOperation for GetStream {
    type Output = Arc<StreamMetadata>;

    async fn run_async(self, session: &Session) -> Result<Self::Output> {
        let catalog = session.catalog()?;
        let cached = catalog.cached_stream(&self.id);
        session.blocking.cached_or_read(cached, || catalog.load_stream(&self.id))
    }

    fn version(stream: &Self::Output) -> Option<MetadataVersion> {
        Some(stream.metadata_version)
    }
}

/// Get the logs behind an active stream.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct GetLayout {
    #[serde(flatten)]
    pub id: StreamIdentifier,
}

impl Routed for GetLayout {
    const ROUTE: Route = Route::read("namespaces/{namespace}/streams/{name}/layout");
}

impl Operation for GetLayout {
    type Output = StreamLayout;

    fn run(self, session: &Session) -> Result<Self::Output> {
        Ok(session.catalog()?.get_layout(&self.id)?)
    }
}

/// Add partitions to a stream.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct GrowStream {
    #[serde(flatten)]
    pub id: StreamIdentifier,
    /// How many it is to have. A lower number than it has changes nothing.
    pub target: u32,
}

impl Routed for GrowStream {
    const ROUTE: Route =
        Route::write(Method::Put, "namespaces/{namespace}/streams/{name}/partitions")
            .with_target(Target::Stream)
            .with_workload(Workload::Lifecycle);
}

impl From<GrowStream> for Command {
    fn from(request: GrowStream) -> Self {
        Self::IncreasePartitions { id: request.id, target: request.target }
    }
}

impl AsyncOperation for GrowStream {
    type Output = Written<Arc<StreamMetadata>>;

    async fn run_async(self, session: &Session) -> Result<Self::Output> {
        let current = current_size(session, &self.id)?;
        let grown = RecordSize::of_partitions(self.target as usize);
        session.memory.try_add(current.at_least(grown).cost())?;
        session.execute(self).await
    }

    fn version(written: &Self::Output) -> Option<MetadataVersion> {
        Some(written.result.metadata_version)
    }
}

/// Replace all the properties of a stream.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ReplaceStreamProperties {
    #[serde(flatten)]
    pub id: StreamIdentifier,
    pub properties: Properties,
    /// Nothing changes unless this is above the last one.
    pub source_revision: u64,
}

impl Routed for ReplaceStreamProperties {
    const ROUTE: Route =
        Route::write(Method::Put, "namespaces/{namespace}/streams/{name}/properties")
            .with_target(Target::Stream);
}

impl From<ReplaceStreamProperties> for Command {
    fn from(request: ReplaceStreamProperties) -> Self {
        let ReplaceStreamProperties { id, properties, source_revision } = request;
        Self::ReplaceStreamProperties { id, properties, source_revision }
    }
}

impl AsyncOperation for ReplaceStreamProperties {
    type Output = Written<Arc<StreamMetadata>>;

    async fn run_async(self, session: &Session) -> Result<Self::Output> {
        session.memory.try_add(current_size(session, &self.id)?.cost())?;
        session.execute(self).await
    }

    fn version(written: &Self::Output) -> Option<MetadataVersion> {
        Some(written.result.metadata_version)
    }
}

/// Protect a stream from being dropped, or lift its protection.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SetStreamProtection {
    #[serde(flatten)]
    pub id: StreamIdentifier,
    /// Whether a drop is to be refused with `stream_protected`.
    pub protected: bool,
}

impl Routed for SetStreamProtection {
    const ROUTE: Route =
        Route::write(Method::Put, "namespaces/{namespace}/streams/{name}/protection")
            .with_target(Target::Stream);
}

impl From<SetStreamProtection> for Command {
    fn from(request: SetStreamProtection) -> Self {
        Self::SetStreamProtection { id: request.id, protected: request.protected }
    }
}

impl AsyncOperation for SetStreamProtection {
    type Output = Written<Arc<StreamMetadata>>;

    async fn run_async(self, session: &Session) -> Result<Self::Output> {
        session.memory.try_add(current_size(session, &self.id)?.cost())?;
        session.execute(self).await
    }

    fn version(written: &Self::Output) -> Option<MetadataVersion> {
        Some(written.result.metadata_version)
    }
}

/// Returns the size of a stream's record, which may have to be read from the disk.
fn current_size(session: &Session, id: &StreamIdentifier) -> Result<RecordSize> {
    let catalog = session.catalog()?.reading(Reads::Local);
    let cached = catalog.cached_stream(id).map(|stream| RecordSize::of(&stream));
    session.blocking.cached_or_read(cached, || Ok(RecordSize::of_stream(&catalog, id)))
}

/// Delete a name for ever, even one that never named a stream, and tell whether it had a record.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct DropStream {
    #[serde(flatten)]
    pub id: StreamIdentifier,
    /// Delete its data too.
    #[serde(default)]
    pub purge: bool,
}

impl Routed for DropStream {
    const ROUTE: Route = Route::write(Method::Delete, "namespaces/{namespace}/streams/{name}")
        .with_target(Target::Stream)
        .with_workload(Workload::Lifecycle);
}

impl From<DropStream> for Command {
    fn from(request: DropStream) -> Self {
        Self::DropStream { id: request.id, purge: request.purge }
    }
}

impl AsyncOperation for DropStream {
    type Output = Written<bool>;

    async fn run_async(self, session: &Session) -> Result<Self::Output> {
        session.execute(self).await
    }
}

/// List what remains of dropped streams.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ListTombstones {
    /// Only those of this namespace.
    pub namespace: Option<String>,
}

impl Routed for ListTombstones {
    const ROUTE: Route = Route::list("tombstones");
}

impl Operation for ListTombstones {
    type Output = Page<Tombstone>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        session.page(session.catalog()?.list_tombstones(self.namespace.as_deref())?)
    }
}

/// Get what remains of a dropped stream.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct GetTombstone {
    #[serde(flatten)]
    pub id: StreamIdentifier,
}

impl Routed for GetTombstone {
    const ROUTE: Route = Route::read("namespaces/{namespace}/tombstones/{name}");
}

impl Operation for GetTombstone {
    type Output = Tombstone;

    fn run(self, session: &Session) -> Result<Self::Output> {
        or_not_found(session.catalog()?.get_tombstone(&self.id)?, "tombstone")
    }
}
