//! What an operator and an auditor are told of entries that a history lacks.

use std::fs;

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::{
    server_process::ServerProcess,
    support::{Sandbox, assert_has, column},
    wait::wait_until,
};

fn commit_time(sandbox: &Sandbox, index: u64, flags: &str) -> Timestamp {
    let entry = sandbox.one(&format!("log dump --from {index} --to {index} {flags}"));
    Timestamp::from_millisecond(entry["committed_at"].as_i64().unwrap()).unwrap()
}

/// Returns a store whose bucket has two creates, and then a drop in a segment of its own.
fn with_offloaded_drop() -> Sandbox {
    let sandbox = Sandbox::with_store();
    sandbox.ok("stream create web/clicks");
    sandbox.ok("stream create web/views");
    sandbox.ok("log offload bucket");
    sandbox.ok("stream drop web/clicks");
    sandbox.ok("log offload bucket");
    sandbox
}

/// Restores the bucket through an entry, writes to the new store, and offloads that.
fn fork(sandbox: &Sandbox, through: u64, dir: &str) {
    sandbox.ok(&format!("restore bucket --to {through} --dir {dir}"));
    sandbox.ok(&format!("stream create web/{dir} --dir {dir}"));
    sandbox.ok(&format!("log offload bucket --dir {dir}"));
}

#[test]
fn verify_names_the_entries_that_restores_abandoned_and_where_they_are() {
    let sandbox = with_offloaded_drop();
    assert!(sandbox.one("verify --archive bucket")["abandoned"].is_null());
    fork(&sandbox, 3, "whole");
    assert!(sandbox.one("verify --archive bucket")["abandoned"].is_null());
    fork(&sandbox, 2, "undone");

    for log in ["--archive bucket", "--dir undone"] {
        let report = sandbox.one(&format!("verify {log}"));
        let abandoned = report["abandoned"].as_array().unwrap();
        assert_eq!(column(abandoned, "/from"), json!([3, 4]));
        assert_eq!(column(abandoned, "/through"), json!([3, 5]));
        let original = format!("--archive '{}'", abandoned[0]["url"].as_str().unwrap());
        let text = sandbox.ok(&format!("verify {log}")).stdout;
        assert_has(&text, &format!("Abandoned  entries 3 to 3, which {original} reads"));
        let history = sandbox.ok(&format!("stream history web/clicks {original}"));
        assert_has(&history.stdout, "stream_dropped");
    }
}

#[test]
fn a_time_between_the_last_kept_entry_and_a_fork_gets_a_warning() {
    let sandbox = with_offloaded_drop();
    let [created, dropped] = [1, 3].map(|index| commit_time(&sandbox, index, ""));
    fork(&sandbox, 2, "undone");
    let forked = commit_time(&sandbox, 3, "--dir undone");
    let _server = ServerProcess::start(&sandbox, "--dir undone");

    for log in ["--archive bucket", "--dir undone"] {
        let list = |time| sandbox.ok(&format!("stream list web {log} --at-time {time}")).stderr;
        assert_has(&list(dropped), "warning: history forked at index 3");
        assert_eq!([list(created), list(forked)], ["", ""]);
        assert_has(&sandbox.ok(&format!("diff {dropped} {log}")).stderr, "history forked");
    }
}

#[test]
fn a_time_past_the_end_of_a_copy_gets_a_warning() {
    let sandbox = with_offloaded_drop();
    sandbox.ok("backup backup");
    sandbox.ok("log export archive");
    let end = commit_time(&sandbox, 3, "");
    let later = end + SignedDuration::from_millis(1);
    let warning = format!("warning: this copy ends at entry 3, at {end:.3}");

    let list = |log, time| sandbox.ok(&format!("stream list web {log} --at-time {time}")).stderr;
    for copy in ["--archive bucket", "--archive archive", "--dir backup"] {
        assert_has(&list(copy, later), &warning);
        assert_has(&sandbox.ok(&format!("diff 1 {later} {copy}")).stderr, &warning);
        assert_eq!(list(copy, end), "");
    }
    assert_eq!(list("--dir store", later), "");
    assert_has(
        &sandbox.ok(&format!("restore bucket --to-time {later} --dir new")).stderr,
        &warning,
    );
}

#[test]
fn a_restore_says_when_its_last_entry_was_committed_and_that_it_has_no_tokens() {
    let sandbox = with_offloaded_drop();
    let end = commit_time(&sandbox, 3, "");
    let restored = sandbox.ok("--json restore bucket --dir new");
    assert_eq!(restored.lines()[0]["committed_at"], end.as_millisecond());
    assert_has(&restored.stderr, &format!("entry 3 was committed at {end:.3}"));
    assert_has(&restored.stderr, "accepts anonymous writes on loopback");
    assert!(sandbox.one("restore bucket --to 0 --dir empty")["committed_at"].is_null());
}

#[test]
fn forks_to_choose_from_are_listed_with_their_entries_and_last_writes() {
    let sandbox = with_offloaded_drop();
    fork(&sandbox, 2, "drill");
    sandbox.ok("stream create web/orders");
    sandbox.ok("log offload bucket");
    let refusal = sandbox.fails("restore bucket --dir again", 2, "invalid_argument");
    for (first, dir) in [(1, "store"), (3, "drill")] {
        let time = commit_time(&sandbox, 4, &format!("--dir {dir}"));
        assert_has(&refusal, &format!("(entries {first} to 4; last written at {time:.3})"));
    }
}

#[test]
fn a_signed_head_past_the_end_of_a_bucket_counts_as_its_witness() {
    let sandbox = Sandbox::with_store();
    sandbox.ok("log keygen key --name example.com/catalog");
    sandbox.ok("stream create web/clicks");
    sandbox.ok("backup early");
    sandbox.ok("stream create web/views");
    sandbox.ok("log offload bucket");
    sandbox.ok("stream drop web/clicks");
    sandbox.ok("backup late");
    sandbox.ok("log sign head --key key");
    sandbox.ok("log offload bucket");
    let paths = |dir| fs::read_dir(dir).unwrap().map(|it| it.unwrap().path());
    let fork = paths(sandbox.path("bucket")).find(|it| it.join("signed-head").exists()).unwrap();
    fs::remove_file(paths(fork.join("segments")).max().unwrap()).unwrap();
    fs::remove_file(fork.join("witness.json")).unwrap();

    let loss = "the log ends at 2, but the signed head beside the log saw it reach 3";
    for copy in ["restore bucket", "restore early --with bucket", "log import bucket"] {
        assert_has(&sandbox.fails(&format!("{copy} --dir new"), 3, "damaged"), loss);
    }
    assert_has(&sandbox.run("restore bucket --dir new").stderr, "--to 2 restores");
    assert_has(&sandbox.ok("stream history web/clicks --archive bucket").stderr, loss);
    assert_has(&sandbox.run("verify --archive bucket").exits(1).stdout, loss);
    sandbox.ok("restore bucket --to 2 --dir new");
    assert_eq!(sandbox.one("restore late --with bucket --dir whole")["head"]["index"], 3);
}

#[test]
fn a_server_that_has_lost_its_signing_key_shows_it_and_so_does_the_monitor() {
    let sandbox = Sandbox::with_store();
    let made = sandbox.one("log keygen key --name example.com/catalog");
    let monitor =
        format!("log monitor mon --verifier-key {}", made["verifier_key"].as_str().unwrap());
    let server = ServerProcess::start(&sandbox, "--signing-key key");
    sandbox.ok("stream create web/clicks");
    assert_eq!(sandbox.ok(&monitor).stderr, "");
    assert_eq!(sandbox.one("status")["signing"]["lag"], 0);
    assert!(!server.log().contains("no signing key"));
    drop(server);

    let server = ServerProcess::start(&sandbox, "");
    assert_has(&server.log(), "has no signing key now");
    sandbox.ok("stream create web/views");
    assert_eq!(sandbox.one("status")["signing"]["lag"], 1);
    wait_until("the lag is a metric", || {
        let metrics = server.open("/metrics", None).into_body().read_to_string().unwrap();
        let lag = metrics.lines().find_map(|it| it.strip_prefix("streambook_signing_lag_seconds "));
        lag.unwrap().parse::<f64>().unwrap() > 0.0
    });
    assert_has(&sandbox.ok(&monitor).stderr, "the log has reached index 2, but");
    drop(server);

    sandbox.ok("restore store --dir restored");
    let _server = ServerProcess::start(&sandbox, "--dir restored --signing-key key");
    let alarm = sandbox.run(&format!("{monitor} --dir restored")).exits(1);
    assert_has(&alarm.stderr, "verify --signed-head mon/signed-head");
}
