//! Members that are added, removed and wiped.

use std::time::Duration;

use streambook::*;
use streambook_raft::*;

use crate::support::*;

#[test]
fn a_member_is_added_and_the_leader_removed_while_the_store_stays_whole() {
    let mut nodes = TestCluster::of_three();
    create(&nodes.catalog(1), "first");
    let [leader, follower, other] = nodes.roles();
    let cluster = nodes.cluster(follower);

    nodes.start(4);
    assert_eq!(nodes.cluster(4).status().unwrap().members, []);
    with_retries(|| cluster.add(nodes.peer(4))).unwrap();
    nodes.await_voters(&[1, 2, 3, 4]);
    create(&nodes.catalog(4), "second");
    let elsewhere = Peer::new(NodeId::new(5), nodes.peer(4).address()).unwrap();
    assert_eq!(code(with_retries(|| cluster.add(elsewhere.clone()))), ErrorCode::InvalidArgument);
    assert_eq!(code(with_retries(|| cluster.remove(NodeId::new(7)))), ErrorCode::InvalidArgument);

    // A retry of a removal that did commit is refused, so only the result counts.
    drop(with_retries(|| cluster.remove(NodeId::new(leader))));
    let rest = [follower.min(other), follower.max(other), 4];
    nodes.await_voters(&rest);
    nodes.stop(leader);
    create(&nodes.catalog(4), "third");
    nodes.assert_agreement(&rest);

    // Two of three make a majority, but one of two would not.
    nodes.stop(4);
    let refusal = with_retries(|| cluster.remove(NodeId::new(other))).unwrap_err();
    assert!(refusal.to_string().contains("no majority"), "{refusal}");
    assert_eq!(nodes.catalog(other).list_streams("md").unwrap().count(), 3);
}

/// If the wiped member voted, it would elect the stale one, and the write would be gone.
#[test]
fn a_wiped_member_has_no_vote_until_it_has_what_it_once_acknowledged() {
    let mut nodes = TestCluster::new();
    nodes.timeout = Duration::from_secs(2);
    let mut nodes = nodes.formed();
    let [leader, wiped, stale] = nodes.roles();
    nodes.stop(stale);
    let acknowledged = create(&nodes.catalog(leader), "precious").value;
    nodes.wipe(wiped);
    nodes.stop(leader);

    nodes.start(stale);
    nodes.start(wiped);
    for node in [stale, wiped, stale] {
        assert_eq!(
            code(nodes.catalog(node).create_stream(id("usurper")).run()),
            ErrorCode::Unavailable
        );
    }
    assert_eq!(code(nodes.catalog(stale).stream_exists(&id("precious"))), ErrorCode::Unavailable);

    nodes.start(leader);
    nodes.await_voters(&[1, 2, 3]);
    // By now its vote counts.
    nodes.stop(leader);
    create(&nodes.catalog(wiped), "later");
    for node in [wiped, stale] {
        assert_eq!(
            with_retries(|| nodes.catalog(node).load_stream(&id("precious"))).unwrap(),
            acknowledged
        );
    }
}

#[test]
fn two_wiped_members_do_not_found_a_new_cluster_while_the_third_is_away() {
    let mut nodes = TestCluster::of_three();
    create(&nodes.catalog(3), "precious");
    nodes.stop(3);
    // Both are wiped before either starts, or the first would rightly join the cluster of the
    // second.
    nodes.wipe(1);
    nodes.wipe(2);
    nodes.start(1);
    nodes.start(2);
    assert_eq!(code(nodes.member(1).joined(Duration::from_secs(2))), ErrorCode::TimedOut);
    let survivor = Store::open_read_only(nodes.dir(3)).unwrap();
    assert!(survivor.catalog().stream_exists(&id("precious")).unwrap());
}
