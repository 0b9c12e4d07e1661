//! Backups, restores and salvages, and the fork of history that follows each.

use std::{fs, path::Path, sync::Arc, thread};

use streambook::{audit::*, data::MemoryLogStorage, *};

use crate::support::*;

fn create(catalog: &Catalog, name: &str) -> LogId {
    catalog.create_stream(id(name)).run().unwrap().layout.log_ids[0]
}

/// Writes more to the original, and checks that its copy issues none of the same log ids and
/// fences.
fn assert_forks(original: &Store, copy: &Path, cause: ForkCause) {
    let catalog = original.catalog();
    let lost_log = create(&catalog, "md/lost");
    let lost_fence = lease(&catalog).unwrap().fence;
    let lost_cursor = cursor_at(&catalog, original.head().unwrap().index);

    let restored = open(copy);
    let catalog = restored.catalog();
    let consumer = catalog.get_consumer(&mirror()).unwrap().unwrap();
    assert_eq!((consumer.held, consumer.lease), (true, None));
    assert_eq!(code_of(lease(&catalog)), ErrorCode::ConsumerHeld);
    catalog.resume_consumer(&mirror(), "its output is idempotent").run().unwrap();
    assert!(lease(&catalog).unwrap().fence > lost_fence);
    assert!(create(&catalog, "md/new") > lost_log);
    let refusal = catalog.watch(Family::All, lost_cursor).unwrap_err();
    assert_eq!(refusal, Error::InvalidCursor(CursorFault::Diverged));
    assert_eq!(catalog.watch(Family::All, consumer.checkpoint.unwrap().cursor).map(drop), Ok(()));
    assert_ok(&restored.audit().verify(&[]));
    restored.close().unwrap();

    let forks = EntryFilter::default().with_kinds(vec![EventKind::HistoryForked]);
    let forks = open(copy).audit().entries(forks).unwrap().flat_map(|it| it.unwrap().entry.events);
    let forks: Vec<_> = forks.collect();
    assert!(
        matches!(forks[..], [Event::HistoryForked { cause: it, .. }] if it == cause),
        "{forks:?}"
    );
}

#[test]
fn every_kind_of_copy_forks_history() {
    type Make = fn(&Audit, &Path) -> Result<Copied>;
    let restore: Make = |audit, dir| {
        audit.backup(dir.with_extension("backup"))?;
        Audit::of_directory(dir.with_extension("backup")).restore(dir)
    };
    for (make, cause, records) in [
        (restore, ForkCause::Restore, 1),
        (|audit, dir| audit.backup(dir), ForkCause::Restore, 1),
        (|audit, dir| audit.import(dir, Moment::Head), ForkCause::Import, 0),
        (|audit, dir| audit.salvage(dir), ForkCause::Salvage, 1),
        (|audit, dir| audit.salvage_with(dir, audit), ForkCause::Salvage, 1),
    ] {
        let site = Site::new();
        let store = open(&site.dir);
        let copy = site.beside("copy");
        let copied = make(&store.audit(), &copy).unwrap();
        assert_eq!((copied.head, copied.lost), (store.head().unwrap(), None));
        assert_forks(&store, &copy, cause);
        assert_eq!(payloads(&open(&copy), "md/eth"), records);
    }
}

#[test]
fn a_backup_under_load_is_of_one_moment() {
    let site = Site::empty();
    let store = open(&site.dir);
    let backups = thread::scope(|scope| {
        scope.spawn(|| {
            // Each stream gets its record before the next is made, and is then purged.
            for n in 0..60_u32 {
                let catalog = store.catalog();
                let name = id(&format!("md/{n:02}"));
                catalog.create_stream(&name).run().unwrap();
                catalog.open_partition(&name, 0).wait().unwrap().append(1, "x").wait().unwrap();
                catalog.create_namespace(format!("{n:02}").as_str()).run().unwrap();
                if let Some(before) = n.checked_sub(1) {
                    catalog.drop_stream(&id(&format!("md/{before:02}")), true).run().unwrap();
                }
            }
        });
        [5, 30, 60].map(|index| {
            store.wait_for(at(index), HOUR).unwrap();
            let dir = site.beside(&format!("backup-{index}"));
            (store.audit().backup(&dir).unwrap().head, dir)
        })
    });
    for (head, dir) in backups {
        assert_ok(&Audit::of_directory(&dir).verify(&[head]));
        assert_ok(&store.audit().verify(&[head]));
        let backup = Store::open_read_only(&dir).unwrap();
        let catalog = backup.catalog();
        let streams = catalog.list_streams("md").unwrap().map(Result::unwrap);
        let filled = streams.filter(|it| catalog.namespace_exists(&it.name).unwrap());
        let counts: Vec<_> = filled.map(|it| payloads(&backup, &it.to_string())).collect();
        assert!(counts == [1] || counts == [1, 1], "{counts:?}");
    }
    assert!(!contents(&site.dir).keys().any(|path| path.to_string_lossy().contains("staging")));
}

#[test]
fn a_backup_outlives_the_bytes_of_its_source() {
    let site = Site::new();
    let running = site.beside("running");
    let idle = site.beside("idle");
    open(&site.dir).audit().backup(&running).unwrap();
    site.audit().backup(&idle).unwrap();
    let expected = site.verify();
    // The files are overwritten in place, which would also change a hard link to them.
    for (path, bytes) in contents(&site.dir) {
        fs::write(site.dir.join(path), vec![0; bytes.len()]).unwrap();
    }
    for backup in [running, idle] {
        let before = contents(&backup);
        let dir = backup.with_extension("restored");
        assert_eq!(Audit::of_directory(&backup).restore(&dir).unwrap().payloads, Payloads::Copied);
        assert_eq!(Audit::of_directory(&dir).verify(&[]), expected);
        assert_eq!(payloads(&open(&dir), "md/eth"), 1);
        assert!(before == contents(&backup));
    }
}

#[test]
fn a_salvage_keeps_the_sound_prefix_and_says_what_is_lost() {
    let original = Site::new();
    type Damage = fn(&Site);
    let damages: [(Damage, u64); 4] = [
        (|site| site.damage_entry(1), 0),
        (|site| site.damage_entry(7), 6),
        (|site| site.damage_entry(ENTRIES), ENTRIES - 1),
        (|site| site.edit_entry(ENTRIES, |_| None), ENTRIES - 1),
    ];
    for (damage, kept) in damages {
        let site = Site::copy_of(&original.dir);
        let dir = site.beside("salvaged");
        damage(&site);
        assert_eq!(code_of(site.audit().backup(&dir)), ErrorCode::Damaged);
        assert_eq!(code_of(site.audit().restore(&dir)), ErrorCode::Damaged);
        assert!(!dir.exists());

        let lost = site.audit().salvage(&dir).unwrap().lost.unwrap();
        assert_eq!((lost.from, lost.entries), (at(kept + 1), ENTRIES - kept));
        let report = Audit::of_directory(&dir).verify(&[]);
        assert_ok(&report);
        assert_eq!(report.digests, original.audit().replay(at(kept)).unwrap().digests);
        assert!(create(&open(&dir).catalog(), "md/new").get() > 5);
    }
}

#[test]
fn a_lost_or_cut_table_file_costs_no_earlier_entry() {
    // With three files or fewer, RocksDB opens them all for any lookup.
    let (original, sixth) = Site::with_tables(7, 6);
    for is_lost in [true, false] {
        let site = Site::copy_of(&original.dir);
        let file = site.dir.join(&sixth);
        if is_lost { fs::remove_file(file) } else { fs::write(file, "cut") }.unwrap();
        let report = site.verify();
        assert_mismatch(&report, FindingCode::BrokenChain, 6);
        let salvaged = site.audit().salvage(site.beside("new")).unwrap();
        assert_eq!((salvaged.head.index, salvaged.lost.unwrap().entries), (at(5), 2));
    }
}

#[test]
fn a_lost_table_file_refuses_a_writer_however_old_its_entries() {
    // RocksDB itself opens only the newest sixteen.
    let (site, second) = Site::with_tables(20, 2);
    fs::remove_file(site.dir.join(second)).unwrap();
    assert_eq!(code_of(Store::open_with(&site.dir, options())), ErrorCode::Damaged);
    assert_mismatch(&site.verify(), FindingCode::BrokenChain, 2);
}

#[test]
fn nothing_is_overwritten() {
    let site = Site::new();
    fs::create_dir(site.beside("notes")).unwrap();
    fs::write(site.beside("notes/todo"), "precious").unwrap();
    let before = contents(&site.beside(""));
    let audit = site.audit();
    for taken in [site.beside("notes"), site.beside("notes/todo"), site.dir.clone()] {
        let import = audit.import(&taken, Moment::Head);
        for outcome in [audit.backup(&taken), audit.restore(&taken), audit.salvage(&taken), import]
        {
            assert_eq!(code_of(outcome), ErrorCode::AlreadyExists, "{taken:?}");
        }
    }
    assert_eq!(code_of(audit.backup(site.dir.join("data/new"))), ErrorCode::InvalidArgument);
    assert!(before == contents(&site.beside("")));
}

#[cfg(unix)]
#[test]
fn a_copy_that_fails_half_way_is_no_store_and_can_be_repeated() {
    let site = Site::new();
    let dir = site.beside("backup");
    let unreadable = site.dir.join("data/dangling");
    std::os::unix::fs::symlink("nowhere", &unreadable).unwrap();
    assert_eq!(code_of(site.audit().backup(&dir)), ErrorCode::Io);
    assert_eq!(
        code_of(Audit::of_directory(&dir).restore(site.beside("new"))),
        ErrorCode::NoSuchStore
    );
    fs::remove_file(unreadable).unwrap();
    site.audit().backup(&dir).unwrap();
    assert_ok(&Audit::of_directory(&dir).verify(&[]));
}

#[test]
fn a_copy_remembers_that_its_payloads_are_elsewhere() {
    let site = Site::empty();
    let options = options().with_log_storage(Arc::new(MemoryLogStorage::default()));
    let store = Store::open_with(&site.dir, options.clone()).unwrap();
    create(&store.catalog(), "md/eth");
    store.audit().export(site.beside("archive"), ..).unwrap();
    let imported = Audit::of_archive(site.beside("archive")).import(site.beside("a"), Moment::Head);
    for copied in [imported, store.audit().backup(site.beside("b"))] {
        assert_eq!(copied.unwrap().payloads, Payloads::External);
    }
    assert_eq!(payloads(&Store::open_with(site.beside("a"), options).unwrap(), "md/eth"), 0);
}
