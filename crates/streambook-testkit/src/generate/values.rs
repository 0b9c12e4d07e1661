//! Generates names and small values, from pools in which one is often a prefix of another.

use std::str::FromStr;

use streambook_model::{
    internal::CursorInternals,
    limits::{KV_KEY_BYTES_MAX, NAME_BYTES_MAX},
    *,
};

use super::{choices::Choices, policies::policy};

const DAY_MS: i64 = 86_400_000;
/// Each jump lies on one side of a threshold: a lease, staleness, a suspect time or the idempotency
/// window.
const CLOCK_JUMPS_MS: [i64; 11] =
    [1, 999, 1000, -5000, 60_000, 900_001, DAY_MS, DAY_MS + 1, -300_000, -300_001, -2 * DAY_MS];
const OFFSETS_MS: [i64; 10] =
    [0, -1, -1000, -60_000, -60_001, -DAY_MS, 1000, DAY_MS, 300_000, 300_001];

pub(super) fn later(choices: &mut Choices<'_>, now: UnixMs) -> UnixMs {
    shifted(now, choices.maybe(3, |choices| choices.pick(&CLOCK_JUMPS_MS)).unwrap_or(0))
}

pub(super) fn near(choices: &mut Choices<'_>, now: UnixMs) -> UnixMs {
    shifted(now, if choices.one_in(32) { DAY_MS + 1 } else { choices.pick(&OFFSETS_MS) })
}

fn shifted(time: UnixMs, by_ms: i64) -> UnixMs {
    UnixMs::new(time.get().saturating_add_signed(by_ms))
}

/// A name from `pool`, or seldom one that is refused.
fn text(choices: &mut Choices<'_>, pool: &[&str], invalid: &[&str]) -> String {
    match choices.below(64) {
        61 | 62 => choices.pick(invalid).to_owned(),
        63 => "x".repeat(NAME_BYTES_MAX + choices.below(2)),
        _ => choices.pick(pool).to_owned(),
    }
}

pub(super) fn name<T: FromStr<Err = Error>>(choices: &mut Choices<'_>) -> T {
    valid(choices.pick(&["a", "a", "ab", "a\0"]))
}

pub(super) fn valid<T: FromStr<Err = Error>>(name: &str) -> T {
    name.parse().expect("the pools hold valid names")
}

pub(super) fn tenant(choices: &mut Choices<'_>) -> TenantName {
    if choices.one_in(4) { valid(choices.pick(&["a", "a", "a/b"])) } else { TenantName::default() }
}

pub(super) fn namespace_name(choices: &mut Choices<'_>) -> String {
    if let Some(name) = choices.word(&choices.vocabulary.namespaces) {
        return name;
    }
    let pool = ["a", "a", "a", "ab", "a/b", "a\0", "a\u{1}", "é\n"];
    text(choices, &pool, &["", "_tombstones", "_namespaces/a"])
}

pub(super) fn catalog_name(choices: &mut Choices<'_>) -> String {
    text(choices, &["a", "a", "ab"], &[""])
}

pub(super) fn identifier(choices: &mut Choices<'_>) -> StreamIdentifier {
    let pool = ["a", "ab", "b", "a\0", "\u{1b}[2J", "c"];
    StreamIdentifier::new(namespace_name(choices), text(choices, &pool, &["", "b/c"]))
}

pub(super) fn property(choices: &mut Choices<'_>) -> (String, String) {
    choices.word(&choices.vocabulary.properties).unwrap_or_else(|| {
        let keys = ["k", LOGICAL_NAME_PROPERTY, KAFKA_TOPIC_PROPERTY, "k.x", "", "password"];
        let values = ["a", "ab", "b", " ", "", "${stream.name}"];
        (choices.pick(&keys).to_owned(), choices.pick(&values).to_owned())
    })
}

pub(super) fn properties(choices: &mut Choices<'_>) -> Properties {
    let most = if choices.vocabulary.properties.is_empty() { 2 } else { 4 };
    choices.up_to(most, property).into_iter().collect()
}

/// Returns one of a node's own keys, and a value for it.
pub(super) fn kv_pair(choices: &mut Choices<'_>) -> (String, Vec<u8>) {
    choices.word(&choices.vocabulary.keys).unwrap_or_else(|| {
        let key = match choices.below(128) {
            126 => String::new(),
            127 => "x".repeat(KV_KEY_BYTES_MAX + choices.below(2)),
            _ => choices.pick(&["a", "a", "ab", "a/b", "a\0", "é\n"]).to_owned(),
        };
        let values: [&[u8]; 4] = [b"1", b"", br#"{"message":"a"}"#, b"\xff\0"];
        (key, choices.pick(&values).to_vec())
    })
}

pub(super) fn receipt(choices: &mut Choices<'_>) -> String {
    text(choices, &["a", "ab", "s3://a:b@c"], &[""])
}

pub(super) fn namespace(choices: &mut Choices<'_>) -> Namespace {
    let mut namespace =
        Namespace::new(namespace_name(choices)).with_properties(properties(choices));
    namespace.materialization = choices.maybe(2, policy);
    namespace
}

pub(super) fn table_catalog(choices: &mut Choices<'_>) -> TableCatalog {
    use TableCatalogType::{Clickhouse, Delta, DeltaUc, Iceberg, None};
    TableCatalog::new(
        catalog_name(choices),
        choices.pick(&[Iceberg, Delta, DeltaUc, Clickhouse, None]),
    )
    .with_connection(properties(choices))
    .with_properties(properties(choices))
}

pub(super) fn new_stream(choices: &mut Choices<'_>, id: StreamIdentifier) -> NewStream {
    let mut stream = NewStream::new(id).with_properties(properties(choices));
    let count = match choices.below(16) {
        0..4 => None,
        15 => Some(choices.pick(&["0", "-2", "many", "100001"])),
        _ => Some(choices.pick(&["1", "2", "3", "02"])),
    };
    stream.partitioning.config.extend(count.map(|it| (PARTITION_COUNT_KEY, it)));
    match choices.below(24) {
        20 => stream.config.properties = properties(choices),
        21 => {
            stream.schema =
                stream.schema.with_schema_type("AVRO").with_properties(properties(choices))
        }
        22 => stream.partitioning.config.extend(&properties(choices)),
        23 => stream.partitioning.strategy = PartitioningStrategy::Range,
        _ => {}
    }
    stream.source_revision = choices.maybe(4, |choices| choices.pick(&[0, 2]));
    stream.exclusive_logical_name = choices.one_in(3);
    stream.protected = choices.one_in(8);
    stream.materialization = choices.maybe(2, policy);
    stream
}

pub(super) fn feed_key(choices: &mut Choices<'_>) -> FeedKey {
    let exchange = text(choices, &["a", "a", "ab"], &[""]);
    let [market_type, symbol, datatype] = choices.pick(&[
        ["a", "a", "a"],
        ["a", "a", "ab"],
        ["a/b", "a", "a"],
        ["a", "b/a", "a"],
        ["a", "a\0", "a"],
    ]);
    FeedKey::new(exchange, market_type, symbol, datatype)
}

pub(super) fn declaration(choices: &mut Choices<'_>, key: FeedKey, now: UnixMs) -> Declaration {
    let mut declaration = Declaration::new(key);
    if choices.one_in(4) {
        declaration = declaration.with_kind(FeedKind::State).with_expected_cadence_ms(1000);
    }
    declaration.is_active = !choices.one_in(8);
    declaration.deleted = choices.one_in(8);
    declaration.binding_id = choices.maybe(2, name);
    declaration.updated_at = choices.maybe(3, |choices| near(choices, now));
    declaration.stale_after_ms = choices.pick(&[60_000, 60_000, 0, u64::MAX]);
    declaration.stream = choices.maybe(4, identifier);
    declaration
}

pub(super) fn feed_filter(choices: &mut Choices<'_>) -> FeedFilter {
    let mut filter = FeedFilter::from(feed_key(choices));
    let FeedFilter { exchange, market_type, symbol, datatype, .. } = &mut filter;
    for field in [exchange, market_type, symbol, datatype] {
        field.take_if(|_| !choices.one_in(4));
    }
    filter
}

pub(super) fn amendment(choices: &mut Choices<'_>, calendar: Option<CalendarName>) -> Amendment {
    let set = Amendment::default();
    match choices.below(6) {
        0 | 1 => set.with_calendar(calendar),
        2 => set.with_stale_after_ms(choices.pick(&[60_000, 0])),
        3 => set.with_active(choices.flip()).with_binding_id(name(choices)),
        4 => set.with_stream(choices.maybe(2, identifier)),
        _ => set.with_kind(FeedKind::State).with_expected_cadence_ms(1000),
    }
}

/// Returns a calendar that the model can read, or seldom one that is refused.
pub(super) fn calendar(choices: &mut Choices<'_>) -> Calendar {
    // A script's clock starts within the first of these.
    let hours = ["Mo-Su 07:59-08:01", "Mo-Su 01:00-02:00", "Mo-Su 00:00-24:00"];
    let (zone, hours) = match choices.below(16) {
        14 => ("Mars/Olympus", hours[0]),
        15 => ("UTC", "noon"),
        _ => ("UTC", choices.pick(&hours)),
    };
    Calendar::new(name(choices), zone, [hours])
}

pub(super) fn observation(choices: &mut Choices<'_>, key: FeedKey, now: UnixMs) -> Observation {
    let last = near(choices, now);
    let first =
        shifted(last, if choices.one_in(32) { 1 } else { choices.pick(&[0, -DAY_MS, i64::MIN]) });
    let mut observation = Observation::new(key)
        .with_first_seen_ms(first)
        .with_last_seen_ms(last)
        .with_row_count(choices.pick(&[1, 2, 0, u64::MAX]))
        .with_measured_cadence_ms(choices.pick(&[0, 1000, u32::MAX]));
    observation.observed_at = choices.maybe(3, |choices| near(choices, now));
    observation
}

pub(super) fn subject(choices: &mut Choices<'_>) -> Subject {
    match choices.below(16) {
        0..9 => Subject::default(),
        9 => Subject::new(Family::Kv, Scope::Prefix("a".to_owned())),
        10 => {
            Subject::new(Family::Kv, choices.pick(&[Scope::Tenant, Scope::Namespace("a".into())]))
        }
        11 | 12 => Subject::new(Family::Streams, Scope::Namespace(namespace_name(choices))),
        13 => Subject::new(Family::Tombstones, Scope::Prefix(namespace_name(choices))),
        14 => Family::Presence.into(),
        _ => Subject::new(Family::Observations, Scope::Prefix("a".to_owned())),
    }
}

pub(super) fn follower(choices: &mut Choices<'_>, consumer: ConsumerId) -> Follower {
    let projection = choices.maybe(3, |choices| valid(choices.pick(&["a", "ab", "catalog"])));
    projection.map_or(Follower::Consumer(consumer), Follower::Projection)
}

/// Returns a cursor with no real store and no real chain hash, since only a store checks those.
pub(super) fn cursor(
    choices: &mut Choices<'_>,
    tenant: TenantName,
    subject: Subject,
    index: LogIndex,
) -> Cursor {
    let position = Position { index, hash: ChainHash::default() };
    let partial = choices.maybe(4, |choices| choices.pick(&[1, 2]));
    Cursor::new(StoreId::default(), tenant, subject, position).with_partial(partial)
}

pub(super) fn severity(choices: &mut Choices<'_>) -> Severity {
    choices.pick(&[Severity::Warning, Severity::Error])
}

pub(super) fn fork_cause(choices: &mut Choices<'_>) -> ForkCause {
    choices.pick(&[ForkCause::Restore, ForkCause::Import, ForkCause::Salvage])
}

pub(super) fn free_text(choices: &mut Choices<'_>) -> String {
    choices.pick(&["why", "why", "why", "=1+1\r\n\u{1b}[31m", "é", " "]).to_owned()
}

pub(super) fn token_hash(choices: &mut Choices<'_>) -> TokenHash {
    TokenHash::of(&choices.below(8).to_le_bytes())
}

pub(super) fn token(choices: &mut Choices<'_>, now: UnixMs) -> TokenRecord {
    let grant = choices.pick(&[Grant::Read, Grant::Write, Grant::Admin]);
    TokenRecord::new(name(choices), choices.maybe(2, tenant), grant, now, token_hash(choices))
}
