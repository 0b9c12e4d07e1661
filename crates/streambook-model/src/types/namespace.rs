//! Tenants and namespaces.

use derive_setters::Setters;
use serde::{Deserialize, Serialize};

use crate::{
    check::check_name,
    error::{Error, Result},
    ids::{TenantName, UnixMs},
    types::{Policy, Properties},
};

/// The first path segments that no namespace may have, since record paths use them.
pub const RESERVED_SEGMENTS: [&str; 3] = ["_tombstones", "_namespaces", "_tablecatalogs"];

/// One named catalog in a store.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Tenant {
    /// Its name.
    pub name: TenantName,
    /// When it was created. The tenant `default` always exists, and has no such time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub created_at: Option<UnixMs>,
}

/// A flat group of streams. Its name may contain `/`, but it has no parent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Setters)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
#[setters(prefix = "with_", into, strip_option)]
#[non_exhaustive]
pub struct Namespace {
    /// Its name.
    #[setters(skip)]
    pub name: String,
    /// Free-form properties.
    #[serde(default)]
    pub properties: Properties,
    /// The baseline policy of its streams.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub materialization: Option<Policy>,
}

impl Namespace {
    /// A namespace with no properties and no policy.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), properties: Properties::new(), materialization: None }
    }

    pub(crate) fn validate(&self) -> Result<()> {
        check_namespace_name(&self.name)?;
        self.properties.validate()?;
        self.materialization.as_ref().map_or(Ok(()), Policy::validate)
    }
}

impl From<&str> for Namespace {
    fn from(name: &str) -> Self {
        Self::new(name)
    }
}

pub(crate) fn check_namespace_name(name: &str) -> Result<()> {
    check_name("namespace name", name)?;
    let first = name.split('/').next().unwrap_or(name);
    if RESERVED_SEGMENTS.contains(&first) {
        return Err(Error::invalid(format!(
            "a namespace cannot start with the reserved {first:?}"
        )));
    }
    Ok(())
}
