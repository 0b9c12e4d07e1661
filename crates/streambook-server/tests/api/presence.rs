//! Declarations, observations and the presence view.

use serde_json::{Value, json};

use crate::support::{Server, listed};

pub fn feed(symbol: &str, mut fields: Value) -> Value {
    let key = [("exchange", "x"), ("market_type", "spot"), ("symbol", symbol), ("datatype", "d")];
    key.into_iter().for_each(|(name, value)| fields[name] = value.into());
    fields
}

pub fn seen(symbol: &str, age_ms: u64) -> Value {
    let times =
        json!({"first_seen_ms": 0, "last_seen_ms": 5, "observed_at": 5 + age_ms, "row_count": 2});
    feed(symbol, times)
}

/// `a` and `d` are present, `b` is stale, `c` and `e` are absent, and `z` is undeclared.
fn populated() -> Server {
    let server = Server::new();
    let declarations = ["a", "b", "c", "d", "e"].map(|it| feed(it, json!({})));
    server.call("POST declarations", json!({"declarations": declarations}));
    let observations = [seen("a", 0), seen("b", 60_001), seen("d", 60_000), seen("z", 0)];
    server.call("POST observations", json!({"observations": observations}));
    server
}

#[test]
fn filters_narrow_rows_and_counts() {
    let server = populated();
    for (query, symbols) in [
        ("exchange=x&market_type=spot&datatype=d", json!(["a", "b", "c", "d", "e"])),
        ("presence=absent", json!(["c", "e"])),
        ("symbol=b&presence=stale", json!(["b"])),
        ("exchange=y", json!([])),
        ("contains=+SPOT/B+", json!(["b"])),
        ("contains=x/sp&presence=absent", json!(["c", "e"])),
    ] {
        assert_eq!(listed(&server.get(&format!("presence?{query}")), "/symbol"), symbols);
    }
    let counts =
        json!({"present": 2, "stale": 1, "absent": 2, "undeclared": 1, "ahead": 0, "index": 2});
    assert_eq!(server.get("presence/summary"), counts);
    assert_eq!(server.get("presence/summary?exchange=x"), counts);
    assert_eq!(server.get("presence/summary?symbol=b")["absent"], 0);
    assert_eq!(server.get("presence/summary?contains=/C/")["absent"], 1);
    assert_eq!(listed(&server.get("presence/undeclared?contains=/C/"), "/symbol"), json!([]));
    server.send("GET presence?contains=+", &[], "").fails(422, "invalid_argument");
    assert_eq!(listed(&server.get("presence/undeclared"), "/symbol"), json!(["z"]));
}

#[track_caller]
fn assert_pages(server: &Server, query: &str, wanted: &str) {
    for limit in 1..=wanted.len() + 1 {
        let mut symbols = String::new();
        let mut token = Some(String::new());
        while let Some(more) = token {
            let page = server.get(&format!("presence?{query}&limit={limit}{more}"));
            let rows = page["items"].as_array().unwrap();
            assert_eq!(rows.len(), limit.min(wanted.len() - symbols.len()));
            assert!(!rows.is_empty());
            symbols.extend(rows.iter().map(|row| row["symbol"].as_str().unwrap()));
            token = page["next_page_token"].as_str().map(|it| format!("&page_token={it}"));
        }
        assert_eq!(symbols, wanted, "in pages of {limit}");
    }
}

#[test]
fn pages_of_any_size_give_each_row_once_in_either_order() {
    let server = populated();
    assert_pages(&server, "order=key", "abcde");
    assert_pages(&server, "order=worst_first", "cebad");
}

#[test]
fn a_present_feed_that_nobody_observes_comes_before_the_healthy() {
    let server = populated();
    let more = "fghijklmnopq";
    let symbols = || more.chars().map(String::from);
    let declarations: Vec<_> = symbols().map(|it| feed(&it, json!({}))).collect();
    server.call("POST declarations", json!({"declarations": declarations}));
    let now = server.store.now();
    let fresh =
        json!({"first_seen_ms": 0, "last_seen_ms": now, "observed_at": now, "row_count": 2});
    let observe =
        |it: String| if "mnq".contains(&it) { seen(&it, 0) } else { feed(&it, fresh.clone()) };
    server.call(
        "POST observations",
        json!({"observations": symbols().map(observe).collect::<Value>()}),
    );

    assert_pages(&server, "order=worst_first", "cebadmnqfghijklop");
    assert_pages(&server, "order=worst_first&presence=present", "admnqfghijklop");
    assert_pages(&server, "order=worst_first&presence=absent", "ce");
    let never = format!("order=worst_first&observation_stale_after_ms={now}", now = now.get() * 2);
    assert_pages(&server, &never, "cebadfghijklmnopq");
}

#[test]
fn a_feed_that_is_ahead_is_flagged_counted_and_listed_before_the_healthy() {
    let server = populated();
    let now = server.store.now().get();
    let seen_at = |symbol, at: u64| {
        feed(symbol, json!({"first_seen_ms": 0, "last_seen_ms": at, "row_count": 2}))
    };
    let observations = [seen_at("a", now + 60_000), seen_at("d", now + 8 * 3_600_000)];
    let written = server.call("POST observations", json!({"observations": observations}));
    assert!(written["warnings"][0].as_str().unwrap().contains("--time-zone"), "{written}");

    assert_eq!(
        listed(&server.get("presence"), "/ahead"),
        json!([false, false, false, true, false])
    );
    for (query, ahead) in [("", 1), ("symbol=d", 1), ("symbol=a", 0)] {
        assert_eq!(server.get(&format!("presence/summary?{query}"))["ahead"], ahead);
    }
    assert_pages(&server, "order=worst_first", "cebda");
}

#[test]
fn a_mistake_is_named_and_never_ignored() {
    let server = populated();
    for (query, named) in [
        ("exchnage=x", "exchnage"),
        ("presence=gone", "presence"),
        ("limit=0", "1 item"),
        ("limit=many", "limit"),
        ("page_token=junk", "token"),
        ("order=worst_first&page_token=junk", "token"),
        ("symbol=a&symbol=b", "symbol"),
        ("symbol=%FF", "UTF-8"),
    ] {
        let detail =
            server.send(&format!("GET presence?{query}"), &[], "").fails(422, "invalid_argument");
        assert!(detail.contains(named), "{query}: {detail}");
    }
    for (row, named) in [
        (feed("q", json!({"stale_after": 5})), "stale_after"),
        (feed("q", json!({"expected_cadence_ms": -1})), "declarations[0].expected_cadence_ms"),
        (json!({"exchange": "x"}), "market_type"),
    ] {
        let body = json!({"declarations": [row]}).to_string();
        let detail = server.send("POST declarations", &[], body).fails(422, "invalid_argument");
        assert!(detail.contains(named), "{detail}");
    }
    assert_eq!(server.get("/v1/log/head")["index"], 2);
}

#[test]
fn stale_feeds_can_be_listed_by_their_silence() {
    let server = populated();
    let observations = [seen("c", 70_000), seen("d", 90_000)];
    server.call("POST observations", json!({"observations": observations}));
    assert_pages(&server, "order=longest_silence_first", "edcba");
    assert_pages(&server, "order=longest_silence_first&presence=stale", "dcb");
    let foreign = "GET presence?order=longest_silence_first&page_token=absent.";
    server.send(foreign, &[], "").fails(422, "invalid_argument");
}

#[test]
fn a_check_counts_each_failing_feed_once_and_spares_the_silenced() {
    let server = populated();
    let silence = json!({"symbol": "c", "until": 4_000_000_000_000_u64});
    server.call("POST silences?reason=maintenance", silence);
    let check = server.get("presence/check");
    let counts = ["feeds", "ahead", "absent", "stale", "unobserved", "silenced"];
    assert_eq!(counts.map(|name| check[name].clone()), [5, 0, 1, 1, 2, 1]);
    assert_eq!(check["lost_observers"], json!([server.get("presence")["items"][0]["observer"]]));
}

#[test]
fn a_feed_is_absent_since_the_first_observation_that_lacked_its_rows() {
    let server = populated();
    let since_after = |symbol: &str, observed_at: u64, row_count: u64| {
        let mut observation = seen(symbol, observed_at - 5);
        observation["row_count"] = row_count.into();
        server.call("POST observations", json!({"observations": [observation]}));
        let key = format!("exchange=x&market_type=spot&symbol={symbol}&datatype=d");
        server.get(&format!("presence/absence?{key}"))["since"].as_u64()
    };
    assert_eq!(since_after("a", 100, 0), Some(100));
    assert_eq!(since_after("a", 200, 0), Some(100));
    assert_eq!(since_after("a", 300, 1), None);
    assert_eq!(since_after("a", 400, 0), Some(400));
    assert_eq!(since_after("c", 100, 0), None);
}
