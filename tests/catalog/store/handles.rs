//! Opening, locking and closing.

use std::{fs, time::Duration};

use streambook::{ErrorCode::*, data::*, *};

use crate::support::*;

fn without_lock_wait(mode: OpenMode) -> Options {
    Options::default().with_mode(mode).with_lock_wait(Duration::ZERO)
}

#[test]
fn each_mode_opens_only_what_it_should() -> Outcome {
    let dir = tempfile::tempdir()?;
    let path = dir.path().join("store");
    let open = |mode| Store::open_with(dir.path().join("store"), without_lock_wait(mode));
    assert_eq!([code(open(OpenMode::Open)), code(open(OpenMode::ReadOnly))], [NoSuchStore; 2]);
    assert!(!path.exists());
    let id = open(OpenMode::Create)?.id();
    assert_eq!(code(open(OpenMode::Create)), AlreadyExists);
    assert_eq!(open(OpenMode::OpenOrCreate)?.id(), id);
    assert_eq!(code(Store::open(dir.path())), AlreadyExists, "it holds something else");
    #[cfg(unix)]
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&fs::metadata(path)?) & 0o077, 0);
    Ok(())
}

#[test]
fn a_busy_store_says_who_holds_it() -> Outcome {
    let rig = Rig::built_in()?;
    let open = |mode| Store::open_with(rig.path(), without_lock_wait(mode));
    for mode in [OpenMode::Open, OpenMode::ReadOnly] {
        let refusal = open(mode).unwrap_err();
        assert_eq!(refusal.code(), Locked);
        let holder = format!("is in use by process {} (catalog", std::process::id());
        assert!(refusal.to_string().contains(&holder), "{refusal}");
    }
    rig.store().close()?;
    let _readers = (open(OpenMode::ReadOnly)?, open(OpenMode::ReadOnly)?);
    assert!(open(OpenMode::Open).unwrap_err().to_string().ends_with("that is reading it"));
    Ok(())
}

#[test]
fn closing_finishes_submitted_writes_and_frees_the_directory_while_handles_exist() -> Outcome {
    on_each_storage(|rig| {
        let old = Catalog::clone(rig);
        let unsent = rig.create_namespace("late");
        let mut watch = rig.watch(Family::Namespaces, Start::Now)?;
        let pending: Vec<_> =
            (0..50).map(|n| rig.create_stream(id(&n.to_string())).submit()).collect();
        rig.reopen()?;
        for pending in pending {
            pending.wait()?;
        }
        assert_eq!(rig.list_streams(NAMESPACE)?.count(), 50);

        let codes = [
            code(unsent.run()),
            code(old.load_stream(&id("0"))),
            code(old.list_namespaces()),
            code(old.open_writer(&id("0")).wait()),
            code(old.refresh_observations()),
            code(old.store().run_until_idle()),
            code(watch.next().unwrap()),
        ];
        assert_eq!(codes, [Closed; 7]);
        old.store().close()?;
        Ok(rig.create_namespace("late").run()?)
    })
}

#[test]
fn a_listing_can_be_read_after_a_close_and_holds_the_directory_until_then() -> Outcome {
    let mut rig = Rig::built_in()?;
    rig.create(1)?;
    let listing = rig.list_streams(NAMESPACE)?;
    assert_eq!(code(rig.reopen_with(without_lock_wait(OpenMode::Open))), Locked);
    assert_eq!(listing.into_vec()?, [clicks()]);
    Ok(rig.reopen()?)
}

#[test]
fn dropping_the_last_handle_closes_the_store_and_stops_its_writers() -> Outcome {
    let dir = tempfile::tempdir()?;
    let catalog = Store::open(dir.path())?.catalog();
    catalog.create_stream(clicks()).run()?;
    let log = catalog.open_partition(&clicks(), 0).wait()?;
    log.append(1, "kept").wait()?;
    drop(catalog);
    assert_eq!(code(log.append(1, "late").wait()), Closed);

    let catalog = Store::open_with(dir.path(), without_lock_wait(OpenMode::Open))?.catalog();
    assert_eq!(catalog.open_partition(&clicks(), 0).wait()?.end_offset().wait()?, Offset::new(1));
    Ok(())
}

#[test]
fn a_read_only_store_refuses_every_write_to_the_catalog_and_its_logs() -> Outcome {
    on_each_storage(|rig| {
        let logs = rig.create_filled(1)?;
        rig.reopen_with(rig.options.clone().with_mode(OpenMode::ReadOnly))?;
        let log = rig.open_partition(&clicks(), 0).wait()?;
        assert_eq!(log.read_entry(Offset::ZERO).wait()?.unwrap().payload, "record");
        let codes = [
            rig.refusal(rig.drop_stream(&clicks(), true)),
            code(rig.store().rebuild().run()),
            code(rig.refresh_observations()),
            code(rig.open_writer(&clicks()).wait()),
            code(log.append(1, "more").wait()),
            code(log.hard_trim(Offset::MAX).wait()),
            code(log.open_cursor("reader", None).wait()),
        ];
        assert_eq!(codes, [ReadOnly; 7]);
        drop(log);
        assert_eq!(rig.stored_entries(&logs)?, 1);
        Ok(())
    })
}

#[test]
fn logs_under_data_cannot_move_to_another_storage() -> Outcome {
    let mut rig = Rig::built_in()?;
    rig.create(1)?;
    let moved = rig.options.clone().with_log_storage(std::sync::Arc::new(MemoryLogStorage::new()));
    assert_eq!(code(rig.reopen_with(moved)), InvalidArgument);
    rig.reopen()?;
    rig.open_partition(&clicks(), 0).wait()?.append(1, "still here").wait()?;
    Ok(())
}
