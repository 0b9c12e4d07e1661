//! Segments that are missing, damaged or foreign.

use std::{fs, path::Path};

use streambook::{
    audit::{FindingCode, Moment},
    *,
};

use crate::support::*;

/// Checks that entries 5 to 8 are reported, by every reader that reaches them and by no other.
#[track_caller]
fn assert_second_segment_is_damaged(site: &Site) {
    const RANGE: &str = "entries 5 to 8";
    for audit in [site.audit(), site.bucket()] {
        let report = audit.verify(&[]);
        assert!(assert_mismatch(&report, FindingCode::BrokenChain).contains(RANGE), "{report:#?}");
        assert!(report.findings[0].repair.contains("put the segment back"), "{report:#?}");
        assert_fails(audit.store_at(at(6)), ErrorCode::Damaged, RANGE);
        assert_fails(audit.export(site.beside("archive"), ..), ErrorCode::Damaged, RANGE);
        assert_fails(audit.restore(site.beside("restored")), ErrorCode::Damaged, RANGE);
        assert_eq!(audit.replay(at(4)).unwrap().index, at(4));
    }
    let (indexes, error) = watched(&site.open(), Start::Beginning);
    assert!(indexes.len() <= 4, "{indexes:?}");
    assert_fails(error.map_or(Ok(()), Err), ErrorCode::Damaged, RANGE);
}

#[test]
fn a_segment_that_is_missing_or_changed_is_damage_with_its_range() {
    let cut_short = |file: &Path| fs::write(file, &fs::read(file).unwrap()[..200]).unwrap();
    let empty = |file: &Path| fs::write(file, "").unwrap();
    let remove = |file: &Path| fs::remove_file(file).unwrap();
    for damage in [&flip_a_bit as &dyn Fn(&Path), &cut_short, &empty, &remove] {
        let site = Site::trimmed(&[4, 4, 4]);
        damage(&site.segments()[1]);
        assert_second_segment_is_damaged(&site);
    }
}

#[test]
fn a_segment_of_another_store_is_damage_under_either_name() {
    let foreign = Site::trimmed(&[4, 4]);
    let theirs = &foreign.segments()[1];
    for keeps_its_name in [false, true] {
        let site = Site::trimmed(&[4, 4, 4]);
        let ours = &site.segments()[1];
        fs::remove_file(ours).unwrap();
        let name = if keeps_its_name { theirs } else { ours }.file_name().unwrap();
        fs::copy(theirs, ours.with_file_name(name)).unwrap();
        assert_second_segment_is_damaged(&site);
    }
}

#[test]
fn a_segment_of_a_sibling_history_is_damage_although_it_follows_the_one_before() {
    let site = Site::trimmed(&[4]);
    let sibling = Site::new();
    copy_dir(&site.dir, &sibling.dir);
    copy_dir(&site.beside("bucket"), &sibling.beside("bucket"));
    for (site, rounds) in [(&site, 2), (&sibling, 1)] {
        let store = site.open();
        for _ in 0..rounds {
            site.write(&store, 4);
            store.offload(&trim_all()).unwrap();
        }
    }
    let (ours, theirs) = (&site.segments()[1], &sibling.segments()[1]);
    fs::remove_file(ours).unwrap();
    fs::copy(theirs, ours.with_file_name(theirs.file_name().unwrap())).unwrap();
    assert_second_segment_is_damaged(&site);
}

#[test]
fn a_bucket_that_has_lost_its_last_segment_gives_no_short_answer() {
    let site = Site::trimmed(&[4, 4]);
    fs::remove_file(&site.segments()[1]).unwrap();
    assert_second_segment_is_damaged(&site);
    let salvaged = site.bucket().salvage(site.beside("salvaged")).unwrap();
    assert_eq!(salvaged.lost.map(|it| (it.from, it.entries)), Some((at(5), 4)));
}

#[test]
fn a_gap_is_found_and_filled_long_before_a_restore() {
    let site = Site::new();
    let store = site.open();
    for _ in 0..3 {
        site.write(&store, 4);
        store.offload(&keep_all()).unwrap();
    }
    store.close().unwrap();
    for lost in [1, 2] {
        fs::remove_file(&site.segments()[lost]).unwrap();
        let message = assert_mismatch(&site.audit().verify(&[]), FindingCode::SegmentDamaged);
        assert!(
            message.contains(&format!("entries {} to {}", 4 * lost + 1, 4 * lost + 4)),
            "{message}"
        );
        site.open().offload(&keep_all()).unwrap();
        assert_ok(&site.audit().verify(&[]));
    }
    assert_eq!(site.restored_digests(Moment::Head), replayed_digests(&site.audit(), Moment::Head));
}

#[test]
fn a_gap_that_cannot_be_filled_is_reported_and_stops_trims_but_not_uploads() {
    let site = Site::trimmed(&[4, 4, 4]);
    let lost = site.segments().remove(1);
    fs::rename(&lost, site.beside("lost")).unwrap();
    let store = site.open();
    site.write(&store, 2);
    assert_fails(store.offload(&trim_all()), ErrorCode::Damaged, "entries 5 to 8");
    assert_eq!((site.segments().len(), offload_status(&store).trimmed), (3, at(12)));

    for _ in 0..7 {
        site.write(&store, 2);
        assert_fails(store.offload(&trim_all()), ErrorCode::Damaged, "entries 5 to 8");
    }
    assert!(site.segments().len() < 8, "segments are still merged");

    fs::rename(site.beside("lost"), lost).unwrap();
    assert_eq!(store.offload(&trim_all()).unwrap().trimmed, at(28));
}

#[test]
fn a_segment_that_rots_before_its_trim_is_uploaded_again() {
    let site = Site::new();
    let store = site.open();
    site.write(&store, 4);
    store.offload(&keep_all()).unwrap();
    flip_a_bit(&site.segments()[0]);
    assert_eq!(store.offload(&trim_all()).unwrap().trimmed, at(4));
    assert_ok(&store.audit().verify(&[]));
}

#[test]
fn a_backup_mends_a_store_whose_bucket_has_lost_a_segment() {
    let site = Site::trimmed(&[4, 4]);
    site.audit().backup(site.beside("backup")).unwrap();
    site.write(&site.open(), 3);
    let digests = replayed_digests(&site.audit(), Moment::Head);
    fs::remove_file(&site.segments()[0]).unwrap();

    let backup = audit::Audit::of_directory(site.beside("backup"));
    assert_eq!(site.audit().salvage_with(site.beside("mended"), &backup).unwrap().lost, None);
    assert_eq!(
        replayed_digests(&audit::Audit::of_directory(site.beside("mended")), at(11)),
        digests
    );
}

#[test]
fn a_foreign_segment_that_spans_real_ones_never_replaces_them() {
    let (site, foreign) = (Site::trimmed(&[4, 4, 4, 4]), Site::trimmed(&[4, 8]));
    let (ours, theirs) = (site.segments(), &foreign.segments()[1]);
    let stray = ours[0].with_file_name(theirs.file_name().unwrap());
    fs::copy(theirs, &stray).unwrap();
    let store = site.open();
    assert_fails(
        store.offload(&trim_all()),
        ErrorCode::Damaged,
        theirs.file_name().unwrap().to_str().unwrap(),
    );

    fs::remove_file(stray).unwrap();
    assert_eq!(site.segments(), ours);
    assert_ok(&store.audit().verify(&[]));
}
