//! Members that sign with one key, while their leader changes.

use std::time::Duration;

use crate::{
    clients::Clients,
    members::{Members, run_with_retries},
    support::{Sandbox, assert_has},
    wait::{eventually, wait_until},
};

#[test]
fn a_monitor_sees_one_growing_history_through_any_member_and_any_leader() {
    let keys = Sandbox::empty();
    let made = keys.one("log keygen key --name example.com/catalog");
    let flag = format!("--verifier-key {}", made["verifier_key"].as_str().unwrap());
    let key = keys.path("key");
    let members = Members::formed(&format!(
        "--signing-key {} --sign-interval 20ms --offload bucket",
        key.display()
    ));
    let clients = Clients::new(&members, Duration::from_mins(1));
    clients.create(members.wait_until_healthy()[0], "btc");
    let monitor = |source: &str| {
        eventually(|| {
            let run = members.sandbox.run(&format!("--json log monitor state {flag} {source}"));
            assert_ne!(run.status, Some(1), "{run:?}");
            run.lines()[0]["newest"]["size"].as_u64().ok_or(run)
        })
    };
    let mut size = 0;
    let mut write_and_check = |nodes: &[u64]| {
        for &node in nodes {
            clients.write_once(nodes[0], "btc");
            let newest = monitor(&format!("--url {}", members.url(node).unwrap()));
            assert!(newest > size, "member {node} signed {newest} after {size}");
            size = newest;
        }
    };
    for _ in 0..2 {
        let [leader, second, third] = members.wait_until_healthy();
        write_and_check(&[leader, second, third]);
        members.kill(&[leader]);
        write_and_check(&[second, third]);
        members.start(leader);
    }
    let [leader, ..] = members.wait_until_healthy();
    wait_until("the leader uploads the newest head", || {
        let run = members.sandbox.run(&format!("--json log monitor first {flag} --archive bucket"));
        run.lines()[0]["newest"]["size"].as_u64() >= Some(size)
    });
    monitor("--archive bucket");
    members.sandbox.ok(&format!("verify --signed-head state/signed-head {flag} --dir {leader}"));
    clients.verify_and_stop();
}

#[test]
fn a_member_without_the_key_is_signed_but_keeps_no_head_that_the_others_lack() {
    let members = Members::formed("");
    let [_, follower, _] = members.wait_until_healthy();
    members.sandbox.ok("log keygen key --name example.com/catalog");
    let signed =
        run_with_retries(&members.sandbox, &format!("log sign head --key key --dir {follower}"));
    assert_has(&signed.exits(0).stderr, "the store has not kept it");
    assert_has(&members.sandbox.read("head"), "example.com/catalog");
    assert_eq!(members.get(follower, "/v1/log/signed-head").0, 404);
}
