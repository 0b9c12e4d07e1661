//! A store and an archive of format 1, which every later version must go on reading.

use std::{
    fs,
    path::{Path, PathBuf},
};

use streambook::{audit::*, *};
use streambook_model::internal::PositionInternals;

use crate::support::*;

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/audit/format-1").join(name)
}

pub fn anchor() -> Position {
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
    // The first has its entries in RocksDB's write-ahead log, and the second in a table file.
    for name in ["store", "flushed-store"] {
        let site = Site::copy_of(&fixture(name));
        assert_ok(&site.audit().verify(&[anchor()]));
        let store = open(&site.dir);
        assert_holds_the_catalog(&store);
        assert_eq!(payloads(&store, "md/eth"), 1);
    }
}

#[test]
fn every_field_of_the_manifest_keeps_its_text() {
    use streambook_log::{Access, DataLocation::*, Directory, Fork, Membership};
    let Position { hash, .. } = Position::genesis(StoreId::from_bytes([2; 16]));
    let locations = [
        ("external", External),
        ("external_provisioned", ExternalProvisioned),
        ("external_unfenced", ExternalUnfenced),
        ("external_provisioned_unfenced", ExternalProvisionedUnfenced),
    ];
    for (word, data) in locations {
        let site = Site::copy_of(&fixture("store"));
        let text = format!(
            r#"{{"format": 1, "store_id": "02020202020202020202020202020202",
                "base": {{"index": 0, "hash": "{hash}"}}, "data": "{word}",
                "fork": {{"cause": "restore", "at": 12}},
                "member": {{"cluster_id": "03030303030303030303030303030303", "node_id": 4}}}}"#
        );
        fs::write(site.dir.join("store.json"), text).unwrap();
        let directory = Directory::open(&site.dir, Access::ReadWrite, HOUR).unwrap();
        let fork = Fork { cause: ForkCause::Restore, at: at(12) };
        let member = Membership { cluster_id: StoreId::from_bytes([3; 16]), node_id: 4 };
        let manifest = directory.manifest();
        assert_eq!(
            (manifest.data, manifest.fork, manifest.member),
            (data, Some(fork), Some(member))
        );
    }
}

#[test]
fn the_archive_verifies_and_imports() {
    let site = Site::empty();
    let archive = Audit::of_archive(fixture("log.archive"));
    assert_ok(&archive.verify(&[anchor()]));
    archive.import(&site.dir, Moment::Head).unwrap();
    assert_holds_the_catalog(&open(&site.dir));
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let site = Site::copy_of(&fixture("store"));
    let manifest = fs::read_to_string(site.dir.join("store.json")).unwrap();
    fs::write(site.dir.join("store.json"), manifest.replace("\"format\": 1", "\"format\": 3"))
        .unwrap();
    let newer = [&b"streambook log\n\0\0\0\0\x03"[..], &[7; 200]].concat();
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
    save_fixture(&site, "store");
}

#[test]
#[ignore = "writes into the source tree"]
fn write_flushed_fixture() {
    fs::create_dir(fixture("flushed-store")).unwrap();
    let site = Site::copy_of(&fixture("store"));
    // Recovery moves the write-ahead log into a table file.
    open(&site.dir).close().unwrap();
    let is_table = |path: &Path| path.extension().is_some_and(|it| it == "sst");
    assert!(contents(&site.dir.join("log")).keys().any(|path| is_table(path)));
    save_fixture(&site, "flushed-store");
}

fn save_fixture(site: &Site, name: &str) {
    // RocksDB's own info logs and option files are large, and no open needs them.
    let is_needed = |name: &str| {
        !["LOG", "OPTIONS", "LOCK", "lock", "IDENTITY"].iter().any(|it| name.starts_with(it))
    };
    for (path, bytes) in contents(&site.dir) {
        if !path.starts_with("derived") && is_needed(&path.file_name().unwrap().to_string_lossy()) {
            let path = fixture(name).join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, bytes).unwrap();
        }
    }
}
