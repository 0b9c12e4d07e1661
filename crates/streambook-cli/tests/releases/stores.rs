//! Single stores and archives.

use serde_json::{Value, json};

use crate::{
    release::{anchor_flag, assert_same_answers, assert_upgrades, read_json, unpack_each},
    support::{Sandbox, column},
};

fn assert_verifies(sandbox: &Sandbox, flags: &str) {
    assert_eq!(sandbox.one(&format!("verify {flags}"))["verdict"], "ok");
}

fn assert_opens_whole(sandbox: &Sandbox, name: &str, next_offset: u64) {
    let run = |line: &str| sandbox.json(&format!("--dir {name} {line}"));
    let verify = format!("--dir {name} {}", anchor_flag(sandbox, name));
    assert_verifies(sandbox, &verify);
    assert_same_answers(sandbox, name, run);

    // The first writable open may rebuild a projection whose applier has changed, and no more.
    let warnings = sandbox.ok(&format!("--dir {name} namespace create today --tenant acme")).stderr;
    assert!(warnings.lines().all(|it| it.ends_with("made by another version")), "{warnings}");
    assert_takes_writes(&run);
    let appended = run("stream append web/clicks today --partition 0");
    assert_eq!(appended[0]["offset"], next_offset, "{appended:?}");
    let read = run(&format!("stream read web/clicks --offset {next_offset}"));
    assert_eq!(column(&read, "/payload"), json!(["today"]));
    assert_verifies(sandbox, &verify);
    sandbox.fails(&format!("--dir {name} kv put early no"), 1, "upgrade_required");
    assert_upgrades(run);
    assert_verifies(sandbox, &verify);
}

/// New entries follow from the release's state: its tombstones, log ids, feeds and checkpoints.
fn assert_takes_writes(run: &impl Fn(&str) -> Vec<Value>) {
    let retired = run("tombstone show web/gone")[0]["retired_log_ids"][0].as_u64().unwrap();
    let created = run("stream create web/today");
    assert!(created[0]["layout"]["log_ids"][0].as_u64().unwrap() > retired);
    assert_eq!(column(&run("presence"), "/presence"), json!(["stale", "absent"]));
    let delivered = column(&run("watch streams --consumer mirror"), "/object");
    let delivered = delivered.as_array().unwrap();
    assert_eq!(delivered.last().unwrap(), "/streams/web/today");
    assert!(!delivered.contains(&json!("/streams/web/clicks")), "{delivered:?}");
}

#[test]
fn a_store_that_was_closed_opens_whole_and_takes_writes() {
    for sandbox in unpack_each() {
        assert_opens_whole(&sandbox, "closed", 6);
    }
}

#[test]
fn a_store_that_was_killed_opens_whole_and_takes_writes() {
    for sandbox in unpack_each() {
        assert_opens_whole(&sandbox, "killed", 12);
        sandbox.ok("--dir killed watch tombstones --consumer pager --owner pager");
    }
}

#[test]
fn a_token_still_works() {
    for sandbox in unpack_each() {
        let server = sandbox.spawn("--dir closed --json serve --listen 127.0.0.1:0");
        let list = format!("--url {} namespace list", server.next_line()["url"]);
        sandbox.fails(&list, 1, "unauthorized");
        let token = read_json(&sandbox, "token.json");
        let mut command = sandbox.command(&list);
        command.env("STREAMBOOK_TOKEN", token["token"].as_str().unwrap());
        assert!(command.output().unwrap().status.success());
    }
}

#[test]
fn archives_verify_import_and_take_writes() {
    for sandbox in unpack_each() {
        let archives = "--archive first.archive --archive second.archive";
        let anchor = anchor_flag(&sandbox, "closed");
        assert_verifies(&sandbox, &format!("{archives} {anchor}"));
        assert_same_answers(&sandbox, "archives", |it| sandbox.json(&format!("{archives} {it}")));

        sandbox.ok("log import first.archive second.archive");
        sandbox.ok("consumer resume mirror --reason imported");
        assert_takes_writes(&|line| sandbox.json(line));
        assert_upgrades(|line| sandbox.json(line));
        assert_verifies(&sandbox, &anchor);
    }
}
