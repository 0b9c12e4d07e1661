//! `log export`, `log import`, `log salvage`, `replay --into`, `backup` and `restore`.

use std::{fs, thread};

use serde_json::json;

use crate::{support::*, *};

#[test]
fn archives_make_a_store_that_says_it_has_no_payloads() {
    let sandbox = populated();
    assert_eq!(sandbox.one("log export early --to 2")["entries"], 2);
    assert_eq!(sandbox.one("log export late --from 3")["entries"], ENTRIES - 2);
    sandbox.fails("log export early", 1, "already_exists");
    assert_eq!(sandbox.one("verify --archive late")["not_checked"], json!(["replay"]));
    assert_eq!(sandbox.one("replay --archive early --archive late"), sandbox.one("replay"));

    sandbox.fails("log import late --dir new", 1, "invalid_argument");
    sandbox.fails("log import store/witness --dir new", 2, "invalid_argument");
    sandbox.fails("log import early late", 1, "already_exists");
    assert!(!sandbox.path("new").exists());
    assert_has(&sandbox.ok("log import early late --dir new").stderr, "payloads under data/");
    assert_eq!(sandbox.one("verify --dir new"), sandbox.one("verify"));

    let replayed = sandbox.one("replay --to 2 --into then");
    assert_eq!(sandbox.one("verify --dir then")["digests"], replayed["digests"]);
    sandbox.fails("replay --into then", 1, "already_exists");
}

#[test]
fn a_restored_store_equals_the_original_until_its_first_write_forks() {
    let sandbox = populated();
    assert_eq!(sandbox.one("backup saved")["payloads"], "copied");
    sandbox.fails("backup saved", 1, "already_exists");
    sandbox.fails("restore saved", 1, "already_exists");
    sandbox.fails("restore typo --dir new", 3, "no_such_store");
    assert!(!sandbox.path("new").exists());

    assert_has(&sandbox.ok("restore saved --dir new").stderr, "fork of history");
    assert_eq!(sandbox.one("verify --dir new"), sandbox.one("verify"));
    sandbox.ok("rebuild catalog --dir new");
    let fork = sandbox.one("log dump --kind history_forked --dir new");
    assert_eq!(json!([fork["index"], fork["events"][0]["cause"]]), json!([ENTRIES + 1, "restore"]));
}

#[test]
fn a_salvage_reports_what_it_lost() {
    let sandbox = populated();
    damage_log(&sandbox);
    sandbox.fails("rebuild", 3, "damaged");
    sandbox.fails("backup saved", 3, "damaged");
    let lost = &sandbox.one("log salvage new")["lost"];
    assert_eq!(json!([lost["from"], lost["entries"]]), json!([5, 2]));
    assert_eq!(sandbox.one("verify --dir new")["head"]["index"], 4);
    sandbox.ok("rebuild --dir new");
}

#[test]
fn a_salvage_with_a_backup_or_archives_keeps_every_entry_and_payload() {
    let sandbox = populated();
    sandbox.ok("backup saved");
    sandbox.ok("log export early --to 2");
    sandbox.ok("log export late --from 3");
    let expected = sandbox.one("verify");
    damage_log(&sandbox);
    for (dir, with) in [("a", "--with saved"), ("b", "--with early --with late")] {
        sandbox.ok(&format!("log salvage {dir} {with}"));
        assert_eq!(sandbox.one(&format!("verify --dir {dir}")), expected);
        assert_has(&sandbox.ok(&format!("stream read md/btc-2 --dir {dir}")).stdout, "tick");
    }
    sandbox.fails("log salvage new --with late", 1, "invalid_argument");
    sandbox.fails("log salvage new --with store/witness", 2, "invalid_argument");
    sandbox.fails("log salvage new --with saved --with late", 2, "invalid_argument");
    sandbox.fails("log salvage new --archive early --with saved", 1, "invalid_argument");
    sandbox.fails("log salvage saved/new --with saved", 1, "invalid_argument");
    assert!(!sandbox.path("new").exists());
}

#[test]
fn a_killed_restore_is_whole_or_no_store_and_can_be_repeated() {
    let sandbox = populated();
    sandbox.ok("backup saved");
    let mut interrupted = 0;
    for step in ["lock", "unfinished", "log", "data", "derived", "witness"] {
        let line = format!("restore saved --dir {step}");
        let mut restore =
            sandbox.command(&line).stderr(std::process::Stdio::null()).spawn().unwrap();
        while !sandbox.path(step).join(step).exists() && restore.try_wait().unwrap().is_none() {
            thread::yield_now();
        }
        restore.kill().and_then(|()| restore.wait()).unwrap();
        if !fs::exists(sandbox.path(step).join("store.json")).unwrap() {
            sandbox.fails(&format!("status --dir {step}"), 3, "no_such_store");
            sandbox.ok(&line);
            interrupted += 1;
        }
        assert_eq!(sandbox.one(&format!("verify --dir {step}")), sandbox.one("verify"));
    }
    assert!(interrupted > 0, "every restore had finished before it was killed");
}
