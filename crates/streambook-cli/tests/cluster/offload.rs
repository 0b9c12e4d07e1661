//! A cluster that offloads its history, trims it, and loses disks.

use std::{fs, time::Duration};

use serde_json::Value;

use crate::{
    bucket::new_bucket,
    clients::Clients,
    members::Members,
    support::column,
    wait::{eventually, wait_until},
};

const WRITES: usize = 15;

fn status(members: &Members, node: u64) -> Value {
    members.json(node, "/v1/tenants/default/status?digests=true")
}

/// Writes through `node`, and waits until each of `nodes` has trimmed all that there is.
fn write_and_trim(members: &Members, clients: &Clients<'_>, node: u64, nodes: &[u64]) {
    for _ in 0..WRITES {
        clients.write_once(node, "btc");
    }
    let head = status(members, node)["head"]["index"].as_u64();
    for &node in nodes {
        eventually(|| {
            let offload = status(members, node)["offload"].clone();
            if offload["trimmed"].as_u64() >= head && offload["error"].is_null() {
                Ok(())
            } else {
                Err(offload)
            }
        });
    }
}

#[test]
fn a_cluster_outlives_one_disk_and_then_all_of_them() {
    let bucket = new_bucket();
    let members =
        Members::formed(&format!("--offload {bucket} --keep-local 0 --snapshot-entries 10"));
    let clients = Clients::new(&members, Duration::from_mins(1));
    let [leader, second, third] = members.wait_until_healthy();
    clients.create(leader, "btc");
    write_and_trim(&members, &clients, leader, &members.nodes);

    // Another member takes over the uploads, and trims what the old leader has yet to get.
    members.kill(&[leader]);
    write_and_trim(&members, &clients, second, &[second, third]);
    members.start(leader);
    members.wait_until_healthy();

    members.kill(&[third]);
    fs::remove_dir_all(members.dir(third)).unwrap();
    members.start(third);
    members.wait_until_healthy();
    assert!(!members.log(third).contains("whole log"), "it did not start from the bucket");
    write_and_trim(&members, &clients, third, &members.nodes);
    let before = status(&members, third);
    assert_eq!(clients.verify_and_stop().len(), 3 * WRITES);

    for &node in &members.nodes {
        fs::remove_dir_all(members.dir(node)).unwrap();
    }
    members.sandbox.ok(&format!("restore {bucket} --dir 1"));
    for &node in &members.nodes {
        members.start(node);
    }
    members.wait_until_healthy();
    let digests = |status: &Value| column(status["projections"].as_array().unwrap(), "/digest");
    for &node in &members.nodes {
        let then =
            format!("/v1/tenants/default/status?digests=true&at_index={}", before["head"]["index"]);
        wait_until("the member has the old head", || members.get(node, &then).0 == 200);
        assert_eq!(digests(&members.json(node, &then)), digests(&before), "member {node}");
    }
    write_and_trim(&members, &clients, 2, &members.nodes);
    assert_eq!(clients.verify_and_stop().len(), 4 * WRITES);
}

#[test]
fn a_wiped_member_that_finds_no_bucket_gets_the_trimmed_entries_from_the_leader() {
    let members = Members::formed("--offload bucket --keep-local 0");
    let clients = Clients::new(&members, Duration::from_mins(1));
    let [leader, wiped, _] = members.wait_until_healthy();
    clients.create(leader, "btc");
    write_and_trim(&members, &clients, leader, &members.nodes);

    members.kill(&[wiped]);
    fs::remove_dir_all(members.dir(wiped)).unwrap();
    let [bucket, away] = ["bucket", "away"].map(|it| members.sandbox.path(it));
    fs::rename(&bucket, &away).unwrap();
    members.start(wiped);
    wait_until("it gives up on the bucket", || members.log(wiped).contains("whole log"));
    fs::rename(away, bucket).unwrap();
    assert_eq!(clients.verify_and_stop().len(), WRITES);
}
