//! Running a cluster: clients that fail over, checks for a missing member, and planned stops.

use std::{
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    thread,
};

use serde_json::json;
use streambook::LogIndex;
use streambook_client::Client;
use streambook_operations::{ListNamespaces, Watch, WatchItem};

use crate::{
    members::{CALM, Members, Process, run_with_retries},
    proxy::Link,
    support::{Run, Sandbox, assert_has, column},
    wait::{eventually, wait_until},
};

fn urls(members: &Members, nodes: &[u64]) -> String {
    nodes.iter().map(|&it| members.url(it).unwrap()).collect::<Vec<_>>().join(",")
}

/// Serves a new store that belongs to no cluster.
fn single_store(sandbox: &Sandbox, dir: &str) -> Process {
    let serve = format!("--json --dir {dir} serve --listen 127.0.0.1:0 --log-level error");
    Process::spawn(sandbox.command(&serve)).unwrap()
}

/// Returns the URL of a proxy that lets a `POST` reach `url`, sends `answer` instead of the real
/// one, and hangs up.
fn answering_posts(url: &str, answer: &'static str) -> String {
    let target = url.trim_start_matches("http://").to_owned();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let relay = move |mut client: TcpStream, mut server: TcpStream| {
        let mut buffer = vec![0; 64 * 1024];
        // These requests and answers are small, so each is written, and read, in one piece.
        while let Ok(length @ 1..) = client.read(&mut buffer) {
            let is_post = buffer.starts_with(b"POST");
            server.write_all(&buffer[..length]).unwrap();
            let length = server.read(&mut buffer).unwrap();
            let answer = if is_post { answer.as_bytes() } else { &buffer[..length] };
            if client.write_all(answer).is_err() || is_post {
                break;
            }
        }
    };
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let server = TcpStream::connect(&target).unwrap();
            thread::spawn(move || relay(client, server));
        }
    });
    url
}

#[test]
fn commands_pass_over_a_member_that_is_paused_cut_off_or_dead() {
    let members = Members::formed(CALM);
    let [leader, away, other] = members.wait_until_healthy();
    let sandbox = &members.sandbox;
    let list = urls(&members, &[away, other, leader]);
    let url = format!("--url {list}");
    let asked = || sandbox.one(&format!("{url} cluster status"))["node_id"].clone();
    eventually(|| Some(asked()).filter(|it| *it == away).ok_or("the first is not ready"));

    members.signal(away, "STOP");
    sandbox.ok(&format!("{url} namespace create paused"));
    members.signal(away, "CONT");
    members.set_links(away, Link::Stalled);
    wait_until("it is not ready", || members.get(away, "/readyz").0 == 503);
    sandbox.ok(&format!("{url} namespace create cut-off"));
    members.kill(&[away]);
    sandbox.write("one.jsonl", json!({"op": "create_namespace", "name": "dead"}).to_string());
    sandbox.ok(&format!("{url} batch one.jsonl"));
    let typed = format!("--url ' {} , {list},'", list.replace(',', ", "));
    let names = column(&sandbox.json(&format!("{typed} namespace list")), "/name");
    assert_eq!(names, json!(["cut-off", "dead", "paused"]));

    // A member without a majority is not ready, but can still say what is wrong.
    members.kill(&[other]);
    assert_has(&sandbox.run(&format!("{url} cluster status --check")).exits(1).stderr, "no quorum");

    members.signal(leader, "STOP");
    let mut command = sandbox.command(&format!("{url} status"));
    let run = Run::from(command.env("STREAMBOOK_TOKEN", "hunter2").output().unwrap()).exits(3);
    for part in list.split(',').chain(["refused", "did not answer within 3 s"]) {
        assert_has(&run.stderr, part);
    }
    assert!(!run.stderr.contains("hunter2"));
}

#[test]
fn a_write_without_an_answer_is_repeated_only_with_an_idempotency_key() {
    let sandbox = Sandbox::empty();
    let server = single_store(&sandbox, "store");
    let lossy = answering_posts(&server.url, "");
    let url = format!("--url {lossy},{}", server.url);

    // Without effects no dry run goes first, so the write itself meets the proxy.
    assert_has(
        &sandbox.fails(&format!("{url} stream create a/x --no-effects"), 3, "outcome_unknown"),
        &lossy,
    );
    let head = sandbox.head();
    sandbox.ok(&format!("{url} stream create a/y --no-effects --idempotency-key once"));
    sandbox.ok(&format!("{url} stream create a/z --dry-run"));
    sandbox.ok(&format!("{url} verify"));
    assert_eq!(sandbox.head(), head + 1);
    assert_eq!(sandbox.json("stream list a").len(), 2);

    let alone =
        sandbox.fails(&format!("--url {lossy} stream create a/w --no-effects"), 3, "unreachable");
    assert_has(&alone, "may or may not");
}

#[test]
fn a_member_that_lags_does_not_show_that_an_unanswered_write_failed() {
    const LAGGING: &str = "HTTP/1.1 409 Conflict\r\nContent-Type: application/problem+json\r\n\r\n\
        {\"type\":\"about:blank\",\"title\":\"Conflict\",\"status\":409,\"code\":\"lagging\",\"detail\":\"behind\"}";
    let sandbox = Sandbox::empty();
    let server = single_store(&sandbox, "store");
    let [lossy, lagging] = ["", LAGGING].map(|answer| answering_posts(&server.url, answer));
    let create = "stream create a/x --no-effects --idempotency-key once";
    let message = sandbox.fails(&format!("--url {lossy},{lagging} {create}"), 3, "outcome_unknown");
    assert_has(&message, "behind");
}

#[test]
fn addresses_of_different_stores_and_malformed_ones_are_refused() {
    let sandbox = Sandbox::empty();
    let [one, two] = ["one", "two"].map(|dir| single_store(&sandbox, dir));
    let both = format!("{},{}", one.url, two.url);
    eventually(|| {
        let run = sandbox.run(&format!("--url {both} log head"));
        if run.status == Some(2) && run.stderr.contains("different stores") {
            Ok(())
        } else {
            Err(run)
        }
    });
    for bad in ["localhost:1", "http://me:hunter2@localhost"] {
        let message =
            sandbox.fails(&format!("--url {},{bad} status", one.url), 2, "invalid_argument");
        assert!(message.contains("address 2") && !message.contains("hunter2"), "{message}");
    }
    sandbox.fails("--url , status", 2, "invalid_argument");

    // The other store shows only once the watch needs it.
    sandbox.ok("--dir one namespace create first");
    two.signal("STOP");
    let watch = sandbox.spawn_logged(&format!("--url {both} --json watch -f"));
    assert_eq!(watch.next_line()["index"], 1);
    two.signal("CONT");
    drop(one);
    assert_has(watch.next_line()["error"]["message"].as_str().unwrap(), "different stores");
}

#[test]
fn followers_and_listings_go_on_at_the_next_member() {
    let members = Members::formed(CALM);
    let [leader, first, second] = members.wait_until_healthy();
    let sandbox = &members.sandbox;
    let create = |name: &str| sandbox.ok(&format!("--dir {leader} stream create a/{name}"));
    let lines = (0..1001).map(|n| json!({"op": "create_namespace", "name": format!("n{n:04}")}));
    sandbox.write("many.jsonl", lines.map(|it| format!("{it}\n")).collect::<String>());
    sandbox.ok(&format!("--dir {leader} batch many.jsonl"));
    create("0");
    wait_until("it is ready", || members.get(first, "/readyz").0 == 200);

    let list = urls(&members, &[first, second, leader]);
    let commands = ["", "--consumer c"]
        .map(|it| sandbox.spawn(&format!("--url {list} --json watch streams -f {it}")));
    let client = Client::url(&list, None).unwrap();
    let after_index = Some(LogIndex::new(1001));
    let mut library = client.iterate(Watch { after_index, ..Watch::default() }).unwrap();
    let mut expect = |name: &str| {
        let object = format!("/streams/a/{name}");
        for command in &commands {
            assert_eq!(command.next_line()["object"], object);
        }
        let envelope = library.find(|it| !matches!(it, Ok(WatchItem::Progress(_))));
        assert_eq!(json!(envelope.unwrap().unwrap())["object"], object);
        // A batch that has no checkpoint yet would be delivered again.
        let consumer = format!("--dir {leader} consumer show c");
        wait_until("the consumer has checkpointed", || sandbox.one(&consumer)["lag"] == 0);
    };
    expect("0");
    let mut listing = client.list(ListNamespaces::default());
    assert_eq!(listing.by_ref().take(1000).map(Result::unwrap).count(), 1000);

    members.signal(first, "STOP");
    create("1");
    expect("1");
    assert_eq!(listing.map(|it| json!(it.unwrap())["name"].clone()).collect::<Vec<_>>(), ["n1000"]);
    members.signal(first, "CONT");

    members.set_links(second, Link::Stalled);
    create("2");
    expect("2");
}

#[test]
fn the_check_and_the_metric_name_a_missing_member() {
    let members = Members::formed("");
    let [leader, follower, away] = members.wait_until_healthy();
    let sandbox = &members.sandbox;
    let check = format!("--dir {follower} cluster status --check");
    let wait_for_metric = |member: u64, value: u8| {
        let series = format!("streambook_cluster_member_up{{member=\"{member}\"}} {value}");
        for node in [leader, follower] {
            wait_until(&series, || members.get(node, "/metrics").1.contains(&series));
        }
    };
    wait_until("the check passes", || sandbox.run(&check).status == Some(0));
    wait_for_metric(away, 1);

    members.signal(away, "STOP");
    let failed = sandbox.run(&check).exits(1);
    assert_has(&failed.stderr, &format!("check failed: member {away} at"));
    assert_has(&failed.stdout, "PROBLEM");
    sandbox.ok(&format!("--dir {follower} cluster status"));
    wait_for_metric(away, 0);
    wait_for_metric(follower, 1);

    members.signal(away, "CONT");
    wait_for_metric(away, 1);
    wait_until("the check passes again", || sandbox.run(&check).status == Some(0));
}

#[test]
fn a_rolling_restart_fails_no_write() {
    let members = Members::formed(CALM);
    let [leader, follower, other] = members.wait_until_healthy();
    let sandbox = &members.sandbox;
    let hand_over = format!("--dir {other} cluster hand-over");
    assert_has(
        &sandbox.fails(&format!("{hand_over} --to 7"), 1, "invalid_argument"),
        "no member 7",
    );
    assert_eq!(sandbox.one(&format!("{hand_over} --to {follower}"))["leader"], follower);
    assert_ne!(sandbox.one(&hand_over)["leader"], follower);

    let mut written = 0;
    for node in [leader, follower, other] {
        sandbox.ok(&format!("{hand_over} --to {node}"));
        let url = format!("--url {}", urls(&members, &[node, node % 3 + 1]));
        let is_stopped = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| {
                members.stop(node);
                is_stopped.store(true, SeqCst);
            });
            let mut is_last = false;
            while !is_last {
                is_last = is_stopped.load(SeqCst);
                sandbox.ok(&format!("{url} stream create a/{written}"));
                written += 1;
            }
        });
        let log = members.log(node);
        assert_has(log.rsplit_once("stopping").unwrap().1, "handing over the lead");
        members.start(node);
        members.wait_until_healthy();
    }
    assert_eq!(run_with_retries(sandbox, "--dir 1 stream list a").lines().len(), written);
}
