//! A single store whose partition logs are in a directory, or in the bucket of `scripts/with-s3.sh`.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

#[path = "../../../tests/support/wait.rs"]
mod wait;

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use slatedb::{DbReader, object_store::local::LocalFileSystem};
use streambook::{
    Clock, ErrorCode, LogId, LogIndex, Offload, OpenMode, Options, Result, Store, StoreId,
    StreamIdentifier, SystemClock, UnixMs,
    audit::Audit,
    bucket::BucketUrl,
    data::{Condition, Epoch, Log, NewEntry, Offset, ReadRequest},
};
use streambook_cloud::{BucketLogOptions, BucketLogStorage, Cloud};
use streambook_data::{Claim, LogKey, LogStorage, SingleWriter, Trim};
use tempfile::TempDir;

use self::wait::{eventually, wait_until};

struct Site {
    root: TempDir,
    bucket: BucketUrl,
    settings: BucketLogOptions,
}

impl Site {
    fn new() -> Self {
        let mut site = Self::in_directory();
        if let Ok(bucket) = std::env::var("STREAMBOOK_TEST_BUCKET") {
            site.bucket = format!("{bucket}/{:x}", getrandom::u64().unwrap()).parse().unwrap();
        }
        site
    }

    fn in_directory() -> Self {
        let root = tempfile::tempdir().unwrap();
        let bucket = BucketUrl::of_directory(root.path().join("bucket")).unwrap();
        let settings = BucketLogOptions::default().with_flush_interval(Duration::from_millis(1));
        Self { root, bucket, settings }
    }

    fn options(&self) -> Options {
        let storage = BucketLogStorage::new(&Cloud::from_env(), &self.bucket, self.settings);
        let options = Options::default().with_connector(Cloud::from_env());
        options.with_log_storage(Arc::new(storage.unwrap()))
    }

    fn open(&self, name: &str) -> Result<Store> {
        Store::open_with(self.root.path().join(name), self.options())
    }

    /// Makes the store `one`, whose stream has one record, and closes it.
    fn with_a_record(self) -> Self {
        let store = self.open("one").unwrap();
        create(&store, "clicks").append(1, "first").wait().unwrap();
        store.close().unwrap();
        self
    }

    #[track_caller]
    fn refusal(&self, name: &str, code: ErrorCode) -> String {
        let refusal = self.open(name).unwrap_err();
        assert_eq!(refusal.code(), code, "{refusal}");
        refusal.to_string()
    }
}

fn id(name: &str) -> StreamIdentifier {
    StreamIdentifier::new("web", name)
}

fn create(store: &Store, name: &str) -> Log {
    store.catalog().create_stream(id(name)).run().unwrap();
    log_of(store, name)
}

fn log_of(store: &Store, name: &str) -> Log {
    store.catalog().open_partition(&id(name), 0).wait().unwrap()
}

fn payloads(log: &Log) -> Vec<String> {
    let entries = log.read_entries(Offset::ZERO, u64::MAX, 0).wait().unwrap();
    entries.iter().map(|it| String::from_utf8(it.payload.to_vec()).unwrap()).collect()
}

fn copy_directory(from: &Path, to: &Path) {
    assert!(
        std::process::Command::new("cp").arg("-r").args([from, to]).status().unwrap().success()
    );
}

#[test]
fn a_store_that_loses_its_disk_comes_back_from_the_bucket() {
    let site = Site::new();
    let store = site.open("one").unwrap();
    let log = create(&store, "clicks");
    log.append(1, "before the upload").wait().unwrap();
    store.offload(&Offload::to(site.bucket.clone())).unwrap();
    log.append(1, "after it").wait().unwrap();
    log.open_cursor("reader", Some(Offset::ZERO)).wait().unwrap();

    let history = Audit::of_bucket(site.bucket.clone()).with_options(site.options());
    history.restore(site.root.path().join("two")).unwrap();
    assert_eq!(log.append(1, "after the restore").wait().unwrap().offset.get(), 2);
    let restored = site.open("two").unwrap();
    let again = log_of(&restored, "clicks");
    assert_eq!(again.append(1, "restored").wait().unwrap().offset.get(), 3);
    let cursor = again.load_cursor("reader").wait().unwrap().unwrap();
    assert_eq!(cursor.mark_delete_offset(), Some(Offset::ZERO));

    // The original was only thought to be lost. It writes no more, not even after a restart.
    log.append(1, "fenced").wait().unwrap_err();
    let stopped = eventually(|| store.status().unwrap().data_stopped.ok_or("not stopped"));
    assert!(stopped.contains("a restored copy of this store has taken over"), "{stopped}");
    drop(log);
    store.close().unwrap();
    site.refusal("one", ErrorCode::InvalidArgument);
    again.append(1, "undisturbed").wait().unwrap();
    let expected =
        ["before the upload", "after it", "after the restore", "restored", "undisturbed"];
    assert_eq!(payloads(&again), expected);
}

#[test]
fn of_two_processes_on_copies_of_one_directory_the_later_keeps_the_logs() {
    let site = Site::new().with_a_record();
    copy_directory(&site.root.path().join("one"), &site.root.path().join("copy"));
    let earlier = site.open("one").unwrap();
    let earlier_log = log_of(&earlier, "clicks");
    let later = site.open("copy").unwrap();

    let code = || earlier_log.append(1, "lost").wait().unwrap_err().code();
    wait_until("it has noticed", || code() == ErrorCode::WritesStopped);
    log_of(&later, "clicks").append(1, "second").wait().unwrap();
    assert_eq!(payloads(&log_of(&later, "clicks")), ["first", "second"]);
}

#[test]
fn another_stores_bucket_is_refused_and_nothing_is_made() {
    let site = Site::new().with_a_record();
    assert!(site.refusal("new", ErrorCode::InvalidArgument).contains("of another store"));
    assert!(!site.root.path().join("new").join("store.json").exists());

    // A store that has had no stream is still free to keep its logs under `data/`.
    let plain = site.root.path().join("plain");
    Store::open(&plain).unwrap().close().unwrap();
    site.refusal("plain", ErrorCode::InvalidArgument);
    create(&Store::open(&plain).unwrap(), "clicks").append(1, "local").wait().unwrap();

    let other = Site::new().with_a_record();
    let site = Site { bucket: other.bucket.clone(), ..site };
    assert!(site.refusal("one", ErrorCode::InvalidArgument).contains("of another store"));
}

#[test]
fn logs_that_are_not_there_are_never_taken_for_empty() {
    let site = Site::in_directory().with_a_record();
    let empty = Site::new();
    let mistyped = Store::open_with(site.root.path().join("one"), empty.options()).unwrap_err();
    assert!(!empty.root.path().join("bucket").exists());
    assert!(mistyped.to_string().contains("holds no partition logs"), "{mistyped}");
    assert_eq!(payloads(&log_of(&site.open("one").unwrap(), "clicks")), ["first"]);

    fs::remove_dir_all(site.root.path().join("bucket/partitions/db")).unwrap();
    for _ in 0..2 {
        assert!(site.refusal("one", ErrorCode::Damaged).contains("its database is missing"));
    }
}

#[test]
fn a_read_only_store_leaves_the_logs_to_their_writer() {
    let site = Site::new().with_a_record();
    copy_directory(&site.root.path().join("one"), &site.root.path().join("copy"));
    let writer = site.open("one").unwrap();
    let options = site.options().with_mode(OpenMode::ReadOnly);
    let reader = Store::open_with(site.root.path().join("copy"), options).unwrap();
    let refusal = reader.catalog().open_partition(&id("clicks"), 0).wait().unwrap_err();
    assert!(refusal.to_string().contains("not the writer"), "{refusal}");
    reader.close().unwrap();
    log_of(&writer, "clicks").append(1, "second").wait().unwrap();
}

/// Returns the keys and values of the database, as SlateDB itself reads them.
fn rows(site: &Site) -> Vec<[Vec<u8>; 2]> {
    let files = LocalFileSystem::new_with_prefix(site.root.path().join("bucket")).unwrap();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let reader = DbReader::builder("partitions/db", Arc::new(files)).build().await.unwrap();
        let mut scan = reader.scan(..).await.unwrap();
        let mut rows = Vec::new();
        while let Some(row) = scan.next().await.unwrap() {
            rows.push([row.key.to_vec(), row.value.to_vec()]);
        }
        reader.close().await.unwrap();
        rows
    })
}

/// Returns which of `words` are in a row of the database.
fn stored<'a>(site: &Site, words: &[&'a str]) -> Vec<&'a str> {
    let text = String::from_utf8_lossy(&rows(site).concat().concat()).into_owned();
    words.iter().copied().filter(|word| text.contains(word)).collect()
}

#[test]
fn what_is_purged_or_hard_trimmed_leaves_the_database_and_the_rest_stays() {
    let mut site = Site::in_directory();
    let words = ["purged", "its-cursor", "trimmed", "hidden", "visible", "dropped", "garbage"];
    let store = site.open("one").unwrap();
    let [purged, trimmed, dropped] = ["a", "b", "c"].map(|name| create(&store, name));
    purged.append(1, "purged").wait().unwrap();
    purged.open_cursor("its-cursor", None).wait().unwrap();
    for payload in ["trimmed", "hidden", "visible"] {
        trimmed.append(1, payload).wait().unwrap();
    }
    dropped.append(1, "dropped").wait().unwrap();
    trimmed.hard_trim(Offset::new(1)).wait().unwrap();
    trimmed.soft_trim(Offset::new(1)).wait().unwrap();
    store.catalog().drop_stream(&id("a"), true).run().unwrap();
    store.catalog().drop_stream(&id("c"), false).run().unwrap();
    assert_eq!(stored(&site, &words), words);
    drop((purged, trimmed, dropped));
    store.close().unwrap();

    site.settings.reclaim_after = Duration::ZERO;
    let store = site.open("one").unwrap();
    wait_until("it is compacted", || stored(&site, &words) == ["hidden", "visible", "dropped"]);

    // This time the entry is in an old run, and the state that makes it garbage is not.
    let log = log_of(&store, "b");
    log.hard_trim(Offset::new(2)).wait().unwrap();
    wait_until("it is compacted again", || stored(&site, &words) == ["visible", "dropped"]);
    assert_eq!(payloads(&log), ["visible"]);
}

#[test]
fn logs_move_from_the_disk_with_their_offsets_times_trims_epochs_and_cursors() {
    let site = Site::new();
    let [old, new] = ["old", "new"].map(|name| site.root.path().join(name));
    let store = Store::open(&old).unwrap();
    let log = create(&store, "clicks");
    let large = |n| NewEntry::new(2, vec![n; 300_000]).with_event_times([UnixMs::new(n.into())]);
    for n in 0..10 {
        log.append_if(large(n), Condition::default().with_epoch(Epoch::new(5))).wait().unwrap();
    }
    log.hard_trim(Offset::new(2)).wait().unwrap();
    log.soft_trim(Offset::new(3)).wait().unwrap();
    log.open_cursor("reader", Some(Offset::new(7))).wait().unwrap();
    create(&store, "empty");
    let everything = ReadRequest::new(Offset::ZERO).with_include_trimmed(true);
    let before = log.read(everything).wait().unwrap();
    drop(log);
    store.close().unwrap();

    assert!(site.refusal("old", ErrorCode::InvalidArgument).contains("`data move`"));
    let in_place = Store::move_data(&old, site.options()).unwrap_err();
    assert!(in_place.to_string().contains("just been restored"), "{in_place}");
    Audit::of_directory(&old).restore(&new).unwrap();
    Store::move_data(&new, site.options()).unwrap().close().unwrap();
    fs::remove_dir_all(new.join("data")).unwrap();

    let store = site.open("new").unwrap();
    let log = log_of(&store, "clicks");
    assert!(before.len() == 9 && log.read(everything).wait().unwrap() == before);
    assert_eq!(log.first_offset(false).wait().unwrap().unwrap().offset.get(), 4);
    let cursor = log.load_cursor("reader").wait().unwrap().unwrap();
    assert_eq!(cursor.mark_delete_offset(), Some(Offset::new(7)));
    let stale = log.append_if(large(0), Condition::default().with_epoch(Epoch::new(4))).wait();
    assert_eq!(stale.unwrap_err().code(), ErrorCode::LogFenced);
    assert_eq!(log.append(1, "next").wait().unwrap().offset.get(), 20);
    assert_eq!(log_of(&store, "empty").append(1, "first").wait().unwrap().offset.get(), 0);

    // A second copy must not put older logs over these.
    let again = site.root.path().join("again");
    Audit::of_directory(&old).restore(&again).unwrap();
    let refusal = Store::move_data(&again, site.options()).unwrap_err();
    assert!(refusal.to_string().contains("must be empty"), "{refusal}");
    assert_eq!(log.append(1, "undisturbed").wait().unwrap().offset.get(), 21);
}

#[test]
fn a_lost_bucket_is_replaced_only_on_request_and_that_forks_history() {
    let lost = Site::new().with_a_record();
    let dir = lost.root.path().join("one");
    let in_use = Store::reset_data(&dir, lost.options()).unwrap_err();
    assert!(in_use.to_string().contains("must be empty"), "{in_use}");

    let empty = Site::new();
    let store = Store::reset_data(&dir, empty.options()).unwrap();
    assert_eq!(store.status().unwrap().forks.len(), 1);
    assert_eq!(log_of(&store, "clicks").append(1, "again").wait().unwrap().offset.get(), 0);
}

#[test]
fn appends_fail_while_the_volume_of_a_directory_is_away() {
    let site = Site::in_directory().with_a_record();
    let store = site.open("one").unwrap();
    let log = log_of(&store, "clicks");
    log.append(1, "second").wait().unwrap();
    let [mounted, away] = ["bucket", "away"].map(|name| site.root.path().join(name));
    fs::rename(&mounted, &away).unwrap();
    for _ in 0..3 {
        assert_eq!(log.append(1, "lost").wait().unwrap_err().code(), ErrorCode::Unavailable);
    }
    wait_until("the status shows it", || store.status().unwrap().data_outage.is_some());

    // A mount hides whatever the background has written to the mount point.
    eventually(|| {
        let _ = fs::remove_dir_all(&mounted);
        fs::rename(&away, &mounted)
    });
    assert_eq!(eventually(|| log.append(1, "third").wait()).offset.get(), 2);
    drop(log);
    store.close().unwrap();
    let store = site.open("one").unwrap();
    assert_eq!(payloads(&log_of(&store, "clicks")), ["first", "second", "third"]);
}

#[test]
fn any_write_but_the_last_that_is_missing_or_empty_is_damage() {
    let whole = Site::in_directory();
    let store = whole.open("one").unwrap();
    let log = create(&store, "clicks");
    for _ in 0..7 {
        log.append(1, "record").wait().unwrap();
    }
    drop(log);
    store.close().unwrap();

    // The first object is a fence, and the last of the nine has the last record.
    for (number, is_removed) in (2..9).flat_map(|number| [(number, true), (number, false)]) {
        let site = Site::in_directory();
        copy_directory(&whole.root.path().join("."), site.root.path());
        let object = site.root.path().join(format!("bucket/partitions/db/wal/{number:020}.sst"));
        let bytes = fs::read(&object).unwrap();
        if is_removed { fs::remove_file(&object) } else { fs::write(&object, "") }.unwrap();
        site.refusal("one", ErrorCode::Damaged);
        site.refusal("one", ErrorCode::Damaged);
        fs::write(&object, bytes).unwrap();
        let store = site.open("one").unwrap();
        assert_eq!(payloads(&log_of(&store, "clicks")).len(), 7);
    }
}

fn claim_file(site: &Site, number: u64) -> PathBuf {
    site.root.path().join(format!("bucket/partitions/claims/{number:020}"))
}

#[test]
fn the_claims_and_the_rows_keep_their_bytes() {
    let site = Site::in_directory();
    let storage = BucketLogStorage::new(&Cloud::from_env(), &site.bucket, site.settings).unwrap();
    let store = StoreId::from_bytes([7; 16]);
    let mut claim = Claim::new(store);
    storage.take_over(claim).wait().unwrap();
    (claim.fork.index, claim.term) = (LogIndex::new(5), 3);
    storage.take_over(claim).wait().unwrap();

    let log = LogKey::new(store, LogId::new(1));
    let in_epoch = Condition::default().with_epoch(Epoch::new(7));
    for payload in ["abc", "de"] {
        let entry = NewEntry::new(2, payload);
        storage.append_if(log, entry, in_epoch, UnixMs::new(1000)).wait().unwrap();
    }
    storage.save_cursor(log, "c", Some("progress".into())).wait().unwrap();
    let before = SystemClock.now();
    storage.trim(log, Trim::hard(Offset::new(2))).wait().unwrap();
    storage.release().wait().unwrap();

    let mut actual = fs::read_to_string(claim_file(&site, 2)).unwrap() + "\n";
    for [mut key, value] in rows(&site) {
        if let Some(time) = key.strip_prefix(b"\0garbage") {
            let time = u64::from_be_bytes(time.try_into().unwrap());
            assert!(time.abs_diff(before.get()) < 3_600_000, "{time} is not the time in ms");
            key.truncate(key.len() - 8);
        }
        actual += &format!("{}={}\n", hex::encode(key), hex::encode(value));
    }
    assert!(actual == include_str!("format-2.txt"), "the claim and the rows are now:\n{actual}");
}

#[test]
fn a_claim_of_a_later_format_is_refused_before_its_writer_is_fenced() {
    let site = Site::in_directory().with_a_record();
    copy_directory(&site.root.path().join("one"), &site.root.path().join("copy"));
    let writer = site.open("one").unwrap();
    let log = log_of(&writer, "clicks");
    let claim = fs::read_to_string(claim_file(&site, 2)).unwrap();
    fs::write(claim_file(&site, 2), claim.replace(r#""format":2"#, r#""format":3"#)).unwrap();

    site.refusal("copy", ErrorCode::NewerFormat);
    assert!(!claim_file(&site, 3).exists());
    log.append(1, "undisturbed").wait().unwrap();
}
