//! The members' wall clocks, as their responses report them.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use streambook::{Store, UnixMs};

use crate::config::NodeId;

/// This is far more than a slow response adds, and far more than synchronised clocks differ by.
const SKEW_MAX: Duration = Duration::from_secs(30);

pub(crate) struct Clocks {
    own_node: NodeId,
    /// The store provides this member's own clock.
    store: Store,
    /// Each peer's last reading, and when it arrived.
    readings: Mutex<BTreeMap<NodeId, (UnixMs, Instant)>>,
}

impl Clocks {
    pub(crate) fn new(own_node: NodeId, store: Store) -> Self {
        Self { own_node, store, readings: Mutex::default() }
    }

    pub(crate) fn record(&self, node: NodeId, reading: UnixMs) {
        self.readings.lock().insert(node, (reading, Instant::now()));
    }

    pub(crate) fn was_read_within(&self, node: NodeId, period: Duration) -> bool {
        self.readings.lock().get(&node).is_some_and(|(_, at)| at.elapsed() <= period)
    }

    /// Whether a majority of `voters` is far ahead of `node`, or a majority is far behind it.
    pub(crate) fn is_outlier(&self, node: NodeId, voters: &BTreeSet<NodeId>) -> bool {
        let Some(time) = self.time_of(node) else { return false };
        let times = voters.iter().filter_map(|&voter| self.time_of(voter));
        let ahead = times.clone().filter(|&other| other > time.plus(SKEW_MAX)).count();
        let behind = times.filter(|other| other.plus(SKEW_MAX) < time).count();
        2 * ahead.max(behind) > voters.len()
    }

    /// Estimates a member's clock. A peer's last reading is advanced by monotonic time, so a jump of
    /// this member's own clock shows at once, and a peer that has gone away still counts.
    fn time_of(&self, node: NodeId) -> Option<UnixMs> {
        if node == self.own_node {
            return Some(self.store.now());
        }
        self.readings.lock().get(&node).map(|(reading, at)| reading.plus(at.elapsed()))
    }
}
