//! Members that come, go, and come back with nothing.

use std::time::Duration;

use streambook::*;
use streambook_raft::*;

use crate::support::*;

#[test]
fn a_member_is_added_and_the_leader_removed_while_the_store_stays_whole() {
    let mut rig = Rig::of_three();
    create(&rig.catalog(1), "first");
    let [leader, follower, other] = rig.roles();
    let cluster = rig.cluster(follower);

    rig.start(4);
    assert_eq!(rig.cluster(4).status().unwrap().members, []);
    settled(|| cluster.add(rig.peer(4))).unwrap();
    rig.await_voters(&[1, 2, 3, 4]);
    create(&rig.catalog(4), "second");
    let elsewhere = Peer::new(NodeId::new(5), rig.peer(4).address()).unwrap();
    assert_eq!(code(settled(|| cluster.add(elsewhere.clone()))), ErrorCode::InvalidArgument);
    assert_eq!(code(settled(|| cluster.remove(NodeId::new(7)))), ErrorCode::InvalidArgument);

    // A retry of a removal that did commit is refused, so only the result counts.
    drop(settled(|| cluster.remove(NodeId::new(leader))));
    let rest = [follower.min(other), follower.max(other), 4];
    rig.await_voters(&rest);
    rig.stop(leader);
    create(&rig.catalog(4), "third");
    rig.assert_agreement(&rest);

    // Two of three make a majority, but one of two would not.
    rig.stop(4);
    let refusal = settled(|| cluster.remove(NodeId::new(other))).unwrap_err();
    assert!(refusal.to_string().contains("no majority"), "{refusal}");
    assert_eq!(rig.catalog(other).list_streams("md").unwrap().count(), 3);
}

/// If the wiped member voted, it would elect the stale one, and the write would be gone.
#[test]
fn a_wiped_member_has_no_vote_until_it_has_what_it_once_acknowledged() {
    let mut rig = Rig::new();
    rig.timeout = Duration::from_secs(2);
    let mut rig = rig.formed();
    let [leader, wiped, stale] = rig.roles();
    rig.stop(stale);
    let acknowledged = create(&rig.catalog(leader), "precious").value;
    rig.wipe(wiped);
    rig.stop(leader);

    rig.start(stale);
    rig.start(wiped);
    for node in [stale, wiped, stale] {
        assert_eq!(
            code(rig.catalog(node).create_stream(id("usurper")).run()),
            ErrorCode::Unavailable
        );
    }
    assert_eq!(code(rig.catalog(stale).stream_exists(&id("precious"))), ErrorCode::Unavailable);

    rig.start(leader);
    rig.await_voters(&[1, 2, 3]);
    // By now its vote counts.
    rig.stop(leader);
    create(&rig.catalog(wiped), "later");
    for node in [wiped, stale] {
        assert_eq!(
            settled(|| rig.catalog(node).load_stream(&id("precious"))).unwrap(),
            acknowledged
        );
    }
}

#[test]
fn two_wiped_members_do_not_found_a_new_cluster_while_the_third_is_away() {
    let mut rig = Rig::of_three();
    create(&rig.catalog(3), "precious");
    rig.stop(3);
    // Both first, or the one would rightly join what the other still has.
    (1..=2).for_each(|node| rig.wipe(node));
    (1..=2).for_each(|node| rig.start(node));
    assert_eq!(code(rig.member(1).joined(Duration::from_secs(2))), ErrorCode::TimedOut);
    let survivor = Store::open_read_only(rig.dir(3)).unwrap();
    assert!(survivor.catalog().stream_exists(&id("precious")).unwrap());
}
