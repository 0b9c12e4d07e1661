//! Opening the store, exit statuses, `init`, `status` and `rebuild`.

use std::fs;

use streambook::Store;

use crate::support::{Run, Sandbox, assert_has, column};

#[test]
fn a_mistyped_path_is_an_error_and_leaves_nothing_behind() {
    let sandbox = Sandbox::with_store();
    let others = ["presence", "stream create a/b", "batch -", "observe x.csv", "watch --follow"];
    for command in ["status", "rebuild"].into_iter().chain(others) {
        let message = sandbox.fails(&format!("--dir stroe {command}"), 3, "no_such_store");
        assert_has(&message, "stroe (`streambook init` makes one)");
        assert!(!sandbox.path("stroe").exists(), "{command}");
    }
}

#[test]
fn init_never_overwrites() {
    let sandbox = Sandbox::with_store();
    sandbox.write("notes/todo.txt", "keep me");
    sandbox.fails("init", 1, "already_exists");
    sandbox.fails("init --dir notes", 1, "already_exists");
    assert_eq!(fs::read_dir(sandbox.path("notes")).unwrap().count(), 1);
}

#[test]
fn a_busy_store_names_its_holder() {
    let sandbox = Sandbox::with_store();
    let _held = Store::open(sandbox.path("store")).unwrap();
    for command in ["status", "rebuild"] {
        let message = sandbox.fails(&format!("{command} --lock-wait 20ms"), 3, "locked");
        assert_has(&message, &format!("in use by process {}", std::process::id()));
    }
}

#[test]
fn wrong_usage_is_status_2_and_an_error_object() {
    let sandbox = Sandbox::with_store();
    assert_has(&sandbox.fails("status --digets", 2, "invalid_argument"), "--digets");
    let run = sandbox.run("statsu").exits(2);
    assert_eq!(run.stdout, "");
    assert_has(&run.stderr, "'status'");
    let run = Run::from(sandbox.command("status").env_remove("STREAMBOOK_DIR").output().unwrap());
    assert_has(&run.exits(2).stderr, "--dir");
    sandbox.fails("status --tenant nobody", 1, "no_such_tenant");
}

#[test]
fn a_rebuild_starts_a_generation_with_the_same_rows() {
    let sandbox = Sandbox::with_store();
    let catalog = || {
        let status = sandbox.one("status --digests");
        status["projections"].as_array().unwrap().iter().find(|it| it["name"] == "catalog").cloned()
    };
    let before = catalog().unwrap();
    let rebuilt = sandbox.json("rebuild catalog --reason drill");
    let after = catalog().unwrap();
    assert_eq!(column(&rebuilt, "/digest")[0], before["digest"]);
    assert_eq!(after["digest"], before["digest"]);
    assert!(after["generation"].as_u64() > before["generation"].as_u64());
    assert_eq!((&after["applied"], &after["lag"]), (&sandbox.head().into(), &0.into()));
    sandbox.fails("rebuild nonsense", 1, "no_such_projection");
}

#[test]
fn the_demo_runs_twice_and_touches_nothing_that_was_there() {
    let sandbox = Sandbox::empty();
    let demo =
        |line| Run::from(sandbox.command(line).env_remove("STREAMBOOK_DIR").output().unwrap());
    let tour = demo("demo").exits(0);
    for part in [
        "web/clicks: web.clicks in lake\n",
        "error: stream \"web/clicks\" was permanently deleted",
        "a mistake\n",
        "lake     web.clicks  no      web/clicks\n",
        "synthetic",
        "1 absent, 1 stale, 2 present",
        "The answers are the same",
        "anchor_mismatch at index",
    ] {
        assert_has(&tour.stdout, part);
    }
    sandbox.ok("--dir streambook-demo stream create mine/own");
    let again = demo("demo --json").exits(0).lines();
    assert_eq!(again, [serde_json::json!({"dir": "streambook-demo-2", "same_answers": true})]);
    assert_eq!(sandbox.one("--dir streambook-demo stream exists mine/own")["exists"], true);
    assert_eq!(sandbox.ok("--dir streambook-demo-2 presence").stderr, "");
    sandbox.ok("--dir streambook-demo-2 verify");
}
