//! A trimmed store stays small, and keeps every promise about index 1.

use std::{fs, thread};

use streambook::{
    audit::{Audit, Moment, Verdict},
    *,
};

use crate::{support::*, wait::wait_until};

#[test]
fn everything_that_reads_the_log_reads_through_to_the_bucket() {
    let site = Site::new();
    let store = site.open();
    site.write(&store, 6);
    let cursor = store.catalog().watch(Family::All, at(2)).unwrap().cursor().clone();
    let anchor = store.head().unwrap();
    site.write(&store, 6);
    let digests = [at(5), at(12)].map(|it| replayed_digests(&store.audit(), it));
    store.audit().export(site.beside("before"), ..).unwrap();
    assert_eq!(store.offload(&trim_all()).unwrap().trimmed, at(12));
    site.write(&store, 2);
    store.close().unwrap();

    let store =
        Store::open_with(&site.dir, site.options().with_projection(Counter::default())).unwrap();
    let audit = store.audit();
    assert_eq!(watched(&store, Start::Beginning), ((1..=14).collect(), None));
    assert_eq!(watched(&store, cursor), ((3..=14).collect(), None));
    assert_eq!(Counter::read(&store), 14);
    let history = audit.history(&TenantName::default(), &stream(1)).unwrap();
    assert_eq!(
        history.map(|it| it.unwrap().entry.index.get()).collect::<Vec<_>>(),
        [1, 4, 7, 10, 13]
    );
    audit.export(site.beside("after"), ..=at(12)).unwrap();
    assert_eq!(fs::read(site.beside("after")).unwrap(), fs::read(site.beside("before")).unwrap());
    assert_eq!(store.rebuild().run().unwrap().len(), 7);
    assert_ok(&audit.verify(&[anchor]));
    audit.backup(site.beside("backup")).unwrap();
    store.close().unwrap();

    assert_eq!(stored_digests(&site.audit().store_at(at(5)).unwrap()), digests[0]);
    fs::remove_dir_all(site.dir.join("derived")).unwrap();
    assert_ok(&site.open().audit().verify(&[anchor]));
    site.cloud.go_away();
    assert_eq!(replayed_digests(&Audit::of_directory(site.beside("backup")), at(12)), digests[1]);
}

#[test]
fn the_log_stays_near_its_limit_while_it_is_written_and_read() {
    const KEEP: u64 = 1024 * 1024;
    const ENTRIES: u64 = 160;
    let site = Site::new();
    let options = site.options().with_offload(keep_all().with_keep_local_bytes(KEEP));
    let store = Store::open_with(&site.dir, options).unwrap();
    thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let mut value = vec![0; 64 * 1024];
            for seed in 0..ENTRIES {
                fastrand::Rng::with_seed(seed).fill(&mut value);
                store.catalog().kv_put("key", &value[..]).run().unwrap();
            }
        });
        while !writer.is_finished() {
            let (indexes, error) = watched(&store, Start::Beginning);
            assert_eq!((&indexes, error), (&(1..=indexes.len() as u64).collect(), None));
        }
    });
    wait_until("log/ has shrunk", || {
        let status = store.status().unwrap();
        status.offload.unwrap().lag == 0 && status.disk.log < 2 * KEEP
    });
    let status = offload_status(&store);
    assert!(status.trimmed < at(ENTRIES - 4), "more was trimmed than asked for: {status:?}");
    assert_ok(&store.audit().verify(&[]));
}

#[test]
fn while_the_bucket_is_away_the_present_works_and_the_past_fails() {
    let site = Site::trimmed(&[6]);
    site.cloud.go_away();
    let store = site.open();
    site.write(&store, 2);
    assert_eq!(watched(&store, at(6)), (vec![7, 8], None));

    let (indexes, error) = watched(&store, Start::Beginning);
    assert_eq!((indexes, error.unwrap().code()), (vec![], ErrorCode::Io));
    assert_fails(store.audit().store_at(at(3)), ErrorCode::Io, "the bucket is away");
    assert_eq!(store.audit().verify(&[]).verdict, Verdict::CouldNotCheck);
    store.close().unwrap();
    assert_fails(
        site.audit().salvage(site.beside("salvaged")),
        ErrorCode::Io,
        "the bucket is away",
    );
    assert_eq!(site.bucket().verify(&[]).verdict, Verdict::CouldNotCheck);
}

#[test]
fn a_volume_that_is_not_mounted_is_no_damage_and_gets_no_segment() {
    let site = Site::trimmed(&[6]);
    let store = site.open();
    site.write(&store, 1);
    store.offload(&trim_all()).unwrap();
    fs::rename(site.beside("bucket"), site.beside("unmounted")).unwrap();
    fs::create_dir(site.beside("bucket")).unwrap();

    site.write(&store, 2);
    assert_fails(store.offload(&trim_all()), ErrorCode::Io, "mounted");
    assert_eq!(store.audit().verify(&[]).verdict, Verdict::CouldNotCheck);
    store.close().unwrap();
    assert_fails(site.open().offload(&trim_all()), ErrorCode::Io, "mounted");
    assert_eq!(fs::read_dir(site.beside("bucket")).unwrap().count(), 0);
}

#[test]
fn only_a_format_that_older_releases_refuse_is_trimmed() {
    let site = Site::new();
    let store = Store::open_with(&site.dir, site.options().with_format(Format::V1)).unwrap();
    site.write(&store, 3);
    assert_fails(store.offload(&trim_all()), ErrorCode::UpgradeRequired, "upgrade");
    assert_eq!(store.offload(&keep_all()).unwrap().through, at(3));

    store.upgrade().run().unwrap();
    assert_eq!(store.offload(&trim_all()).unwrap().trimmed, at(4));
    assert_eq!(site.restored_digests(Moment::Head), stored_digests(&store));
}

#[test]
fn a_lost_record_of_the_bucket_is_damage_until_the_url_is_given_again() {
    let site = Site::trimmed(&[6]);
    site.write(&site.open(), 3);
    let file = site.dir.join("offload.json");
    flip_a_bit(&file);
    assert_fails(Store::open_with(&site.dir, site.options()), ErrorCode::Damaged, "offload.json");

    fs::remove_file(file).unwrap();
    let store = site.open();
    assert_fails(store.audit().replay(Moment::Head), ErrorCode::Damaged, "index 1");
    assert_eq!(store.offload(&keep_all()).unwrap().trimmed, at(6));
    assert_ok(&store.audit().verify(&[]));
}
