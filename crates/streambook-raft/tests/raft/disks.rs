//! What lies in a member's directory, and what happens when some of it is lost.

use std::{fs, path::Path};

use streambook::{audit::Verdict, *};

use crate::support::*;

const MIB: u64 = 1024 * 1024;

fn bytes_in(dir: &Path) -> u64 {
    let sizes = fs::read_dir(dir).unwrap().filter_map(|it| it.ok()?.metadata().ok());
    sizes.map(|it| it.len()).sum()
}

/// Text that RocksDB cannot compress.
fn noise(bytes: usize) -> String {
    let mut noise = vec![0; bytes];
    blake3::Hasher::new().finalize_xof().fill(&mut noise);
    String::from_utf8(noise.into_iter().map(|byte| b'0' + byte % 64).collect()).unwrap()
}

#[test]
fn raft_purges_its_log_while_a_member_is_away_and_that_one_catches_up_from_a_snapshot() {
    let mut rig = Rig::of_three();
    let [leader, _, away] = rig.roles();
    let catalog = rig.catalog(leader);
    surely(|| catalog.create_namespace("md")).unwrap();
    rig.stop(away);

    let noise = noise(1_000_000);
    let mut written = 0;
    let mut write = || {
        written += 1;
        surely(|| catalog.set_namespace_properties("md", [("pad", &noise[written..])])).unwrap();
        written as u64
    };
    // It only shrinks as RocksDB compacts, which more writes bring about.
    while bytes_in(&rig.dir(leader).join("raft")) + 8 * MIB > write() * MIB {
        assert!(catalog.store().head().unwrap().index.get() < 200, "Raft's log only grows");
    }
    rig.start(away);
    rig.assert_agreement(&[1, 2, 3]);
}

#[test]
fn a_member_that_lost_only_rafts_files_or_its_rows_comes_back() {
    let mut rig = Rig::of_three();
    for (node, part) in [(1, "raft"), (2, "derived")] {
        create(&rig.catalog(node), format!("before {part}"));
        rig.stop(node);
        fs::remove_dir_all(rig.dir(node).join(part)).unwrap();
        create(&rig.catalog(3), format!("after {part}"));
        rig.start(node);
        rig.await_voters(&[1, 2, 3]);
    }
    rig.assert_agreement(&[1, 2, 3]);
}

#[test]
fn a_member_whose_raft_directory_is_deleted_under_it_stops_and_rejoins_without_its_vote() {
    let mut rig = Rig::of_three();
    let [leader, victim, _] = rig.roles();
    let raft = rig.dir(victim).join("raft");
    fs::remove_dir_all(&raft).unwrap();
    // As a volume that is not mounted would leave it.
    fs::create_dir(&raft).unwrap();
    let stopped = eventually(|| {
        create(&rig.catalog(leader), rig.cluster(leader).store().head().unwrap().index);
        rig.cluster(victim).store().status().unwrap().writes_stopped.ok_or("it goes on")
    });
    assert!(stopped.contains("while it was open"), "{stopped}");

    rig.stop(victim);
    rig.start(victim);
    rig.assert_agreement(&[1, 2, 3]);
}

#[test]
fn verifying_the_cluster_names_the_member_whose_rows_are_wrong() {
    let mut rig = Rig::of_three();
    create(&rig.catalog(2), "btc");
    rig.stop(2);
    let (options, derived) = (rocksdb::Options::default(), rig.dir(2).join("derived"));
    let families = rocksdb::DB::list_cf(&options, &derived).unwrap();
    let db = rocksdb::DB::open_cf(&options, &derived, &families).unwrap();
    let tombstones = families.iter().find(|it| it.starts_with("tombstones")).unwrap();
    db.put_cf(&db.cf_handle(tombstones).unwrap(), b"\xffstray", b"row").unwrap();
    drop(db);
    rig.start(2);

    let report = rig.verified(1, &[]);
    let verdicts: Vec<_> = report.members.iter().map(|it| it.verdict).collect();
    assert_eq!(verdicts, [Verdict::Ok, Verdict::Mismatch, Verdict::Ok], "{report:#?}");
    assert_eq!(report.verdict, Verdict::Mismatch);
    assert_eq!(report.findings[0].projection, Some(BuiltIn::Tombstones.into()));
}
