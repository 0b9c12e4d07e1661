//! A store and an archive of format 1, which every later version must go on reading.

use std::{
    fs,
    path::{Path, PathBuf},
};

use streambook::{audit::*, *};

use crate::support::*;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/audit/format-1").join(name)
}

fn anchor() -> Position {
    fs::read_to_string(fixture("anchor")).unwrap().parse().unwrap()
}

fn assert_holds_the_catalog(store: &Store) {
    let catalog = store.catalog();
    let streams = catalog.list_streams("md").unwrap().into_vec().unwrap();
    assert_eq!(streams, [id("md/btc-2"), id("md/eth")]);
    assert_eq!(catalog.get_tombstone(&id("md/btc-1")).unwrap().unwrap().index, at(7));
    let lake = catalog.get_table_catalog("lake").unwrap().unwrap();
    assert_eq!(&lake.connection["password"], PASSWORD);
    assert_eq!(catalog.get_feed(&feed()).unwrap().unwrap().presence(), Some(Presence::Absent));
    catalog.create_stream(id("md/new")).run().unwrap();
    assert_ok(&store.audit().verify(&[anchor()]));
}

#[test]
fn the_store_opens_and_takes_writes() {
    let site = Site::copy_of(&fixture("store"));
    assert_ok(&site.audit().verify(&[anchor()]));
    let store = open(&site.dir);
    assert_holds_the_catalog(&store);
    assert_eq!(payloads(&store, "md/eth"), 1);
}

#[test]
fn the_archive_verifies_and_imports() {
    let (site, archive) = (Site::empty(), Audit::of_archive(fixture("log.archive")));
    assert_ok(&archive.verify(&[anchor()]));
    archive.import(&site.dir, Moment::Head).unwrap();
    assert_holds_the_catalog(&open(&site.dir));
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let site = Site::copy_of(&fixture("store"));
    let manifest = fs::read_to_string(site.dir.join("store.json")).unwrap();
    fs::write(site.dir.join("store.json"), manifest.replace("\"format\": 1", "\"format\": 2"))
        .unwrap();
    let newer = [&b"streambook log\n\0\0\0\0\x02"[..], &[7; 200]].concat();
    fs::write(site.beside("archive"), newer).unwrap();

    let before = contents(&site.beside(""));
    assert_eq!(code_of(Store::open(&site.dir)), ErrorCode::NewerFormat);
    for audit in [site.audit(), Audit::of_archive(site.beside("archive"))] {
        assert_eq!(audit.verify(&[]).verdict, Verdict::CouldNotCheck);
        assert_eq!(code_of(audit.replay(Moment::Head)), ErrorCode::NewerFormat);
        assert_eq!(code_of(audit.salvage(site.beside("new"))), ErrorCode::NewerFormat);
    }
    assert!(before == contents(&site.beside("")));
}

/// A format's fixtures are written once, when the format is new, and never again.
#[test]
#[ignore = "writes into the source tree"]
fn write_fixtures() {
    fs::create_dir(fixture("")).unwrap();
    let site = Site::new();
    let head = site.audit().export(fixture("log.archive"), ..).unwrap().head;
    fs::write(fixture("anchor"), format!("{head}\n")).unwrap();
    // RocksDB's own diaries and settings are large, and no open needs them.
    let is_needed = |name: &str| {
        !["LOG", "OPTIONS", "LOCK", "lock", "IDENTITY"].iter().any(|it| name.starts_with(it))
    };
    for (path, bytes) in contents(&site.dir) {
        if !path.starts_with("derived") && is_needed(&path.file_name().unwrap().to_string_lossy()) {
            let path = fixture("store").join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, bytes).unwrap();
        }
    }
}
