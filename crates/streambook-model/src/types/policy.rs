//! Materialization policies. Every field is optional, so that one layer can be laid over another.

use derive_setters::Setters;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::keyword_enum;
use crate::{
    check::{check_limit, check_name},
    error::{Error, Result},
    limits::{NAME_BYTES_MAX, PROPERTIES_MAX, TEXT_BYTES_MAX},
    types::{Properties, Replacement, TableIdentifier, TableNaming},
};

/// Whether, where and how a stream becomes a table. The empty policy differs from having none.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Setters)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
#[setters(prefix = "with_", into, strip_option)]
#[non_exhaustive]
pub struct Policy {
    /// The name of a table catalog. It need not be registered yet.
    pub catalog_ref: Option<String>,
    /// How tables are named. Ignored on a stream.
    pub table_naming: Option<TableNaming>,
    /// The exact table. Counts only on a stream.
    pub table_identifier: Option<TableIdentifier>,
    /// `false` on a stream opts it out. Elsewhere it does not stop resolution.
    pub enabled: Option<bool>,
    /// How the writer runs.
    pub framework: Option<FrameworkConf>,
    /// Which schema changes are allowed.
    pub evolution: Option<EvolutionPolicy>,
    /// The key columns. A stream's list replaces the baseline's.
    pub primary_key: Option<Vec<String>>,
    /// The schema version to start from.
    pub base_schema_version: Option<i64>,
    /// The table's physical layout.
    pub table: Option<TableConf>,
    /// Settings that the writer merges over the table catalog's connection. They count only on a
    /// stream.
    pub connection_overrides: Properties,
}

/// How the writer of a table runs.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Setters)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
#[setters(prefix = "with_", into, strip_option)]
#[non_exhaustive]
pub struct FrameworkConf {
    /// How records become rows.
    pub write_mode: Option<WriteMode>,
    /// Where in the stream to start.
    pub start_position: Option<StartPosition>,
    /// Whether the writer is paused. It does not affect resolution.
    pub paused: Option<bool>,
    /// What to do with a bad record. Replaced whole, never merged.
    pub error_handling: Option<ErrorHandling>,
    /// How writes are committed.
    pub commit: Option<CommitConfig>,
}

/// How writes to a table are committed.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Setters)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
#[setters(prefix = "with_", into, strip_option)]
#[non_exhaustive]
pub struct CommitConfig {
    /// Attempts after the first.
    pub max_retries: Option<i32>,
    /// The pause between attempts.
    pub retry_delay_ms: Option<i64>,
    /// Records in one commit.
    pub batch_size: Option<i32>,
}

/// Which schema changes a table follows.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Setters)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
#[setters(prefix = "with_", into, strip_option)]
#[non_exhaustive]
pub struct EvolutionPolicy {
    /// Adding a required column.
    pub add_column: Option<bool>,
    /// Adding an optional column.
    pub add_nullable_column: Option<bool>,
    /// Dropping a column.
    pub drop_column: Option<bool>,
    /// Widening a type.
    pub widen_type: Option<bool>,
    /// Narrowing a type.
    pub narrow_type: Option<bool>,
    /// Renaming a column.
    pub rename_column: Option<bool>,
    /// Reordering columns.
    pub reorder_columns: Option<bool>,
    /// Making a column optional.
    pub nullability_relax: Option<bool>,
    /// Making a column required.
    pub nullability_tighten: Option<bool>,
}

/// A table's physical layout.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Setters)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
#[setters(prefix = "with_", into, strip_option)]
#[non_exhaustive]
pub struct TableConf {
    /// How rows are partitioned. A stream's list replaces the baseline's.
    pub partition_by: Option<Vec<PartitionSpec>>,
    /// How rows are sorted. A stream's list replaces the baseline's.
    pub sort_by: Option<Vec<SortColumn>>,
    /// How long snapshots and rows are kept.
    pub retention: Option<RetentionConfig>,
    /// The size to aim for in a data file.
    pub target_file_size_bytes: Option<i64>,
    /// The codec of data files.
    pub compression: Option<Compression>,
}

/// How long a table keeps its snapshots and rows.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Setters)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
#[setters(prefix = "with_", into, strip_option)]
#[non_exhaustive]
pub struct RetentionConfig {
    /// The age at which a snapshot expires.
    pub snapshot_retention_ms: Option<i64>,
    /// The most snapshots to keep.
    pub max_snapshots: Option<i32>,
    /// The age at which a row expires.
    pub row_retention_ms: Option<i64>,
}

/// What the writer does with a record that it cannot write.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Setters)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
#[setters(prefix = "with_", into, strip_option)]
#[non_exhaustive]
pub struct ErrorHandling {
    /// The reaction.
    pub mode: ErrorMode,
    /// Where such records go.
    pub dlq_topic: Option<String>,
}

/// One level of a table's partitioning.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Setters)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
#[setters(prefix = "with_", into, strip_option)]
#[non_exhaustive]
pub struct PartitionSpec {
    /// The source column. `__partition` stands for the stream's own partition.
    pub column: String,
    /// How a value becomes a partition.
    pub transform: Transform,
    /// The bucket count or truncation width. It is not checked against the transform.
    pub parameter: Option<String>,
}

/// One level of a table's sort order.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Setters)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
#[setters(prefix = "with_", into, strip_option)]
#[non_exhaustive]
pub struct SortColumn {
    /// The column.
    pub column: String,
    /// Ascending or descending.
    pub direction: SortDirection,
    /// Whether nulls come first.
    #[serde(default)]
    pub nulls_first: bool,
}

keyword_enum! {
    /// How records become rows.
    pub enum WriteMode {
        /// Each record is a new row.
        Append,
        /// A record replaces the row with its key.
        Upsert,
        /// Records are inserts, updates and deletes.
        Cdc,
    }
}

keyword_enum! {
    /// Where in a stream materialization starts.
    pub enum StartPosition {
        /// At the first record.
        Earliest,
        /// At the end.
        Latest,
        /// At an offset that the writer is given.
        Offset,
        /// At a time that the writer is given.
        Timestamp,
    }
}

keyword_enum! {
    /// The reaction to a bad record.
    pub enum ErrorMode {
        /// Stop writing.
        Suspend,
        /// Leave it out.
        Skip,
        /// Report it and go on.
        Log,
    }
}

keyword_enum! {
    /// How a column's value becomes a partition.
    pub enum Transform {
        /// The value itself.
        Identity,
        /// Its hash bucket.
        Bucket,
        /// Its prefix.
        Truncate,
        /// Its year.
        Year,
        /// Its month.
        Month,
        /// Its day.
        Day,
        /// Its hour.
        Hour,
        /// An expression of the table's engine.
        Expression,
    }
}

keyword_enum! {
    /// The direction of a sort.
    pub enum SortDirection {
        /// Smallest first.
        Asc,
        /// Largest first.
        Desc,
    }
}

keyword_enum! {
    /// The codec of a table's data files.
    pub enum Compression {
        /// Zstandard.
        Zstd,
        /// Snappy.
        Snappy,
        /// Gzip.
        Gzip,
        /// LZ4.
        Lz4,
        /// None.
        Uncompressed,
    }
}

keyword_enum! {
    /// The state of a table's writer, for writers to report. No catalog operation returns it.
    pub enum MaterializationState {
        /// Not started.
        Pending,
        /// Keeping up.
        Running,
        /// Running with errors.
        Degraded,
        /// Stopped by an error.
        Suspended,
        /// Stopped on request.
        Paused,
    }
}

impl Policy {
    /// A policy that names a table catalog and nothing else.
    pub fn for_catalog(name: impl Into<String>) -> Self {
        Self::default().with_catalog_ref(name)
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let dlq_topic =
            self.framework.as_ref().and_then(|it| it.error_handling.as_ref()?.dlq_topic.as_ref());
        let prefix = self.table_naming.as_ref().and_then(|it| it.table_namespace_prefix.as_ref());
        let references = [self.catalog_ref.as_ref(), dlq_topic, prefix].into_iter().flatten();
        for name in references.chain(checked_list(&self.primary_key)?) {
            check_limit("bytes in a name in a policy", name.len(), NAME_BYTES_MAX)?;
        }
        if let Some(TableNaming { table_name_template: template, replace, .. }) = &self.table_naming
        {
            check_limit("bytes in a table name template", template.len(), TEXT_BYTES_MAX)?;
            if template.is_empty() {
                return Err(Error::invalid("the table name template is empty"));
            }
            replace.iter().try_for_each(Replacement::validate)?;
        }
        if let Some(table) = &self.table_identifier {
            check_name("table namespace", &table.namespace)?;
            check_name("table name", &table.name)?;
        }
        self.table.as_ref().map_or(Ok(()), TableConf::validate)?;
        self.connection_overrides.validate()
    }
}

impl TableConf {
    fn validate(&self) -> Result<()> {
        for spec in checked_list(&self.partition_by)? {
            check_name("partition column", &spec.column)?;
            let parameter_bytes = spec.parameter.as_ref().map_or(0, String::len);
            check_limit("bytes in a partition parameter", parameter_bytes, TEXT_BYTES_MAX)?;
        }
        checked_list(&self.sort_by)?
            .iter()
            .try_for_each(|sort| check_name("sort column", &sort.column))
    }
}

impl Policy {
    /// How many items its lists have in all.
    pub(crate) fn list_items(&self) -> usize {
        let in_table = |table: &TableConf| {
            table.partition_by.as_ref().map_or(0, Vec::len)
                + table.sort_by.as_ref().map_or(0, Vec::len)
        };
        self.primary_key.as_ref().map_or(0, Vec::len) + self.table.as_ref().map_or(0, in_table)
    }
}

fn checked_list<T>(list: &Option<Vec<T>>) -> Result<&[T]> {
    let items = list.as_deref().unwrap_or_default();
    check_limit("items in a list of a policy", items.len(), PROPERTIES_MAX)?;
    Ok(items)
}

impl EvolutionPolicy {
    /// Allows adding columns and widening types, and forbids the rest.
    pub fn iceberg() -> Self {
        Self::clickhouse().with_widen_type(true)
    }

    /// The same as [`iceberg`](Self::iceberg).
    pub fn delta() -> Self {
        Self::iceberg()
    }

    /// Allows adding columns, and forbids the rest.
    pub fn clickhouse() -> Self {
        Self {
            add_column: Some(true),
            add_nullable_column: Some(true),
            drop_column: Some(false),
            widen_type: Some(false),
            narrow_type: Some(false),
            rename_column: Some(false),
            reorder_columns: Some(false),
            nullability_relax: Some(false),
            nullability_tighten: Some(false),
        }
    }
}

impl ErrorHandling {
    /// Reacts by `mode`, with no dead-letter topic.
    pub fn new(mode: ErrorMode) -> Self {
        Self { mode, dlq_topic: None }
    }
}

impl PartitionSpec {
    /// Partitions by `transform` of `column`.
    pub fn new(column: impl Into<String>, transform: Transform) -> Self {
        Self { column: column.into(), transform, parameter: None }
    }
}

impl SortColumn {
    /// Sorts by `column`, nulls last.
    pub fn new(column: impl Into<String>, direction: SortDirection) -> Self {
        Self { column: column.into(), direction, nulls_first: false }
    }
}
