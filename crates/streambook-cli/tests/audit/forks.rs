//! What the commands say of a copy: its fork, its archives and its tokens.

use serde_json::json;

use crate::{support::*, *};

#[test]
fn an_archive_follows_an_anchor_and_never_another_history() {
    let sandbox = populated();
    sandbox.ok("backup saved");
    let before_fork = sandbox.ok("log head").stdout;
    sandbox.ok("namespace create lost");
    sandbox.ok("log export first");
    let anchor = sandbox.ok("log head").stdout;
    sandbox.ok("namespace create later");
    assert_eq!(sandbox.one(&format!("log export second --from {anchor}"))["entries"], 1);
    assert_eq!(sandbox.one("replay --archive first --archive second"), sandbox.one("replay"));

    // The restored store is first too short for the anchor, and then has another entry there.
    sandbox.ok("restore saved --dir new");
    for name in ["a", "b"] {
        let export = format!("log export third --from {anchor} --dir new");
        assert_has(&sandbox.fails(&export, 1, "invalid_argument"), "forked");
        assert!(!sandbox.path("third").exists());
        sandbox.ok(&format!("namespace create {name} --dir new"));
    }
    let by_index = sandbox.ok(&format!("log export third --from {} --dir new", ENTRIES + 2));
    assert_has(&by_index.stderr, &format!("forked at index {}", ENTRIES + 1));
    assert_eq!(sandbox.ok(&format!("log export fourth --from {before_fork} --dir new")).stderr, "");
}

#[test]
fn verify_mentions_a_fork_before_and_after_it_is_logged() {
    let sandbox = populated();
    sandbox.ok("backup saved");
    sandbox.ok("restore saved --dir new");
    let index = ENTRIES + 1;
    assert_has(&sandbox.ok("verify --dir new").stderr, &format!("(restore) at index {index}"));

    sandbox.ok("namespace create a --dir new");
    let forks = json!([{"index": index, "cause": "restore"}]);
    assert_eq!(sandbox.one("verify --dir new")["forks"], forks);
    let printed = sandbox.ok("verify --dir new");
    assert_has(&printed.stdout, &format!("Forked     at index {index}"));
    assert_eq!(printed.stderr, "");
}

#[test]
fn status_mentions_a_fork_before_and_after_it_is_logged() {
    let sandbox = populated();
    sandbox.ok("backup saved");
    sandbox.ok("restore saved --dir new");
    let index = ENTRIES + 1;
    let forks = |line| {
        let status = sandbox.one(line);
        json!([status["pending_fork"], status["forks"]])
    };
    let fork = json!({"index": index, "cause": "restore"});
    let notice = format!("first write logs a fork of history at index {index} (restore)");
    assert_has(&sandbox.ok("status --dir new").stdout, &notice);
    assert_eq!(forks("status --dir new"), json!([fork, []]));
    assert_eq!(forks("status"), json!([null, []]));

    sandbox.ok("namespace create a --dir new");
    let printed = sandbox.ok("status --dir new").stdout;
    assert_has(&printed, &format!("History forked at index {index} (restore)"));
    assert!(!printed.contains(&notice), "{printed}");
    assert_eq!(forks("status --dir new"), json!([null, [fork]]));
    let before_fork = format!("status --dir new --at-index {ENTRIES}");
    assert_eq!(forks(&before_fork), json!([null, []]));
}

#[test]
fn each_command_that_makes_a_store_says_that_it_has_no_tokens() {
    let sandbox = populated();
    sandbox.ok("backup saved");
    sandbox.ok("log export archive");
    for line in ["restore saved --dir a", "log import archive --dir b", "log salvage c"] {
        assert_has(&sandbox.ok(line).stderr, "it has no tokens");
    }
}
