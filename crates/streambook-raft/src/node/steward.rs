//! What a member does without being asked: seating newcomers, bounding Raft's log, and stepping
//! aside when its store has failed or its clock is wrong.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use openraft::{ChangeMembers, LogIdOptionExt, async_runtime::WatchReceiver};
use tokio::time::{Instant, sleep};

use super::{Node, closed};
use crate::{
    NodeId,
    network::Fault,
    types::{Membership, Post, Seat},
};

const ROUND_INTERVAL: Duration = Duration::from_millis(200);
const ROUNDS_PER_FOLLOWER_CALL: u64 = 10;
/// When all clocks are set at once, each looks wrong until the others have been read again.
const ROUNDS_BEFORE_CLOCK_IS_WRONG: u32 = 3;
const HISTORY_CHECK_TIMEOUT: Duration = Duration::from_mins(1);
/// A newcomer gets its vote once it lacks no more of Raft's entries than this.
const CAUGHT_UP_WITHIN: u64 = 16;

pub(super) fn start(node: &Arc<Node>) {
    tokio::spawn(Arc::clone(node).look_after_itself());
    tokio::spawn(Arc::clone(node).look_after_the_others());
}

impl Node {
    async fn look_after_itself(self: Arc<Self>) {
        let (mut leader, mut purge_through, mut wrong_clock_rounds) = (None, None, 0);
        let fault = loop {
            if let Some(fault) = self.fault() {
                break fault;
            }
            if let (Some(seat), term) = self.leader()
                && leader.replace((seat, term)) != Some((seat, term))
            {
                tracing::info!(leader = %seat.node, term, "the cluster has a leader");
                // A confirmation compares the two histories, so divergence shows without a read.
                self.request_confirmation(Instant::now() + HISTORY_CHECK_TIMEOUT, drop);
            }
            wrong_clock_rounds = self.check_clock(wrong_clock_rounds).await;
            // Raft purges by the count of its entries, but one can be as large as a million others.
            if self.machine.has_taken(self.config.raft_log_bytes.max(1)) {
                purge_through = self.machine.last_applied().index();
            }
            let metrics = self.raft.metrics().borrow_watched().snapshot.index();
            // An error means that Raft has stopped, which the next round finds.
            let _ = match purge_through.take_if(|it| Some(*it) <= metrics) {
                Some(covered) => self.raft.trigger().purge_log(covered).await,
                None if purge_through.is_some() => self.raft.trigger().snapshot().await,
                None => Ok(()),
            };
            sleep(ROUND_INTERVAL).await;
        };
        if fault != closed() {
            self.replica.stop_writes(fault.clone());
            tracing::error!(%fault, "this member has stopped taking part in its cluster");
        }
        // A leader that cannot decide must not go on holding off an election.
        self.hand_over().await;
        let _ = self.raft.shutdown().await;
    }

    /// Hands over the lead if this member's clock stays wrong. Gives for how many rounds it has been.
    ///
    /// Such a member still stands for election, as it may be the only one with the latest entries.
    async fn check_clock(&self, rounds_before: u32) -> u32 {
        if !self.has_wrong_clock(self.seat.node) {
            return 0;
        }
        let rounds = rounds_before.saturating_add(1);
        if rounds >= ROUNDS_BEFORE_CLOCK_IS_WRONG && self.leads() {
            tracing::warn!(
                "this member's clock is far from the majority's, so it gives up the lead"
            );
            self.hand_over().await;
        } else if rounds == ROUNDS_BEFORE_CLOCK_IS_WRONG {
            // A follower reads the other clocks seldom, so its readings may be from before a jump.
            self.call_the_roll().await;
            if self.has_wrong_clock(self.seat.node) {
                tracing::warn!(
                    "this member's clock is far from the majority's, so it will not lead"
                );
            }
        }
        rounds
    }

    async fn look_after_the_others(self: Arc<Self>) {
        let mut troubles = BTreeMap::new();
        for round in 0_u64.. {
            sleep(ROUND_INTERVAL).await;
            self.log.retain_acknowledged(&self.membership());
            if !self.leads() {
                // So that an election finds its connections open.
                if round % ROUNDS_PER_FOLLOWER_CALL == 0 {
                    self.call_the_roll().await;
                }
                continue;
            }
            let mut present = BTreeSet::new();
            for (node, _, outcome) in self.call_the_roll().await {
                present.extend(outcome.as_ref().map(|(seat, _)| *seat));
                note_trouble(&mut troubles, node, outcome.err());
            }
            let _alone = self.reshaping.lock().await;
            if let Some(change) = next_change(&self.membership(), &present, &self.caught_up()) {
                tracing::info!(%change, "changing the membership");
                if let Err(fault) = self.change_membership(change).await {
                    tracing::warn!(%fault, "the change will be tried again");
                }
            }
        }
    }

    fn caught_up(&self) -> BTreeSet<Seat> {
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow_watched();
        let goal = metrics.last_applied.index().map(|it| it.saturating_sub(CAUGHT_UP_WITHIN));
        let progress = metrics.replication.iter().flatten();
        progress.filter(|(_, it)| it.is_some() && it.index() >= goal).map(|it| *it.0).collect()
    }
}

fn note_trouble(troubles: &mut BTreeMap<NodeId, String>, node: NodeId, fault: Option<Fault>) {
    match fault {
        Some(Fault { cause, .. }) if troubles.get(&node) != Some(&cause) => {
            tracing::warn!(%node, cause, "a member is out of reach");
            troubles.insert(node, cause);
        }
        None if troubles.remove(&node).is_some() => tracing::info!(%node, "a member is in reach"),
        _ => {}
    }
}

/// One step toward a membership whose voters are the lives that answer at the members' addresses.
///
/// A new life first learns, and then replaces the old one through joint consensus. So it has a
/// vote only once a majority of the others has agreed, and it holds all that they had committed.
fn next_change(
    members: &Membership,
    present: &BTreeSet<Seat>,
    caught_up: &BTreeSet<Seat>,
) -> Option<ChangeMembers<Seat, Post>> {
    let voters = match members.get_joint_config().as_slice() {
        [voters] => voters,
        // A leader was lost between the two entries of a change.
        joint => return joint.last().cloned().map(ChangeMembers::ReplaceAllVoters),
    };
    let post_of = |node| members.nodes().find(|it| it.0.node == node).map(|it| it.1.clone());
    let unseated = present.iter().filter(|seat| members.get_node(seat).is_none());
    let newcomers: BTreeMap<_, _> =
        unseated.filter_map(|it| Some((*it, post_of(it.node)?))).collect();
    let is_outlived = |old: &Seat| present.iter().any(|it| it.node == old.node && it != old);
    let outlived: BTreeSet<_> = members.non_write_voter_ids().filter(is_outlived).collect();
    if !newcomers.is_empty() || !outlived.is_empty() {
        let steps = vec![ChangeMembers::AddNodes(newcomers), ChangeMembers::RemoveNodes(outlived)];
        return Some(ChangeMembers::Batch(steps));
    }

    let (ready, waiting): (Vec<_>, Vec<_>) = members
        .non_write_voter_ids()
        .partition(|it| present.contains(it) && caught_up.contains(it));
    // A new cluster gets all its voters at once: with two of three, it would survive no loss.
    let is_founding = |seat: &Seat| members.get_node(seat).is_some_and(|it| it.is_founding);
    if ready.is_empty() || (voters.len() == 1 && waiting.iter().any(is_founding)) {
        return None;
    }
    let staying = voters.iter().filter(|old| ready.iter().all(|it| it.node != old.node));
    Some(ChangeMembers::ReplaceAllVoters(staying.chain(&ready).copied().collect()))
}
