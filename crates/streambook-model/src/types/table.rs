//! Table catalogs, and the tables that streams are materialized into.

use std::fmt;

use derive_setters::Setters;
use serde::{Deserialize, Serialize};

use super::keyword_enum;
use crate::{
    check::{check_limit, check_name},
    error::{Error, Result},
    limits::{REPLACED_BYTES_MAX, REPLACEMENT_BYTES_MAX},
    types::Properties,
};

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

/// A change to some settings of a table catalog. The others are kept.
#[derive(Clone, Debug, PartialEq, Eq, Setters)]
#[setters(prefix = "with_", into)]
#[non_exhaustive]
pub struct TableCatalogUpdate {
    /// The name that it is registered under.
    #[setters(skip)]
    pub name: String,
    /// Connection settings to add or overwrite.
    pub connection: Properties,
    /// Properties to add or overwrite.
    pub properties: Properties,
    /// The keys of connection settings to remove, unless they are also set.
    pub remove_connection: Vec<String>,
    /// The keys of properties to remove, unless they are also set.
    pub remove_properties: Vec<String>,
}

impl TableCatalogUpdate {
    /// An update that changes nothing.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            connection: Properties::new(),
            properties: Properties::new(),
            remove_connection: Vec::new(),
            remove_properties: Vec::new(),
        }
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
    /// Characters that the table catalog does not allow, and what takes their place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replace: Option<Replacement>,
}

impl TableNaming {
    /// Names tables by `template`, in their stream's namespace.
    pub fn new(template: impl Into<String>) -> Self {
        Self { table_namespace_prefix: None, table_name_template: template.into(), replace: None }
    }
}

/// Replaces characters in what a table's name and namespace take from the stream. The template's own
/// text and the namespace prefix stay as they are.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Replacement {
    /// The characters, such as `.-`. Each stands only for itself.
    pub characters: String,
    /// The text that takes the place of each: `_` by default. It may be empty.
    #[serde(default = "underscore")]
    pub with: String,
}

fn underscore() -> String {
    "_".to_owned()
}

impl Replacement {
    /// Replaces each of `characters` with the text `with`.
    pub fn new(characters: impl Into<String>, with: impl Into<String>) -> Self {
        Self { characters: characters.into(), with: with.into() }
    }

    pub(crate) fn validate(&self) -> Result<()> {
        if self.characters.is_empty() {
            return Err(Error::invalid("a replacement needs at least one character to replace"));
        }
        check_limit("bytes of characters to replace", self.characters.len(), REPLACED_BYTES_MAX)?;
        check_limit("bytes in a replacement", self.with.len(), REPLACEMENT_BYTES_MAX)
    }
}
