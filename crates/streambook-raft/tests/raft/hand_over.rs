//! A leader that hands over on request.

use std::{
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    thread,
    time::Duration,
};

use streambook::*;
use streambook_raft::*;

use crate::{support::*, wait::wait_until};

#[test]
fn no_write_through_any_member_fails_while_the_lead_goes_round() {
    let mut nodes = TestCluster::new();
    for node in 1..=3 {
        let mut config = nodes.config(node, (1..=3).map(|it| nodes.peer(it)));
        // A busy machine must not cause an election, which may fail a write.
        config.election_timeout = Duration::from_secs(4);
        nodes.start_with(node, config);
    }
    nodes.await_voters(&[1, 2, 3]);
    create(&nodes.catalog(1), "first");
    let is_done = AtomicBool::new(false);
    let write_until_done = |catalog: Catalog, node: u64| {
        let mut count = 0;
        while !is_done.load(SeqCst) {
            catalog.create_stream(id(format!("{node}-{count}"))).run().unwrap();
            count += 1;
        }
        count
    };
    let (written, leaders) = thread::scope(|scope| {
        let writers = [1, 2, 3].map(|node| {
            let catalog = nodes.catalog(node);
            scope.spawn(move || write_until_done(catalog, node))
        });
        // The member that is asked is in turn the leader, the successor and neither.
        let leaders = [(1, 1), (1, 2), (3, 3), (2, 1), (1, 3), (2, 2)].map(|(asked, to)| {
            let status = nodes.cluster(asked).hand_over(Some(NodeId::new(to)));
            status.map(|it| it.leader.map(NodeId::get))
        });
        is_done.store(true, SeqCst);
        (writers.map(|it| it.join().unwrap()), leaders)
    });
    assert_eq!(leaders, [1, 2, 3, 1, 3, 2].map(|it| Ok(Some(it))));
    let listed = nodes.catalog(2).list_streams("md").unwrap().count();
    assert_eq!(listed, 1 + written.iter().sum::<usize>());
    nodes.assert_agreement(&[1, 2, 3]);
}

#[test]
fn only_a_voter_that_answers_can_be_the_successor() {
    let mut nodes = TestCluster::of_three();
    let [leader, follower, away] = nodes.roles();
    let cluster = nodes.cluster(follower);
    let refusal = |to: Option<u64>| {
        let error = with_retries(|| cluster.hand_over(to.map(NodeId::new))).unwrap_err();
        assert_eq!(error.code(), ErrorCode::InvalidArgument);
        error.to_string()
    };
    assert!(refusal(Some(7)).contains("no member 7"));
    with_retries(|| cluster.add(nodes.peer(4))).unwrap();
    assert!(refusal(Some(4)).contains("member 4 is still joining"));
    drop(with_retries(|| cluster.remove(NodeId::new(4))));

    nodes.stop(away);
    assert!(refusal(Some(away)).contains(&format!("member {away} is out of reach")));
    wait_until("a follower misses it", || {
        cluster.reachability().get(&NodeId::new(away)) == Some(&false)
    });
    let status = with_retries(|| cluster.hand_over(None)).unwrap();
    assert_eq!(status.leader, Some(NodeId::new(follower)));

    for node in [away, leader] {
        drop(with_retries(|| cluster.remove(NodeId::new(node))));
    }
    assert!(refusal(None).contains("only one member"));
}
