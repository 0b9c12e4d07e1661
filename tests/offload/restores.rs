//! Restoring to any moment, from each kind of source.

use std::fs;

use streambook::{
    audit::{Audit, Moment, Payloads},
    data::{Offset, ReadRequest},
    *,
};

use crate::support::*;

fn append(store: &Store, id: &StreamIdentifier, payload: &'static str) -> u64 {
    let log = store.catalog().open_partition(id, 0).wait().unwrap();
    log.append(1, payload).wait().unwrap().offset.get()
}

fn payloads(store: &Store, id: &StreamIdentifier) -> Vec<data::Bytes> {
    let log = store.catalog().open_partition(id, 0).wait().unwrap();
    let entries = log.read(ReadRequest::new(Offset::ZERO)).wait().unwrap();
    entries.into_iter().map(|it| it.payload).collect()
}

#[test]
fn with_its_disk_deleted_a_store_comes_back_at_any_index_or_time() {
    let site = Site::new();
    let store = site.open_with_snapshots(site.options());
    for _ in 0..4 {
        site.write(&store, 12);
        store.offload(&trim_all()).unwrap();
    }
    let moments = [0, 5, 12, 13, 30, 48].map(|it| (it, replayed_digests(&store.audit(), at(it))));
    let anchor = store.head().unwrap();
    store.close().unwrap();
    fs::remove_dir_all(&site.dir).unwrap();

    for (index, digests) in moments {
        assert_eq!(site.restored_digests(at(index)), digests, "at {index}");
        assert_eq!(site.restored_digests(time_of(index)), digests, "at the time of {index}");
    }
    assert_fails(
        site.bucket().restore_to(&site.dir, at(49)),
        ErrorCode::InvalidArgument,
        "past the head",
    );
    let requests = site.cloud.requests_of(|| {
        let copied = site.bucket().restore(&site.dir).unwrap();
        assert_eq!(
            (copied.head, copied.payloads, copied.trimmed),
            (anchor, Payloads::Absent, Some(at(48)))
        );
    });
    let first = site.segments()[0].file_name().unwrap().to_str().unwrap().to_owned();
    assert!(
        !requests
            .iter()
            .any(|(verb, name)| *verb == crate::bucket::Verb::Get && name.ends_with(&first))
    );
    assert_ok(&site.open().audit().verify(&[anchor]));
}

#[test]
fn a_gap_before_the_snapshot_fails_a_restore_that_would_not_read_it() {
    let site = Site::new();
    let store = site.open_with_snapshots(site.options());
    for _ in 0..3 {
        site.write(&store, 12);
        store.offload(&trim_all()).unwrap();
    }
    fs::remove_file(&site.segments()[0]).unwrap();
    assert_fails(
        site.bucket().restore(site.beside("restored")),
        ErrorCode::Damaged,
        "entries 1 to 12",
    );
}

#[test]
fn a_backup_is_rolled_forward_with_archives_or_a_bucket() {
    let site = Site::new();
    let store = site.open();
    site.write(&store, 4);
    append(&store, &stream(1), "kept");
    append(&store, &stream(2), "purged after the backup");
    store.audit().backup(site.beside("backup")).unwrap();
    store.catalog().drop_stream(&stream(2), true).run().unwrap();
    for number in 0..4 {
        store.catalog().kv_put("key", [number]).run().unwrap();
    }
    store.offload(&keep_all()).unwrap();
    let head = store.head().unwrap().index;
    fs::create_dir(site.beside("archives")).unwrap();
    for (name, first, last) in [("b", at(3), at(6)), ("a", at(7), head), ("within-b", at(4), at(5))]
    {
        store.audit().export(site.beside("archives").join(name), first..=last).unwrap();
    }

    let backup = Audit::of_directory(site.beside("backup"));
    for (name, later) in
        [("one", Audit::of_archive(site.beside("archives"))), ("two", site.bucket())]
    {
        let to = head.previous();
        let copied = backup.restore_with(site.beside(name), &later, to).unwrap();
        assert_eq!(
            (copied.head.index, copied.left_out, copied.payloads),
            (to, 1, Payloads::Copied)
        );
        assert_eq!(
            Audit::of_directory(site.beside(name)).verify_with_payloads(&[]).payloads_read,
            Some(1)
        );
        let restored = site.open_beside(name);
        assert_eq!(replayed_digests(&restored.audit(), to), replayed_digests(&store.audit(), to));
        assert_eq!(payloads(&restored, &stream(1)), ["kept"]);
    }

    let refused = |later: Audit| backup.restore_with(site.beside("refused"), &later, Moment::Head);
    assert_fails(
        refused(Audit::of_archive(site.beside("archives/a"))),
        ErrorCode::Damaged,
        "entries 5 to 6",
    );
    let other = Site::trimmed(&[6]);
    assert_fails(refused(other.bucket()), ErrorCode::InvalidArgument, "another store");
    fs::remove_file(site.beside("archives/b")).unwrap();
    assert_fails(
        refused(Audit::of_archive(site.beside("archives"))),
        ErrorCode::Damaged,
        "entries 6 to 6",
    );
}

#[test]
fn a_backup_is_not_rolled_forward_with_another_fork() {
    let site = Site::trimmed(&[4]);
    site.bucket().restore(site.beside("fork")).unwrap();
    site.write(&site.open(), 2);
    let fork = site.open_beside("fork");
    site.write(&fork, 5);
    let refused = site.audit().restore_with(site.beside("restored"), &fork.audit(), Moment::Head);
    assert_fails(refused, ErrorCode::InvalidArgument, "another fork");
}

#[test]
fn a_mistaken_drop_is_undone_with_the_payloads_that_still_exist() {
    let site = Site::new();
    let store = site.open();
    site.write(&store, 4);
    let (dropped, purged, later) = (stream(1), stream(2), StreamIdentifier::new("md", "later"));
    append(&store, &dropped, "before");
    append(&store, &purged, "gone");
    store.catalog().drop_stream(&dropped, false).run().unwrap();
    store.catalog().drop_stream(&purged, true).run().unwrap();
    store.catalog().create_stream(&later).run().unwrap();
    append(&store, &later, "of a stream that did not exist yet");
    append(&store, &stream(3), "after");
    store.run_until_idle().unwrap();
    store.offload(&trim_all()).unwrap();
    let head = store.head().unwrap().index;
    store.close().unwrap();

    let copied = site.audit().restore_to(site.beside("undone"), at(4)).unwrap();
    assert_eq!((copied.left_out, copied.trimmed), (head.since(at(4)), Some(at(4))));
    let lost: Vec<_> = copied.purged_payloads.iter().map(ToString::to_string).collect();
    assert_eq!(lost, [r#"offsets 0 to 0 of partition 0 of "md/s2""#]);

    let undone = site.open_beside("undone");
    assert_eq!(undone.audit().verify_with_payloads(&[]).payloads_read, Some(2));
    assert!(!undone.catalog().stream_exists(&later).unwrap());
    assert_eq!(payloads(&undone, &stream(3)), ["after"]);
    assert_eq!((append(&undone, &dropped, "again"), append(&undone, &purged, "again")), (1, 1));
    assert_eq!(payloads(&undone, &dropped), ["before", "again"]);
    assert_eq!(payloads(&undone, &purged), ["again"]);
    assert_ok(&undone.audit().verify_with_payloads(&[]));
}
