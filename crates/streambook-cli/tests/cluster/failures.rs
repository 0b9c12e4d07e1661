//! What one member says while its disk, its clock or its network fails.

use std::time::Duration;

use crate::{
    clients::Clients,
    history::Outcome,
    machine::YEAR_SECONDS,
    members::Members,
    proxy::Link,
    support::assert_has,
    wait::{eventually, wait_until},
};

#[test]
fn a_leader_whose_raft_log_fills_the_disk_no_longer_says_that_it_leads() {
    let members = Members::simulated(3, "");
    let [leader, follower, _] = members.wait_until_healthy();
    let clients = Clients::new(&members, Duration::from_mins(1));
    clients.create(follower, "btc");
    members.machine(leader).set_armed(true);
    clients.write_once(follower, "btc");

    wait_until("it stops", || members.log(leader).contains("has stopped taking part"));
    assert_has(&members.get(leader, "/metrics").1, "streambook_cluster_is_leader 0");
    assert_ne!(members.json(leader, "/v1/cluster")["leader"], leader);
    assert_eq!(members.get(leader, "/readyz").0, 503);
    let status = members.sandbox.run(&format!("--json --dir {leader} status")).lines();
    assert_has(status[0]["writes_stopped"].as_str().unwrap(), "No space left");
}

#[test]
fn a_leader_whose_clock_jumps_hands_over_before_it_writes() {
    let members = Members::simulated(3, "");
    let [leader, follower, _] = members.wait_until_healthy();
    let clients = Clients::new(&members, Duration::from_mins(1));
    clients.create(follower, "btc");
    members.machine(leader).set_clock(YEAR_SECONDS);
    clients.write_once(leader, "btc");

    wait_until("another member leads", || members.wait_until_healthy()[0] != leader);
    wait_until("it says why", || members.log(leader).contains("clock is far from the majority's"));
    // This checks each entry's commit time too.
    assert!(!clients.verify_and_stop().is_empty());
}

#[test]
fn a_member_that_is_sent_no_entries_does_not_acknowledge_a_write_that_it_forwarded() {
    let members = Members::formed("--local-reads --cluster-timeout 2s");
    let [leader, lagging, _] = members.wait_until_healthy();
    let clients = Clients::new(&members, Duration::from_mins(1));
    clients.create(lagging, "btc");

    eventually(|| {
        members.set_inbound_links(lagging, Link::Stalled);
        let outcome = clients.write(lagging, "btc", 1);
        assert!(!matches!(outcome, Some(Outcome::Written(_))), "{outcome:?}");
        let is_committed = clients.read(leader, "btc").is_some_and(|it| it.0 == 2);
        if !is_committed {
            // The leader may have changed, and the member must learn of that.
            members.set_inbound_links(lagging, Link::Open);
            members.wait_until_healthy();
        }
        if is_committed { Ok(()) } else { Err(outcome) }
    });
}

#[test]
fn a_member_that_cannot_catch_up_is_unavailable_for_a_write() {
    let members = Members::formed("--cluster-timeout 2s");
    let [leader, lagging, _] = members.wait_until_healthy();
    let clients = Clients::new(&members, Duration::from_mins(1));
    clients.create(lagging, "btc");
    // It can still ask the leader for the head, but gets no entry.
    members.set_inbound_links(lagging, Link::Stalled);
    clients.create(leader, "eth");
    assert_eq!(clients.write(lagging, "btc", 1), Some(Outcome::Unavailable));
}
