//! Table catalogs and materialization policies.

use std::sync::Arc;

use streambook::{
    Explanation, Policy, Properties, Referrer, ResolvedMaterialization, StreamIdentifier,
    TableCatalog, TableCatalogType,
};

use super::prelude::*;
use crate::api::{route::Verb, session::found};

const OF_TENANT: &str = "default-policy";
const OF_NAMESPACE: &str = "namespaces/{namespace}/policy";
const OF_STREAM: &str = "namespaces/{namespace}/streams/{name}/policy";

pub(super) fn endpoints() -> Vec<Endpoint> {
    vec![
        Endpoint::operation::<ListTableCatalogs>(),
        Endpoint::operation::<RegisterTableCatalog>(),
        Endpoint::operation::<GetTableCatalog>(),
        Endpoint::operation::<UnregisterTableCatalog>(),
        Endpoint::operation::<ListReferrers>(),
        Endpoint::operation::<GetDefaultPolicy>(),
        Endpoint::operation::<SetDefaultPolicy>(),
        Endpoint::operation::<ClearDefaultPolicy>(),
        Endpoint::operation::<SetNamespacePolicy>(),
        Endpoint::operation::<ClearNamespacePolicy>(),
        Endpoint::operation::<SetStreamPolicy>(),
        Endpoint::operation::<ClearStreamPolicy>(),
        Endpoint::operation::<ResolveMaterialization>(),
        Endpoint::operation::<ExplainMaterialization>(),
    ]
}

/// List the table catalogs.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ListTableCatalogs {}

impl Routed for ListTableCatalogs {
    const ROUTE: Route = Route::list("table-catalogs");
}

impl Operation for ListTableCatalogs {
    type Output = Page<TableCatalog>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        session.page(session.catalog()?.list_table_catalogs()?)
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
    const ROUTE: Route = Route::write(Verb::Post, "table-catalogs").targeting(Target::Creation);
}

impl Operation for RegisterTableCatalog {
    type Output = Written<()>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        let new = TableCatalog::new(self.name, self.kind)
            .with_connection(self.connection)
            .with_properties(self.properties);
        session.write(|it| it.register_table_catalog(new))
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
        found(session.catalog()?.get_table_catalog(&self.name)?, "table catalog")
    }
}

/// Remove a table catalog, and tell whether there was one. Policies that name it stay.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct UnregisterTableCatalog {
    pub name: String,
}

impl Routed for UnregisterTableCatalog {
    const ROUTE: Route = Route::write(Verb::Delete, "table-catalogs/{name}");
}

impl Operation for UnregisterTableCatalog {
    type Output = Written<bool>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        session.write(|it| it.unregister_table_catalog(&self.name))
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
    const ROUTE: Route = Route::read(OF_TENANT);
}

impl Operation for GetDefaultPolicy {
    type Output = Arc<Policy>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        found(session.catalog()?.cluster_default_materialization()?, "policy")
    }
}

/// Replace the default policy.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SetDefaultPolicy {
    pub policy: Policy,
}

impl Routed for SetDefaultPolicy {
    const ROUTE: Route = Route::write(Verb::Put, OF_TENANT).targeting(Target::Policy);
}

impl Operation for SetDefaultPolicy {
    type Output = Written<()>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        session.write(|it| it.set_cluster_default_materialization(self.policy))
    }
}

/// Remove the default policy.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ClearDefaultPolicy {}

impl Routed for ClearDefaultPolicy {
    const ROUTE: Route = Route::write(Verb::Delete, OF_TENANT).targeting(Target::Policy);
}

impl Operation for ClearDefaultPolicy {
    type Output = Written<()>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        session.write(|it| it.clear_cluster_default_materialization())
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
    const ROUTE: Route = Route::write(Verb::Put, OF_NAMESPACE).targeting(Target::Policy);
}

impl Operation for SetNamespacePolicy {
    type Output = Written<()>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        session.write(|it| it.set_namespace_materialization(&self.namespace, self.policy))
    }
}

/// Remove a namespace's policy.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ClearNamespacePolicy {
    pub namespace: String,
}

impl Routed for ClearNamespacePolicy {
    const ROUTE: Route = Route::write(Verb::Delete, OF_NAMESPACE).targeting(Target::Policy);
}

impl Operation for ClearNamespacePolicy {
    type Output = Written<()>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        session.write(|it| it.clear_namespace_materialization(&self.namespace))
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
    const ROUTE: Route = Route::write(Verb::Put, OF_STREAM).targeting(Target::Stream);
}

impl Operation for SetStreamPolicy {
    type Output = Written<()>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        session.write(|it| it.set_stream_materialization(&self.id, self.policy))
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
    const ROUTE: Route = Route::write(Verb::Delete, OF_STREAM).targeting(Target::Stream);
}

impl Operation for ClearStreamPolicy {
    type Output = Written<()>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        session.write(|it| it.clear_stream_materialization(&self.id))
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

impl Operation for ResolveMaterialization {
    type Output = Option<Arc<ResolvedMaterialization>>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        Ok(session.catalog()?.resolve_materialization(&self.id)?)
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
