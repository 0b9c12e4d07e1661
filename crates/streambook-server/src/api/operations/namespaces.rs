//! Namespaces.

use std::sync::Arc;

use streambook::{Namespace, Policy, Properties};

use super::prelude::*;
use crate::api::route::Verb;

pub(super) fn endpoints() -> Vec<Endpoint> {
    vec![
        Endpoint::operation::<ListNamespaces>(),
        Endpoint::operation::<ListUnrecordedNamespaces>(),
        Endpoint::operation::<CreateNamespace>(),
        Endpoint::operation::<GetNamespace>(),
        Endpoint::operation::<DropNamespace>(),
        Endpoint::operation::<SetNamespaceProperties>(),
        Endpoint::operation::<RemoveNamespaceProperties>(),
    ]
}

/// List the namespaces that have a record.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ListNamespaces {
    /// Only names that start with this.
    pub prefix: String,
}

impl Routed for ListNamespaces {
    const ROUTE: Route = Route::list("namespaces");
}

impl Operation for ListNamespaces {
    type Output = Page<Namespace>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        session.page(session.catalog()?.list_namespaces()?.starting_with(self.prefix))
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
    const ROUTE: Route = Route::write(Verb::Post, "namespaces").targeting(Target::Creation);
}

impl Operation for CreateNamespace {
    type Output = Written<()>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        let mut namespace = Namespace::new(self.name).with_properties(self.properties);
        namespace.materialization = self.materialization;
        session.write(|it| it.create_namespace(namespace))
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
    const ROUTE: Route = Route::write(Verb::Delete, "namespaces/{namespace}");
}

impl Operation for DropNamespace {
    type Output = Written<bool>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        session.write(|it| it.drop_namespace(&self.namespace))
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
    const ROUTE: Route = Route::write(Verb::Patch, "namespaces/{namespace}/properties");
}

impl Operation for SetNamespaceProperties {
    type Output = Written<()>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        session.write(|it| it.set_namespace_properties(&self.namespace, self.properties))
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
    const ROUTE: Route = Route::write(Verb::Post, "namespaces/{namespace}/properties/remove");
}

impl Operation for RemoveNamespaceProperties {
    type Output = Written<()>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        session.write(|it| it.remove_namespace_properties(&self.namespace, self.keys))
    }
}
