//! The objects that a later release may have written.

use std::fs;

use streambook::{audit::Moment, *};

use crate::support::*;

const LATER: &str = r#"{"format": 300, "layout": "another"}"#;

#[test]
fn a_fork_of_a_later_format_is_not_taken_for_damage() {
    let site = Site::trimmed(&[4]);
    let [record] = files_with(&site.beside("bucket/forks"), "json").try_into().unwrap();
    fs::write(record, LATER).unwrap();
    assert_fails(site.bucket().replay(Moment::Head), ErrorCode::NewerFormat, "format 300");
    assert_fails(site.open().offload(&keep_all()), ErrorCode::NewerFormat, "format 300");
}

#[test]
fn a_snapshot_of_a_later_format_is_neither_used_nor_removed() {
    let site = Site::new();
    site.write(&site.open(), 10);
    let name = format!("{:020}-{}-{}.json", 10, time_of(10), blake3::hash(LATER.as_bytes()));
    let manifest = site.dir.join("snapshots/manifests").join(name);
    fs::create_dir_all(manifest.parent().unwrap()).unwrap();
    fs::write(&manifest, LATER).unwrap();

    let past = site.audit().store_at(Moment::Head).unwrap();
    assert_eq!(stored_digests(&past), replayed_digests(&site.audit(), Moment::Head));
    drop(past);
    let report = site.audit().verify(&[]);
    assert!(report.findings.iter().any(|it| it.message.contains("format 300")), "{report:#?}");
    let store = site.open_with_snapshots(site.options());
    assert_fails(store.run_until_idle(), ErrorCode::NewerFormat, "format 300");
    assert!(manifest.exists());
}
