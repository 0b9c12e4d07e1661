//! What reaches the bucket, when, and what is refused.

use std::{
    fs,
    sync::{Arc, Mutex},
    time::Duration,
};

use streambook::{
    audit::{Audit, Moment},
    bucket::BucketUrl,
    *,
};

use crate::{
    bucket::{Fate, Verb},
    support::*,
    wait::{eventually, wait_until},
};

#[test]
fn only_what_is_new_is_uploaded_and_each_segment_is_an_archive() {
    let site = Site::new();
    let store = site.open();
    assert_eq!(store.status().unwrap().offload, None);
    for (written, through) in [(0, 0), (7, 7), (0, 7), (3, 10)] {
        site.write(&store, written);
        let offloaded = store.offload(&keep_all()).unwrap();
        assert_eq!(
            (offloaded.entries, offloaded.through, offloaded.trimmed),
            (written, at(through), at(0))
        );
    }
    assert_eq!(site.segments().len(), 2);
    assert_eq!(Audit::of_archives(site.segments()).head(), store.head());

    site.write(&store, 2);
    site.clock.advance(Duration::from_secs(5));
    store.close().unwrap();
    let status = offload_status(&site.open());
    assert_eq!(
        (status.through, status.lag, status.lag_ms, status.running),
        (at(10), 2, 6000, false)
    );
}

#[test]
fn a_store_offloads_by_itself_and_says_when_it_cannot() {
    let site = Site::new();
    let store = Store::open_with(&site.dir, site.options().with_offload(keep_all())).unwrap();
    site.write(&store, 3);
    wait_until("the entries are uploaded", || offload_status(&store).through == at(3));

    site.cloud.go_away();
    site.write(&store, 2);
    let error = eventually(|| offload_status(&store).error.ok_or("no error yet"));
    assert!(error.contains("test://bucket") && error.contains("the bucket is away"), "{error}");
    let status = offload_status(&store);
    assert_eq!((status.through, status.lag, status.lag_ms), (at(3), 2, 1000));

    site.cloud.come_back();
    wait_until("it recovers", || {
        let status = offload_status(&store);
        (status.through, status.lag_ms, status.error) == (at(5), 0, None)
    });
}

#[test]
fn a_store_that_closes_uploads_its_last_entries() {
    let site = Site::new();
    let hourly = keep_all().with_interval(Duration::from_hours(1));
    let options = site.options().with_offload(hourly);
    let store = Store::open_with(&site.dir, options).unwrap();
    wait_until("the first round has ended", || site.dir.join("offload.json").exists());
    site.write(&store, 3);
    let head = store.head();
    store.close().unwrap();
    wait_until("the bucket has the head", || site.bucket().head() == head);
}

#[test]
fn a_bucket_that_never_answers_holds_up_no_write_no_status_and_no_close() {
    let site = Site::trimmed(&[5]);
    let gate = Arc::new(Mutex::new(()));
    let closed_gate = gate.lock().unwrap();
    let (waiting, has_asked) = std::sync::mpsc::channel();
    let behind = Arc::clone(&gate);
    site.cloud.on_request(move |_, _| {
        let _ = waiting.send(());
        drop(behind.lock());
        Fate::Refused
    });

    let options = site.options().with_offload(trim_all()).with_close_wait(Duration::from_secs(1));
    let store = Store::open_with(&site.dir, options).unwrap();
    has_asked.recv().unwrap();
    let (consumer, owner) = ("from-the-start".parse().unwrap(), "node".parse().unwrap());
    store
        .catalog()
        .acquire_lease(&consumer, Family::All, owner, Duration::from_mins(1))
        .run()
        .unwrap();
    site.write(&store, 20);
    assert_eq!(store.status().unwrap().consumers[0].lag.entries, 26);
    eventually(|| store.close());
    assert_eq!(site.open().head().unwrap().index, at(26));
    drop(closed_gate);
}

#[test]
fn merging_keeps_the_objects_few_and_every_moment_restorable() {
    let site = Site::new();
    let store = site.open();
    for _ in 0..70 {
        site.write(&store, 1);
        store.offload(&trim_all()).unwrap();
        assert!(site.segments().len() < 16, "{:#?}", site.segments());
    }
    let bucket = site.bucket();
    assert_eq!(bucket.entries(Default::default()).unwrap().count(), 70);
    for index in [1, 7, 8, 9, 33, 64, 70] {
        assert_eq!(site.restored_digests(at(index)), replayed_digests(&store.audit(), at(index)));
    }
}

#[test]
fn neither_a_start_nor_a_round_grows_with_the_uploads_before_it() {
    let site = Site::new();
    let store = site.open();
    let mut state_sizes = Vec::new();
    for _ in 0..12 {
        // No two of these fit one segment, so none is merged.
        let puts = ["a", "b"].map(|key| store.catalog().kv_put(key, vec![0; 1100 * 1024]).submit());
        for put in puts {
            put.wait().unwrap();
        }
        store.offload(&trim_all()).unwrap();
        state_sizes.push(fs::metadata(site.dir.join("offload.json")).unwrap().len());
    }
    assert_eq!(site.segments().len(), 12);
    assert!(state_sizes.iter().all(|&size| size < 600), "{state_sizes:?}");
    store.close().unwrap();

    let mut reopened = None;
    assert_eq!(site.cloud.requests_of(|| reopened = Some(site.open())), []);
    let store = reopened.unwrap();
    site.write(&store, 1);
    let requests =
        site.cloud.requests_of(|| assert_eq!(store.offload(&keep_all()).unwrap().entries, 1));
    let downloads =
        requests.iter().filter(|(verb, name)| *verb == Verb::Get && name.ends_with(".archive"));
    // Only the new segment is read back.
    assert_eq!(downloads.count(), 1, "{requests:#?}");
}

#[test]
fn a_url_with_another_stores_history_is_refused() {
    let site = Site::trimmed(&[3]);
    let before = site.segments();
    let options = site.options().with_offload(keep_all());
    let other = site.beside("other");
    assert_fails(
        Store::open_with(&other, options.clone()),
        ErrorCode::InvalidArgument,
        "another store",
    );
    assert!(!other.exists(), "the directory is left free for a restore");

    let store = site.open_beside("other");
    site.write(&store, 5);
    assert_fails(store.offload(&keep_all()), ErrorCode::InvalidArgument, "another store");
    store.close().unwrap();
    assert_fails(Store::open_with(&other, options), ErrorCode::InvalidArgument, "another store");
    assert_eq!(site.segments(), before);
}

#[test]
fn a_bucket_can_be_replaced_even_after_a_trim() {
    let site = Site::trimmed(&[4, 4]);
    let store = site.open();
    site.write(&store, 2);
    let directory = Offload::to(BucketUrl::of_directory(site.beside("a new %20 home #2")).unwrap());
    assert_eq!(store.offload(&directory).unwrap().entries, 10);
    fs::remove_dir_all(site.beside("bucket")).unwrap();
    assert_ok(&store.audit().verify(&[]));

    fs::rename(site.beside("a new %20 home #2"), site.beside("moved")).unwrap();
    let moved = Offload::to("test://moved".parse().unwrap());
    assert_eq!(store.offload(&moved).unwrap().entries, 0);
    assert_ok(&store.audit().verify(&[]));
    assert_eq!(store.audit().replay(Moment::Head).unwrap().index, at(10));
}

#[test]
fn an_inline_secret_is_reported_but_an_idempotency_key_is_not() {
    let site = Site::new();
    let store = site.open();
    let catalog = store.catalog();
    catalog.create_namespace("md").idempotency_key("once".parse().unwrap()).run().unwrap();
    assert_eq!(store.offload(&keep_all()).unwrap().first_secret, None);
    let lake = TableCatalog::new("lake", TableCatalogType::Iceberg);
    catalog.register_table_catalog(lake.with_connection([("password", "hunter2")])).run().unwrap();
    assert_eq!(store.offload(&keep_all()).unwrap().first_secret, Some(at(2)));
}

#[test]
fn a_url_that_cannot_be_right_is_refused_without_repeating_it() {
    for text in [
        "s3://key:hunter2@bucket/prefix",
        "s3://key:hun/ter2@bucket",
        "s3://key:hunter2#x@bucket",
        "az://container/prefix?sig=hunter2",
        "file://relative/hunter2",
        "hunter2",
        "s3://",
    ] {
        let refusal = text.parse::<BucketUrl>().unwrap_err();
        assert!(
            refusal.code() == ErrorCode::InvalidArgument && !refusal.to_string().contains("ter2")
        );
    }
    assert_eq!(" S3://bucket/prefix/ ".parse(), "s3://bucket/prefix".parse::<BucketUrl>());

    let site = Site::new();
    let store = Store::open(&site.dir).unwrap();
    assert_fails(store.offload(&keep_all()), ErrorCode::Unsupported, "streambook-cloud");
    for inside in [site.dir.clone(), site.dir.join("bucket")] {
        let settings = Offload::to(BucketUrl::of_directory(inside).unwrap());
        assert_fails(store.offload(&settings), ErrorCode::InvalidArgument, "inside the store");
    }
}
