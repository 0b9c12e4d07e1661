//! A store of format 1, before, during and after its upgrade.

use std::{fs, path::Path};

use serde_json::Value;
use streambook::{audit::*, *};

use crate::{
    fixtures::{anchor, fixture},
    support::*,
};

fn old_site() -> Site {
    Site::copy_of(&fixture("store"))
}

fn named_format(dir: &Path) -> Value {
    let manifest = fs::read(dir.join("store.json")).unwrap();
    serde_json::from_slice::<Value>(&manifest).unwrap()["format"].take()
}

/// Returns the first byte of each entry.
fn logged_formats(site: &Site) -> Vec<u8> {
    let log = site.database("log");
    log.iterator(rocksdb::IteratorMode::Start).map(|row| row.unwrap().1[32]).collect()
}

/// Returns one write for each thing that format 1 has no place for.
fn new_writes(catalog: &Catalog) -> Vec<Step> {
    let fence = lease(catalog).unwrap().fence;
    let cursor = cursor_at(catalog, at(5));
    let exclusive = NewStream::new(id("md/topic")).with_exclusive_logical_name(true);
    let naming = TableNaming::new("t").with_replace(Replacement::new(".", "_"));
    let (keys, owner) = ("keys".parse().unwrap(), "node-1".parse().unwrap());
    let steps = [
        catalog.kv_put("a", "1").into_step(),
        catalog.kv_check("b", LogIndex::ZERO).into_step(),
        catalog.kv_delete("a").into_step(),
        catalog.kv_grant_lease(HOUR).into_step(),
        catalog.kv_acquire("c", "", HOUR).into_step(),
        catalog.create_stream(exclusive).into_step(),
        catalog.create_stream(NewStream::new(id("md/kept")).with_protected(true)).into_step(),
        catalog
            .set_default_materialization(Policy::default().with_table_naming(naming))
            .into_step(),
        catalog.checkpoint_with_receipt(&mirror(), fence, cursor, "1", "out-7").into_step(),
        catalog.acquire_lease(&keys, Family::Kv, owner, HOUR).into_step(),
    ];
    steps.map(Result::unwrap).into()
}

#[test]
fn until_its_upgrade_a_store_refuses_what_is_new_and_writes_only_format_1() {
    let site = old_site();
    let store = open(&site.dir);
    let catalog = store.catalog();
    for step in new_writes(&catalog) {
        let refusal = catalog.execute(step).run().unwrap_err();
        assert_eq!(refusal.code(), ErrorCode::UpgradeRequired);
        assert!(refusal.to_string().ends_with("run `streambook upgrade`"), "{refusal}");
    }
    assert_eq!(catalog.kv_get("a").unwrap(), None);
    assert!(store.upgrade().dry_run().run().unwrap());
    let steps = [store.upgrade().into_step(), catalog.kv_put("a", "").into_step()];
    let refusal = catalog.atomically(steps.map(Result::unwrap)).run().unwrap_err();
    assert_eq!(refusal.code(), ErrorCode::InvalidArgument);
    catalog.create_stream(NewStream::new(id("md/wide")).with_partitions(1000)).run().unwrap();
    assert_eq!(store.status().unwrap().format, Format::V1);
    store.close().unwrap();

    assert_eq!(named_format(&site.dir), 1);
    assert_eq!(logged_formats(&site), [1; ENTRIES as usize + 2]);
}

#[test]
fn an_upgrade_logs_one_entry_and_keeps_anchors_and_cursors() {
    let site = old_site();
    let store = open(&site.dir);
    let cursor = cursor_at(&store.catalog(), at(ENTRIES));
    assert!(store.upgrade().reason("for keys").run().unwrap());
    assert!(!store.upgrade().run().unwrap());
    store.close().unwrap();
    assert_eq!(named_format(&site.dir), 2);
    assert_eq!(logged_formats(&site), [&[1; ENTRIES as usize][..], &[2]].concat());

    site.remove_derived();
    let store = open(&site.dir);
    let catalog = store.catalog();
    let raised = catalog.watch(Family::All, cursor).unwrap().next().unwrap().unwrap();
    assert_eq!(raised.envelopes()[0].event, Event::FormatRaised { format: Format::V2 });
    for step in new_writes(&catalog) {
        catalog.execute(step).run().unwrap();
    }
    assert_ok(&store.audit().verify(&[anchor()]));
    assert_eq!(store.audit().store_at(at(ENTRIES)).unwrap().format(), Ok(Format::V1));
}

#[test]
fn a_new_store_has_the_latest_format_and_logs_no_entry_for_it() {
    let site = Site::empty();
    let store = open(&site.dir);
    assert_eq!((store.format(), store.upgrade().run()), (Ok(Format::LATEST), Ok(false)));
    assert_eq!(store.catalog().kv_put("a", "1").run(), Ok(at(1)));
    assert_eq!(named_format(&site.dir), 2);
}

#[test]
fn an_empty_store_of_format_1_upgrades_too() {
    let site = Site::empty();
    Store::open_with(&site.dir, options().with_format(Format::V1)).unwrap().close().unwrap();
    let store = open(&site.dir);
    assert_eq!((store.format(), store.upgrade().run()), (Ok(Format::V1), Ok(true)));
    assert_eq!(store.catalog().kv_put("a", "1").run(), Ok(at(2)));
    assert_ok(&store.audit().verify(&[]));
}

#[test]
fn copies_and_archives_carry_the_format_of_their_source() {
    let site = old_site();
    let store = open(&site.dir);
    for format in [1, 2] {
        let beside = |name| site.beside(&format!("{name}-{format}"));
        store.audit().backup(beside("backup")).unwrap();
        store.audit().export(beside("archive"), ..).unwrap();
        assert_eq!(fs::read(beside("archive")).unwrap()[16..20], [0, 0, 0, format]);
        Audit::of_archive(beside("archive")).import(beside("imported"), Moment::Head).unwrap();
        for copy in [beside("backup"), beside("imported")] {
            assert_eq!(open(&copy).format().unwrap().get(), u32::from(format));
            assert_eq!(named_format(&copy), format);
        }
        store.upgrade().run().unwrap();
    }

    store.audit().export(site.beside("rest"), at(ENTRIES + 1)..).unwrap();
    let both = Audit::of_archives([fixture("log.archive"), site.beside("rest")]);
    assert_ok(&both.verify(&[anchor()]));
    both.import(site.beside("early"), at(5)).unwrap();
    let early = open(&site.beside("early"));
    early.catalog().kv_put("a", "1").run().unwrap();
    assert_ok(&early.audit().verify(&[]));
}

#[test]
fn an_old_manifest_that_was_put_back_is_raised_again() {
    let site = old_site();
    open(&site.dir).upgrade().run().unwrap();
    fs::copy(fixture("store/store.json"), site.dir.join("store.json")).unwrap();
    assert_eq!(open(&site.dir).format(), Ok(Format::V2));
    assert_eq!(named_format(&site.dir), 2);
}
