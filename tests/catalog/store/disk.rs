//! What an open makes of missing, damaged, outdated and cut-off files.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use streambook::{ErrorCode::*, *};
use tempfile::TempDir;

use crate::support::*;

/// Returns every file under `root`, by its relative path.
fn contents(root: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let read = |path: PathBuf| (path.strip_prefix(root).unwrap().into(), fs::read(&path).unwrap());
    files(root).into_iter().map(read).collect()
}

fn copy(from: &Path, to: &Path) -> Outcome {
    for (path, bytes) in contents(from) {
        fs::create_dir_all(to.join(&path).parent().unwrap())?;
        fs::write(to.join(path), bytes)?;
    }
    Ok(())
}

fn with_extension(dir: PathBuf, extension: &str) -> Vec<PathBuf> {
    files(&dir).into_iter().filter(|it| it.extension().is_some_and(|it| it == extension)).collect()
}

fn flip_a_bit(path: &Path, at: impl Fn(usize) -> usize) -> Outcome {
    let mut bytes = fs::read(path)?;
    let at = at(bytes.len());
    bytes[at] ^= 1;
    Ok(fs::write(path, bytes)?)
}

fn digests(store: &Store) -> Result<Vec<(ProjectionName, Option<Digest>)>> {
    let projections = store.status_with_digests()?.projections;
    Ok(projections.into_iter().map(|it| (it.name, it.digest)).collect())
}

/// Returns a store with rows in every projection.
fn populated() -> Result<Rig> {
    let rig = Rig::built_in()?;
    rig.register_table_catalog(lake()).idempotency_key("first".parse()?).run()?;
    rig.create_namespace(Namespace::new(NAMESPACE).with_materialization(to_lake())).run()?;
    rig.create_filled(2)?;
    rig.drop_stream(&id("gone"), true).run()?;
    rig.declare([Declaration::new(FeedKey::new("x", "spot", "BTC", "trades"))]).run()?;
    Ok(rig)
}

/// Damages a closed store. Reading must then change no byte, and both kinds of open must give the
/// rows as they were. Returns the repairs, which a second writing open no longer needs.
fn assert_recovers(mut rig: Rig, damage: impl FnOnce(&Path) -> Outcome) -> Outcome<Vec<Repair>> {
    let expected = (rig.store().head()?, digests(rig.store())?);
    rig.store().close()?;
    damage(rig.path())?;

    let before = contents(rig.path());
    rig.reopen_with(rig.options.clone().with_mode(OpenMode::ReadOnly))?;
    assert_eq!((rig.store().head()?, digests(rig.store())?), expected);
    assert_eq!(rig.open_partition(&clicks(), 1).wait()?.end_offset().wait()?.get(), 1);
    let repairs_on_reading = rig.store().repairs().len();
    rig.store().close()?;
    assert!(contents(rig.path()) == before, "a read-only open changed the store");

    rig.reopen()?;
    assert_eq!((rig.store().head()?, digests(rig.store())?), expected);
    let repairs = rig.store().repairs().to_vec();
    assert_eq!(repairs.len(), repairs_on_reading);
    rig.create_namespace("afterwards").run()?;
    rig.reopen()?;
    assert_eq!(rig.store().repairs(), []);
    Ok(repairs)
}

#[test]
fn a_sound_store_needs_no_repair() -> Outcome {
    assert_eq!(assert_recovers(populated()?, |_| Ok(()))?, []);
    Ok(())
}

#[test]
fn missing_derived_state_is_rebuilt() -> Outcome {
    let repairs =
        assert_recovers(populated()?, |root| Ok(fs::remove_dir_all(root.join("derived"))?))?;
    assert!(matches!(repairs[..], [Repair { projection: None, cause: RepairCause::Missing, .. }]));
    Ok(())
}

#[test]
fn damaged_derived_state_is_rebuilt() -> Outcome {
    let size = |path: &PathBuf| path.metadata().unwrap().len();
    let table = |root: &Path| {
        with_extension(root.join("derived"), "sst").into_iter().max_by_key(size).unwrap()
    };
    let damages: [&dyn Fn(&Path) -> Outcome; 3] = [
        &|root| flip_a_bit(&table(root), |_| 10),
        &|root| Ok(fs::remove_file(table(root))?),
        &|root| Ok(fs::write(root.join("derived/CURRENT"), "nonsense")?),
    ];
    for damage in damages {
        let repairs = assert_recovers(populated()?, damage)?;
        assert!(
            matches!(repairs[..], [Repair { cause: RepairCause::Damaged(_), .. }]),
            "{repairs:?}"
        );
    }
    Ok(())
}

#[test]
fn a_projection_of_another_version_is_rebuilt_alone() -> Outcome {
    let repairs = assert_recovers(populated()?, |root| {
        // The empty key holds the cursor's hash, and then the version as a big-endian u64.
        edit_derived(root, "presence@1", |key, mark| {
            key.is_empty().then(|| [&mark[..39], &[99], &mark[40..]].concat())
        });
        Ok(())
    })?;
    let messages: Vec<_> = repairs.iter().map(Repair::to_string).collect();
    let expected =
        "the projection presence is rebuilt from the log, because it was made by another version";
    assert_eq!(messages, [expected]);
    Ok(())
}

#[test]
fn derived_state_of_another_store_is_rebuilt() -> Outcome {
    let other = populated()?;
    other.store().close()?;
    let repairs = assert_recovers(populated()?, |root| {
        fs::remove_dir_all(root.join("derived"))?;
        copy(&other.path().join("derived"), &root.join("derived"))
    })?;
    assert!(!repairs.is_empty() && repairs.iter().all(|it| it.cause == RepairCause::OtherHistory));
    Ok(())
}

#[test]
fn derived_state_that_lags_catches_up_without_a_repair() -> Outcome {
    let mut rig = populated()?;
    let older = TempDir::new()?;
    rig.store().close()?;
    copy(&rig.path().join("derived"), older.path())?;
    rig.reopen()?;
    rig.create_stream(id("newer")).run()?;
    let repairs = assert_recovers(rig, |root| {
        fs::remove_dir_all(root.join("derived"))?;
        copy(older.path(), &root.join("derived"))
    })?;
    assert_eq!(repairs, []);
    Ok(())
}

/// A damaged log must refuse writers, keep its evidence, and still show the entries before it.
fn assert_refuses_writes(rig: &Rig, lost: u64) -> Outcome {
    let evidence = || {
        let mut files = contents(&rig.path().join("log"));
        files.insert("witness".into(), fs::read(rig.path().join("witness")).unwrap());
        files
    };
    let before = evidence();
    assert_eq!(code(Store::open(rig.path())), Damaged);
    let store = Store::open_read_only(rig.path())?;
    assert!(store.status()?.log_damage.is_some());
    assert!(store.head()?.index.get() < lost);
    assert!(store.catalog().get_table_catalog("lake")?.is_some());
    assert_eq!(store.catalog().presence_counts()?.absent, 0, "derived rows of lost entries");
    assert!(evidence() == before, "an open changed the damaged log");
    Ok(())
}

fn closed_with_its_wal() -> Result<(Rig, u64, PathBuf)> {
    let rig = populated()?;
    let head = rig.head();
    rig.store().close()?;
    let wal = with_extension(rig.path().join("log"), "log").pop().unwrap();
    Ok((rig, head, wal))
}

#[test]
fn a_log_behind_its_witness_opens_only_for_reading() -> Outcome {
    let (rig, head, wal) = closed_with_its_wal()?;
    let bytes = fs::read(&wal)?;
    fs::write(&wal, &bytes[..bytes.len() - 5])?;
    assert_refuses_writes(&rig, head)
}

#[test]
fn a_flipped_bit_in_the_log_opens_only_for_reading() -> Outcome {
    let (rig, head, wal) = closed_with_its_wal()?;
    flip_a_bit(&wal, |length| length / 2)?;
    assert_refuses_writes(&rig, head)
}

#[test]
fn a_hundred_short_opens_leave_few_files() -> Outcome {
    let mut rig = Rig::built_in()?;
    rig.create(1)?;
    for n in 0..100 {
        rig.reopen()?;
        rig.create_stream(id(&format!("s{n:03}"))).run()?;
        rig.open_partition(&clicks(), 0).wait()?.append(1, "record").wait()?;
    }
    rig.store().close()?;
    let counts = ["log", "derived", "data"].map(|part| {
        let dir = rig.path().join(part);
        (part, files(&dir).len(), with_extension(dir, "sst").len())
    });
    println!("files, and tables among them: {counts:?}");
    assert!(counts.iter().all(|&(_, all, tables)| all <= 70 && tables <= 50));
    rig.reopen()?;
    assert_eq!((rig.entries()?.len(), rig.store().repairs()), (101, &[][..]));
    Ok(())
}
