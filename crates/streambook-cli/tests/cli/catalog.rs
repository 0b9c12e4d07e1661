//! Tenants, namespaces, streams, policies and paths.

use serde_json::json;

use crate::support::{Sandbox, assert_has, column};

#[test]
fn a_stream_lives_grows_and_stays_dropped() {
    let sandbox = Sandbox::with_store();
    sandbox.ok("stream create a/b/c --dry-run");
    assert_eq!(sandbox.head(), 0);
    assert_has(&sandbox.ok("stream create a/b/c --logical-name topic").stderr, "has no record");
    assert_eq!(sandbox.one("namespace list --unrecorded")["name"], "a/b");
    assert_eq!(sandbox.one("stream find a/b/topic"), json!({"namespace": "a/b", "name": "c"}));
    sandbox.fails("stream grow a/b/c --partitions 3 --expected-version 9", 1, "version_conflict");
    assert_eq!(sandbox.one("stream grow a/b/c --to 3")["layout"]["log_ids"], json!([1, 2, 3]));
    assert_eq!(sandbox.one("stream properties a/b/c k=v=w")["properties"], json!({"k": "v=w"}));
    assert!(sandbox.json("stream list a").is_empty());
    assert_eq!(sandbox.one("stream drop a/b/c")["result"], true);
    sandbox.fails("stream create a/b/c", 1, "stream_permanently_deleted");
    assert_eq!(sandbox.one("tombstone list")["retired_log_ids"], json!([1, 2, 3]));
}

#[test]
fn a_search_lists_what_matches_and_warns_of_more() {
    let sandbox = Sandbox::with_store();
    sandbox.ok("stream create md/a --logical-name Binance.trades");
    sandbox.ok("stream create md/binance-book");
    let found = sandbox.json("search binance");
    assert_eq!(column(&found, "/logical_name"), json!(["Binance.trades", null]));
    let first = sandbox.ok("search binance --limit 1");
    assert_has(&first.stdout, "md/a");
    assert_has(&first.stderr, "more streams match");
    assert_has(&sandbox.ok("search kraken").stdout, "Nothing matches.");
}

#[test]
fn tenants_share_nothing() {
    let sandbox = Sandbox::with_store();
    sandbox.ok("tenant create acme");
    sandbox.ok("--tenant acme stream create a/b");
    assert_eq!(column(&sandbox.json("tenant list"), "/name"), json!(["default", "acme"]));
    assert!(sandbox.json("stream list").is_empty());
    assert_eq!(sandbox.json("stream list --tenant acme").len(), 1);
}

#[test]
fn entries_are_appended_read_and_trimmed() {
    let sandbox = Sandbox::with_store();
    sandbox.ok("stream create a/b");
    for payload in ["one --records 2", "two", "three"] {
        sandbox.ok(&format!("stream append a/b {payload}"));
    }
    let payloads = |line| column(&sandbox.json(line), "/payload");
    assert_eq!(payloads("stream read a/b --offset 1 --max-records 1"), json!(["one"]));
    assert_eq!(payloads("stream tail a/b -n 2"), json!(["two", "three"]));
    assert_eq!(sandbox.one("stream trim a/b --before 2")["trim_mark"], 2);
    assert_eq!(payloads("stream read a/b"), json!(["two", "three"]));
    sandbox.fails("stream append a/b x --partition 1", 1, "invalid_argument");
}

#[test]
fn explain_says_which_layer_gave_each_field() {
    let sandbox = Sandbox::with_store();
    sandbox.ok("namespace create md");
    sandbox.ok("stream create md/btc");
    sandbox
        .ok("policy set --namespace md --catalog lake --table-name-template '${stream.name}_v1'");
    assert_has(&sandbox.ok("policy resolve md/btc --explain").stdout, "is not registered");
    assert_eq!(sandbox.one("policy resolve md/btc"), json!(null));
    sandbox.ok("table-catalog register lake --type iceberg");
    sandbox.ok("policy set --stream md/btc --set framework.commit.batch_size=500");
    let explained = sandbox.one("policy resolve md/btc --explain");
    assert_eq!(explained["resolved"]["table_identifier"]["name"], "btc_v1");
    assert_eq!(explained["fields"]["catalog_ref"], "namespace");
    assert_eq!(explained["fields"]["framework.commit.batch_size"], "stream");
    assert_has(
        &sandbox.fails("policy set --default --set framwork.x=1", 2, "invalid_argument"),
        "framwork",
    );
    sandbox.ok("policy clear --stream md/btc");
    assert_eq!(sandbox.one("policy show --stream md/btc"), json!(null));
}

#[test]
fn every_path_that_ls_prints_can_be_got() {
    let sandbox = Sandbox::with_store();
    let id = |namespace, name| json!({"namespace": namespace, "name": name});
    let lines = [
        json!({"op": "create_namespace", "name": "a"}),
        json!({"op": "create_stream", "id": id("a", "s")}),
        json!({"op": "create_stream", "id": id("a/b", "t")}),
        json!({"op": "create_stream", "id": id("ab", "u")}),
        json!({"op": "drop_stream", "id": id("ab", "gone")}),
        json!({"op": "declare", "exchange": "x", "market_type": "m", "symbol": "A/B", "datatype": "d"}),
    ];
    sandbox.batch(&lines).exits(0);
    let paths = |line| column(&sandbox.json(line), "/path");
    assert_eq!(paths("ls"), json!(["/admin/", "/feeds/", "/streams/"]));
    assert_eq!(paths("ls /streams/a"), json!(["/streams/a/b/", "/streams/a/s"]));
    let all = sandbox.json("ls -R");
    assert_eq!(all.len(), 9);
    for path in all.iter().map(|it| &it["path"]) {
        assert!(sandbox.one(&format!("get {path}")).is_object(), "{path}");
    }
    assert_eq!(sandbox.one("get /streams/a/s-partition-0")["log_id"], 1);
}
