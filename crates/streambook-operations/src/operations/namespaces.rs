//! Operations on namespaces.

use std::sync::Arc;

use streambook::{Catalog, Command, Listing, Namespace, Policy, Properties};

use super::prelude::*;

/// List the namespaces that have a record.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ListNamespaces {
    /// Only names that start with this.
    pub prefix: String,
}

impl ListNamespaces {
    pub(super) fn listing(self, catalog: &Catalog) -> streambook::Result<Listing<Namespace>> {
        Ok(catalog.list_namespaces()?.starting_with(self.prefix))
    }
}

impl Routed for ListNamespaces {
    const ROUTE: Route = Route::list("namespaces");
}

impl Operation for ListNamespaces {
    type Output = Page<Namespace>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        session.page(self.listing(&session.catalog()?)?)
    }
}

/// List the namespaces that hold streams but have no record.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ListUnrecordedNamespaces {
    /// Only names that start with this.
    pub prefix: String,
}

impl Routed for ListUnrecordedNamespaces {
    const ROUTE: Route = Route::list("unrecorded-namespaces");
}

impl Operation for ListUnrecordedNamespaces {
    type Output = Page<String>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        session.page(session.catalog()?.list_unrecorded_namespaces()?.starting_with(self.prefix))
    }
}

/// Give a namespace a record.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateNamespace {
    pub name: String,
    #[serde(default)]
    pub properties: Properties,
    /// The baseline policy of its streams.
    pub materialization: Option<Policy>,
}

impl Routed for CreateNamespace {
    const ROUTE: Route = Route::write(Method::Post, "namespaces").with_target(Target::Creation);
}

impl From<CreateNamespace> for Command {
    fn from(request: CreateNamespace) -> Self {
        let mut namespace = Namespace::new(request.name).with_properties(request.properties);
        namespace.materialization = request.materialization;
        Self::CreateNamespace(Box::new(namespace))
    }
}

impl AsyncOperation for CreateNamespace {
    type Output = Written<()>;

    async fn run_async(self, session: &Session) -> Result<Self::Output> {
        session.execute(self).await
    }
}

/// Get a namespace's record.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct GetNamespace {
    pub namespace: String,
}

impl Routed for GetNamespace {
    const ROUTE: Route = Route::read("namespaces/{namespace}");
}

impl Operation for GetNamespace {
    type Output = Arc<Namespace>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        Ok(session.catalog()?.load_namespace_metadata(&self.namespace)?)
    }
}

/// Remove the record of a namespace that holds no stream, and tell whether it had one.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct DropNamespace {
    pub namespace: String,
}

impl Routed for DropNamespace {
    const ROUTE: Route = Route::write(Method::Delete, "namespaces/{namespace}");
}

impl From<DropNamespace> for Command {
    fn from(request: DropNamespace) -> Self {
        Self::DropNamespace { name: request.namespace }
    }
}

impl AsyncOperation for DropNamespace {
    type Output = Written<bool>;

    async fn run_async(self, session: &Session) -> Result<Self::Output> {
        session.execute(self).await
    }
}

/// Add or overwrite properties of a namespace, and keep the rest.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SetNamespaceProperties {
    pub namespace: String,
    pub properties: Properties,
}

impl Routed for SetNamespaceProperties {
    const ROUTE: Route = Route::write(Method::Patch, "namespaces/{namespace}/properties");
}

impl From<SetNamespaceProperties> for Command {
    fn from(request: SetNamespaceProperties) -> Self {
        Self::SetNamespaceProperties { name: request.namespace, properties: request.properties }
    }
}

impl AsyncOperation for SetNamespaceProperties {
    type Output = Written<()>;

    async fn run_async(self, session: &Session) -> Result<Self::Output> {
        session.execute(self).await
    }
}

/// Remove properties of a namespace.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RemoveNamespaceProperties {
    pub namespace: String,
    pub keys: Vec<String>,
}

impl Routed for RemoveNamespaceProperties {
    const ROUTE: Route = Route::write(Method::Post, "namespaces/{namespace}/properties/remove");
}

impl From<RemoveNamespaceProperties> for Command {
    fn from(request: RemoveNamespaceProperties) -> Self {
        Self::RemoveNamespaceProperties { name: request.namespace, keys: request.keys }
    }
}

impl AsyncOperation for RemoveNamespaceProperties {
    type Output = Written<()>;

    async fn run_async(self, session: &Session) -> Result<Self::Output> {
        session.execute(self).await
    }
}
