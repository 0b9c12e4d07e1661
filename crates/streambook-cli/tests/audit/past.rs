//! `--at-index`, `--at-time`, `diff`, `stream history` and `log dump`.

use serde_json::json;

use crate::{support::*, *};

#[test]
fn any_read_can_look_at_the_past_or_at_an_archive_and_no_write_can() {
    let sandbox = populated();
    sandbox.ok("log export all.archive");
    for (flags, index) in [
        ("--at-index 0", 0),
        ("--at-index 3", 3),
        ("--at-time 2020-09-13T12:26:42.999Z", 2),
        ("--at-time 1600000004000", 4),
        ("--at-time now", ENTRIES),
        ("--archive all.archive --dir nowhere", ENTRIES),
        ("--archive all.archive --at-index 3", 3),
    ] {
        assert_eq!(sandbox.one(&format!("status {flags}"))["head"]["index"], index, "{flags}");
        assert_eq!(sandbox.one(&format!("{flags} log head"))["index"], index, "{flags}");
        sandbox.fails(&format!("rebuild {flags}"), 2, "invalid_argument");
    }
    sandbox.fails("status --at-index 7", 1, "invalid_argument");
    sandbox.fails("--at-index 1 status --at-time now", 2, "invalid_argument");
    sandbox.fails("status --at-index 5 --tenant other", 1, "no_such_tenant");
    sandbox.fails("status --archive typo", 2, "io");
    assert_eq!(sandbox.head(), ENTRIES);
}

#[test]
fn a_diff_names_records_and_fields() {
    let sandbox = populated();
    let changes = sandbox.json("diff 2 5");
    assert_eq!(column(&changes, "/change"), json!(["removed", "added", "added"]));
    assert_eq!(column(&changes[..2], "/object"), json!(["/streams/md/btc-1", "/streams/md/btc-2"]));
    assert_has(&sandbox.ok("diff 2 3").stdout, "layout.log_ids: [1] -> [1,2]");
    assert!(sandbox.json("diff 5").is_empty());
    sandbox.fails("diff 3 2", 1, "invalid_argument");
}

#[test]
fn a_history_says_who_did_what_when_and_why() {
    let sandbox = populated();
    let history = sandbox.json("stream history md/btc");
    assert_eq!(column(&history, "/index"), json!([2, 3, 4, 4, 5]));
    let dropped = history.iter().find(|it| it["kind"] == "stream_dropped").unwrap();
    let fields = ["time", "actor", "reason"].map(|field| dropped[field].clone());
    assert_eq!(json!(fields), json!([START_MS + 4000, "ops", "recreate\u{1b}[2J"]));
    assert_eq!(sandbox.json("stream history md/btc-1 --at-index 3").len(), 2);
    sandbox.fails("stream history md/typo", 1, "no_such_stream");
}

#[test]
fn a_dump_takes_filters() {
    let sandbox = populated();
    for (filters, indexes) in [
        ("", json!([1, 2, 3, 4, 5, 6])),
        ("--from 2 --to 5 --limit 2", json!([2, 3])),
        ("--since 1600000002000 --until 2020-09-13T12:26:43Z", json!([2, 3])),
        ("--kind stream_created --kind namespace_created", json!([1, 2, 5])),
        ("--family tombstones --by ops", json!([4])),
        ("--stream md/btc-2 --namespace md", json!([5])),
        ("--tenant other", json!([6])),
    ] {
        assert_eq!(column(&sandbox.json(&format!("log dump {filters}")), "/index"), indexes);
    }
    sandbox.fails("log dump --tenant typo", 1, "no_such_tenant");
}

#[test]
fn secrets_and_terminal_controls_stay_out() {
    let sandbox = populated();
    for line in ["log dump", "diff 0", "diff 2 3", "stream history md/btc"] {
        for run in [sandbox.ok(line), sandbox.ok(&format!("--json {line}"))] {
            assert!(!run.stdout.contains(PASSWORD) && !run.stdout.contains('\u{1b}'), "{run:?}");
        }
        assert_has(&sandbox.ok(&format!("--json --show-secrets {line}")).stdout, PASSWORD);
    }
}

#[test]
fn what_is_left_of_a_damaged_log_is_shown_with_a_warning() {
    let sandbox = populated();
    let sound = sandbox.one("replay --to 4");
    damage_log(&sandbox);
    assert_eq!(sandbox.one("replay --to 4"), sound);
    for line in ["log dump", "diff 1 4", "stream history md/btc", "status --at-index 4", "replay"] {
        assert_has(&sandbox.ok(line).stderr, "only what is left of the log");
    }
    sandbox.fails("status --at-index 5", 3, "damaged");
}
