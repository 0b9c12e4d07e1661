//! Following the advice of `verify` loses nothing that could be kept.

use std::{fs, net::TcpListener};

use serde_json::{Value, json};

use crate::{files::*, support::*, wait::wait_until, *};

fn advice(sandbox: &Sandbox, status: i32) -> Vec<Value> {
    let report = sandbox.run("--json verify").exits(status).lines().remove(0);
    let mut repairs: Vec<_> =
        report["findings"].as_array().unwrap().iter().map(|it| it["repair"].clone()).collect();
    repairs.dedup();
    repairs
}

#[track_caller]
fn assert_only_advice(sandbox: &Sandbox, status: i32, part: &str) {
    let [repair] = advice(sandbox, status).try_into().unwrap();
    assert_has(repair.as_str().unwrap(), part);
}

#[test]
fn a_lost_witness_costs_no_entry_and_no_payload() {
    let sandbox = populated();
    let expected = sandbox.one("verify");
    fs::remove_file(sandbox.path("store/witness")).unwrap();
    assert_only_advice(&sandbox, 3, "salvage this store");

    let salvaged = sandbox.one("log salvage new");
    assert_eq!(json!([salvaged["lost"], salvaged["unwitnessed"]]), json!([null, true]));
    assert_eq!(sandbox.one("verify --dir new"), expected);
    assert_eq!(sandbox.one("stream append md/btc-2 tock --dir new")["offset"], 1);
    assert_has(&sandbox.ok("stream read md/btc-2 --dir new").stdout, "tick");
}

#[test]
fn a_lost_store_json_costs_nothing_that_came_after_the_backup() {
    let sandbox = populated();
    sandbox.ok("backup saved");
    sandbox.ok("namespace create later");
    let expected = sandbox.one("verify");
    fs::remove_file(sandbox.path("store/store.json")).unwrap();
    assert_only_advice(&sandbox, 3, "copy store.json");

    fs::copy(sandbox.path("saved/store.json"), sandbox.path("store/store.json")).unwrap();
    assert_eq!(sandbox.one("verify"), expected);
    assert_eq!(sandbox.one("stream append md/btc-2 tock")["offset"], 1);
}

#[test]
fn rows_are_not_to_be_rebuilt_from_a_damaged_log() {
    let sandbox = populated();
    damage_log(&sandbox);
    fs::write(sandbox.path("store/derived/CURRENT"), "MANIFEST").unwrap();
    assert_only_advice(&sandbox, 1, "salvage");
}

/// Returns a store that got 100 entries in each of three runs.
fn written_in_three_runs() -> Sandbox {
    let sandbox = Sandbox::with_store();
    for run in 0..3 {
        let create = |n| json!({"op": "create_namespace", "name": format!("{run}-{n}")});
        sandbox.batch(&(0..100).map(create).collect::<Vec<_>>()).exits(0);
    }
    sandbox
}

#[test]
fn a_server_refuses_a_cut_manifest_and_keeps_every_file() {
    let sandbox = written_in_three_runs();
    cut(&newest(&sandbox, "log", "MANIFEST"), 30);
    let before = contents(&sandbox);
    let server = sandbox.spawn("--json serve --listen 127.0.0.1:0");
    assert_eq!(server.next_line()["error"]["code"], "damaged");
    assert!(before == contents(&sandbox));
}

#[test]
fn a_salvage_finds_the_entries_that_the_manifest_lost() {
    type Damage = fn(&Sandbox);
    let damages: [Damage; 3] = [
        |sandbox| cut(&newest(sandbox, "log", "MANIFEST"), 30),
        |sandbox| fs::remove_file(newest(sandbox, "log", "MANIFEST")).unwrap(),
        |sandbox| fs::remove_file(sandbox.path("store/log/CURRENT")).unwrap(),
    ];
    for damage in damages {
        let sandbox = written_in_three_runs();
        let expected = sandbox.one("verify");
        damage(&sandbox);
        let before = contents(&sandbox);
        let report = sandbox.run("--json verify").lines().remove(0);
        assert_has(report["findings"][0]["repair"].as_str().unwrap(), "salvage");

        assert_eq!(sandbox.one("log salvage new")["lost"], json!(null));
        assert_eq!(sandbox.one("verify --dir new"), expected);
        assert!(before == contents(&sandbox));
    }
}

#[test]
fn a_backup_that_reaches_a_damaged_record_saves_the_records_after_it() {
    let sandbox = populated();
    sandbox.ok("log export early --to 5");
    let expected = sandbox.one("verify");
    damage_log(&sandbox);
    assert_eq!(sandbox.one("log salvage new --with early")["lost"], json!(null));
    assert_eq!(sandbox.one("verify --dir new"), expected);
}

#[test]
fn a_member_whose_raft_log_is_damaged_is_to_be_filled_from_the_others() {
    let sandbox = Sandbox::empty();
    let free = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut serve =
        sandbox.command(&format!("--json serve --listen 127.0.0.1:0 --node-id 1 --peers 1={free}"));
    serve.env("STREAMBOOK_CLUSTER_SECRET", "what only the members know");
    let member = Running::start(serve);
    member.next_line();
    // It takes writes once it has elected itself.
    wait_until("the member takes a write", || sandbox.run("namespace create md").status == Some(0));
    sandbox.ok("verify");
    drop(member);
    sandbox.ok("verify");

    edit(&newest(&sandbox, "raft", ".log"), |bytes| bytes[5] ^= 0x40);
    let report = sandbox.run("--json verify").exits(1).lines().remove(0);
    assert_eq!(report["findings"][0]["code"], "raft_damaged");
    fs::remove_file(sandbox.path("store/witness")).unwrap();
    assert_only_advice(&sandbox, 1, "start the member again");
}
