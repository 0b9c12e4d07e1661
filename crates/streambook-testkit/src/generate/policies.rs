//! Sparse policies, so that layers overlap in some fields and not in others.

use streambook_model::*;

use super::{dice::Dice, values};

const TEMPLATE_PIECES: [&str; 12] = [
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

pub(super) fn policy(dice: &mut Dice<'_>) -> Policy {
    let mut policy = Policy::default();
    policy.catalog_ref = (!dice.one_in(3)).then(|| values::catalog_name(dice));
    policy.table_naming = dice.maybe(3, naming);
    policy.table_identifier =
        dice.maybe(6, |dice| TableIdentifier::new("a", values::catalog_name(dice)));
    policy.enabled = dice.maybe(4, Dice::flip);
    policy.framework = dice.maybe(2, framework);
    policy.table = dice.maybe(2, table);
    policy.evolution = dice.maybe(3, evolution);
    policy.primary_key = dice.maybe(3, |dice| dice.up_to(2, column));
    policy.base_schema_version = dice.maybe_of(&[0, i64::MIN]);
    policy.connection_overrides = dice.maybe(4, values::properties).unwrap_or_default();
    policy
}

fn naming(dice: &mut Dice<'_>) -> TableNaming {
    let pieces = if dice.one_in(32) { 0 } else { 1 + dice.below(3) };
    let template: String = (0..pieces).map(|_| dice.pick(&TEMPLATE_PIECES)).collect();
    let mut naming = TableNaming::new(template);
    naming.table_namespace_prefix =
        dice.maybe_of(&["p", "${stream.name}", " ", ""]).map(Into::into);
    naming
}

fn framework(dice: &mut Dice<'_>) -> FrameworkConf {
    use StartPosition::{Earliest, Latest, Offset, Timestamp};
    let mut framework = FrameworkConf::default();
    framework.write_mode = dice.maybe_of(&[WriteMode::Append, WriteMode::Upsert, WriteMode::Cdc]);
    framework.start_position = dice.maybe_of(&[Earliest, Latest, Offset, Timestamp]);
    framework.paused = dice.maybe(2, Dice::flip);
    framework.error_handling = dice.maybe(2, |dice| {
        let mode = dice.pick(&[ErrorMode::Suspend, ErrorMode::Skip, ErrorMode::Log]);
        let mut handling = ErrorHandling::new(mode);
        handling.dlq_topic = dice.maybe(2, column);
        handling
    });
    framework.commit = dice.maybe(2, |dice| {
        let mut commit = CommitConfig::default();
        commit.max_retries = dice.maybe_of(&[0, -1]);
        commit.retry_delay_ms = dice.maybe_of(&[0, i64::MAX]);
        commit.batch_size = dice.maybe_of(&[0, i32::MAX]);
        commit
    });
    framework
}

fn evolution(dice: &mut Dice<'_>) -> EvolutionPolicy {
    let presets = [EvolutionPolicy::default, EvolutionPolicy::iceberg, EvolutionPolicy::clickhouse];
    let mut evolution = dice.pick(&presets)();
    evolution.add_column = dice.maybe(2, Dice::flip);
    evolution.nullability_tighten = dice.maybe(2, Dice::flip);
    evolution
}

fn table(dice: &mut Dice<'_>) -> TableConf {
    let partition = |dice: &mut Dice<'_>| match dice.flip() {
        false => PartitionSpec::new(column(dice), Transform::Identity),
        true => PartitionSpec::new(column(dice), Transform::Bucket).with_parameter("16"),
    };
    let sort = |dice: &mut Dice<'_>| {
        SortColumn::new(column(dice), dice.pick(&[SortDirection::Asc, SortDirection::Desc]))
            .with_nulls_first(dice.flip())
    };
    let mut table = TableConf::default();
    table.partition_by = dice.maybe(3, |dice| dice.up_to(2, partition));
    table.sort_by = dice.maybe(3, |dice| dice.up_to(2, sort));
    table.target_file_size_bytes = dice.maybe_of(&[0, 1 << 27]);
    table.compression = dice.maybe_of(&[Compression::Zstd, Compression::Uncompressed]);
    table.retention = dice.maybe(2, |dice| {
        let mut retention = RetentionConfig::default();
        retention.snapshot_retention_ms = dice.maybe_of(&[0, 1]);
        retention.max_snapshots = dice.maybe_of(&[0, 1]);
        retention.row_retention_ms = dice.maybe_of(&[0, 1]);
        retention
    });
    table
}

fn column(dice: &mut Dice<'_>) -> String {
    if dice.one_in(32) { "" } else { dice.pick(&["a", "__partition"]) }.to_owned()
}
