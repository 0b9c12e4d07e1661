//! `observe --every`, as a service.

use std::{fs, process::Command};

use serde_json::json;

use crate::{
    server_process::ServerProcess,
    support::{Sandbox, assert_has},
    wait::wait_until,
};

const FEED: &str = "--exchange x --market-type spot --symbol A --datatype trades";
const ONE_ROW: &str = "timestamp\n1710496800000\n";

fn with_feed() -> Sandbox {
    let sandbox = Sandbox::with_store();
    sandbox.ok(&format!("declare {FEED}"));
    sandbox.write("a.csv", ONE_ROW);
    sandbox
}

/// Replaces the event file in one step, so that no round reads half of it.
fn replace_events(sandbox: &Sandbox, text: &str) {
    sandbox.write("next", text);
    fs::rename(sandbox.path("next"), sandbox.path("a.csv")).unwrap();
}

#[test]
fn each_round_is_stamped_anew_and_a_bad_file_fails_only_its_rounds() {
    let sandbox = with_feed();
    let _server = ServerProcess::start(&sandbox, "");
    let running = sandbox.spawn_logged(&format!("--json observe a.csv {FEED} --every 50ms"));
    let [first, second] = [running.next_line(), running.next_line()];
    assert_eq!(json!([first["feeds"], first["files"], first["failed"]]), json!([1, 1, 0]));
    assert!(first["observed_at"].as_u64() < second["observed_at"].as_u64());

    replace_events(&sandbox, &format!("{ONE_ROW}junk\n1710496801000\n"));
    wait_until("the failure is reported", || sandbox.read("errors").contains("a.csv, line 3"));
    replace_events(&sandbox, &format!("{ONE_ROW}1710496801000\n"));
    wait_until("a later round is recorded", || sandbox.one("presence")["row_count"] == 2);
    assert_eq!(running.signal("TERM"), Some(0));
}

#[test]
fn the_store_is_free_between_rounds_and_a_signal_ends_the_wait() {
    let sandbox = with_feed();
    for (what, field) in [(format!("a.csv {FEED}"), "feeds"), ("--refresh".to_owned(), "logged")] {
        let running = sandbox.spawn(&format!("--json observe {what} --every 1d"));
        assert!(running.next_line()[field].is_u64());
        assert!(!sandbox.path("store/socket").exists());
        sandbox.ok(&format!("declare {FEED} --lock-wait 0"));
        assert_eq!(running.signal("TERM"), Some(0));
    }
}

#[test]
fn it_waits_for_a_server_that_is_away() {
    let sandbox = with_feed();
    let mut server = ServerProcess::start(&sandbox, "");
    server.signal("TERM");
    assert_eq!(server.exit_status(), Some(0));
    let running = sandbox
        .spawn_logged(&format!("--json --url {} observe --refresh --every 50ms", server.url));
    wait_until("two rounds have failed", || {
        sandbox.read("errors").matches("could not reach").count() > 1
    });
    let _server = server.restart(&sandbox);
    assert_eq!(running.next_line()["failed"], 0);
    assert_eq!(running.signal("INT"), Some(0));
}

#[test]
fn rounds_that_change_nothing_print_nothing() {
    let sandbox = Sandbox::with_store();
    sandbox.write("a.csv", ONE_ROW);
    let _server = ServerProcess::start(&sandbox, "");
    let running = sandbox.spawn_to_files(&format!("observe a.csv {FEED} --every 20ms"));
    wait_until("five rounds are recorded", || sandbox.head() >= 5);
    assert_eq!(running.signal("TERM"), Some(0));
    assert_eq!(sandbox.read("output"), "Observed 1 feed in 1 file.\n");
    let errors = sandbox.read("errors");
    assert_eq!(errors.lines().count(), 1, "{errors}");
    assert_has(&errors, "x/spot/A/trades");
}

#[test]
fn what_cannot_repeat_and_bad_flags_fail_at_once() {
    let sandbox = with_feed();
    assert!(Command::new("mkfifo").arg(sandbox.path("pipe")).status().unwrap().success());
    for (flags, part) in [
        ("- --every 1s", "standard input"),
        ("pipe --every 1s", "only once"),
        ("a.csv --every 1s --at 2024-03-15T10:00:00Z", "--at"),
        ("a.csv --every 1s --idempotency-key k", "--idempotency-key"),
        ("a.csv --every 0", "between 1ms and a day"),
        ("a.csv --every 1s --column time=1 --column time=2", "twice"),
        ("a.csv --every 1s --url nonsense", "URL"),
        ("a.csv --every 1s --at-index 1", "--at-index"),
    ] {
        assert_has(&sandbox.fails(&format!("observe {FEED} {flags}"), 2, "invalid_argument"), part);
    }
    assert_has(&sandbox.run("observe --refresh --every 1s --dir mistyped").stderr, "init");
}
