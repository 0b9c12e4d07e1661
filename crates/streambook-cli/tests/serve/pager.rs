//! `watch --exec` as a pager, in its own process and through a server.

use std::fs;

use serde_json::json;

use crate::{
    server_process::ServerProcess,
    support::{Sandbox, assert_has, column},
    wait::wait_until,
};

/// Runs `test` on a free store, and then on one that a server holds.
fn directly_and_served(test: impl Fn(&Sandbox)) {
    test(&Sandbox::with_store());
    let sandbox = Sandbox::with_store();
    let _server = ServerProcess::start(&sandbox, "");
    test(&sandbox);
}

#[test]
fn a_consumer_that_is_killed_before_its_first_event_keeps_its_start() {
    directly_and_served(|sandbox| {
        sandbox.ok("stream create a/old");
        let watch = "watch streams --consumer pager --owner me --from-head --lock-wait 2m";
        let running = sandbox.spawn(&format!("{watch} --follow"));
        wait_until("the start is checkpointed", || {
            let consumers = sandbox.json("consumer list --lock-wait 2m");
            consumers.iter().any(|it| it["applied"] == 1)
        });
        assert_eq!(running.signal("KILL"), None);
        sandbox.ok("stream create a/new");
        assert_eq!(column(&sandbox.json(watch), "/object"), json!(["/streams/a/new"]));
    });
}

#[test]
fn a_watch_from_the_head_misses_nothing_while_its_server_restarts() {
    let sandbox = Sandbox::with_store();
    sandbox.ok("stream create a/old");
    assert_eq!(sandbox.one("watch streams --from-head")["kind"], "progress");
    sandbox.fails("watch --from-head --after-index 1", 2, "invalid_argument");

    let mut server = ServerProcess::start(&sandbox, "");
    let watch = format!("--json --url {} watch streams --follow --from-head", server.url);
    let running = sandbox.spawn_to_files(&watch);
    wait_until("the watch has begun", || sandbox.read("output").contains("progress"));
    server.signal("TERM");
    assert_eq!(server.exit_status(), Some(0));
    sandbox.ok("stream create a/new");
    let _server = server.restart(&sandbox);
    wait_until("the event arrives", || sandbox.read("output").contains("/streams/a/new"));
    assert!(!sandbox.read("output").contains("/streams/a/old"));
    assert_eq!(running.signal("TERM"), Some(0));
}

#[test]
fn a_timeout_kills_the_whole_group_of_a_command_that_never_reads() {
    directly_and_served(|sandbox| {
        // The batch is larger than a pipe.
        let properties = json!({"large": "x".repeat(4000)});
        let create = |name: u32| {
            let id = json!({"namespace": "a", "name": name.to_string()});
            json!({"op": "create_stream", "id": id, "properties": properties})
        };
        sandbox.batch(&(0..50).map(create).collect::<Vec<_>>()).exits(0);
        // The run's output ends only when every process that inherited it has ended.
        sandbox.write("hang.sh", "trap '' TERM; (sleep 200; touch survived) & sleep 200");
        let run =
            sandbox.run("watch --consumer c --exec 'sh hang.sh' --exec-timeout 200ms --attempts 2");
        let errors = run.exits(1).stderr;
        assert_has(&errors, "indexes 1 to 50 failed: the command took longer than 200ms");
        assert_has(&errors, "attempt 2 of 2 at index 1 failed");
        assert_has(&errors, "giving up");
        assert!(!sandbox.path("survived").exists());
        sandbox.ok("watch --consumer c --exec true --exec-timeout 1h");
        assert_eq!(sandbox.one("consumer show c")["lag"], 0);
    });
}

#[test]
fn the_lease_is_renewed_while_a_command_runs() {
    directly_and_served(|sandbox| {
        sandbox.ok("stream create a/x");
        sandbox.write("slow.sh", "touch begun; while [ -e begun ]; do sleep 0.05; done");
        let flags = "--exec 'sh slow.sh' --exec-timeout 1h --lease 200ms";
        let running = sandbox.spawn(&format!("watch streams --consumer c {flags}"));
        wait_until("the command has begun", || sandbox.path("begun").exists());
        wait_until("the lease has outlasted several of its terms", || {
            let lease = &sandbox.one("consumer show c")["lease"];
            lease["expires_at"].as_u64().unwrap() > lease["acquired_at"].as_u64().unwrap() + 800
        });
        fs::remove_file(sandbox.path("begun")).unwrap();
        assert_eq!(running.finish(), Some(0));
        assert_eq!(sandbox.one("consumer show c")["lag"], 0);
    });
}

#[test]
fn unlimited_attempts_outlast_an_outage_and_say_what_they_do() {
    directly_and_served(|sandbox| {
        sandbox.ok("stream create a/x");
        let watch = "watch streams --consumer c -f --attempts unlimited --exec 'test -e up && cat'";
        let has_said = |part| wait_until(part, || sandbox.read("errors").contains(part));

        let interrupted = sandbox.spawn_logged(watch);
        has_said("attempt 2 at index 1 failed: the command ended with exit status: 1");
        assert_eq!(interrupted.signal("INT"), Some(0));

        let running = sandbox.spawn_logged(watch);
        has_said("attempt 5 at index 1 failed");
        has_said("; trying again in 1s 600ms");
        assert_eq!(sandbox.one("consumer show c")["state"], "retrying");
        sandbox.write("up", "");
        assert_eq!(running.next_line()["object"], "/streams/a/x");
        assert_eq!(running.signal("TERM"), Some(0));
    });
}

#[test]
fn bad_limits_are_refused() {
    let sandbox = Sandbox::with_store();
    for flags in ["--exec true --exec-timeout 0", "--exec-timeout 1s", "--attempts 0"] {
        sandbox.fails(&format!("watch --consumer c {flags}"), 2, "invalid_argument");
    }
}

#[test]
fn people_are_told_the_age_the_limit_and_the_feeds_concerned() {
    let sandbox = Sandbox::with_store();
    let _server = ServerProcess::start(&sandbox, "--observation-stale-after 1h");
    let feeds = "--exchange x --market-type m --datatype d";
    sandbox.write("feeds.csv", "symbol\nA\nB\nC\nD\nE\n");
    sandbox.ok(&format!("declare feeds.csv {feeds} --stale-after 5m"));
    let silence = sandbox.one("silence add --symbol E --until 2999-01-01T00:00:00Z --reason work");
    let rows = ["A", "B", "C", "D", "E"].map(|it| format!("{it},2024-03-15T10:00:00Z\n"));
    sandbox.write("events.csv", format!("symbol,time\n{}", rows.concat()));
    sandbox.ok(&format!("observe events.csv {feeds} --at 2024-03-15T10:07:00Z"));
    let watched = || sandbox.ok("watch presence").stdout;
    wait_until("the observer is lost", || watched().contains("observer_lost"));
    sandbox.ok(&format!("observe events.csv {feeds}"));
    sandbox.ok(&format!("silence end {}", silence["result"]["id"]));

    let text = watched();
    for part in [
        "/A/d  absent -> stale (silent 7m, allowed 5m)  by",
        "/E/d  absent -> stale (silent 7m, allowed 5m) [silenced]",
        "unobserved since 2024-03-15T10:07:00.000Z: x/m/A/d, x/m/B/d, x/m/C/d and 1 more  by",
        "back after a gap from 2024-03-15T10:07:00.000Z: x/m/E/d [silenced]",
        "still unhealthy: x/m/E/d",
    ] {
        assert_has(&text, part);
    }
}
