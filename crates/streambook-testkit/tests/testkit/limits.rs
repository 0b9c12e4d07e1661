//! Each limit admits its own value, and refuses the next with nothing written.

use std::sync::Arc;

use streambook_model::{internal::PageRequest, limits::*, *};
use streambook_testkit::{LogBuilder, internal::LogBuilderInternals};

use crate::{code, create, id, name, request, view};

/// `make` gives a request with that many of what the limit counts, and `what` is in the refusal.
#[track_caller]
fn check(limit: usize, what: &str, make: impl Fn(usize) -> Request) {
    let mut log = LogBuilder::new();
    let refusal = log.request(make(limit + 1)).unwrap_err();
    assert_eq!(refusal.code(), ErrorCode::LimitExceeded, "{refusal}");
    let message = refusal.to_string();
    assert!(message.contains(what) && message.ends_with(&limit.to_string()), "{message}");
    assert_eq!(log.state(), LogBuilder::new().state());
    log.request(make(limit)).unwrap();
}

fn text(bytes: usize) -> String {
    "x".repeat(bytes)
}

fn with_properties(properties: Properties) -> Request {
    request([create(NewStream::new(id("btc")).with_properties(properties))])
}

fn with_policy(policy: Policy) -> Request {
    request([Command::SetDefaultPolicy(Some(Box::new(policy)))])
}

fn feed(symbol: &str) -> FeedKey {
    FeedKey::new("x", "spot", symbol, "trades")
}

#[test]
fn names_are_limited() {
    check(NAME_BYTES_MAX, "stream name", |n| request([create(id(&text(n)))]));
    check(NAME_BYTES_MAX, "namespace", |n| request([create(StreamIdentifier::new(text(n), "a"))]));
    check(NAME_BYTES_MAX, "symbol", |n| {
        request([Command::Observe(vec![Observation::new(feed(&text(n)))])])
    });
    check(NAME_BYTES_MAX, "table catalog", |n| {
        request([Command::RegisterTableCatalog(TableCatalog::new(text(n), TableCatalogType::None))])
    });
    assert!(TenantName::new(text(NAME_BYTES_MAX)).is_ok());
    assert_eq!(code(TenantName::new(text(NAME_BYTES_MAX + 1))), ErrorCode::LimitExceeded);
    assert_eq!(code(TenantName::new("")), ErrorCode::InvalidArgument);
}

#[test]
fn property_maps_are_limited() {
    check(NAME_BYTES_MAX, "property key", |n| with_properties([(text(n), "")].into()));
    check(PROPERTIES_MAX, "keys", |n| {
        with_properties((0..n).map(|n| (n.to_string(), "")).collect())
    });
    check(PROPERTIES_BYTES_MAX, "bytes", |n| with_properties([("k", text(n - 1))].into()));
}

#[test]
fn a_namespace_cannot_outgrow_the_limit_a_key_at_a_time() {
    check(PROPERTIES_MAX, "keys", |n| {
        let properties: Properties = (1..n).map(|n| (n.to_string(), "")).collect();
        request([
            Command::CreateNamespace(Box::new(Namespace::new("md").with_properties(properties))),
            Command::SetNamespaceProperties { name: "md".into(), properties: [("k", "")].into() },
        ])
    });
}

#[test]
fn policies_are_limited() {
    let naming = |n| Policy::default().with_table_naming(TableNaming::new(text(n)));
    check(TEXT_BYTES_MAX, "template", |n| with_policy(naming(n)));
    check(PROPERTIES_MAX, "list", |n| {
        with_policy(Policy::default().with_primary_key(vec![text(1); n]))
    });
    check(NAME_BYTES_MAX, "name", |n| with_policy(Policy::for_catalog(text(n))));
}

#[test]
fn a_template_cannot_multiply_a_property_without_bound() {
    let naming = TableNaming::new("${stream.property.k}".repeat(800));
    let properties = [("k", text(PROPERTIES_BYTES_MAX - 1))].into();
    assert_eq!(code(naming.expand(&id("btc"), &properties)), ErrorCode::LimitExceeded);
}

#[test]
fn partitions_are_limited() {
    check(PARTITIONS_MAX, "partitions", |n| {
        request([create(NewStream::new(id("btc")).with_partitions(n as u32))])
    });
    check(PARTITIONS_MAX, "partitions", |n| {
        request([
            create(id("btc")),
            Command::IncreasePartitions { id: id("btc"), target: n as u32 },
        ])
    });
}

#[test]
fn requests_are_limited() {
    check(ATOMIC_COMMANDS_MAX, "commands", |n| request(vec![Command::SetDefaultPolicy(None); n]));
    check(ROWS_PER_COMMAND_MAX, "observations", |n| {
        request([Command::Observe(vec![Observation::new(feed("btc")); n])])
    });
    check(TEXT_BYTES_MAX, "reason", |n| {
        let mut request = request([create(id("btc"))]);
        request.reason = Some(text(n));
        request
    });
    check(WAIT_MAX.as_millis() as usize, "lease", |n| {
        request([Command::AcquireLease {
            consumer: name("mirror"),
            subject: Subject::default(),
            owner: name("one"),
            duration_ms: n as u64,
        }])
    });
}

fn put(key: String, value_bytes: usize, lease: Option<FenceToken>) -> Command {
    Command::KvPut { key, value: vec![0; value_bytes], if_version: None, lease }
}

#[test]
fn keys_and_their_values_are_limited() {
    let if_version = LogIndex::ZERO;
    check(KV_KEY_BYTES_MAX, "key", |n| request([put(text(n), 0, None)]));
    check(KV_KEY_BYTES_MAX, "key", |n| request([Command::KvCheck { key: text(n), if_version }]));
    check(KV_VALUE_BYTES_MAX, "value", |n| request([put(text(1), n, None)]));
    check(KV_VALUE_BYTES_MAX, "value", |n| {
        request([Command::KvAcquire { key: text(1), value: vec![0; n], ttl_ms: 1 }])
    });
    check(ATOMIC_COMMANDS_MAX, "commands", |n| {
        request((0..n).map(|n| Command::KvCheck { key: n.to_string(), if_version }))
    });
    check(KV_LEASE_TTL_MAX.as_millis() as usize, "lease", |n| {
        request([Command::KvGrantLease { ttl_ms: n as u64 }])
    });
}

/// Sends `count` commands, in as few requests as possible.
fn send_all(log: &mut LogBuilder, count: usize, make: impl Fn(usize) -> Command) {
    for numbers in Vec::from_iter(0..count).chunks(ATOMIC_COMMANDS_MAX) {
        log.request(request(numbers.iter().copied().map(&make))).unwrap();
    }
}

#[test]
fn a_lease_takes_no_more_keys_than_its_end_can_delete() {
    let fence = FenceToken::new(1);
    for (count, key_bytes) in
        [(KV_LEASE_KEYS_MAX, 8), (KV_LEASE_KEY_BYTES_MAX / KV_KEY_BYTES_MAX, KV_KEY_BYTES_MAX)]
    {
        let leased = |n: usize| put(format!("{n:0key_bytes$}"), 0, Some(fence));
        let mut log = LogBuilder::new();
        log.command(Command::KvGrantLease { ttl_ms: 1 }).unwrap();
        send_all(&mut log, count, leased);
        assert_eq!(code(log.command(leased(count))), ErrorCode::LimitExceeded);
        log.command(leased(0)).unwrap();
        log.command(Command::KvRevokeLease(fence)).unwrap();
        assert_eq!(log.entries().last().unwrap().events.len(), count + 1);
    }
}

#[test]
fn the_leases_of_a_tenant_are_limited() {
    let grant = |_| Command::KvGrantLease { ttl_ms: 1 };
    let mut log = LogBuilder::new();
    send_all(&mut log, KV_LEASES_MAX, grant);
    assert_eq!(code(log.command(grant(0))), ErrorCode::LimitExceeded);
    log.request(request([Command::KvRevokeLease(FenceToken::new(7)), grant(0)])).unwrap();
}

#[test]
fn an_entry_is_limited() {
    let properties = Properties::from([("k", text(PROPERTIES_BYTES_MAX - 1))]);
    let stream = |n: usize| NewStream::new(id(&n.to_string())).with_properties(properties.clone());
    let mut log = LogBuilder::new();
    let too_many = (0..ENTRY_BYTES_MAX / PROPERTIES_BYTES_MAX).map(|n| create(stream(n)));
    let refusal = log.request(request(too_many)).unwrap_err();
    assert!(refusal.to_string().starts_with("too many bytes in one entry"), "{refusal}");
    assert_eq!(log.state(), LogBuilder::new().state());
}

#[test]
fn a_long_diagnostic_is_cut_between_characters() {
    let mut log = LogBuilder::new();
    let follower = Follower::Projection(name("mine"));
    let report = Command::RecordDiagnostic {
        follower: follower.clone(),
        severity: Severity::Error,
        index: LogIndex::ZERO,
        message: "€".repeat(TEXT_BYTES_MAX),
    };
    log.command(report).unwrap();
    let kept = view(&log, |view| view.last_diagnostic(&follower)).unwrap().message;
    assert_eq!(kept, "€".repeat(TEXT_BYTES_MAX / 3));
}

#[test]
fn pages_are_limited() {
    let mut log = LogBuilder::new();
    let tenant = TenantName::default();
    for number in 0..12 {
        let properties = [("k", text(PROPERTIES_BYTES_MAX - 1))];
        let namespace = Arc::new(Namespace::new(number.to_string()).with_properties(properties));
        log.events([Event::NamespaceCreated { namespace }]);
    }
    let page = |limit| log.state().view(&tenant).namespaces(&PageRequest::first(limit));
    assert_eq!(code(page(0)), ErrorCode::InvalidArgument);
    assert_eq!(code(page(PAGE_ITEMS_MAX + 1)), ErrorCode::LimitExceeded);
    let heavy = page(PAGE_ITEMS_MAX).unwrap();
    assert_eq!((heavy.items.len(), heavy.next_page_token.is_some()), (8, true));
}
