//! Several forks of one history in one bucket.

use std::fs;

use streambook::{
    audit::{Audit, Moment},
    *,
};

use crate::{bucket::Fate, support::*};

#[test]
fn uploads_go_on_after_a_restore_and_the_next_restore_follows_them() {
    let site = Site::new();
    let mut store = site.open_with_snapshots(site.options());
    for (generation, name) in [(1, "first"), (2, "second")] {
        for _ in 0..3 {
            site.write(&store, 15);
            store.offload(&trim_all()).unwrap();
        }
        let moment = at(store.head().unwrap().index.get() - 3);
        store.close().unwrap();
        site.clock.advance(std::time::Duration::from_secs(1));

        let copied = site.bucket().restore_to(site.beside(name), moment).unwrap();
        assert!(copied.trimmed.is_some() && copied.left_out == 3, "{copied:?}");
        let options = site.options().with_snapshot_entries(Some(10));
        store = Store::open_with(site.beside(name), options).unwrap();
        let status = offload_status(&store);
        assert_eq!((status.through, status.lag, status.running), (moment, 1, false));

        site.write(&store, 2);
        assert_eq!(
            store.offload(&trim_all()).unwrap().entries,
            3,
            "the shared entries stay where they are"
        );
        assert_eq!(fs::read_dir(site.beside("bucket/forks")).unwrap().count(), generation + 1);
        assert_eq!(site.bucket().head(), store.head());
        assert_eq!(site.restored_digests(Moment::Head), stored_digests(&store));
        assert_ok(&store.audit().verify(&[]));
    }
    assert_eq!(site.bucket().verify(&[]).forks.len(), 2);
}

#[test]
fn a_store_that_is_restored_from_a_backup_gets_a_fork_of_its_own() {
    let site = Site::trimmed(&[4]);
    site.audit().backup(site.beside("backup")).unwrap();
    let store = site.open();
    site.write(&store, 4);
    store.offload(&trim_all()).unwrap();
    let abandoned = store.head().unwrap();
    store.close().unwrap();

    Audit::of_directory(site.beside("backup")).restore(site.beside("restored")).unwrap();
    let restored = site.open_beside("restored");
    assert_eq!(restored.offload(&trim_all()).unwrap().entries, 5);
    assert_eq!(site.bucket().head(), restored.head());
    assert_ok(&site.audit().verify(&[abandoned]));
}

#[test]
fn a_restore_does_not_choose_between_forks_that_lived_side_by_side() {
    let site = Site::trimmed(&[4]);
    site.bucket().restore(site.beside("drill")).unwrap();
    let stores = [site.open(), site.open_beside("drill")];
    for store in &stores {
        site.write(store, 2);
        store.offload(&trim_all()).unwrap();
    }
    let refusal = site.bucket().restore(site.beside("restored")).unwrap_err();
    assert_eq!(refusal.code(), ErrorCode::InvalidArgument);

    let message = refusal.to_string();
    let choices = message.split_once("name one of ").unwrap().1.split(", ");
    let choices = choices.map(|it| it.split_once(" (entries ").unwrap().0);
    let head_of =
        |url: &str| Audit::of_bucket(url.parse().unwrap()).with_options(site.options()).head();
    assert_eq!(choices.map(head_of).collect::<Vec<_>>(), stores.map(|it| it.head()));
}

#[test]
fn a_copy_that_logged_no_fork_is_refused_and_changes_nothing() {
    let site = Site::trimmed(&[4]);
    copy_dir(&site.dir, &site.beside("copy"));
    let store = site.open();
    site.write(&store, 3);
    store.offload(&trim_all()).unwrap();
    let before = site.segments();

    let copy = site.open_beside("copy");
    // It is first behind the bucket, and then ahead of it with other entries.
    for written in [1, 5] {
        site.write(&copy, written);
        assert_fails(copy.offload(&trim_all()), ErrorCode::InvalidArgument, "put back from a copy");
    }
    assert_eq!((site.segments(), offload_status(&copy).trimmed), (before, at(4)));
}

#[test]
fn a_restore_does_not_fall_back_on_an_abandoned_fork() {
    let site = Site::trimmed(&[4]);
    site.bucket().import(site.beside("imported"), at(3)).unwrap();
    site.cloud
        .on_request(|_, name| if name.ends_with(".archive") { Fate::Refused } else { Fate::Done });
    assert_fails(site.open_beside("imported").offload(&keep_all()), ErrorCode::Io, "away");
    site.cloud.come_back();
    assert_fails(site.bucket().head(), ErrorCode::InvalidArgument, "did not finish");
}

#[test]
fn a_restored_store_finds_its_fork_again_after_it_has_lost_its_record_of_the_bucket() {
    let site = Site::trimmed(&[4]);
    site.bucket().restore(site.beside("restored")).unwrap();
    let store = site.open_beside("restored");
    site.write(&store, 2);
    store.offload(&trim_all()).unwrap();
    site.write(&store, 2);
    store.close().unwrap();

    fs::remove_file(site.beside("restored/offload.json")).unwrap();
    let store = site.open_beside("restored");
    assert_eq!(store.offload(&keep_all()).unwrap().trimmed, at(7));
    assert_ok(&store.audit().verify(&[]));
}
