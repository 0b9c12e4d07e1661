//! Commands beside a process that holds the store.

use std::fs;

use crate::{
    remote::serve,
    support::{Sandbox, column},
};

#[test]
fn a_follower_in_a_deep_directory_serves_others_and_its_death_blocks_nobody() {
    let sandbox = Sandbox::empty();
    let store = "deep/".repeat(30) + "store";
    fs::create_dir_all(sandbox.path(&store)).unwrap();
    let dir = format!("--json --lock-wait 2m --dir {store}");
    sandbox.ok(&format!("{dir} init"));
    sandbox.ok(&format!("{dir} namespace create a"));
    let holder = sandbox.spawn(&format!("{dir} watch -f"));
    assert_eq!(holder.next_line()["index"], 1);
    let second = sandbox.spawn(&format!("{dir} watch -f"));
    assert_eq!(second.next_line()["index"], 1);
    sandbox.ok(&format!("--dir {store} --lock-wait 0 namespace create b"));
    assert_eq!([holder.next_line(), second.next_line()].map(|it| it["index"].clone()), [2, 2]);

    assert_eq!(holder.signal("KILL"), None);
    sandbox.ok(&format!("{dir} namespace create c"));
    assert_eq!(second.next_line()["index"], 3);
    assert_eq!(second.signal("KILL"), None);
    assert_eq!(sandbox.ok(&format!("{dir} namespace list")).lines().len(), 3);
    assert_eq!(sandbox.ok(&format!("{dir} verify")).lines()[0]["verdict"], "ok");
}

#[test]
fn a_script_can_use_the_store_that_feeds_it() {
    let sandbox = Sandbox::with_store();
    sandbox.ok("stream create a/x");
    let script =
        format!("\"{}\" --lock-wait 0 namespace create seen", env!("CARGO_BIN_EXE_streambook"));
    sandbox.ok(&format!("watch streams --consumer c --attempts 1 --exec '{script}'"));
    assert_eq!(sandbox.one("namespace list")["name"], "seen");
    assert!(!sandbox.path("store/socket").exists());
}

#[test]
fn a_backup_of_a_served_store_is_relative_to_the_callers_directory() {
    let sandbox = Sandbox::with_store();
    let (_server, _) = serve(&sandbox, "127.0.0.1:0");
    sandbox.ok("stream create a/x");
    sandbox.ok("stream append a/x tick");
    fs::create_dir(sandbox.path("elsewhere")).unwrap();
    let backup = || {
        let mut command = sandbox.command("--dir ../store backup copy");
        command.current_dir(sandbox.path("elsewhere")).output().unwrap()
    };
    assert_eq!([backup().status.code(), backup().status.code()], [Some(0), Some(1)]);
    sandbox.ok("--dir restored restore elsewhere/copy");
    assert_eq!(column(&sandbox.json("--dir restored stream read a/x"), "/payload")[0], "tick");
    assert!(!sandbox.path("restored/socket").exists());
}
