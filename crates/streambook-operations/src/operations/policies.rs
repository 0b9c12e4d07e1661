//! Operations on table catalogs and materialization policies.

use std::sync::Arc;

use streambook::{
    Catalog, Command, Explanation, Listing, Policy, Properties, Referrer, ResolvedMaterialization,
    StreamIdentifier, TableCatalog, TableCatalogType, TableCatalogUpdate,
};

use streambook::internal::CatalogInternals;

use super::prelude::*;

const DEFAULT_POLICY_PATH: &str = "default-policy";
const NAMESPACE_POLICY_PATH: &str = "namespaces/{namespace}/policy";
const STREAM_POLICY_PATH: &str = "namespaces/{namespace}/streams/{name}/policy";

/// List the table catalogs.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ListTableCatalogs {}

impl ListTableCatalogs {
    pub(super) fn listing(self, catalog: &Catalog) -> streambook::Result<Listing<TableCatalog>> {
        catalog.list_table_catalogs()
    }
}

impl Routed for ListTableCatalogs {
    const ROUTE: Route = Route::list("table-catalogs");
}

impl Operation for ListTableCatalogs {
    type Output = Page<TableCatalog>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        session.page(self.listing(&session.catalog()?)?)
    }
}

/// Register a destination for materialized streams.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RegisterTableCatalog {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: TableCatalogType,
    /// How to reach it. Prefer `env:NAME` to a secret.
    #[serde(default)]
    pub connection: Properties,
    #[serde(default)]
    pub properties: Properties,
}

impl Routed for RegisterTableCatalog {
    const ROUTE: Route = Route::write(Method::Post, "table-catalogs").with_target(Target::Creation);
}

impl From<RegisterTableCatalog> for Command {
    fn from(request: RegisterTableCatalog) -> Self {
        let catalog = TableCatalog::new(request.name, request.kind)
            .with_connection(request.connection)
            .with_properties(request.properties);
        Self::RegisterTableCatalog(catalog)
    }
}

impl AsyncOperation for RegisterTableCatalog {
    type Output = Written<()>;

    async fn run_async(self, session: &Session) -> Result<Self::Output> {
        session.execute(self).await
    }
}

/// Set and remove some settings of a table catalog in one entry, and keep the rest.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct UpdateTableCatalog {
    pub name: String,
    /// Connection settings to add or overwrite. Prefer `env:NAME` to a secret.
    #[serde(default)]
    pub connection: Properties,
    /// Properties to add or overwrite.
    #[serde(default)]
    pub properties: Properties,
    /// The keys of connection settings to remove.
    #[serde(default)]
    pub remove_connection: Vec<String>,
    /// The keys of properties to remove.
    #[serde(default)]
    pub remove_properties: Vec<String>,
}

impl Routed for UpdateTableCatalog {
    const ROUTE: Route = Route::write(Method::Patch, "table-catalogs/{name}");
}

impl From<UpdateTableCatalog> for Command {
    fn from(request: UpdateTableCatalog) -> Self {
        let update = TableCatalogUpdate::new(request.name)
            .with_connection(request.connection)
            .with_properties(request.properties)
            .with_remove_connection(request.remove_connection)
            .with_remove_properties(request.remove_properties);
        Self::UpdateTableCatalog(Box::new(update))
    }
}

impl AsyncOperation for UpdateTableCatalog {
    type Output = Written<()>;

    async fn run_async(self, session: &Session) -> Result<Self::Output> {
        session.execute(self).await
    }
}

/// Get a table catalog.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct GetTableCatalog {
    pub name: String,
}

impl Routed for GetTableCatalog {
    const ROUTE: Route = Route::read("table-catalogs/{name}");
}

impl Operation for GetTableCatalog {
    type Output = Arc<TableCatalog>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        or_not_found(session.catalog()?.get_table_catalog(&self.name)?, "table catalog")
    }
}

/// Remove a table catalog, and tell whether there was one. Policies that name it stay.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct UnregisterTableCatalog {
    pub name: String,
}

impl Routed for UnregisterTableCatalog {
    const ROUTE: Route = Route::write(Method::Delete, "table-catalogs/{name}");
}

impl From<UnregisterTableCatalog> for Command {
    fn from(request: UnregisterTableCatalog) -> Self {
        Self::UnregisterTableCatalog { name: request.name }
    }
}

impl AsyncOperation for UnregisterTableCatalog {
    type Output = Written<bool>;

    async fn run_async(self, session: &Session) -> Result<Self::Output> {
        session.execute(self).await
    }
}

/// List the policies that name a table catalog, whether or not it is registered.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ListReferrers {
    pub name: String,
}

impl Routed for ListReferrers {
    const ROUTE: Route = Route::list("table-catalogs/{name}/referrers");
}

impl Operation for ListReferrers {
    type Output = Page<Referrer>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        session.page(session.catalog()?.list_referrers(&self.name)?)
    }
}

/// Get the policy that stands in for that of a namespace without one.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct GetDefaultPolicy {}

impl Routed for GetDefaultPolicy {
    const ROUTE: Route = Route::read(DEFAULT_POLICY_PATH);
}

impl Operation for GetDefaultPolicy {
    type Output = Arc<Policy>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        or_not_found(session.catalog()?.cluster_default_materialization()?, "policy")
    }
}

/// Replace the default policy.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SetDefaultPolicy {
    pub policy: Policy,
}

impl Routed for SetDefaultPolicy {
    const ROUTE: Route = Route::write(Method::Put, DEFAULT_POLICY_PATH).with_target(Target::Policy);
}

impl From<SetDefaultPolicy> for Command {
    fn from(request: SetDefaultPolicy) -> Self {
        Self::SetDefaultPolicy(Some(Box::new(request.policy)))
    }
}

impl AsyncOperation for SetDefaultPolicy {
    type Output = Written<()>;

    async fn run_async(self, session: &Session) -> Result<Self::Output> {
        session.execute(self).await
    }
}

/// Remove the default policy.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ClearDefaultPolicy {}

impl Routed for ClearDefaultPolicy {
    const ROUTE: Route =
        Route::write(Method::Delete, DEFAULT_POLICY_PATH).with_target(Target::Policy);
}

impl From<ClearDefaultPolicy> for Command {
    fn from(_: ClearDefaultPolicy) -> Self {
        Self::SetDefaultPolicy(None)
    }
}

impl AsyncOperation for ClearDefaultPolicy {
    type Output = Written<()>;

    async fn run_async(self, session: &Session) -> Result<Self::Output> {
        session.execute(self).await
    }
}

/// Replace a namespace's policy.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SetNamespacePolicy {
    pub namespace: String,
    pub policy: Policy,
}

impl Routed for SetNamespacePolicy {
    const ROUTE: Route =
        Route::write(Method::Put, NAMESPACE_POLICY_PATH).with_target(Target::Policy);
}

impl From<SetNamespacePolicy> for Command {
    fn from(request: SetNamespacePolicy) -> Self {
        Self::SetNamespacePolicy { name: request.namespace, policy: Some(Box::new(request.policy)) }
    }
}

impl AsyncOperation for SetNamespacePolicy {
    type Output = Written<()>;

    async fn run_async(self, session: &Session) -> Result<Self::Output> {
        session.execute(self).await
    }
}

/// Remove a namespace's policy.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ClearNamespacePolicy {
    pub namespace: String,
}

impl Routed for ClearNamespacePolicy {
    const ROUTE: Route =
        Route::write(Method::Delete, NAMESPACE_POLICY_PATH).with_target(Target::Policy);
}

impl From<ClearNamespacePolicy> for Command {
    fn from(request: ClearNamespacePolicy) -> Self {
        Self::SetNamespacePolicy { name: request.namespace, policy: None }
    }
}

impl AsyncOperation for ClearNamespacePolicy {
    type Output = Written<()>;

    async fn run_async(self, session: &Session) -> Result<Self::Output> {
        session.execute(self).await
    }
}

/// Replace a stream's own policy.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SetStreamPolicy {
    #[serde(flatten)]
    pub id: StreamIdentifier,
    pub policy: Policy,
}

impl Routed for SetStreamPolicy {
    const ROUTE: Route = Route::write(Method::Put, STREAM_POLICY_PATH).with_target(Target::Stream);
}

impl From<SetStreamPolicy> for Command {
    fn from(request: SetStreamPolicy) -> Self {
        Self::SetStreamPolicy { id: request.id, policy: Some(Box::new(request.policy)) }
    }
}

impl AsyncOperation for SetStreamPolicy {
    type Output = Written<()>;

    async fn run_async(self, session: &Session) -> Result<Self::Output> {
        session.execute(self).await
    }
}

/// Remove a stream's own policy.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ClearStreamPolicy {
    #[serde(flatten)]
    pub id: StreamIdentifier,
}

impl Routed for ClearStreamPolicy {
    const ROUTE: Route =
        Route::write(Method::Delete, STREAM_POLICY_PATH).with_target(Target::Stream);
}

impl From<ClearStreamPolicy> for Command {
    fn from(request: ClearStreamPolicy) -> Self {
        Self::SetStreamPolicy { id: request.id, policy: None }
    }
}

impl AsyncOperation for ClearStreamPolicy {
    type Output = Written<()>;

    async fn run_async(self, session: &Session) -> Result<Self::Output> {
        session.execute(self).await
    }
}

/// Get the table that a stream is materialized into and the merged policy, or null.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ResolveMaterialization {
    #[serde(flatten)]
    pub id: StreamIdentifier,
}

impl Routed for ResolveMaterialization {
    const ROUTE: Route = Route::read("namespaces/{namespace}/streams/{name}/materialization");
}

impl AsyncOperation for ResolveMaterialization {
    type Output = Option<Arc<ResolvedMaterialization>>;

    async fn run_async(self, session: &Session) -> Result<Self::Output> {
        let catalog = session.catalog()?;
        let cached = catalog.cached_resolution(&self.id);
        session.blocking.cached_or_read(cached, || catalog.resolve_materialization(&self.id))
    }
}

/// Resolve a stream, and say which layer gave each field, or why there is no table.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ExplainMaterialization {
    #[serde(flatten)]
    pub id: StreamIdentifier,
}

impl Routed for ExplainMaterialization {
    const ROUTE: Route =
        Route::read("namespaces/{namespace}/streams/{name}/materialization/explanation");
}

impl Operation for ExplainMaterialization {
    type Output = Explanation;

    fn run(self, session: &Session) -> Result<Self::Output> {
        Ok(session.catalog()?.explain_materialization(&self.id)?)
    }
}
