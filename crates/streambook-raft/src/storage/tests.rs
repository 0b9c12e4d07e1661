use std::{collections::BTreeMap, path::Path, sync::Arc, time::Duration};

use openraft::{
    RaftLogReader, StorageError, StoredMembership,
    entry::RaftEntry,
    storage::{RaftLogStorage, RaftLogStorageExt},
    testing::log::{StoreBuilder, Suite},
};
use serde::{Serialize, de::DeserializeOwned};
use streambook::{
    ErrorCode, Format, Options, Store,
    internal::replication::{self, ClusterIdentity, Replica},
};
use tempfile::TempDir;

use super::{
    check::check_raft_dir,
    codec::{decode, encode},
    log::RaftLog,
    machine::StateMachine,
};
use crate::{
    config::NodeId,
    types::{
        AppliedState, Entry, LeaderId, LogId, Membership, NodeInfo, RaftNodeId, Types, Vote, run_of,
    },
};

impl From<u64> for RaftNodeId {
    fn from(number: u64) -> Self {
        Self::placeholder(NodeId::new(number))
    }
}

/// Makes empty members of one cluster.
struct Members(ClusterIdentity);

impl StoreBuilder<Types, RaftLog, StateMachine, (Store, TempDir)> for Members {
    async fn build(
        &self,
    ) -> Result<((Store, TempDir), RaftLog, StateMachine), StorageError<Types>> {
        let dir = tempfile::tempdir().unwrap();
        let options = Options::default();
        replication::join(dir.path(), &options, 0, self.0, Format::LATEST, None).unwrap();
        let (store, replica) = Replica::open(dir.path(), options, Duration::ZERO).unwrap();
        let log = RaftLog::open(&replica.replicator_dir()).unwrap();
        Ok(((store, dir), log, StateMachine::open(Arc::new(replica)).unwrap()))
    }
}

#[tokio::test]
async fn the_storage_passes_the_suite_of_openraft() {
    let dir = tempfile::tempdir().unwrap();
    let cluster = replication::found(dir.path(), &Options::default(), 0, |_| Ok(Vec::new()));
    Suite::test_all(Members(cluster.unwrap())).await.unwrap();
}

fn id(term: u64, index: u64) -> LogId {
    LogId::new(LeaderId { term, node_id: 1.into() }, index)
}

fn entry(term: u64, index: u64) -> Entry {
    Entry::new_normal(id(term, index), vec![index.to_le_bytes()[0]; 600 * 1024].into())
}

/// The suite's entries are so small that they never leave memory, and it never reopens.
#[tokio::test]
async fn what_left_memory_is_read_back_also_after_a_reopen() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("raft");
    let mut log = RaftLog::open(&path).unwrap();
    let incarnation = log.incarnation();
    let vote = Vote::new(2, 1.into());
    log.blocking_append((0..30).map(|index| entry(1, index))).await.unwrap();
    log.save_vote(&vote).await.unwrap();
    log.truncate_after(Some(id(1, 24))).await.unwrap();
    log.blocking_append([entry(2, 25)]).await.unwrap();
    log.purge(id(1, 3)).await.unwrap();

    for _ in ["running", "reopened"] {
        let state = log.get_log_state().await.unwrap();
        assert_eq!(
            (state.last_purged_log_id, state.last_log_id),
            (Some(id(1, 3)), Some(id(2, 25)))
        );
        assert_eq!(log.read_vote().await.unwrap(), Some(vote));
        assert_eq!(log.incarnation(), incarnation);

        let entries = log.try_get_log_entries(..).await.unwrap();
        let ids = (4..25).map(|index| id(1, index)).chain([id(2, 25)]);
        assert!(entries.iter().map(|it| it.log_id).eq(ids));
        assert!(entries.iter().all(|it| run_of(it) == run_of(&entry(0, it.log_id.index))));
        assert_eq!(log.limited_get_log_entries(4, 26).await.unwrap().len(), 2);

        drop(log);
        assert_eq!(check_raft_dir(&path, Some(id(1, 3))), Ok(()));
        assert!(check_raft_dir(&path, Some(id(1, 2))).is_err());
        log = RaftLog::open(&path).unwrap();
    }
}

/// RocksDB cannot tell a write-ahead log that was cut at the end of a record from a whole one.
#[tokio::test]
async fn a_lost_vote_or_entry_is_noticed_but_a_truncation_is_no_loss() {
    for lost in ["vote", "entry", "nothing"] {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("raft");
        let mut log = RaftLog::open(&path).unwrap();
        log.blocking_append([entry(1, 0), entry(1, 1)]).await.unwrap();
        log.save_vote(&Vote::new(1, 1.into())).await.unwrap();
        let files = std::fs::read_dir(&path).unwrap().map(|it| it.unwrap().path());
        let wal = files.filter(|it| it.extension().is_some_and(|it| it == "log")).max().unwrap();
        let before = std::fs::read(&wal).unwrap();
        match lost {
            "vote" => log.save_vote(&Vote::new(2, 1.into())).await.unwrap(),
            "entry" => log.blocking_append([entry(1, 2)]).await.unwrap(),
            _ => log.truncate_after(Some(id(1, 0))).await.unwrap(),
        }
        drop(log);

        assert_eq!(check_raft_dir(&path, None), Ok(()));
        if lost != "nothing" {
            std::fs::write(&wal, before).unwrap();
            let error = check_raft_dir(&path, None).unwrap_err();
            assert_eq!(error.code(), ErrorCode::Damaged);
            assert!(error.to_string().contains("its witness saw"), "{error}");
        }
    }
}

#[track_caller]
fn assert_stored_as<T: Serialize + DeserializeOwned>(value: T, golden: &[u8]) {
    assert_eq!(encode(&value).unwrap(), golden);
    assert_eq!(encode(&decode::<T>(golden, Path::new("raft")).unwrap()).unwrap(), golden);
}

/// If another openraft fails this, read version 1 through structs of our own, and write version 2.
#[test]
fn records_keep_their_bytes() {
    let raft_id = RaftNodeId { node: NodeId::new(3), incarnation: 9 };
    let id = LogId::new(LeaderId { term: 2, node_id: raft_id }, 7);
    let info = NodeInfo { address: "h:1".to_owned(), is_founding: true };
    let members =
        Membership::new(vec![[raft_id].into()], BTreeMap::from([(raft_id, info)])).unwrap();
    let id_bytes: &[u8] = &[2, 3, 9, 7];
    let member_bytes: &[u8] = b"\x01\x01\x03\x09\x01\x03\x09\x03h:1\x01";

    assert_stored_as(Vote::new_committed(2, raft_id), &[1, 2, 3, 9, 1]);
    assert_stored_as(id, &[1, 2, 3, 9, 7]);
    assert_stored_as(BTreeMap::from([(raft_id, id)]), &[1, 1, 3, 9, 2, 3, 9, 7]);
    assert_stored_as(Entry::new_blank(id), &[1, 2, 3, 9, 7, 0]);
    assert_stored_as(Entry::new_normal(id, vec![5, 6].into()), &[1, 2, 3, 9, 7, 1, 2, 5, 6]);
    assert_stored_as(
        Entry::new_membership(id, members.clone()),
        &[&[1], id_bytes, &[2], member_bytes].concat(),
    );
    assert_stored_as(
        AppliedState {
            last_log_id: Some(id),
            last_membership: StoredMembership::new(Some(id), members),
        },
        &[&[1, 1], id_bytes, &[1], id_bytes, member_bytes, &[0]].concat(),
    );
}

#[test]
fn a_later_version_of_a_record_is_not_damage() {
    let code = |bytes: &[u8]| decode::<LogId>(bytes, Path::new("raft")).unwrap_err().code();
    assert_eq!(code(&[2, 2, 3, 9, 7]), ErrorCode::NewerFormat);
    assert_eq!([code(&[]), code(&[0, 2, 3, 9, 7]), code(&[1, 2])], [ErrorCode::Damaged; 3]);
}
