//! `watch`, `consumer`, `diagnostics` and `stream tail --follow`.

use std::fs;

use serde_json::json;

use crate::support::{Sandbox, assert_has, column};

fn with_streams(names: &[&str]) -> Sandbox {
    let sandbox = Sandbox::with_store();
    let create = |name| json!({"op": "create_stream", "id": {"namespace": "a", "name": name}});
    sandbox.batch(&names.iter().map(create).collect::<Vec<_>>()).exits(0);
    sandbox
}

#[test]
fn a_watch_resumes_and_marks_progress() {
    let sandbox = with_streams(&["x", "y"]);
    let cursor = sandbox.json("watch streams")[0]["cursor"].clone();
    assert_eq!(sandbox.one(&format!("watch streams --after {cursor}"))["object"], "/streams/a/y");
    assert_eq!(sandbox.one("watch --after-index 1")["index"], 2);
    let quiet = sandbox.one("watch --namespace ab");
    assert_eq!(json!([quiet["kind"], quiet["index"]]), json!(["progress", 2]));
    for start in [format!("--after {cursor}"), "--after junk".into(), "--after-index 3".into()] {
        sandbox.fails(&format!("watch {start}"), 1, "invalid_cursor");
    }
}

#[test]
fn a_write_records_who_and_why() {
    let sandbox = Sandbox::with_store();
    sandbox.ok("namespace create a --actor deploy --reason launch");
    sandbox.ok("namespace create b");
    let lines = sandbox.json("watch namespaces");
    assert_eq!(column(&lines, "/reason"), json!(["launch", null]));
    assert_eq!(lines[0]["actor"], "deploy");
    assert_has(lines[1]["actor"].as_str().unwrap(), "@");
}

#[test]
fn followers_let_writers_in_and_stop_cleanly() {
    let sandbox = with_streams(&["x"]);
    let flags = "--json --lock-wait 2m";
    let watches = ["", "--consumer c"].map(|it| sandbox.spawn(&format!("watch -f {it} {flags}")));
    let tail = sandbox.spawn(&format!("stream tail a/x --offset 0 -f {flags}"));
    for watch in &watches {
        assert_eq!(watch.next_line()["object"], "/streams/a/x");
    }
    sandbox.ok(&format!("stream create a/y {flags}"));
    for payload in ["one", "two"] {
        sandbox.ok(&format!("stream append a/x {payload} {flags}"));
        assert_eq!(tail.next_line()["payload"], payload);
    }
    for (watch, signal) in watches.into_iter().zip(["INT", "TERM"]) {
        assert_eq!(watch.next_line()["object"], "/streams/a/y");
        assert_eq!(watch.signal(signal), Some(0));
    }
    assert_eq!(tail.signal("INT"), Some(0));
    let consumer = sandbox.one("consumer show c");
    assert_eq!(json!([consumer["lease"], consumer["lag"]]), json!([null, 0]));
}

#[test]
fn a_script_gets_each_entry_and_a_poisoned_one_can_be_skipped() {
    let sandbox = with_streams(&["$(touch ran)", "bad", "z"]);
    sandbox.write("copy.sh", "cat >batch && ! grep -q /bad batch && cat batch >>copied\n");
    let watch = "watch --consumer c --exec 'sh copy.sh' --attempts 2";
    let copied = || fs::read_to_string(sandbox.path("copied")).unwrap().lines().count();
    assert_has(&sandbox.fails(watch, 1, "poisoned"), "index 2");
    let status = sandbox.one("consumer list");
    assert_eq!(json!([status["state"], status["applied"], copied()]), json!(["stopped", 1, 1]));

    let page = sandbox.ok("diagnostics --limit 1 --json");
    let token = page.stderr.split_whitespace().last().unwrap();
    assert_eq!(column(&page.lines(), "/severity"), json!(["warning"]));
    assert_eq!(sandbox.one(&format!("diagnostics --page-token {token}"))["severity"], "error");

    sandbox.fails("consumer quarantine c 2", 2, "invalid_argument");
    sandbox.ok("consumer quarantine c 2 --reason known");
    sandbox.ok(watch);
    sandbox.ok(watch);
    assert_eq!(copied(), 2);
    assert!(!sandbox.path("ran").exists());

    assert_eq!(sandbox.one("consumer lift c 2")["result"], true);
    sandbox.ok("consumer rebuild c --reason again");
    assert_eq!(column(&sandbox.json("watch --consumer c"), "/index"), json!([1, 2, 3]));
    assert_eq!(sandbox.one("consumer remove c")["result"], true);
}
