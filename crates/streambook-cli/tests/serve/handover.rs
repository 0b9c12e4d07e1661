//! `serve`, started while a follower has the store open.

use std::{
    io::Read,
    net::TcpListener,
    process::{Child, Stdio},
};

use crate::{
    server_process::ServerProcess,
    support::{Sandbox, assert_has},
    wait::wait_until,
};

/// A child process that is killed when this is dropped.
struct KillOnDrop(Child);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn wait_for_socket(sandbox: &Sandbox) {
    wait_until("the store is served", || sandbox.path("store/socket").exists());
}

#[test]
fn a_server_restarts_beside_any_follower_which_then_goes_on() {
    for (follower, field) in [
        ("watch streams --consumer pager --follow --exec cat", "object"),
        ("watch streams --follow", "object"),
        ("stream tail a/first --follow", "payload"),
    ] {
        let sandbox = Sandbox::with_store();
        sandbox.ok("stream create a/first");
        sandbox.ok("stream append a/first /streams/a/first");
        let mut server = ServerProcess::start(&sandbox, "");
        // With `--json`, what a command prints would go to standard error.
        let format = if follower.contains("--exec") { "" } else { "--json" };
        let running = sandbox.spawn(&format!("{follower} {format}"));
        assert_eq!(running.next_line()[field], "/streams/a/first");

        server.signal("TERM");
        assert_eq!(server.exit_status(), Some(0));
        wait_for_socket(&sandbox);
        let server = ServerProcess::start(&sandbox, "--lock-wait 0");
        assert_eq!(server.status("/readyz", None), 200);

        sandbox.ok("stream create a/second");
        sandbox.ok("stream append a/first /streams/a/second");
        // A batch that was in progress at a restart is delivered again.
        while running.next_line()[field] != "/streams/a/second" {}
        assert_eq!(running.signal("TERM"), Some(0), "{follower}");
    }
}

#[test]
fn a_command_that_hangs_does_not_keep_the_server_out_and_its_run_still_finishes() {
    let sandbox = Sandbox::with_store();
    sandbox.ok("stream create a/first");
    // If this test fails, the loop ends when the directory is removed.
    sandbox.write("hang.sh", "touch begun; while [ ! -e go ] && [ -e begun ]; do sleep 0.1; done");
    let running = sandbox.spawn("watch streams --consumer slow --exec 'sh hang.sh'");
    wait_until("the command has begun", || sandbox.path("begun").exists());

    let _served = ServerProcess::start(&sandbox, "--lock-wait 0");
    sandbox.write("go", "");
    assert_eq!(running.finish(), Some(0));
    assert_eq!(sandbox.ok("watch streams --consumer slow").stdout, "");
}

#[test]
fn a_tail_that_nobody_reads_does_not_keep_the_server_out() {
    let sandbox = Sandbox::with_store();
    sandbox.ok("stream create a/first");
    sandbox.write("large", "x".repeat(200_000));
    sandbox.ok("stream append a/first --file large");
    let mut tail = sandbox.command("--json stream tail a/first --follow");
    let mut tail = KillOnDrop(tail.stdout(Stdio::piped()).spawn().unwrap());
    // The rest of the entry does not fit in the pipe.
    tail.0.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    assert_eq!(ServerProcess::start(&sandbox, "--lock-wait 0").status("/readyz", None), 200);
}

#[test]
fn a_second_server_is_refused_and_leaves_the_first_in_place() {
    let sandbox = Sandbox::empty();
    sandbox.ok("token create first --token-file keys.json");
    let _served = ServerProcess::start(&sandbox, "--token-file keys.json");
    let refusal = sandbox.fails("serve --listen 127.0.0.1:0 --lock-wait 0", 3, "locked");
    assert_has(&refusal, "in use by process");
    assert_eq!(sandbox.one("token list")["name"], "first");
}

#[test]
fn a_member_restarts_beside_a_consumer_and_makes_its_token_file_known() {
    let sandbox = Sandbox::empty();
    sandbox.ok("token create first --token-file keys.json");
    // A cluster of one never dials its own address, and goes on if it cannot bind it.
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let member = format!("--node-id 1 --peers 1={}", taken.local_addr().unwrap());
    let start = || {
        let mut serve =
            sandbox.command(&format!("serve --listen 127.0.0.1:0 --token-file keys.json {member}"));
        serve.env("STREAMBOOK_CLUSTER_SECRET", "what only the members know");
        KillOnDrop(serve.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
    };
    let create = |name| {
        let line = format!("stream create a/{name} --idempotency-key {name}");
        wait_until("the member takes a write", || sandbox.run(&line).status == Some(0));
    };
    let member = start();
    wait_for_socket(&sandbox);
    assert_eq!(sandbox.one("token list")["name"], "first");
    create("first");
    let running = sandbox.spawn("--json watch streams --consumer pager --follow");
    assert_eq!(running.next_line()["object"], "/streams/a/first");

    drop(member);
    wait_until("the follower has tried the store", || sandbox.path("store/follower.lock").exists());
    let _member = start();
    create("second");
    while running.next_line()["object"] != "/streams/a/second" {}
}
