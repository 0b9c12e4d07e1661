//! Table catalogs, and the tables that streams are materialized into.

use std::fmt;

use derive_setters::Setters;
use serde::{Deserialize, Serialize};

use super::keyword_enum;
use crate::{check::check_name, error::Result, types::Properties};

keyword_enum! {
    /// The kind of system that holds the tables.
    pub enum TableCatalogType {
        /// Apache Iceberg.
        Iceberg,
        /// Delta Lake.
        Delta,
        /// Delta Lake under Unity Catalog.
        DeltaUc,
        /// ClickHouse.
        Clickhouse,
        /// No external table. It resolves like the others.
        None,
    }
}

/// A registered destination for materialized streams.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Setters)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
#[setters(prefix = "with_", into)]
#[non_exhaustive]
pub struct TableCatalog {
    /// The name that policies refer to.
    #[setters(skip)]
    pub name: String,
    /// The kind of system.
    #[serde(rename = "type")]
    #[setters(skip)]
    pub kind: TableCatalogType,
    /// How to reach it.
    #[serde(default)]
    pub connection: Properties,
    /// Tuning defaults.
    #[serde(default)]
    pub properties: Properties,
}

impl TableCatalog {
    /// A table catalog with no connection settings and no properties.
    pub fn new(name: impl Into<String>, kind: TableCatalogType) -> Self {
        Self {
            name: name.into(),
            kind,
            connection: Properties::new(),
            properties: Properties::new(),
        }
    }

    pub(crate) fn validate(&self) -> Result<()> {
        check_name("table catalog name", &self.name)?;
        self.connection.validate()?;
        self.properties.validate()
    }
}

/// Names a table within a table catalog.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct TableIdentifier {
    /// The table's namespace.
    pub namespace: String,
    /// The table's name.
    pub name: String,
}

impl TableIdentifier {
    /// Names a table.
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }
}

impl fmt::Display for TableIdentifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.namespace, self.name)
    }
}

/// Derives a table's name from its stream.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Setters)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
#[setters(prefix = "with_", into, strip_option)]
#[non_exhaustive]
pub struct TableNaming {
    /// Replaces the stream's namespace as the table's. It is never expanded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub table_namespace_prefix: Option<String>,
    /// Text with `${stream.namespace}`, `${stream.name}`, `${stream.logicalName}` and
    /// `${stream.property.KEY}` in it.
    #[setters(skip)]
    pub table_name_template: String,
}

impl TableNaming {
    /// Names tables by `template`, in their stream's namespace.
    pub fn new(template: impl Into<String>) -> Self {
        Self { table_namespace_prefix: None, table_name_template: template.into() }
    }
}
