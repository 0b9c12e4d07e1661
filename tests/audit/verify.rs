//! Sound stores verify, in whatever state they are, and stay as they were.

use std::{
    fs,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use streambook::{audit::*, *};

use crate::support::*;

#[test]
fn a_sound_store_is_ok_and_has_the_digests_of_a_replay() {
    let site = Site::new();
    let head = site.audit().head().unwrap();
    let report = site.audit().verify(&[head]);
    assert_ok(&report);
    assert_eq!((report.head, report.witnessed_through), (Some(head), at(ENTRIES)));
    assert_eq!((report.anchored_through, report.not_checked.len()), (Some(head.index), 0));
    assert_eq!(report.digests, site.audit().replay(Moment::Head).unwrap().digests);
    for rebuilt in open(&site.dir).rebuild().run().unwrap() {
        assert_eq!(report.digests[&rebuilt.projection], rebuilt.digest);
    }
    assert_ok(&site.verify());
}

#[test]
fn an_empty_store_is_ok() {
    let store = Store::temporary().unwrap();
    let report = store.audit().verify(&[store.head().unwrap()]);
    assert_ok(&report);
    assert_eq!(report.digests.len(), BuiltIn::ALL.len());
}

#[test]
fn looking_changes_no_byte() {
    let site = Site::new();
    for damage in [None, Some(6)] {
        if let Some(index) = damage {
            site.damage_entry(index);
        }
        let before = contents(&site.dir);
        let audit = site.audit();
        let tenant = TenantName::default();
        assert_eq!(audit.verify(&[]).verdict == Verdict::Ok, damage.is_none());
        audit.replay(at(5)).unwrap();
        audit.store_at(at(5)).unwrap().close().unwrap();
        assert!(audit.diff(&tenant, at(1), at(5)).unwrap().count() > 0);
        assert!(audit.history(&tenant, &id("md/eth")).unwrap().count() > 0);
        audit.export(site.beside(&format!("archive-{damage:?}")), ..=at(5)).unwrap();
        audit.salvage(site.beside(&format!("salvage-{damage:?}"))).unwrap();
        assert!(before == contents(&site.dir));
    }
}

#[test]
fn what_cannot_be_read_is_never_ok() {
    let site = Site::new();
    let verdict = |audit: Audit| audit.verify(&[]).verdict;
    assert_eq!(verdict(Audit::of_directory(site.beside("typo"))), Verdict::CouldNotCheck);
    assert_eq!(verdict(Audit::of_archive(site.beside("typo"))), Verdict::CouldNotCheck);
    assert_eq!(verdict(Audit::of_archive(site.dir.join("store.json"))), Verdict::CouldNotCheck);
    assert_eq!(verdict(Audit::of_archive(&site.dir)), Verdict::CouldNotCheck);
    assert!(!site.beside("typo").exists());

    let writer = open(&site.dir);
    let without_waiting = site.audit().with_options(options().with_lock_wait(Duration::ZERO));
    assert_eq!(verdict(without_waiting), Verdict::CouldNotCheck);
    writer.close().unwrap();
    assert_eq!(verdict(writer.audit()), Verdict::CouldNotCheck);

    for file in ["witness", "log/CURRENT", "store.json"] {
        let copy = Site::copy_of(&site.dir);
        fs::remove_file(copy.dir.join(file)).unwrap();
        assert_eq!(copy.verify().verdict, Verdict::CouldNotCheck, "{file}");
    }
}

#[test]
fn lag_is_no_mismatch_and_rows_are_compared_where_they_stand() {
    let site = Site::new();
    let lagging = Site::copy_of(&site.dir);
    open(&site.dir).catalog().drop_stream(&id("md/eth"), false).run().unwrap();
    site.remove_derived();
    let without = site.verify();
    assert_ok(&without);
    assert_eq!(without.not_checked.len(), BuiltIn::ALL.len());

    fs::rename(lagging.dir.join("derived"), site.dir.join("derived")).unwrap();
    assert_eq!(site.verify(), {
        let mut whole = without;
        whole.not_checked.clear();
        whole
    });
    site.set_row("catalog", b"Zstray", Some(b""));
    assert_mismatch(&site.verify(), FindingCode::RowUnexpected, ENTRIES);
}

#[test]
fn a_running_store_verifies_while_it_writes_and_rebuilds() {
    let store = Store::temporary_with(options().with_projection(Indexes(None))).unwrap();
    let is_done = AtomicBool::new(false);
    let reports = thread::scope(|scope| {
        scope.spawn(|| {
            for n in (0..2000).take_while(|_| !is_done.load(Ordering::SeqCst)) {
                store.catalog().create_stream(id(&format!("md/{n}"))).run().unwrap();
                if n % 50 == 10 {
                    store.rebuild().run().unwrap();
                }
            }
        });
        let waited = |n: u64| store.wait_for(at(n * 15), HOUR).map(|()| store.audit().verify(&[]));
        let reports: Vec<_> = (1..=6).map(waited).collect();
        is_done.store(true, Ordering::SeqCst);
        reports
    });
    for report in reports.into_iter().map(Result::unwrap) {
        assert_ok(&report);
        assert_eq!((report.not_checked.len(), report.digests.len()), (0, BuiltIn::ALL.len() + 1));
    }
}

#[test]
fn a_running_store_shows_a_wrong_row_until_it_is_rebuilt() {
    let site = Site::new();
    let (key, _) = site.rows("tombstones").pop().unwrap();
    site.set_row("tombstones", &key, None);
    let store = open(&site.dir);
    assert_mismatch(&store.audit().verify(&[]), FindingCode::RowMissing, ENTRIES);
    store.rebuild().only(BuiltIn::Tombstones).run().unwrap();
    assert_ok(&store.audit().verify(&[]));
}

#[test]
fn a_custom_projection_is_checked_only_by_a_program_that_has_it() {
    let site = Site::new();
    let with_projection = |fails_at| options().with_projection(Indexes(fails_at));
    Store::open_with(&site.dir, with_projection(None)).unwrap().run_until_idle().unwrap();
    let verify = |fails_at| site.audit().with_options(with_projection(fails_at)).verify(&[]);
    assert_ok(&verify(None));

    let failing = verify(Some(3));
    assert_mismatch(&failing, FindingCode::ApplierFailed, 3);
    assert!(!format!("{failing:?}").contains(PASSWORD));

    site.set_row("indexes", &Key::new(b'i').number(3), Some(b"4"));
    assert_mismatch(&verify(None), FindingCode::RowChanged, ENTRIES);
    let without_projection = site.verify();
    assert_eq!(
        (without_projection.verdict, unchecked(&without_projection)),
        (Verdict::Ok, vec!["indexes"])
    );
}

#[test]
fn quarantines_are_an_input_of_the_replay_and_must_be_in_the_log() {
    let site = Site::new();
    let store = Store::open_with(&site.dir, options().with_projection(Indexes(Some(3)))).unwrap();
    let name: ProjectionName = "indexes".parse().unwrap();
    store.run_until_idle().unwrap();
    let stuck = store.audit().verify(&[]);
    assert_ok(&stuck);
    assert!(!stuck.digests.contains_key(&name));
    assert_eq!(code_of(store.audit().replay(Moment::Head)), ErrorCode::Poisoned);

    store.catalog().quarantine(Follower::Projection(name.clone()), at(3), "bad").run().unwrap();
    store.run_until_idle().unwrap();
    let report = store.audit().verify(&[]);
    let replayed = store.audit().replay(Moment::Head).unwrap();
    assert_ok(&report);
    assert_eq!((&report.digests, &replayed.skipped[&name]), (&replayed.digests, &vec![at(3)]));
    store.close().unwrap();

    // A row is hidden, and the cursor claims that its entry was skipped too.
    let (_, mut mark) = site.rows("indexes").swap_remove(0);
    mark.extend(5_u64.to_be_bytes());
    site.set_row("indexes", b"", Some(&mark));
    site.set_row("indexes", &Key::new(b'i').number(5), None);
    let report = site.audit().with_options(options().with_projection(Indexes(Some(3)))).verify(&[]);
    let codes: Vec<_> = report.findings.iter().map(|it| it.code).collect();
    assert_eq!(codes, [FindingCode::CursorMismatch, FindingCode::RowMissing]);
}

#[test]
fn more_rows_than_fit_a_chunk_are_compared_and_findings_stay_few() {
    let site = Site::empty();
    let store = open(&site.dir);
    let create = |n| store.catalog().create_stream(id(&format!("md/{n:05}"))).into_step().unwrap();
    store.catalog().atomically((0..4000).map(create)).run().unwrap();
    store.close().unwrap();
    assert_ok(&site.verify());

    let rows = site.rows("catalog");
    let db = site.database("derived");
    for (key, _) in &rows[rows.len() - 50..] {
        db.delete_cf(&db.cf_handle("catalog@1").unwrap(), key).unwrap();
    }
    drop(db);
    let report = site.verify();
    assert_eq!((report.findings.len(), report.findings_omitted), (20, 30));
    assert_eq!(report.findings[0].key.as_deref(), Some(r"Sdefault\x00md\x0003950\x00"));
}
