//! Metrics, health and the page's files.

use std::time::Duration;

use streambook::{
    Declaration, Entry, Event, Family, FeedKey, ManualClock, Observation, Store, UnixMs,
    internal::EntryInternals,
};
use streambook_log::{Access, Directory, Record, SourceLog};
use streambook_server::{Grant, Options};

use crate::support::*;

#[test]
fn metrics_follow_what_happens() {
    let server = TestServer::new();
    let catalog = server.store.initialize(&"a\"b\\\nc".parse().unwrap()).unwrap();
    let keys = ["up", "quiet", "gone", "gone too"].map(|it| FeedKey::new("x", "m", it, "d"));
    catalog.declare(keys.clone().map(Declaration::new)).run().unwrap();
    let seen = |at: usize| Observation::new(keys[at].clone()).with_row_count(1);
    let now = server.store.now();
    catalog.observe([seen(0).with_last_seen_ms(now).with_observed_at(now), seen(1)]).run().unwrap();
    let consumer = "mirror".parse().unwrap();
    let owner = "me".parse().unwrap();
    catalog.acquire_lease(&consumer, Family::All, owner, Duration::from_hours(1)).run().unwrap();
    assert_eq!(server.status("/v1/tenants/nobody/presence"), 404);

    let metrics = server.ask("GET /metrics", &[], "").text;
    let of_tenant = |name: &str, more: &str| {
        sample(&metrics, &format!(r#"{name}{{tenant="a\"b\\\nc",{more}}}"#))
    };
    let feeds =
        ["present", "stale", "absent"].map(|it| of_tenant("feeds", &format!("presence={it:?}")));
    assert_eq!(feeds, [1.0, 1.0, 2.0]);
    assert_eq!(of_tenant("consumer_lag_entries", r#"consumer="mirror""#), 4.0);
    assert_eq!(of_tenant("consumer_state", r#"consumer="mirror",state="running""#), 1.0);
    assert_eq!(of_tenant("diagnostics", r#"severity="error""#), 0.0);
    for series in [
        "head_index",
        "commit_seconds_count",
        r#"commit_seconds_bucket{le="+Inf"}"#,
        "commit_group_entries_sum",
        r#"commit_group_entries_bucket{le="1.0"}"#,
    ] {
        assert_eq!(sample(&metrics, series), 4.0, "{series}");
    }
    assert!(sample(&metrics, "commit_seconds_sum") > 0.0);
    let labels = r#"method="GET",route="/v1/tenants/{tenant}/presence",status="404""#;
    assert_eq!(sample(&metrics, &format!("http_requests_total{{{labels}}}")), 1.0);
    assert!(metrics.ends_with("# EOF\n") && !metrics.contains("nobody"));

    let secret = server.token("reader", Some("default"), Grant::Admin);
    let own = server.get("/metrics", &secret).text;
    assert_eq!(sample(&own, r#"feeds{tenant="default",presence="absent"}"#), 0.0);
    let series = own.lines().filter(|it| !it.starts_with('#') && !it.contains("head_index"));
    series.for_each(|line| assert_has(line, r#"{tenant="default""#));
}

#[test]
fn it_is_alive_but_not_ready_once_writes_have_stopped() {
    let dir = tempfile::tempdir().unwrap();
    let now = Store::open(&dir).unwrap().now();
    {
        // No command would log this, and the bookkeeping projection cannot apply it.
        let events = vec![Event::LeaseReleased { consumer: "nobody".parse().unwrap() }];
        let directory = Directory::open(dir.path(), Access::ReadWrite, TIMEOUT).unwrap();
        let log = SourceLog::open(&directory, &Default::default()).unwrap();
        let entry = Entry::new(log.head().index.next(), now, events);
        log.append(log.head(), &[Record::chained(log.head(), entry.encode())]).unwrap();
    }
    let server = TestServer::of(Store::open(&dir).unwrap(), Options::default());
    let metrics = server.ask("GET /metrics", &[], "").text;
    assert_eq!(sample(&metrics, "writes_stopped"), 1.0);
    assert_eq!(sample(&metrics, r#"projection_lag_entries{projection="bookkeeping"}"#), 1.0);

    server.token("ops", None, Grant::Read);
    assert_eq!(server.status("/healthz"), 200);
    let not_ready = Answer { status: 503, text: "not ready: writes are stopped\n".to_owned() };
    assert_eq!(server.ask("GET /readyz", &[], ""), not_ready);
}

#[test]
fn stopped_partition_logs_show_to_all_and_their_cause_to_the_operator() {
    let dir = tempfile::tempdir().unwrap();
    let id = "a/x".parse().unwrap();
    let store = Store::open(&dir).unwrap();
    store.catalog().create_stream(&id).run().unwrap();
    store.catalog().open_partition(&id, 0).wait().unwrap().append(1, "x").wait().unwrap();
    store.close().unwrap();
    std::fs::remove_dir_all(dir.path().join("data")).unwrap();

    let server = TestServer::of(Store::open(&dir).unwrap(), Options::default());
    assert_eq!(server.status("/readyz"), 503);
    let metrics = server.ask("GET /metrics", &[], "").text;
    assert_eq!([sample(&metrics, "writes_stopped"), sample(&metrics, "data_stopped")], [1.0; 2]);
    let cause = |name, tenant| {
        let status =
            server.get("/v1/tenants/default/status", &server.token(name, tenant, Grant::Read));
        let status: serde_json::Value = serde_json::from_str(&status.text).unwrap();
        status["data_stopped"].as_str().unwrap().to_owned()
    };
    assert_has(&cause("ops", None), "damaged");
    assert_eq!(cause("team", Some("default")), "the operator can see why");
}

#[test]
fn metrics_show_the_clock_skew_and_the_disk() {
    let clock = ManualClock::new(UnixMs::new(1_800_000_090_000));
    let store = Store::temporary_with(streambook::Options::default().with_clock(clock.clone()));
    let server = TestServer::of(store.unwrap(), Options::default());
    server.store.catalog().create_namespace("a").run().unwrap();
    clock.set(UnixMs::new(1_800_000_000_000));
    let metrics = server.ask("GET /metrics", &[], "").text;
    assert_eq!(sample(&metrics, "clock_skew_seconds"), 90.0);
    assert!(sample(&metrics, r#"disk_bytes{part="log"}"#) > 0.0);
    assert_eq!(sample(&metrics, r#"disk_bytes{part="raft"}"#), 0.0);
}

#[test]
fn metrics_count_the_feeds_that_are_ahead_of_the_clock() {
    let server = TestServer::new();
    let catalog = server.store.catalog();
    let now = server.store.now();
    for (symbol, last_seen) in [("sound", now), ("ahead", now.plus(Duration::from_hours(8)))] {
        let key = FeedKey::new("x", "m", symbol, "d");
        catalog.declare([Declaration::new(key.clone())]).run().unwrap();
        let seen = Observation::new(key).with_row_count(1).with_last_seen_ms(last_seen);
        catalog.observe([seen]).run().unwrap();
    }
    let metrics = server.ask("GET /metrics", &[], "").text;
    assert_eq!(sample(&metrics, r#"feeds_ahead{tenant="default"}"#), 1.0);
}

#[test]
fn it_is_ready_until_its_store_closes() {
    let server = TestServer::new();
    assert_eq!(server.status("/readyz"), 200);
    server.store.close().unwrap();
    wait_until("it is not ready", || server.status("/readyz") == 503);
}

#[test]
fn the_page_needs_no_token_and_may_load_only_its_own_files() {
    let server = TestServer::new();
    server.token("ops", None, Grant::Read);
    let mut page = server.open("GET /", &[], "");
    assert_has(page.headers()["content-security-policy"].to_str().unwrap(), "default-src 'none'");
    assert_eq!(page.headers()["x-content-type-options"], "nosniff");
    let html = page.body_mut().read_to_string().unwrap();
    let links = html.split('"').filter_map(|it| it.strip_prefix("./page/"));
    assert_eq!(
        links.map(|name| server.status(&format!("/page/{name}"))).collect::<Vec<_>>(),
        [200; 4]
    );
    assert_eq!(server.status("/openapi.json"), 200);
}

#[test]
fn consumers_beyond_the_cap_are_counted() {
    let server = TestServer::new();
    let catalog = server.store.catalog();
    let acquire = |number: u32| {
        let consumer = number.to_string().parse().unwrap();
        catalog.acquire_lease(&consumer, Family::Streams, "me".parse().unwrap(), TIMEOUT).submit()
    };
    for pending in (0..10_002).map(acquire).collect::<Vec<_>>() {
        pending.wait().unwrap();
    }
    let metrics = server.ask("GET /metrics", &[], "").text;
    assert_eq!(metrics.matches("streambook_consumer_state{").count(), 10_000);
    assert_eq!(sample(&metrics, r#"consumers_omitted{tenant="default"}"#), 2.0);
}
