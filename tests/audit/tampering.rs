//! Wrong content is never `ok`.

use std::{fs, path::Path};

use streambook::{audit::*, *};

use crate::support::*;

#[test]
fn any_changed_byte_of_a_stored_entry_names_that_entry() {
    let site = Site::empty();
    let store = open(&site.dir);
    for name in ["a", "b", "c"] {
        store.catalog().create_namespace(name).run().unwrap();
    }
    store.close().unwrap();
    // The last entry is found another way than the rest, so both are tried.
    for (index, step) in [(2, 1), (1, 9), (3, 9)] {
        let row = site.database("log").get(u64::to_be_bytes(index)).unwrap().unwrap();
        for at in (0..row.len()).step_by(step) {
            site.edit_entry(index, |_| Some(flipped(&row, at)));
            assert_mismatch(&site.verify(), FindingCode::BrokenChain, index);
        }
        site.edit_entry(index, |_| Some(row));
    }
    assert_ok(&site.verify());
}

/// Short entries are read sixteen at a time, and a long one alone.
#[test]
fn a_changed_entry_is_named_wherever_it_lies_among_short_and_long_ones() {
    let site = Site::empty();
    let store = open(&site.dir);
    for index in 1..=30 {
        let note = "x".repeat(if index == 20 { 2000 } else { 9 * index });
        let namespace = Namespace::new(format!("n{index}")).with_properties([("note", note)]);
        store.catalog().create_namespace(namespace).run().unwrap();
    }
    store.close().unwrap();
    for index in [1, 2, 16, 17, 19, 20, 21, 29] {
        let row = site.database("log").get(u64::to_be_bytes(index)).unwrap().unwrap();
        for at in [0, row.len() - 3] {
            site.edit_entry(index, |_| Some(flipped(&row, at)));
            let report = site.verify();
            assert_mismatch(&report, FindingCode::BrokenChain, index);
            assert_eq!(report.head.unwrap().index.get(), index - 1);
        }
        site.edit_entry(index, |_| Some(row));
    }
    assert_ok(&site.verify());
}

#[test]
fn a_dropped_shortened_or_reordered_entry_is_named() {
    let original = Site::new();
    for index in [1, 6, ENTRIES - 1] {
        let site = Site::copy_of(&original.dir);
        site.edit_entry(index, |row| Some(row[..20].to_vec()));
        assert_mismatch(&site.verify(), FindingCode::BrokenChain, index);
        site.edit_entry(index, |_| None);
        assert_mismatch(&site.verify(), FindingCode::BrokenChain, index);

        let site = Site::copy_of(&original.dir);
        let mut row = site.database("log").get(index.to_be_bytes()).unwrap();
        site.edit_entry(index + 1, |next| row.replace(next));
        site.edit_entry(index, |_| row);
        let report = site.verify();
        assert_mismatch(&report, FindingCode::BrokenChain, index);
        assert_eq!(report.head.unwrap().index, at(index - 1));
    }
}

#[test]
fn a_cut_tail_is_noticed_by_the_witness_a_cursor_or_an_anchor() {
    let site = Site::new();
    let anchor = site.audit().head().unwrap();
    site.edit_entry(ENTRIES, |_| None);
    site.edit_entry(ENTRIES - 1, |_| None);
    assert_mismatch(&site.verify(), FindingCode::WitnessMismatch, ENTRIES - 1);

    fs::write(site.dir.join("witness"), site.audit().head().unwrap().to_string()).unwrap();
    assert_mismatch(&site.verify(), FindingCode::CursorMismatch, ENTRIES - 1);

    // With every trace in the store gone, only what was kept elsewhere can tell.
    site.remove_derived();
    assert_ok(&site.verify());
    assert_mismatch(&site.audit().verify(&[anchor]), FindingCode::AnchorMismatch, ENTRIES - 1);

    let catalog = open(&site.dir).catalog();
    for name in ["x", "y", "z"] {
        catalog.create_namespace(name).run().unwrap();
    }
    let rewritten = catalog.store().audit().verify(&[anchor]);
    assert_mismatch(&rewritten, FindingCode::AnchorMismatch, ENTRIES);
}

#[test]
fn any_changed_removed_or_added_row_is_named_without_its_value() {
    let site = Site::new();
    for projection in BuiltIn::ALL.iter().map(|it| it.name()) {
        let check = |key: &[u8], value: Option<&[u8]>, code| {
            site.set_row(projection, key, value);
            let report = site.verify();
            assert_mismatch(&report, code, ENTRIES);
            let [finding] = &report.findings[..] else { panic!("{report:#?}") };
            assert_eq!(finding.projection.as_ref().unwrap().as_str(), projection);
            assert_eq!(finding.key, Some(key.escape_ascii().to_string()));
            assert!(!format!("{report:?}").contains(PASSWORD));
        };
        for (key, value) in &site.rows(projection)[1..] {
            check(key, Some(&[value, &b"x"[..]].concat()), FindingCode::RowChanged);
            check(key, None, FindingCode::RowMissing);
            site.set_row(projection, key, Some(value));
        }
        for key in [&[0][..], b"M", &[255, 255]] {
            check(key, Some(PASSWORD.as_bytes()), FindingCode::RowUnexpected);
            site.set_row(projection, key, None);
        }
    }
    assert_ok(&site.verify());
}

#[test]
fn a_changed_or_removed_cursor_is_never_ok() {
    let site = Site::new();
    let (_, mark) = site.rows("catalog").swap_remove(0);
    let changed = (7..mark.len()).step_by(8).chain([32, 48]).map(|at| Some(flipped(&mark, at)));
    for mark in changed.chain([None, Some(Vec::new())]) {
        site.set_row("catalog", b"", mark.as_deref());
        assert_ne!(site.verify().verdict, Verdict::Ok, "{mark:?}");
    }
}

#[test]
fn damaged_files_of_either_database_are_never_ok() {
    let original = Site::new();
    // Opening moves the log's entries from its write-ahead file into a table file.
    let flushed = Site::copy_of(&original.dir);
    open(&flushed.dir).close().unwrap();
    for (source, folder, extension) in
        [(&original, "log", "log"), (&flushed, "log", "sst"), (&original, "derived", "sst")]
    {
        let is_wanted =
            |path: &Path| path.starts_with(folder) && path.extension() == Some(extension.as_ref());
        let files = contents(&source.dir).into_iter().filter(|(path, _)| is_wanted(path));
        let (path, bytes) = files.max_by_key(|(_, bytes)| bytes.len()).unwrap();
        for damaged in [flipped(&bytes, 100), bytes[..bytes.len() / 2].to_vec()] {
            let site = Site::copy_of(&source.dir);
            fs::write(site.dir.join(&path), damaged).unwrap();
            assert_ne!(site.verify().verdict, Verdict::Ok, "{path:?}");
            if folder == "derived" {
                site.audit().export(site.beside("archive"), ..).unwrap();
                assert_ok(&open(&site.dir).audit().verify(&[]));
            }
        }
    }
}
