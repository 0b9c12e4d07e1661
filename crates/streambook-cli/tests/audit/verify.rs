//! `verify`, `replay` and `log head`.

use serde_json::json;

use crate::{support::*, *};

#[test]
fn a_sound_store_is_ok_with_its_own_anchor_and_the_digests_of_a_replay() {
    let sandbox = populated();
    let head = sandbox.one("log head");
    let anchor = head["anchor"].as_str().unwrap();
    assert_eq!(anchor, format!("{ENTRIES}:{}", head["hash"].as_str().unwrap()));
    assert_eq!(sandbox.ok("log head").stdout.trim(), anchor);

    let replayed = sandbox.one("replay");
    let expected = json!({
        "verdict": "ok",
        "head": {"index": ENTRIES, "hash": head["hash"]},
        "digests": replayed["digests"],
        "findings": [],
        "findings_omitted": 0,
        "not_checked": [],
        "witnessed_through": ENTRIES,
        "anchored_through": ENTRIES,
    });
    assert_eq!(sandbox.one(&format!("verify --anchor {anchor}")), expected);
    assert_has(&sandbox.ok("verify").stdout, "only --anchor or --signed-head can show");

    let earlier = sandbox.one("replay --to 3");
    assert_eq!((&earlier["index"], &replayed["index"]), (&json!(3), &json!(ENTRIES)));
    assert_ne!(earlier["digests"]["catalog"], replayed["digests"]["catalog"]);
    sandbox.fails("replay --to 7", 1, "invalid_argument");
}

#[test]
fn the_exit_status_follows_the_verdict() {
    let sandbox = populated();
    let verdict = |arguments: &str, status| {
        let report = sandbox.run(&format!("--json verify {arguments}")).exits(status).lines();
        json!([report[0]["verdict"], report[0]["findings"][0]["code"]])
    };
    let foreign = format!("--anchor 2:{}", "ab".repeat(32));
    assert_eq!(verdict(&foreign, 1), json!(["mismatch", "anchor_mismatch"]));
    for unreadable in ["--dir typo", "--archive typo", "--archive store/witness"] {
        assert_eq!(verdict(unreadable, 3), json!(["could_not_check", "unreadable"]));
    }
    assert!(!sandbox.path("typo").exists());
    sandbox.fails("verify --anchor 12", 2, "invalid_argument");
    sandbox.fails("verify --at-index 2", 2, "invalid_argument");

    damage_log(&sandbox);
    assert_eq!(verdict("", 1), json!(["mismatch", "broken_chain"]));
    let printed = sandbox.run("verify").exits(1).stdout;
    assert_has(&printed, "Last good  4:");
    assert_has(&printed, "broken_chain at index 5");
    assert_has(&printed, "Repair: keep this copy as evidence");
}
