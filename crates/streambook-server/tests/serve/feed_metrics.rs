//! The metrics of feeds, exchanges and observers.

use std::time::Duration;

use streambook::{
    Catalog, Declaration, FeedFilter, FeedKey, ManualClock, Observation, Store, UnixMs,
};
use streambook_server::{Grant, Options};

use crate::support::*;

const START: UnixMs = UnixMs::new(1_800_000_000_000);
const HOUR: Duration = Duration::from_hours(1);

/// Returns a server whose store counts an observer as lost after a minute.
fn server_with_clock() -> (TestServer, ManualClock) {
    let clock = ManualClock::new(START);
    let mut options = streambook::Options::default().with_clock(clock.clone());
    options.observation_stale_after = Duration::from_mins(1);
    (TestServer::of(Store::temporary_with(options).unwrap(), Options::default()), clock)
}

fn key(exchange: impl ToString, symbol: impl ToString) -> FeedKey {
    FeedKey::new(exchange.to_string(), "m", symbol.to_string(), "d")
}

fn declare(catalog: &Catalog, keys: impl IntoIterator<Item = FeedKey>) {
    catalog.declare(keys.into_iter().map(Declaration::new)).run().unwrap();
}

/// Declares feeds, and observes a last event for each as `observer`.
fn observe(catalog: &Catalog, observer: &str, keys: &[FeedKey], last_seen: UnixMs) {
    declare(catalog, keys.to_vec());
    let seen = |key| Observation::new(key).with_row_count(1).with_last_seen_ms(last_seen);
    let catalog = catalog.acting_as(observer.parse().unwrap());
    catalog.observe(keys.iter().cloned().map(seen)).run().unwrap();
}

fn silence(catalog: &Catalog, feeds: FeedFilter) {
    catalog.add_silence(feeds, None, START.plus(HOUR), "maintenance").run().unwrap();
}

fn scrape(server: &TestServer) -> String {
    server.ask("GET /metrics", &[], "").text
}

/// Returns the lines of one metric, without its name, in order.
fn series<'a>(metrics: &'a str, name: &str) -> Vec<&'a str> {
    let name = format!("streambook_{name}{{");
    let mut lines: Vec<_> = metrics.lines().filter_map(|it| it.strip_prefix(&name)).collect();
    lines.sort_unstable();
    lines
}

#[test]
fn each_unhealthy_feed_is_named_with_its_reason_and_each_observer_has_its_ages() {
    let (server, clock) = server_with_clock();
    let catalog = server.store.catalog();
    observe(&catalog, "lost", &[key("x", "frozen"), key("x", "paused")], START);
    observe(&catalog, "lost", &[key("x", "dead")], UnixMs::new(1));
    clock.advance(Duration::from_secs(80));
    observe(&catalog, "alive", &[key("y", "early")], START.plus(HOUR));
    clock.advance(Duration::from_secs(10));
    observe(&catalog, "alive", &[key("y", "sound")], server.store.now());
    declare(&catalog, [key("y", "never\"\\\n")]);
    silence(&catalog, key("x", "paused").into());

    let metrics = scrape(&server);
    let expected = [
        ("x", "dead", "stale", false),
        ("x", "frozen", "unobserved", false),
        ("x", "paused", "unobserved", true),
        ("y", "early", "ahead", false),
        ("y", r#"never\"\\\n"#, "absent", false),
    ];
    let expected = expected.map(|(exchange, symbol, reason, silenced)| {
        let feed =
            format!(r#"exchange="{exchange}",market_type="m",symbol="{symbol}",datatype="d""#);
        format!(r#"tenant="default",{feed},reason="{reason}",silenced="{silenced}"}} 1.0"#)
    });
    assert_eq!(series(&metrics, "feed_unhealthy"), expected);
    for (name, labels, value) in [
        ("exchange_feeds", r#"exchange="x",presence="present""#, 2.0),
        ("exchange_feeds", r#"exchange="x",presence="stale""#, 1.0),
        ("exchange_feeds", r#"exchange="y",presence="absent""#, 1.0),
        ("observer_feeds", r#"observer="lost""#, 3.0),
        ("observer_unobserved_feeds", r#"observer="lost",silenced="false""#, 2.0),
        ("observer_unobserved_feeds", r#"observer="lost",silenced="true""#, 1.0),
        ("observer_unobserved_feeds", r#"observer="alive",silenced="false""#, 0.0),
        ("observation_age_seconds", r#"observer="alive""#, 10.0),
        ("observer_idle_seconds", r#"observer="alive""#, 0.0),
        ("observer_idle_seconds", r#"observer="lost""#, 90.0),
        ("unhealthy_feeds_omitted", r#"urgent="true""#, 0.0),
    ] {
        assert_eq!(sample(&metrics, &format!(r#"{name}{{tenant="default",{labels}}}"#)), value);
    }
}

#[test]
fn under_the_cap_dead_unsilenced_feeds_come_first_and_tenants_take_turns() {
    let (server, clock) = server_with_clock();
    let catalog = server.store.catalog();
    let unobserved: Vec<_> = (0..50).map(|symbol| key("a", symbol)).collect();
    observe(&catalog, "lost", &unobserved, START);
    declare(&catalog, (0..70).map(|symbol| key("b", symbol)));
    silence(&catalog, FeedFilter::default().with_exchange("b"));
    declare(&catalog, (0..1200).map(|symbol| key("c", symbol)));
    let small = server.store.initialize(&"small".parse().unwrap()).unwrap();
    declare(&small, (0..5).map(|symbol| key("c", symbol)));
    clock.advance(Duration::from_mins(2));

    let metrics = scrape(&server);
    let named = series(&metrics, "feed_unhealthy");
    assert_eq!(named.len(), 1000);
    named.iter().for_each(|line| assert_has(line, r#"reason="absent",silenced="false""#));
    let omitted = [
        r#"tenant="default",urgent="false"} 120.0"#,
        r#"tenant="default",urgent="true"} 205.0"#,
        r#"tenant="small",urgent="false"} 0.0"#,
        r#"tenant="small",urgent="true"} 0.0"#,
    ];
    assert_eq!(series(&metrics, "unhealthy_feeds_omitted"), omitted);

    let own = server.get("/metrics", &server.token("reader", Some("small"), Grant::Read)).text;
    assert_eq!(series(&own, "feed_unhealthy").len(), 5);
    assert!(!own.contains("default") && !own.contains("lost"), "{own}");
}

#[test]
fn exchanges_and_observers_beyond_the_cap_share_the_empty_name() {
    let (server, _clock) = server_with_clock();
    for number in 0..260 {
        observe(&server.store.catalog(), &format!("o{number}"), &[key(number, "s")], START);
    }
    let metrics = scrape(&server);
    assert_eq!(series(&metrics, "exchange_feeds").len(), 3 * 257);
    assert_eq!(series(&metrics, "observer_feeds").len(), 257);
    for rest in [
        r#"exchange_feeds{tenant="default",exchange="",presence="present"}"#,
        r#"observer_feeds{tenant="default",observer=""}"#,
    ] {
        assert_eq!(sample(&metrics, rest), 4.0);
    }
}
