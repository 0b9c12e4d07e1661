//! `kv`, keys in a batch, exclusive logical names and receipts.

use serde_json::json;
use streambook::limits::KV_VALUE_BYTES_MAX;

use crate::{
    remote::serve,
    support::{Sandbox, assert_has, column},
    wait::wait_until,
};

#[test]
fn a_batch_has_each_operation_on_keys() {
    let sandbox = Sandbox::with_store();
    let run = sandbox.batch(&[
        json!({"op": "kv_put", "key": "a/1", "value": "x", "if_version": 0}),
        json!({"op": "kv_grant_lease", "ttl_ms": 600_000}),
        json!({"op": "kv_put", "key": "a/2", "value_base64": "/w==", "lease": 1}),
        json!({"op": "kv_check", "key": "a/1", "if_version": 1}),
        json!({"op": "kv_get", "key": "a/1"}),
        json!({"op": "kv_list", "prefix": "a/"}),
        json!({"op": "kv_keep_alive", "fence": 1}),
        json!({"op": "kv_revoke_lease", "fence": 1}),
        json!({"op": "kv_get", "key": "a/2"}),
        json!({"op": "kv_acquire", "key": "a/2", "value": "", "ttl_ms": 600_000}),
        json!({"op": "kv_delete", "key": "a/1", "if_version": 1}),
        json!({"op": "kv_delete", "key": "a/1"}),
        json!({"op": "kv_check", "key": "a/1", "if_version": 1}),
        json!({"op": "kv_check_lease", "fence": 1}),
    ]);
    let lines = run.exits(1).lines();
    let first = json!({"key": "a/1", "value": "x", "version": 1});
    let second = json!({"key": "a/2", "value_base64": "/w==", "version": 3, "lease": 1});
    let lease = |fence| json!({"fence": fence, "ttl_ms": 600_000});
    assert_eq!(
        column(&lines[..12], "/result"),
        json!([
            {"version": 1}, lease(1), {"version": 3}, null, first, [first, second], lease(1), true,
            null, lease(2), true, false,
        ])
    );
    assert_eq!(column(&lines[12..], "/error/code"), json!(["version_conflict", "no_such_lease"]));
}

#[test]
fn a_file_comes_back_byte_for_byte_and_a_terminal_gets_no_control_character() {
    let sandbox = Sandbox::with_store();
    let bytes = b"\xef\xbb\xbfa\r\n\xff\0";
    sandbox.write("value", bytes);
    sandbox.ok("kv put file --file value");
    assert_eq!(sandbox.command("kv get file --raw").output().unwrap().stdout, bytes);
    sandbox.run("kv get none --raw").exits(1);

    sandbox.ok("kv put '\u{1b}[2J' '\u{1b}[31m'");
    for line in ["kv list", "kv get '\u{1b}[2J'", "kv delete '\u{1b}[2J'", "watch kv", "diff 0 2"] {
        let shown = sandbox.ok(line).stdout;
        assert!(shown.contains("[2J") && !shown.contains('\u{1b}'), "{line}: {shown:?}");
    }
    sandbox.write("value", vec![0; KV_VALUE_BYTES_MAX + 1]);
    sandbox.fails("kv put file --file value", 2, "limit_exceeded");
    sandbox.fails("kv put file", 2, "invalid_argument");
}

#[test]
fn keys_show_in_watches_and_in_the_past() {
    let sandbox = Sandbox::with_store();
    for line in ["kv put a/1 old", "kv put b -1", "kv put a/1 new --if-version 1", "kv delete a/1"]
    {
        sandbox.ok(line);
    }
    let events = sandbox.json("watch kv --prefix a/");
    assert_eq!(column(&events, "/kind"), json!(["kv_put", "kv_put", "kv_deleted"]));
    assert_eq!(sandbox.one("kv get a/1 --at-index 2")["value"], "old");
    assert_eq!(column(&sandbox.json("kv list --at-index 3"), "/value"), json!(["new", "-1"]));
    assert_eq!(column(&sandbox.json("diff 1 3"), "/object"), json!(["/kv/a/1", "/kv/b"]));
}

#[test]
fn a_server_ends_a_lease_that_nobody_keeps_alive() {
    let sandbox = Sandbox::with_store();
    assert_has(&sandbox.ok("kv acquire short x --ttl 200ms").stderr, "lapses only while");
    let _server = serve(&sandbox, "127.0.0.1:0");
    let fence = sandbox.one("kv lease grant --ttl 1h")["fence"].clone();
    sandbox.ok(&format!("kv put long x --lease {fence}"));
    wait_until("the short lease lapses", || sandbox.one("kv get short").is_null());

    let head = sandbox.head();
    assert_eq!(sandbox.one(&format!("kv lease keep-alive {fence}"))["ttl_ms"], 3_600_000);
    assert_eq!((sandbox.head(), &sandbox.one("kv lease list")["fence"]), (head, &fence));
    sandbox.ok(&format!("kv lease revoke {fence}"));
    assert!(sandbox.json("kv list").is_empty());
    sandbox.fails(&format!("kv lease keep-alive {fence}"), 1, "no_such_lease");
}

#[test]
fn an_exclusive_logical_name_holds_against_a_command_and_a_batch() {
    let sandbox = Sandbox::with_store();
    sandbox.ok("stream create kafka/orders-1 --logical-name orders --exclusive-logical-name");
    sandbox.fails("stream create kafka/orders-2 --logical-name orders", 1, "already_exists");
    sandbox.fails("stream properties kafka/orders-1 a=1", 1, "already_exists");
    let create = |name| {
        let id = json!({"namespace": "kafka", "name": name});
        json!({"op": "create_stream", "id": id, "exclusive_logical_name": true})
    };
    let lines = sandbox.batch(&[create("orders"), create("sales")]).exits(1).lines();
    assert_eq!(lines[0]["error"]["code"], "already_exists");
    assert_eq!(lines[1]["result"]["exclusive_logical_name"], true);
}

#[test]
fn status_shows_the_receipt_that_a_script_left() {
    for is_served in [false, true] {
        let sandbox = Sandbox::with_store();
        let _server = is_served.then(|| serve(&sandbox, "127.0.0.1:0"));
        sandbox.ok("stream create a/x");
        sandbox.ok("watch --consumer c --exec true --receipt-file published");
        assert!(sandbox.one("status")["consumers"][0]["checkpoint"]["receipt"].is_null());
        sandbox.ok("stream create a/y");
        sandbox.ok("watch --consumer c --exec 'echo out-7 >published' --receipt-file published");
        assert_eq!(sandbox.one("status")["consumers"][0]["checkpoint"]["receipt"], "out-7");
        assert_has(&sandbox.ok("status").stdout, "receipt out-7");
    }
}
