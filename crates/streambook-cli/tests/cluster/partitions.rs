//! A cluster whose partition logs are in a bucket.

use std::{
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    thread,
};

use serde_json::{Value, json};
use ureq::http::Method;

use crate::{
    bucket::new_bucket,
    clients::{Clients, code},
    members::{CALM, Members, run_with_retries},
    proxy::{Link, Proxy},
    support::{assert_has, column},
    wait::{TIMEOUT, eventually, wait_until},
};

fn flags(bucket: &str) -> String {
    format!("{CALM} --data {bucket} --data-flush-interval 5ms")
}

fn with_a_stream(members: Members) -> Members {
    members.sandbox.ok("--dir 1 stream create md/btc");
    members
}

fn payloads(members: &Members, node: u64) -> Value {
    let read = run_with_retries(&members.sandbox, &format!("--dir {node} stream read md/btc"));
    column(&read.exits(0).lines(), "/payload")
}

fn status(members: &Members, node: u64) -> Value {
    members.json(node, "/v1/tenants/default/status")
}

#[test]
fn every_member_appends_reads_and_follows_and_offsets_stay_out_of_the_source_log() {
    let members = with_a_stream(Members::formed(&flags(&new_bucket())));
    let nodes = members.wait_until_healthy();
    let sandbox = &members.sandbox;
    let head = status(&members, nodes[0])["head"].clone();
    let follow =
        |node| sandbox.spawn(&format!("--json --dir {node} stream tail md/btc -f --offset 0"));
    let tails = nodes.map(follow);
    for (offset, node) in nodes.iter().enumerate() {
        let appended = sandbox.one(&format!("--dir {node} stream append md/btc via-{node}"));
        assert_eq!(appended["offset"], offset);
        for tail in &tails {
            assert_eq!(tail.next_line()["payload"], format!("via-{node}"));
        }
    }
    for node in nodes {
        assert_eq!(payloads(&members, node), json!(nodes.map(|it| format!("via-{it}"))));
    }

    let append = |node: u64, flags| format!("--dir {node} stream append md/btc x {flags}");
    assert_eq!(sandbox.one(&append(nodes[1], "--expected-offset 3 --epoch 7"))["offset"], 3);
    let miss = sandbox.fails(&append(nodes[2], "--expected-offset 3"), 1, "version_conflict");
    assert_has(&miss, "ends at offset 4");
    assert_has(&sandbox.fails(&append(nodes[0], "--epoch 6"), 1, "log_fenced"), "has had epoch 7");
    assert_eq!(status(&members, nodes[0])["head"], head);

    // The epoch and the sleeping tails outlive the leader.
    members.kill(&nodes[..1]);
    let late = eventually(|| {
        let run = sandbox.run(&format!("--json {}", append(nodes[1], "--epoch 6")));
        if run.status == Some(3) { Err(run) } else { Ok(run) }
    });
    assert_eq!(late.lines()[0]["error"]["code"], "log_fenced");
    sandbox.ok(&format!("--dir {} stream append md/btc last", nodes[2]));
    for tail in &tails[1..] {
        assert_eq!([tail.next_line(), tail.next_line()].map(|it| it["offset"].clone()), [3, 4]);
    }
}

#[test]
fn a_batch_through_a_follower_keeps_its_order() {
    let members = with_a_stream(Members::formed(&flags(&new_bucket())));
    let [_, follower, other] = members.wait_until_healthy();
    let id = json!({"namespace": "md", "name": "btc"});
    let line = |n: u64| {
        json!({"op": "append", "id": id, "payload": n.to_string(), "expected_offset": n,
            "epoch": n / 100})
    };
    let lines: String = (0..2000).map(|n| format!("{}\n", line(n))).collect();
    members.sandbox.write("lines", lines);
    members.sandbox.ok(&format!("--dir {follower} batch lines"));
    assert_eq!(payloads(&members, other), Value::from_iter((0..2000).map(|n| n.to_string())));
}

#[test]
fn the_sweep_observes_a_stream_that_a_follower_appended_to() {
    let members = with_a_stream(Members::formed(&flags(&new_bucket())));
    let [_, follower, other] = members.wait_until_healthy();
    let sandbox = &members.sandbox;
    sandbox.ok(&format!("--dir {follower} stream append md/btc tick --records 3"));
    let feed = "--exchange x --market-type spot --symbol BTC --datatype trades";
    sandbox.ok(&format!("--dir {follower} declare {feed} --stream md/btc"));
    let rows = || sandbox.json(&format!("--dir {other} presence"))[0]["row_count"].clone();
    wait_until("the leader has swept", || rows() == 3);
}

#[test]
fn a_hand_over_fails_no_append() {
    let members = with_a_stream(Members::formed(&flags(&new_bucket())));
    let clients = Clients::new(&members, TIMEOUT);
    let is_over = AtomicBool::new(false);
    let append_until_over = |node| {
        let mut offsets = Vec::new();
        while !is_over.load(SeqCst) {
            let answer =
                clients.request(node, Method::POST, "btc/entries", &json!({"payload": "x"}));
            offsets.push(answer["offset"].as_u64().ok_or(answer));
        }
        offsets
    };
    let outcomes = thread::scope(|scope| {
        let appenders = [1, 2, 3].map(|node| scope.spawn(move || append_until_over(node)));
        let hand_overs = [(); 4].map(|()| members.sandbox.run("--dir 1 cluster hand-over"));
        is_over.store(true, SeqCst);
        assert_eq!(hand_overs.map(|it| it.status), [Some(0); 4]);
        appenders.map(|it| it.join().unwrap()).concat()
    });
    let mut offsets = outcomes.into_iter().collect::<Result<Vec<_>, _>>().unwrap();
    offsets.sort_unstable();
    assert!(!offsets.is_empty() && offsets.iter().copied().eq(0..offsets.len() as u64));
}

#[test]
fn a_member_with_another_url_does_not_start_and_one_without_any_reports_an_outage() {
    let mut members = Members::formed(&flags(&new_bucket()));
    let [_, follower, _] = members.wait_until_healthy();
    members.stop(follower);
    members.flags = flags(&format!("{}-mistyped", new_bucket()));
    let refusal = members.try_start(follower).unwrap_err();
    assert_has(refusal["message"].as_str().unwrap(), "holds no partition logs");
    members.flags = flags("s3:/one-slash");
    assert_has(members.try_start(follower).unwrap_err()["message"].as_str().unwrap(), "URL");

    members.flags = CALM.to_owned();
    members.start(follower);
    let outage = eventually(|| {
        status(&members, follower)["data_outage"].as_str().map(str::to_owned).ok_or("none")
    });
    assert_has(&outage, "started without its cluster's log storage");
}

#[test]
#[ignore = "needs the S3 server of scripts/with-s3.sh"]
fn the_catalog_goes_on_while_the_bucket_is_away_and_appends_say_what_became_of_them() {
    let proxy = Proxy::new();
    proxy.forward_to(std::env::var("AWS_ENDPOINT").unwrap().strip_prefix("http://"));
    let mut members = Members::stopped(3, &flags(&new_bucket()));
    members.variables.push(("AWS_ENDPOINT", format!("http://{}", proxy.address)));
    let members = with_a_stream(members.form());
    let [leader, follower, other] = members.wait_until_healthy();
    let clients = Clients::new(&members, TIMEOUT);
    let append = |node, payload: &str, offset: usize| {
        let body = json!({"payload": payload, "expected_offset": offset});
        clients.request(node, Method::POST, "btc/entries", &body)
    };
    assert_eq!(code(&append(follower, "before", 0)), "");
    let tail = members.sandbox.spawn(&format!("--json --dir {other} stream tail md/btc -f -n 1"));
    assert_eq!(tail.next_line()["payload"], "before");

    let mut expected = vec!["before"];
    for link in [Link::RepliesStalled, Link::Closed] {
        let offset = expected.len();
        proxy.set(link);
        assert_eq!(code(&append(follower, "in doubt", offset)), "outcome_unknown");
        for node in [leader, follower] {
            assert_eq!(code(&append(node, "refused", offset + 1)), "unavailable");
            assert_eq!(members.get(node, "/readyz").0, 200);
            members.sandbox.ok(&format!("--dir {node} stream create md/{link:?}-{node}"));
        }
        assert!(status(&members, leader)["data_outage"].is_string());
        assert_has(&members.get(leader, "/metrics").1, "streambook_data_outage 1");

        proxy.set(Link::Open);
        wait_until("it is back", || status(&members, leader)["data_outage"].is_null());
        assert_eq!(tail.next_line()["payload"], "in doubt");
        assert_eq!(code(&append(other, "in doubt", offset)), "version_conflict");
        expected.push("in doubt");
    }

    // A member starts, and a new leader serves the catalog, without the bucket.
    proxy.set(Link::Closed);
    members.kill(&[leader]);
    members.start(leader);
    members.wait_until_healthy();
    members.sandbox.ok(&format!("--dir {leader} stream create md/later"));
    assert_eq!(code(&append(follower, "refused", expected.len())), "unavailable");
    proxy.set(Link::Open);
    wait_until("it is back", || code(&append(follower, "after", expected.len())).is_empty());
    expected.push("after");
    assert_eq!(payloads(&members, other), json!(expected));
}
