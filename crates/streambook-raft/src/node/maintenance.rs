//! A member's periodic care of itself: it bounds Raft's log, and it steps down when its store has
//! failed or its clock is wrong.

use std::{sync::Arc, time::Duration};

use openraft::{LogIdOptionExt, async_runtime::WatchReceiver};
use tokio::time::{Instant, sleep};

use super::state::Node;
use crate::error::closed;

const ROUND_INTERVAL: Duration = Duration::from_millis(200);
/// When all clocks are set at once, each looks wrong until the others have been read again.
const ROUNDS_BEFORE_CLOCK_IS_WRONG: u32 = 3;
const DIVERGENCE_CHECK_TIMEOUT: Duration = Duration::from_mins(1);

impl Node {
    /// The maintenance task. It runs until the member fails or closes, and then stops Raft.
    pub(super) async fn run_maintenance(self: Arc<Self>) {
        let mut last_leader = None;
        let mut wrong_clock_rounds = 0;
        let mut pending_purge = None;
        let failure = loop {
            if let Some(failure) = self.failure() {
                break failure;
            }
            if let Some((leader, term)) = self.leader_and_term()
                && last_leader != Some((leader, term))
            {
                last_leader = Some((leader, term));
                tracing::info!(leader = %leader.node, term, "the cluster has a leader");
                // Confirming the head compares the two histories, so divergence shows without a read.
                drop(self.read_index(Instant::now() + DIVERGENCE_CHECK_TIMEOUT));
            }
            wrong_clock_rounds = self.check_clock(wrong_clock_rounds).await;
            pending_purge = self.bound_raft_log(pending_purge).await;
            sleep(ROUND_INTERVAL).await;
        };
        if failure != closed() {
            self.replica.stop_writes(failure.clone());
            tracing::error!(fault = %failure, "this member has stopped taking part in its cluster");
        }
        // A leader that cannot decide writes must not go on holding off an election.
        self.shut_down_raft().await;
    }

    /// Purges Raft's log by size. Raft itself purges by the count of entries, but one entry can be
    /// as large as a million others.
    ///
    /// Only entries that a snapshot covers can be purged, so a purge takes several rounds. This
    /// takes and returns the index through which a purge is still pending.
    async fn bound_raft_log(&self, mut pending_purge: Option<u64>) -> Option<u64> {
        if self.machine.take_applied_bytes(self.config.raft_log_bytes.max(1)) {
            pending_purge = self.machine.last_applied().index();
        }
        let through = pending_purge?;
        let snapshot_index = self.raft.metrics().borrow_watched().snapshot.index();
        // An error means that Raft has stopped, which the next round finds.
        if Some(through) <= snapshot_index {
            let _ = self.raft.trigger().purge_log(through).await;
            None
        } else {
            let _ = self.raft.trigger().snapshot().await;
            Some(through)
        }
    }

    /// Transfers the leadership if this member's clock stays wrong. Returns the number of rounds in
    /// a row for which it has been wrong.
    ///
    /// Such a member still stands for election, as it may be the only one with the latest entries.
    async fn check_clock(&self, rounds_before: u32) -> u32 {
        if !self.has_wrong_clock(self.raft_id.node) {
            return 0;
        }
        let rounds = rounds_before.saturating_add(1);
        if rounds >= ROUNDS_BEFORE_CLOCK_IS_WRONG && self.is_raft_leader() {
            tracing::warn!(
                "this member's clock is far from the majority's, so it gives up the lead"
            );
            self.transfer_leadership().await;
        } else if rounds == ROUNDS_BEFORE_CLOCK_IS_WRONG {
            // A follower reads the other clocks seldom, so its readings may be from before a jump.
            self.probe_members().await;
            if self.has_wrong_clock(self.raft_id.node) {
                tracing::warn!(
                    "this member's clock is far from the majority's, so it will not lead"
                );
            }
        }
        rounds
    }
}
