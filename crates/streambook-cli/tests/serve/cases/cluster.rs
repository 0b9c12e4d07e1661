//! Three members in the test's process, which keep their partition logs in one bucket.

use std::{collections::BTreeMap, env, path::PathBuf, sync::Arc, thread, time::Duration};

use streambook::{
    LogId, Options, Store,
    data::{FaultyLogStorage, LogKey, LogStorage},
};
use streambook_raft::NodeId;

use crate::{bucket::new_bucket, in_process::TestCluster, wait::eventually};

/// A busy machine must not cause an election, since a case allows no call to fail.
pub const ELECTION_TIMEOUT: Duration = Duration::from_secs(20);
pub const FLUSH_INTERVAL: Duration = Duration::from_millis(1);
/// A member has more threads to stop than a single store.
const CLOSE_WAIT: Duration = Duration::from_millis(500);

const LEADER: u64 = 1;
const FOLLOWER: u64 = 2;
const OTHER_FOLLOWER: u64 = 3;

/// The member that a case calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Follower,
    Leader,
}

/// Whether the cases are to run on three members instead of one node.
pub fn is_selected() -> bool {
    env::var_os("STREAMBOOK_TEST_BUCKET").is_some()
}

/// Prints a line by which a script can tell that the running test has used a cluster.
pub fn report_run(bucket: &str) {
    println!("ran on three members: {} over {bucket}", thread::current().name().unwrap());
}

pub struct ThreeMembers {
    cluster: TestCluster,
    pub bucket: String,
    pub role: Role,
    /// Holds the faults and the record of calls that the storages of all members share.
    faults: FaultyLogStorage,
    storages: BTreeMap<u64, Arc<dyn LogStorage>>,
}

impl ThreeMembers {
    pub fn form(role: Role, options: Options, faults: FaultyLogStorage) -> Self {
        let mut cluster = TestCluster::new();
        cluster.options = options.with_close_wait(CLOSE_WAIT).with_memory_budget_bytes(16 << 20);
        let storages = BTreeMap::new();
        let mut members = Self { cluster, bucket: new_bucket(), role, faults, storages };
        for node in 1..=3 {
            members.start(node);
        }
        members.cluster.await_voters(&[1, 2, 3]);
        members
    }

    fn start(&mut self, node: u64) {
        let storage = bucket_storage(&self.bucket);
        let faulty = Arc::new(self.faults.around(Arc::clone(&storage)));
        self.cluster.options = self.cluster.options.clone().with_log_storage(faulty);
        self.storages.insert(node, storage);
        let config = self.cluster.config(node, (1..=3).map(|it| self.cluster.peer(it)));
        self.cluster.start_with(node, config.with_election_timeout(ELECTION_TIMEOUT));
    }

    fn called(&self) -> u64 {
        if self.role == Role::Leader { LEADER } else { FOLLOWER }
    }

    /// Returns the directory of the member that the case calls.
    pub fn dir(&self) -> PathBuf {
        self.cluster.dir(self.called())
    }

    /// Returns the store of the member that the case calls, once that has its role.
    pub fn store(&self) -> Store {
        let cluster = self.cluster.cluster(self.called());
        eventually(|| cluster.hand_over(Some(NodeId::new(LEADER))));
        assert_eq!(self.cluster.roles()[0], LEADER);
        cluster.store().clone()
    }

    /// Returns the stores for the first call that a case pauses, and for the later ones.
    ///
    /// A follower forwards one group of storage writes at a time, so a call can overtake a paused one
    /// only through another member. The leader has no such limit, and needs no other.
    pub fn stores_to_pause(&self) -> Vec<Store> {
        let nodes = if self.role == Role::Leader { &[][..] } else { &[OTHER_FOLLOWER, LEADER] };
        nodes.iter().map(|&node| self.cluster.cluster(node).store().clone()).collect()
    }

    /// Stops the member that the case calls. If that leads, another one takes the bucket over.
    pub fn stop_called(&mut self) {
        self.cluster.stop(self.called());
    }

    pub fn start_called(&mut self) {
        self.start(self.called());
        self.cluster.await_voters(&[1, 2, 3]);
    }

    /// Returns the leader while the member that the case calls is stopped.
    fn remaining_leader(&self) -> u64 {
        eventually(|| self.leader().filter(|&node| node != self.called()).ok_or("no leader"))
    }

    fn leader(&self) -> Option<u64> {
        self.cluster.cluster(OTHER_FOLLOWER).leader().map(NodeId::get)
    }

    /// Returns the storage of the leader, once that has taken the bucket over.
    pub fn leaders_storage(&self) -> Arc<dyn LogStorage> {
        let any_log = LogKey::new(self.cluster.cluster(OTHER_FOLLOWER).store().id(), LogId::new(1));
        eventually(|| {
            let storage = &self.storages[&self.leader().ok_or("no leader")?];
            storage.state(any_log).wait().map(|_| Arc::clone(storage)).map_err(|it| it.to_string())
        })
    }
}

impl Drop for ThreeMembers {
    /// The last leader to stop would wait a whole election timeout for a successor, unless it is alone.
    fn drop(&mut self) {
        if thread::panicking() {
            return;
        }
        // The case may have closed this member's store, and then it cannot change the membership.
        self.stop_called();
        let leader = self.remaining_leader();
        let last_follower = (1..=3).find(|&node| node != leader && node != self.called()).unwrap();
        for node in [self.called(), last_follower] {
            // A failure here only makes the stop slower.
            let _ = self.cluster.cluster(leader).remove(NodeId::new(node));
        }
    }
}

#[cfg(feature = "cloud")]
fn bucket_storage(url: &str) -> Arc<dyn LogStorage> {
    use streambook_cloud::{BucketLogOptions, BucketLogStorage, Cloud};

    let options = BucketLogOptions::default().with_flush_interval(FLUSH_INTERVAL);
    Arc::new(BucketLogStorage::new(&Cloud::from_env(), &url.parse().unwrap(), options).unwrap())
}

#[cfg(not(feature = "cloud"))]
fn bucket_storage(_: &str) -> Arc<dyn LogStorage> {
    panic!("STREAMBOOK_TEST_BUCKET needs the feature `cloud`")
}
