//! Names and small values, from pools in which one is often the start of another.

use std::str::FromStr;

use streambook_model::{internal::CursorInternals, limits::NAME_BYTES_MAX, *};

use super::{dice::Dice, policies::policy};

const DAY_MS: i64 = 86_400_000;
/// Each lies on one side of an edge: a lease, staleness, a suspect time, the idempotency window.
const CLOCK_JUMPS_MS: [i64; 11] =
    [1, 999, 1000, -5000, 60_000, 900_001, DAY_MS, DAY_MS + 1, -300_000, -300_001, -2 * DAY_MS];
const OFFSETS_MS: [i64; 10] =
    [0, -1, -1000, -60_000, -60_001, -DAY_MS, 1000, DAY_MS, 300_000, 300_001];

pub(super) fn later(dice: &mut Dice<'_>, now: UnixMs) -> UnixMs {
    shifted(now, dice.maybe(3, |dice| dice.pick(&CLOCK_JUMPS_MS)).unwrap_or(0))
}

fn near(dice: &mut Dice<'_>, now: UnixMs) -> UnixMs {
    shifted(now, if dice.one_in(32) { DAY_MS + 1 } else { dice.pick(&OFFSETS_MS) })
}

fn shifted(time: UnixMs, by_ms: i64) -> UnixMs {
    UnixMs::new(time.get().saturating_add_signed(by_ms))
}

/// A name from `pool`, or seldom one that is refused.
fn text(dice: &mut Dice<'_>, pool: &[&str], invalid: &[&str]) -> String {
    match dice.below(64) {
        61 | 62 => dice.pick(invalid).to_owned(),
        63 => "x".repeat(NAME_BYTES_MAX + dice.below(2)),
        _ => dice.pick(pool).to_owned(),
    }
}

pub(super) fn name<T: FromStr<Err = Error>>(dice: &mut Dice<'_>) -> T {
    valid(dice.pick(&["a", "a", "ab", "a\0"]))
}

pub(super) fn valid<T: FromStr<Err = Error>>(name: &str) -> T {
    name.parse().expect("the pools hold valid names")
}

pub(super) fn tenant(dice: &mut Dice<'_>) -> TenantName {
    if dice.one_in(4) { valid(dice.pick(&["a", "a", "a/b"])) } else { TenantName::default() }
}

pub(super) fn namespace_name(dice: &mut Dice<'_>) -> String {
    let pool = ["a", "a", "a", "ab", "a/b", "a\0", "a\u{1}", "é\n"];
    text(dice, &pool, &["", "_tombstones", "_namespaces/a"])
}

pub(super) fn catalog_name(dice: &mut Dice<'_>) -> String {
    text(dice, &["a", "a", "ab"], &[""])
}

pub(super) fn identifier(dice: &mut Dice<'_>) -> StreamIdentifier {
    let pool = ["a", "ab", "b", "a\0", "\u{1b}[2J", "c"];
    StreamIdentifier::new(namespace_name(dice), text(dice, &pool, &["", "b/c"]))
}

pub(super) fn property_key(dice: &mut Dice<'_>) -> String {
    dice.pick(&["k", LOGICAL_NAME_PROPERTY, KAFKA_TOPIC_PROPERTY, "k.x", "", "password"]).to_owned()
}

pub(super) fn properties(dice: &mut Dice<'_>) -> Properties {
    let values = ["a", "ab", "b", " ", "", "${stream.name}"];
    dice.up_to(2, |dice| (property_key(dice), dice.pick(&values))).into_iter().collect()
}

pub(super) fn namespace(dice: &mut Dice<'_>) -> Namespace {
    let mut namespace = Namespace::new(namespace_name(dice)).with_properties(properties(dice));
    namespace.materialization = dice.maybe(2, policy);
    namespace
}

pub(super) fn table_catalog(dice: &mut Dice<'_>) -> TableCatalog {
    use TableCatalogType::{Clickhouse, Delta, DeltaUc, Iceberg, None};
    TableCatalog::new(catalog_name(dice), dice.pick(&[Iceberg, Delta, DeltaUc, Clickhouse, None]))
        .with_connection(properties(dice))
        .with_properties(properties(dice))
}

pub(super) fn new_stream(dice: &mut Dice<'_>, id: StreamIdentifier) -> NewStream {
    let mut stream = NewStream::new(id).with_properties(properties(dice));
    let count = match dice.below(16) {
        0..4 => None,
        15 => Some(dice.pick(&["0", "-2", "many", "100001"])),
        _ => Some(dice.pick(&["1", "2", "3", "02"])),
    };
    stream.partitioning.config.extend(count.map(|it| (PARTITION_COUNT_KEY, it)));
    match dice.below(24) {
        20 => stream.config.properties = properties(dice),
        21 => {
            stream.schema = stream.schema.with_schema_type("AVRO").with_properties(properties(dice))
        }
        22 => stream.partitioning.config.extend(&properties(dice)),
        23 => stream.partitioning.strategy = PartitioningStrategy::Range,
        _ => {}
    }
    stream.source_revision = dice.maybe(4, |dice| dice.pick(&[0, 2]));
    stream.materialization = dice.maybe(2, policy);
    stream
}

pub(super) fn feed_key(dice: &mut Dice<'_>) -> FeedKey {
    let exchange = text(dice, &["a", "a", "ab"], &[""]);
    let [market_type, symbol, datatype] = dice.pick(&[
        ["a", "a", "a"],
        ["a", "a", "ab"],
        ["a/b", "a", "a"],
        ["a", "b/a", "a"],
        ["a", "a\0", "a"],
    ]);
    FeedKey::new(exchange, market_type, symbol, datatype)
}

pub(super) fn declaration(dice: &mut Dice<'_>, key: FeedKey, now: UnixMs) -> Declaration {
    let mut declaration = Declaration::new(key);
    if dice.one_in(4) {
        declaration = declaration.with_kind(FeedKind::State).with_expected_cadence_ms(1000);
    }
    declaration.is_active = !dice.one_in(8);
    declaration.deleted = dice.one_in(8);
    declaration.binding_id = dice.maybe(2, name);
    declaration.updated_at = dice.maybe(3, |dice| near(dice, now));
    declaration.stale_after_ms = dice.pick(&[60_000, 60_000, 0, u64::MAX]);
    declaration.stream = dice.maybe(4, identifier);
    declaration
}

pub(super) fn observation(dice: &mut Dice<'_>, key: FeedKey, now: UnixMs) -> Observation {
    let last = near(dice, now);
    let first = shifted(last, if dice.one_in(32) { 1 } else { dice.pick(&[0, -DAY_MS, i64::MIN]) });
    let mut observation = Observation::new(key)
        .with_first_seen_ms(first)
        .with_last_seen_ms(last)
        .with_row_count(dice.pick(&[1, 2, 0, u64::MAX]))
        .with_measured_cadence_ms(dice.pick(&[0, 1000, u32::MAX]));
    observation.observed_at = dice.maybe(3, |dice| near(dice, now));
    observation
}

pub(super) fn subject(dice: &mut Dice<'_>) -> Subject {
    match dice.below(16) {
        0..11 => Subject::default(),
        11 | 12 => Subject::new(Family::Streams, Scope::Namespace(namespace_name(dice))),
        13 => Subject::new(Family::Tombstones, Scope::Prefix(namespace_name(dice))),
        14 => Family::Presence.into(),
        _ => Subject::new(Family::Observations, Scope::Prefix("a".to_owned())),
    }
}

pub(super) fn follower(dice: &mut Dice<'_>, consumer: ConsumerId) -> Follower {
    let projection = dice.maybe(3, |dice| valid(dice.pick(&["a", "ab", "catalog"])));
    projection.map_or(Follower::Consumer(consumer), Follower::Projection)
}

/// It names no real store and no real chain hash: only a store checks those.
pub(super) fn cursor(
    dice: &mut Dice<'_>,
    tenant: TenantName,
    subject: Subject,
    index: LogIndex,
) -> Cursor {
    let position = Position { index, hash: ChainHash::default() };
    let partial = dice.maybe(4, |dice| dice.pick(&[1, 2]));
    Cursor::new(StoreId::default(), tenant, subject, position).with_partial(partial)
}

pub(super) fn severity(dice: &mut Dice<'_>) -> Severity {
    dice.pick(&[Severity::Warning, Severity::Error])
}

pub(super) fn fork_cause(dice: &mut Dice<'_>) -> ForkCause {
    dice.pick(&[ForkCause::Restore, ForkCause::Import, ForkCause::Salvage])
}

pub(super) fn remark(dice: &mut Dice<'_>) -> String {
    dice.pick(&["why", "why", "why", "=1+1\r\n\u{1b}[31m", "é", " "]).to_owned()
}
