//! Members that have lost what they acknowledged, or whose cluster has.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use crate::{
    clients::Clients,
    files::record_starts,
    history,
    members::{Members, run_with_retries},
    support::assert_has,
    wait::{eventually, wait_until},
};

const STREAM: &str = "/v1/tenants/default/namespaces/md/streams/btc";
const ADVICE: &str = "move its directory aside";

/// Replaces `to` with a copy of the directory `from`.
fn copy(from: &Path, to: &Path) {
    if to.exists() {
        fs::remove_dir_all(to).unwrap();
    }
    assert!(Command::new("cp").arg("-pR").args([from, to]).status().unwrap().success());
}

fn newest_wal(database: &Path) -> PathBuf {
    let files = fs::read_dir(database).unwrap().map(|it| it.unwrap().path());
    files.filter(|it| it.extension().is_some_and(|it| it == "log")).max().unwrap()
}

/// Checks that a member refuses to start, and returns its message.
#[track_caller]
fn assert_refuses_to_start(members: &Members, node: u64) -> String {
    let error = members.try_start(node).expect_err("the member started");
    assert_eq!(error["code"], "damaged", "{error}");
    let message = error["message"].as_str().unwrap();
    assert_has(message, ADVICE);
    message.to_owned()
}

/// Checks that a running member stops for this reason and for good, and can then be replaced.
fn assert_halts(members: &Members, node: u64, reason: &str) {
    wait_until("the member halts", || members.log(node).contains(reason));
    let read = members.json(node, STREAM);
    assert_eq!(read["code"], "unavailable", "{read}");
    assert_has(&read.to_string(), reason);
    assert_has(&read.to_string(), ADVICE);
    let (status, why) = members.get(node, "/readyz");
    assert_eq!(status, 503);
    assert_has(&why, "must be replaced");
    let status = members.sandbox.run(&format!("--json --dir {node} status")).lines();
    assert_has(status[0]["writes_stopped"].as_str().unwrap(), reason);
    assert_has(&members.get(node, "/metrics").1, "streambook_cluster_has_leader 0");

    members.stop(node);
    assert_has(&assert_refuses_to_start(members, node), reason);
    fs::remove_dir_all(members.dir(node)).unwrap();
    members.start(node);
    members.wait_until_healthy();
}

#[test]
fn a_member_that_is_put_back_from_a_copy_stops_serving() {
    let members = Members::formed("--local-reads");
    let [_, victim, _] = members.wait_until_healthy();
    let clients = Clients::new(&members, Duration::from_mins(1));
    let old = members.sandbox.path("old");
    clients.create(victim, "btc");
    members.stop(victim);
    copy(&members.dir(victim), &old);
    members.start(victim);
    for _ in 0..10 {
        clients.write_once(victim, "btc");
    }

    // The others must remember across a restart of their own.
    for &node in &members.nodes {
        members.stop(node);
    }
    copy(&old, &members.dir(victim));
    for &node in &members.nodes {
        members.start(node);
    }
    assert_halts(&members, victim, "has forgotten");
    assert_eq!(clients.verify_and_stop().len(), 10);
}

/// Two members lose three acknowledged writes between them, and then take `later_writes` others.
fn old_leader_rejoins(later_writes: usize) {
    let members = Members::formed("");
    let [leader, rolled_back, absent] = members.wait_until_healthy();
    let clients = Clients::new(&members, Duration::from_mins(1));
    let old = members.sandbox.path("old");
    let term = |node| members.json(node, "/v1/cluster")["term"].as_u64().unwrap();
    clients.create(rolled_back, "btc");
    members.kill(&[absent, rolled_back]);
    copy(&members.dir(rolled_back), &old);
    members.start(rolled_back);
    for _ in 0..3 {
        clients.write_once(leader, "btc");
    }
    let lost = eventually(|| clients.read(leader, "btc").ok_or("no answer"));
    let old_term = term(leader);
    members.stop(leader);
    members.kill(&[rolled_back]);

    copy(&old, &members.dir(rolled_back));
    // A loaded machine may have raised the old leader's term, and theirs must be the later one.
    loop {
        for node in [rolled_back, absent] {
            members.start(node);
        }
        assert_eq!(eventually(|| clients.read(absent, "btc").ok_or("no answer")), (1, 0));
        if term(absent) > old_term {
            break;
        }
        members.kill(&[rolled_back, absent]);
    }
    for _ in 0..later_writes {
        clients.write_once(absent, "btc");
    }

    members.start(leader);
    wait_until("reads fail for good", || {
        let read = members.json(leader, STREAM);
        assert!(read["metadata_version"].is_null(), "it read {read}, having lost {lost:?}");
        read.to_string().contains("has diverged")
    });
    assert_halts(&members, leader, "has diverged");
    assert_eq!(clients.verify_and_stop().len(), later_writes);
}

#[test]
fn an_old_leader_with_writes_that_its_idle_cluster_lost_stops_serving() {
    old_leader_rejoins(0);
}

#[test]
fn an_old_leader_with_writes_that_its_cluster_has_overwritten_stops_serving() {
    old_leader_rejoins(10);
}

/// If it voted, it would elect the member that was away, and the writes would be gone.
#[test]
fn a_member_with_a_flipped_length_in_rafts_log_does_not_vote() {
    let members = Members::formed("--cluster-timeout 2s");
    let [leader, victim, absent] = members.wait_until_healthy();
    let clients = Clients::new(&members, Duration::from_mins(1));
    clients.create(absent, "btc");
    members.kill(&[absent]);
    for _ in 0..10 {
        clients.write_once(leader, "btc");
    }
    members.kill(&[leader, victim]);

    let wal = newest_wal(&members.dir(victim).join("raft"));
    let mut bytes = fs::read(&wal).unwrap();
    // Byte 5 of a record is the high byte of its length.
    let third = record_starts(&bytes)[2];
    bytes[third + 5] ^= 0x40;
    fs::write(&wal, &bytes).unwrap();
    members.start(absent);
    assert_has(&assert_refuses_to_start(&members, victim), "raft");
    assert_eq!(fs::read(&wal).unwrap(), bytes);
    assert_eq!(clients.read(absent, "btc"), None);

    fs::remove_dir_all(members.dir(victim)).unwrap();
    for node in [victim, leader] {
        members.start(node);
    }
    let logged = clients.verify_and_stop();
    history::check(&clients.calls.lock(), &logged).unwrap();
}

/// A member's `log/` is not synced with each write, so a power cut may leave its end torn anywhere.
#[test]
fn a_torn_log_is_made_good_from_raft_unless_the_witness_had_seen_it() {
    let members = Members::formed("");
    let [_, victim, _] = members.wait_until_healthy();
    let clients = Clients::new(&members, Duration::from_mins(1));
    let path = |name: &str| members.dir(victim).join(name);
    let wal = || newest_wal(&path("log"));
    clients.create(victim, "btc");
    let witness = fs::read(path("witness")).unwrap();
    let synced = fs::read(wal()).unwrap().len();
    for _ in 0..10 {
        clients.write_once(victim, "btc");
    }
    drop(members.take(victim));

    // This makes a hole, with sound records after it.
    let mut bytes = fs::read(wal()).unwrap();
    bytes[synced + 20..synced + 40].fill(0xa5);
    fs::write(wal(), bytes).unwrap();
    let head =
        run_with_retries(&members.sandbox, &format!("--dir {} log head", victim % 3 + 1)).lines();
    fs::write(path("witness"), head[0]["anchor"].as_str().unwrap()).unwrap();
    assert_refuses_to_start(&members, victim);

    fs::write(path("witness"), witness).unwrap();
    members.start(victim);
    let logged = clients.verify_and_stop();
    assert_eq!(clients.logged_by(victim), logged);
    history::check(&clients.calls.lock(), &logged).unwrap();
}
