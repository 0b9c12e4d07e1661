//! Merges a stream's policy over its baseline.

use crate::{
    command::Warning,
    resolve::Layer,
    types::{
        CommitConfig, EvolutionPolicy, FrameworkConf, Policy, RetentionConfig, TableConf,
        TableIdentifier,
    },
};

/// A group of settings that merges field by field.
trait Merge: Clone {
    fn over(&self, baseline: &Self) -> Self;
}

/// Implements [`Merge`]. A `whole` field comes from the stream if the stream sets it, and a
/// `merged` field is itself merged field by field.
macro_rules! merge {
    ($name:ident { whole: $($whole:ident),* $(; merged: $merged:ident)? }) => {
        impl Merge for $name {
            fn over(&self, baseline: &Self) -> Self {
                Self {
                    $($whole: whole(&self.$whole, &baseline.$whole),)*
                    $($merged: merged(&self.$merged, &baseline.$merged),)?
                }
            }
        }
    };
}

merge!(FrameworkConf { whole: write_mode, start_position, paused, error_handling; merged: commit });
merge!(CommitConfig { whole: max_retries, retry_delay_ms, batch_size });
merge!(TableConf { whole: partition_by, sort_by, target_file_size_bytes, compression; merged: retention });
merge!(RetentionConfig { whole: snapshot_retention_ms, max_snapshots, row_retention_ms });
merge!(EvolutionPolicy {
    whole: add_column,
    add_nullable_column,
    drop_column,
    widen_type,
    narrow_type,
    rename_column,
    reorder_columns,
    nullability_relax,
    nullability_tighten
});

fn whole<T: Clone>(own: &Option<T>, baseline: &Option<T>) -> Option<T> {
    own.as_ref().or(baseline.as_ref()).cloned()
}

fn merged<T: Merge>(own: &Option<T>, baseline: &Option<T>) -> Option<T> {
    match (own, baseline) {
        (Some(own), Some(baseline)) => Some(own.over(baseline)),
        _ => whole(own, baseline),
    }
}

pub(super) fn effective(own: &Policy, baseline: &Policy, table: TableIdentifier) -> Policy {
    Policy {
        catalog_ref: whole(&own.catalog_ref, &baseline.catalog_ref),
        table_naming: baseline.table_naming.clone(),
        table_identifier: Some(table),
        enabled: own.enabled.or(baseline.enabled),
        framework: merged(&own.framework, &baseline.framework),
        evolution: merged(&own.evolution, &baseline.evolution),
        primary_key: whole(&own.primary_key, &baseline.primary_key),
        base_schema_version: own.base_schema_version.or(baseline.base_schema_version),
        table: merged(&own.table, &baseline.table),
        connection_overrides: own.connection_overrides.clone(),
    }
}

impl Policy {
    /// Returns a warning for each field that is ignored at `layer`, and for each unknown template
    /// variable.
    pub(crate) fn warnings(&self, layer: Layer) -> Vec<Warning> {
        let is_baseline = layer != Layer::Stream;
        let ignored = [
            ("table_naming", !is_baseline && self.table_naming.is_some()),
            ("enabled: false", is_baseline && self.enabled == Some(false)),
            ("table_identifier", is_baseline && self.table_identifier.is_some()),
            ("connection_overrides", is_baseline && !self.connection_overrides.is_empty()),
        ];
        let mut warnings = Vec::new();
        for (field, is_ignored) in ignored {
            if is_ignored {
                warnings.push(Warning::IgnoredField { field: field.to_owned(), layer });
            }
        }
        if let Some(naming) = &self.table_naming {
            for variable in naming.unknown_variables() {
                warnings.push(Warning::UnknownVariable(variable.to_owned()));
            }
        }
        warnings
    }
}
