//! Single stores, backups and archives.

use serde_json::{Value, json};
use streambook::{EventKind, Format};
use strum::VariantArray;

use crate::{
    release::{
        anchor_flag, assert_same_answers, assert_same_tokens, assert_upgrades, format_of,
        read_json, unpack_each, unpack_since_format_2,
    },
    support::{Sandbox, column},
};

pub fn assert_verifies(sandbox: &Sandbox, flags: &str) {
    assert_eq!(sandbox.one(&format!("verify {flags}"))["verdict"], "ok");
}

pub fn assert_opens_whole(sandbox: &Sandbox, name: &str, next_offset: u64) {
    let format = format_of(sandbox);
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
    if format == Format::V1 {
        sandbox.fails(&format!("--dir {name} kv put early no"), 1, "upgrade_required");
    } else {
        assert_keeps_its_epoch(sandbox, name);
    }
    assert_upgrades(format, run);
    assert_verifies(sandbox, &verify);
}

pub fn assert_keeps_its_epoch(sandbox: &Sandbox, name: &str) {
    let append = format!("--dir {name} stream append orders/eu today --tenant acme --epoch");
    sandbox.fails(&format!("{append} 6"), 1, "log_fenced");
    sandbox.ok(&format!("{append} 7"));
}

/// New entries follow from the release's state: its tombstones, log ids, feeds and checkpoints.
pub fn assert_takes_writes(run: &impl Fn(&str) -> Vec<Value>) {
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
fn a_store_that_was_upgraded_opens_whole_and_takes_writes() {
    for sandbox in unpack_since_format_2() {
        assert_opens_whole(&sandbox, "upgraded", 6);
    }
}

#[test]
fn a_backup_verifies_restores_and_takes_writes() {
    for sandbox in unpack_since_format_2() {
        let anchor = anchor_flag(&sandbox, "closed");
        assert_verifies(&sandbox, &format!("--dir backup --payloads {anchor}"));
        sandbox.ok("restore backup");
        assert_same_answers(&sandbox, "backup", |line| sandbox.json(line));
        sandbox.ok("consumer resume mirror --reason restored");
        assert_takes_writes(&|line| sandbox.json(line));
        assert_keeps_its_epoch(&sandbox, "store");
        assert_verifies(&sandbox, &anchor);
    }
}

#[test]
fn a_document_still_describes_its_store_and_makes_the_same_catalog() {
    for sandbox in unpack_since_format_2() {
        for file in ["document.toml", "document.json"] {
            let plan = sandbox.one(&format!("--dir closed --tenant acme plan {file}"));
            assert_eq!(plan["changes"], json!([]));
            sandbox.ok(&format!("--dir {file}.store init"));
            sandbox.ok(&format!("--dir {file}.store apply {file}"));
            let applied = sandbox.one(&format!("--dir {file}.store export"));
            assert_eq!(applied, sandbox.one("--dir closed --tenant acme export"));
        }
    }
}

#[test]
fn the_releases_have_logged_every_kind_of_event() {
    // The golden log has these. A kind that no release has yet belongs here until one is recorded.
    let mut kinds = vec![
        // Only an embedder's storage provisions logs.
        EventKind::StreamCreateStarted,
        EventKind::StreamGrowthStarted,
        // Only a clock that was set back causes this.
        EventKind::ClockRead,
    ];
    for sandbox in unpack_since_format_2() {
        for dir in ["closed", "upgraded", "trimmed", "diskless", "closed-members/1"] {
            for entry in sandbox.json(&format!("--dir {dir} log dump")) {
                let events = entry["events"].as_array().unwrap();
                kinds.extend(
                    events
                        .iter()
                        .map(|it| it["kind"].as_str().unwrap().parse::<EventKind>().unwrap()),
                );
            }
        }
    }
    let missing = Vec::from_iter(EventKind::VARIANTS.iter().filter(|it| !kinds.contains(it)));
    assert!(missing.is_empty(), "write-stores.sh must log {missing:?}");
}

#[test]
fn a_token_still_works() {
    for sandbox in unpack_each() {
        let server = sandbox.spawn("--dir closed --json serve --listen 127.0.0.1:0");
        let url = server.next_line()["url"].to_string();
        let list = format!("--url {url} namespace list");
        sandbox.fails(&list, 1, "unauthorized");
        let token = read_json(&sandbox, "token.json");
        let mut command = sandbox.command(&list);
        command.env("STREAMBOOK_TOKEN", token["token"].as_str().unwrap());
        assert!(command.output().unwrap().status.success());
        if format_of(&sandbox) >= Format::V2 {
            assert_same_tokens(&sandbox, "closed", &url);
        }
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
        assert_upgrades(format_of(&sandbox), |line| sandbox.json(line));
        assert_verifies(&sandbox, &anchor);
    }
}
