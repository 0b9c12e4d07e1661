//! Generates sparse policies, so that layers overlap in some fields and not in others.

use streambook_model::*;

use super::{choices::Choices, values};

const TEMPLATE_PARTS: [&str; 12] = [
    "t",
    "${stream.name}",
    "${stream.namespace}",
    "${stream.logicalName}",
    "${stream.property.k}",
    "${stream.property.k.x}",
    " ",
    "${}",
    "$",
    "${",
    "}",
    "${stream.Name}",
];

pub(super) fn policy(choices: &mut Choices<'_>) -> Policy {
    let mut policy = Policy::default();
    policy.catalog_ref = (!choices.one_in(3)).then(|| values::catalog_name(choices));
    policy.table_naming = choices.maybe(3, naming);
    policy.table_identifier =
        choices.maybe(6, |choices| TableIdentifier::new("a", values::catalog_name(choices)));
    policy.enabled = choices.maybe(4, Choices::flip);
    policy.framework = choices.maybe(2, framework);
    policy.table = choices.maybe(2, table);
    policy.evolution = choices.maybe(3, evolution);
    policy.primary_key = choices.maybe(3, |choices| choices.up_to(2, column));
    policy.base_schema_version = choices.maybe_of(&[0, i64::MIN]);
    policy.connection_overrides = choices.maybe(4, values::properties).unwrap_or_default();
    policy
}

fn naming(choices: &mut Choices<'_>) -> TableNaming {
    let parts = if choices.one_in(32) { 0 } else { 1 + choices.below(3) };
    let template: String = (0..parts).map(|_| choices.pick(&TEMPLATE_PARTS)).collect();
    let mut naming = TableNaming::new(template);
    naming.table_namespace_prefix =
        choices.maybe_of(&["p", "${stream.name}", " ", ""]).map(Into::into);
    naming.replace = choices.maybe(4, |choices| {
        Replacement::new(choices.pick(&["a", "b/t", "b", ""]), choices.pick(&["_", "A", ""]))
    });
    naming
}

fn framework(choices: &mut Choices<'_>) -> FrameworkConf {
    use StartPosition::{Earliest, Latest, Offset, Timestamp};
    let mut framework = FrameworkConf::default();
    framework.write_mode =
        choices.maybe_of(&[WriteMode::Append, WriteMode::Upsert, WriteMode::Cdc]);
    framework.start_position = choices.maybe_of(&[Earliest, Latest, Offset, Timestamp]);
    framework.paused = choices.maybe(2, Choices::flip);
    framework.error_handling = choices.maybe(2, |choices| {
        let mode = choices.pick(&[ErrorMode::Suspend, ErrorMode::Skip, ErrorMode::Log]);
        let mut handling = ErrorHandling::new(mode);
        handling.dlq_topic = choices.maybe(2, column);
        handling
    });
    framework.commit = choices.maybe(2, |choices| {
        let mut commit = CommitConfig::default();
        commit.max_retries = choices.maybe_of(&[0, -1]);
        commit.retry_delay_ms = choices.maybe_of(&[0, i64::MAX]);
        commit.batch_size = choices.maybe_of(&[0, i32::MAX]);
        commit
    });
    framework
}

fn evolution(choices: &mut Choices<'_>) -> EvolutionPolicy {
    let presets = [EvolutionPolicy::default, EvolutionPolicy::iceberg, EvolutionPolicy::clickhouse];
    let mut evolution = choices.pick(&presets)();
    evolution.add_column = choices.maybe(2, Choices::flip);
    evolution.nullability_tighten = choices.maybe(2, Choices::flip);
    evolution
}

fn table(choices: &mut Choices<'_>) -> TableConf {
    let partition = |choices: &mut Choices<'_>| {
        if choices.flip() {
            PartitionSpec::new(column(choices), Transform::Bucket).with_parameter("16")
        } else {
            PartitionSpec::new(column(choices), Transform::Identity)
        }
    };
    let sort = |choices: &mut Choices<'_>| {
        SortColumn::new(column(choices), choices.pick(&[SortDirection::Asc, SortDirection::Desc]))
            .with_nulls_first(choices.flip())
    };
    let mut table = TableConf::default();
    table.partition_by = choices.maybe(3, |choices| choices.up_to(2, partition));
    table.sort_by = choices.maybe(3, |choices| choices.up_to(2, sort));
    table.target_file_size_bytes = choices.maybe_of(&[0, 1 << 27]);
    table.compression = choices.maybe_of(&[Compression::Zstd, Compression::Uncompressed]);
    table.retention = choices.maybe(2, |choices| {
        let mut retention = RetentionConfig::default();
        retention.snapshot_retention_ms = choices.maybe_of(&[0, 1]);
        retention.max_snapshots = choices.maybe_of(&[0, 1]);
        retention.row_retention_ms = choices.maybe_of(&[0, 1]);
        retention
    });
    table
}

fn column(choices: &mut Choices<'_>) -> String {
    let name = if choices.one_in(32) { "" } else { choices.pick(&["a", "__partition"]) };
    name.to_owned()
}
