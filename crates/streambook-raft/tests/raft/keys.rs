//! Leases on keys through a change of leader, and reads that are awaited.

use std::time::Duration;

use streambook::{data::Call, *};
use streambook_raft::NodeId;

use crate::support::*;

const TTL: Duration = Duration::from_secs(10);
const ALMOST: Duration = Duration::from_secs(9);

#[test]
fn a_follower_keeps_a_lease_alive_and_a_new_leader_gives_it_a_full_term() {
    let mut nodes = TestCluster::new();
    let clock = ManualClock::new(SystemClock.now());
    nodes.options = nodes.options.with_clock(clock.clone());
    let mut nodes = nodes.formed();
    let [leader, follower, other] = nodes.roles();
    let catalog = nodes.catalog(follower);
    let survives = |nodes: &TestCluster, members: &[u64], time| {
        clock.advance(time);
        for &node in members {
            with_retries(|| nodes.cluster(node).store().run_until_idle()).unwrap();
        }
        with_retries(|| catalog.kv_get("broker")).unwrap().is_some()
    };

    let acquired = write_with_retries(|| catalog.kv_acquire("broker", "", TTL)).unwrap();
    for _ in 0..3 {
        assert!(survives(&nodes, &[1, 2, 3], ALMOST));
        with_retries(|| catalog.kv_keep_alive(acquired.value.fence).run()).unwrap();
    }
    assert!(survives(&nodes, &[1, 2, 3], ALMOST));
    assert_eq!(catalog.store().head().unwrap().index, acquired.index);

    nodes.stop(leader);
    let rest = [follower, other];
    let leads = |&node: &u64| nodes.cluster(node).leader() == Some(NodeId::new(node));
    eventually(|| rest.iter().copied().find(leads).ok_or("no leader"));
    assert!(survives(&nodes, &rest, Duration::ZERO) && survives(&nodes, &rest, ALMOST));
    eventually(|| if survives(&nodes, &rest, Duration::from_secs(1)) { Err(()) } else { Ok(()) });
}

#[test]
fn an_awaited_read_sees_what_was_acknowledged_and_then_needs_no_majority() {
    let mut nodes = TestCluster::new();
    nodes.timeout = Duration::from_secs(3);
    let mut nodes = nodes.formed();
    let [leader, follower, other] = nodes.roles();
    let catalog = nodes.catalog(follower);
    let get = || {
        let catalog = catalog.clone();
        Call::new(async move { catalog.read(|catalog| catalog.kv_get("a")).await }).wait()
    };
    let writer = nodes.catalog(leader);
    for number in 0..20 {
        let version = write_with_retries(|| writer.kv_put("a", [number])).unwrap().value;
        assert_eq!(with_retries(get).unwrap(), Some(KvRecord::new("a", [number], version)));
    }

    // A read that asked the cluster again would fail once the other two have stopped.
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let listed = eventually(|| {
        runtime.block_on(catalog.read(|catalog| {
            nodes.stop(leader);
            nodes.stop(other);
            Ok(catalog.kv_list("").and_then(Listing::into_vec))
        }))
    });
    assert_eq!(listed.unwrap().len(), 1);
    assert_eq!([code(get()), code(catalog.kv_get("a"))], [ErrorCode::Unavailable; 2]);
}
