//! Resolves a stream and the policies above it to the stream's table.

mod explain;
mod merge;
mod naming;
mod placement;
mod reach;

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

pub(crate) use self::naming::{literals_in, logical_name_in, properties_in};
pub use self::{
    explain::{Explanation, TableSource},
    placement::{Placement, Table, TableChange},
    reach::Reach,
};
use crate::{
    error::Result,
    projections::{
        BuiltIn,
        materialization::{self as keys, StreamInputs},
    },
    secrets,
    types::{
        Policy, Properties, StreamIdentifier, TableCatalog, TableIdentifier, TableNaming,
        keyword_enum,
    },
    view::View,
};

keyword_enum! {
    /// Where a policy is set.
    pub enum Layer {
        /// The tenant's default, which stands in for a missing namespace policy.
        Default,
        /// A namespace.
        Namespace,
        /// A stream.
        Stream,
    }
}

/// A policy that names a table catalog.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[serde(tag = "layer", content = "object", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Referrer {
    /// The tenant's default policy.
    Default,
    /// The policy of this namespace.
    Namespace(String),
    /// The policy of this stream.
    Stream(StreamIdentifier),
}

/// Where and how a stream is materialized.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct ResolvedMaterialization {
    /// The table catalog, as it was registered.
    pub catalog: Arc<TableCatalog>,
    /// The table.
    pub table_identifier: TableIdentifier,
    /// The stream's policy laid over its baseline.
    pub effective_policy: Policy,
}

impl fmt::Debug for ResolvedMaterialization {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { catalog, mut table_identifier, mut effective_policy } = self.clone();
        let template = effective_policy.table_naming.as_ref().map(|it| &*it.table_name_template);
        if secrets::is_secret_table_name(template, &table_identifier.name) {
            secrets::REDACTED.clone_into(&mut table_identifier.name);
            if let Some(table) = &mut effective_policy.table_identifier {
                secrets::REDACTED.clone_into(&mut table.name);
            }
        }
        f.debug_struct("ResolvedMaterialization")
            .field("catalog", &catalog)
            .field("table_identifier", &table_identifier)
            .field("effective_policy", &effective_policy)
            .finish()
    }
}

/// Why a stream has no table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[serde(tag = "code", content = "detail", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Unresolved {
    /// The stream opted out.
    #[error("the stream's own policy has enabled: false")]
    Disabled,
    /// No policy says where it goes.
    #[error("neither the stream's policy nor its baseline has a catalog_ref")]
    NoCatalogRef,
    /// The table catalog is unknown.
    #[error("the table catalog {0:?} is not registered")]
    CatalogNotRegistered(String),
    /// The template cannot be expanded. Only an explanation says so: resolving is an error.
    #[error("{0}")]
    NamingFailed(String),
}

struct Inputs {
    stream: StreamInputs,
    /// The namespace's policy, however sparse, or else the default. The two are never merged.
    baseline: Option<(Layer, Arc<Policy>)>,
}

/// Everything that decides a stream's table, apart from which table catalogs are registered.
#[derive(Clone, Copy, Debug)]
pub struct Layers<'a> {
    /// The stream.
    pub id: &'a StreamIdentifier,
    /// Its properties.
    pub properties: &'a Properties,
    /// Its own policy.
    pub own: Option<&'a Policy>,
    /// The policy of its namespace, or else the default.
    pub baseline: Option<&'a Policy>,
}

impl<'a> Layers<'a> {
    fn new(
        id: &'a StreamIdentifier,
        stream: &'a StreamInputs,
        baseline: &'a Option<(Layer, Arc<Policy>)>,
    ) -> Self {
        let baseline = baseline.as_ref().map(|(_, policy)| &**policy);
        Self { id, properties: &stream.properties, own: stream.policy.as_ref(), baseline }
    }

    /// Resolves the stream with the table catalog that `find` returns for a name.
    ///
    /// # Errors
    /// The template cannot be expanded, or `find` failed.
    pub fn resolve(
        &self,
        find: impl FnOnce(&str) -> Result<Option<Arc<TableCatalog>>>,
    ) -> Result<Result<(ResolvedMaterialization, TableSource), Unresolved>> {
        let name = match self.catalog_ref() {
            Ok(name) => name,
            Err(unresolved) => return Ok(Err(unresolved)),
        };
        let Some(catalog) = find(name)? else {
            return Ok(Err(Unresolved::CatalogNotRegistered(name.to_owned())));
        };
        let (table_identifier, source) = self.table()?;
        let empty = Policy::default();
        let (own, baseline) = (self.own.unwrap_or(&empty), self.baseline.unwrap_or(&empty));
        let effective_policy = merge::effective(own, baseline, table_identifier.clone());
        Ok(Ok((ResolvedMaterialization { catalog, table_identifier, effective_policy }, source)))
    }

    fn catalog_ref(&self) -> Result<&'a str, Unresolved> {
        if self.own.is_some_and(|own| own.enabled == Some(false)) {
            return Err(Unresolved::Disabled);
        }
        let named_in = |policy: Option<&'a Policy>| policy?.catalog_ref.as_deref();
        named_in(self.own).or(named_in(self.baseline)).ok_or(Unresolved::NoCatalogRef)
    }

    fn naming(&self) -> Option<&'a TableNaming> {
        self.baseline?.table_naming.as_ref()
    }

    fn table(&self) -> Result<(TableIdentifier, TableSource)> {
        let Self { id, properties, own, .. } = *self;
        Ok(match (own.and_then(|own| own.table_identifier.as_ref()), self.naming()) {
            (Some(table), _) => (table.clone(), TableSource::Pinned),
            (None, Some(naming)) => (naming.expand(id, properties)?, TableSource::Template),
            (None, None) => (
                TableIdentifier::new(&id.namespace, id.logical_name(properties)),
                TableSource::LogicalName,
            ),
        })
    }
}

impl View<'_> {
    /// Where an active stream is materialized, if anywhere.
    pub fn resolve(&self, id: &StreamIdentifier) -> Result<Option<ResolvedMaterialization>> {
        Ok(self.resolve_from(id, &self.inputs(id)?)?.ok().map(|(resolved, _)| resolved))
    }

    fn inputs(&self, id: &StreamIdentifier) -> Result<Inputs> {
        let stream = self.stream_inputs(id)?.ok_or_else(|| self.inactive_error(id))?;
        Ok(Inputs { stream, baseline: self.baseline(&id.namespace)? })
    }

    fn stream_inputs(&self, id: &StreamIdentifier) -> Result<Option<StreamInputs>> {
        // This bypasses the row cache, since whole resolutions are cached instead.
        self.rows[BuiltIn::Materialization].read(&keys::stream_inputs(self.tenant(), id))
    }

    fn baseline(&self, namespace: &str) -> Result<Option<(Layer, Arc<Policy>)>> {
        let row_key = keys::namespace_policy(self.tenant(), namespace);
        Ok(match self.rows[BuiltIn::Materialization].shared(&row_key)? {
            Some(policy) => Some((Layer::Namespace, policy)),
            None => self.default_policy()?.map(|policy| (Layer::Default, policy)),
        })
    }

    fn registered(&self, name: &str) -> Result<Option<Arc<TableCatalog>>> {
        self.rows[BuiltIn::Materialization].shared(&keys::registered(self.tenant(), name))
    }

    fn resolve_from(
        &self,
        id: &StreamIdentifier,
        inputs: &Inputs,
    ) -> Result<Result<(ResolvedMaterialization, TableSource), Unresolved>> {
        Layers::new(id, &inputs.stream, &inputs.baseline).resolve(|name| self.registered(name))
    }
}
