//! What lies in a member's directory, and what happens when some of it is lost.

use std::{fs, path::Path};

use streambook::{audit::Verdict, *};

use crate::support::*;

const MIB: u64 = 1024 * 1024;

fn bytes_in(dir: &Path) -> u64 {
    let sizes = fs::read_dir(dir).unwrap().filter_map(|it| it.ok()?.metadata().ok());
    sizes.map(|it| it.len()).sum()
}

/// Returns text that RocksDB cannot compress.
fn noise(bytes: usize) -> String {
    let mut noise = vec![0; bytes];
    blake3::Hasher::new().finalize_xof().fill(&mut noise);
    String::from_utf8(noise.into_iter().map(|byte| b'0' + byte % 64).collect()).unwrap()
}

#[test]
fn raft_purges_its_log_while_a_member_is_away_and_that_one_catches_up_from_a_snapshot() {
    let mut nodes = TestCluster::of_three();
    let [leader, _, away] = nodes.roles();
    let catalog = nodes.catalog(leader);
    write_with_retries(|| catalog.create_namespace("md")).unwrap();
    nodes.stop(away);

    let noise = noise(1_000_000);
    let mut written = 0;
    let mut write = || {
        written += 1;
        write_with_retries(|| catalog.set_namespace_properties("md", [("pad", &noise[written..])]))
            .unwrap();
        written as u64
    };
    // Raft's directory shrinks only when RocksDB compacts, which more writes bring about.
    while bytes_in(&nodes.dir(leader).join("raft")) + 8 * MIB > write() * MIB {
        assert!(catalog.store().head().unwrap().index.get() < 200, "Raft's log only grows");
    }
    nodes.start(away);
    nodes.assert_agreement(&[1, 2, 3]);
}

#[test]
fn a_member_that_lost_only_rafts_files_or_its_rows_comes_back() {
    let mut nodes = TestCluster::of_three();
    for (node, part) in [(1, "raft"), (2, "derived")] {
        create(&nodes.catalog(node), format!("before {part}"));
        nodes.stop(node);
        fs::remove_dir_all(nodes.dir(node).join(part)).unwrap();
        create(&nodes.catalog(3), format!("after {part}"));
        nodes.start(node);
        nodes.await_voters(&[1, 2, 3]);
    }
    nodes.assert_agreement(&[1, 2, 3]);
}

#[test]
fn a_member_whose_raft_directory_is_deleted_under_it_stops_and_rejoins_without_its_vote() {
    let mut nodes = TestCluster::of_three();
    let [leader, victim, _] = nodes.roles();
    let raft = nodes.dir(victim).join("raft");
    fs::remove_dir_all(&raft).unwrap();
    // A volume that is not mounted would leave an empty directory like this.
    fs::create_dir(&raft).unwrap();
    let stopped = eventually(|| {
        create(&nodes.catalog(leader), nodes.cluster(leader).store().head().unwrap().index);
        nodes.cluster(victim).store().status().unwrap().writes_stopped.ok_or("it goes on")
    });
    assert!(stopped.contains("while it was open"), "{stopped}");

    nodes.stop(victim);
    nodes.start(victim);
    nodes.assert_agreement(&[1, 2, 3]);
}

#[test]
fn verifying_the_cluster_names_the_member_whose_rows_are_wrong() {
    let mut nodes = TestCluster::of_three();
    create(&nodes.catalog(2), "btc");
    nodes.stop(2);
    let options = rocksdb::Options::default();
    let derived = nodes.dir(2).join("derived");
    let families = rocksdb::DB::list_cf(&options, &derived).unwrap();
    let db = rocksdb::DB::open_cf(&options, &derived, &families).unwrap();
    let tombstones = families.iter().find(|it| it.starts_with("tombstones")).unwrap();
    db.put_cf(&db.cf_handle(tombstones).unwrap(), b"\xffstray", b"row").unwrap();
    drop(db);
    nodes.start(2);

    let report = nodes.verified(1, &[]);
    let verdicts: Vec<_> = report.members.iter().map(|it| it.verdict).collect();
    assert_eq!(verdicts, [Verdict::Ok, Verdict::Mismatch, Verdict::Ok], "{report:#?}");
    assert_eq!(report.verdict, Verdict::Mismatch);
    assert_eq!(report.findings[0].projection, Some(BuiltIn::Tombstones.into()));
}
