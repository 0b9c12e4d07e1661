//! Resolves a stream and the policies above it to the stream's table.

mod explain;
mod merge;
mod naming;

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

pub use self::explain::{Explanation, TableSource};
pub(crate) use self::naming::{literals_in, properties_in};
use crate::{
    error::Result,
    projections::{
        BuiltIn,
        materialization::{self as keys, StreamInputs},
    },
    secrets,
    types::{Policy, StreamIdentifier, TableCatalog, TableIdentifier, keyword_enum},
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
        let template = effective_policy.table_naming.as_ref().map(|it| &it.table_name_template);
        if template.is_some_and(|it| secrets::may_reveal_secret(it, &table_identifier.name)) {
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

impl View<'_> {
    /// Where an active stream is materialized, if anywhere.
    pub fn resolve(&self, id: &StreamIdentifier) -> Result<Option<ResolvedMaterialization>> {
        Ok(self.resolve_from(id, &self.inputs(id)?)?.ok().map(|(resolved, _)| resolved))
    }

    fn inputs(&self, id: &StreamIdentifier) -> Result<Inputs> {
        let rows = self.rows[BuiltIn::Materialization];
        let tenant = self.tenant();
        // This bypasses the row cache, since whole resolutions are cached instead.
        let stream =
            rows.read(&keys::stream_inputs(tenant, id))?.ok_or_else(|| self.inactive_error(id))?;
        let baseline = match rows.shared(&keys::namespace_policy(tenant, &id.namespace))? {
            Some(policy) => Some((Layer::Namespace, policy)),
            None => self.default_policy()?.map(|policy| (Layer::Default, policy)),
        };
        Ok(Inputs { stream, baseline })
    }

    fn resolve_from(
        &self,
        id: &StreamIdentifier,
        inputs: &Inputs,
    ) -> Result<Result<(ResolvedMaterialization, TableSource), Unresolved>> {
        let empty = Policy::default();
        let properties = &inputs.stream.properties;
        let own = inputs.stream.policy.as_ref().unwrap_or(&empty);
        let baseline = inputs.baseline.as_ref().map_or(&empty, |(_, policy)| policy);
        if own.enabled == Some(false) {
            return Ok(Err(Unresolved::Disabled));
        }
        let Some(name) = own.catalog_ref.as_ref().or(baseline.catalog_ref.as_ref()) else {
            return Ok(Err(Unresolved::NoCatalogRef));
        };
        let registered = keys::registered(self.tenant(), name);
        let Some(catalog) = self.rows[BuiltIn::Materialization].shared(&registered)? else {
            return Ok(Err(Unresolved::CatalogNotRegistered(name.clone())));
        };
        let (table_identifier, source) = match (&own.table_identifier, &baseline.table_naming) {
            (Some(table), _) => (table.clone(), TableSource::Pinned),
            (None, Some(naming)) => (naming.expand(id, properties)?, TableSource::Template),
            (None, None) => (
                TableIdentifier::new(&id.namespace, id.logical_name(properties)),
                TableSource::LogicalName,
            ),
        };
        let effective_policy = merge::effective(own, baseline, table_identifier.clone());
        Ok(Ok((ResolvedMaterialization { catalog, table_identifier, effective_policy }, source)))
    }
}
