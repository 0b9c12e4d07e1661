//! Particular losses that RocksDB by itself would take for a crash, or would not notice.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, sync::Arc};

use streambook::{
    ErrorCode, Store,
    audit::Audit,
    data::{MemoryLogStorage, Offset},
};
use tempfile::TempDir;

use crate::{
    files::{contents, record_starts, write_files},
    support::*,
    wait::eventually,
};

fn truncate_by(path: &Path, bytes: usize) -> Outcome {
    let content = fs::read(path)?;
    Ok(fs::write(path, &content[..content.len() - bytes])?)
}

/// Returns a closed store whose stream `clicks` got 100 appends in each of three runs.
fn with_appends() -> Outcome<TempDir> {
    let dir = TempDir::new()?;
    open(dir.path())?.catalog().create_stream(id("clicks")).run()?;
    for _ in 0..3 {
        let store = open(dir.path())?;
        let log = store.catalog().open_partition(&id("clicks"), 0).wait()?;
        let appends: Vec<_> = (0..100).map(|n| log.append(1, random_bytes(n, 20))).collect();
        for pending in appends {
            pending.wait()?;
        }
    }
    Ok(dir)
}

/// Returns a store whose writer was killed after 20 appends to `clicks`.
fn killed_after_appends() -> Outcome<TempDir> {
    if let Some(root) = child_dir() {
        let store = open(&root)?;
        store.catalog().create_stream(id("clicks")).run()?;
        for n in 0..20 {
            append(&store, "clicks", random_bytes(n, 20))?;
        }
        wait_to_be_killed(&store);
    }
    let dir = TempDir::new()?;
    run_and_kill(&mut child(dir.path()));
    Ok(dir)
}

/// Checks that the catalog still works, and that the partition logs are refused and left unchanged.
#[track_caller]
fn assert_refuses_appends(root: &Path) -> Outcome<String> {
    let before = contents(&root.join("data"));
    let store = open(root)?;
    let damage = damage_of(append(&store, "clicks", "next")).to_string();
    assert_eq!(store.status()?.data_stopped.as_ref(), Some(&damage));
    assert!(store.catalog().stream_exists(&id("clicks"))?);
    store.close()?;
    assert!(contents(&root.join("data")) == before, "data/ was changed");
    Ok(damage)
}

/// Leaves the store as a release that had no witness of `data/` would.
fn without_data_witness(root: &Path) {
    let _ = fs::remove_file(root.join("data.witness"));
}

#[test]
fn a_cut_manifest_of_the_log_is_damage_and_every_file_is_kept() -> Outcome {
    let dir = TempDir::new()?;
    for run in ["a", "b", "c"] {
        create_streams(dir.path(), run, 100)?;
    }
    truncate_by(&newest(dir.path(), "log/MANIFEST-"), 30)?;
    let before = contents(&dir.path().join("log"));
    damage_of(open(dir.path()));
    assert!(contents(&dir.path().join("log")) == before, "log/ was changed");
    Ok(())
}

#[test]
fn no_cut_of_the_manifest_of_the_partition_logs_loses_an_append_even_without_a_witness() -> Outcome
{
    let original = with_appends()?;
    let manifest = newest(original.path(), "data/MANIFEST-");
    let bytes = fs::read(&manifest)?;
    let cuts = record_starts(&bytes).into_iter().map(|start| bytes.len() - start);
    for bytes in cuts.rev().take(8).chain([170]) {
        let dir = TempDir::new()?;
        write_files(&contents(original.path()), dir.path());
        truncate_by(&newest(dir.path(), "data/MANIFEST-"), bytes)?;
        assert_refuses_appends(dir.path())?;

        // Without the witness, a cut goes unnoticed if the edits that it removed did not matter.
        without_data_witness(dir.path());
        let store = Store::open_read_only(dir.path())?;
        if store.status()?.data_stopped.is_some() {
            drop(store);
            assert_refuses_appends(dir.path())?;
        } else {
            let log = store.catalog().open_partition(&id("clicks"), 0).wait()?;
            assert_eq!(log.read_entries(Offset::ZERO, 999, 0).wait()?.len(), 300, "{bytes} bytes");
        }
    }
    Ok(())
}

#[test]
fn no_cut_of_a_manifest_that_a_recovery_wrote_loses_an_append_even_without_a_witness() -> Outcome {
    let original = killed_after_appends()?;
    assert_eq!(open(original.path())?.status()?.data_stopped, None);
    without_data_witness(original.path());
    let bytes = fs::read(newest(original.path(), "data/MANIFEST-"))?;
    for start in record_starts(&bytes) {
        let dir = TempDir::new()?;
        write_files(&contents(original.path()), dir.path());
        truncate_by(&newest(dir.path(), "data/MANIFEST-"), bytes.len() - start)?;
        assert_refuses_appends(dir.path())?;
    }
    assert_eq!(append(&open(original.path())?, "clicks", "next")?, 20);
    Ok(())
}

#[test]
fn an_interrupted_reset_can_be_repeated() -> Outcome {
    let dir = with_appends()?;
    let root = dir.path();
    let data = dir.path().join("data");
    fs::remove_dir_all(&data)?;
    without_data_witness(root);
    drop(rocksdb::DB::open_default(&data)?);
    assert!(assert_refuses_appends(root)?.contains("streambook data reset"));
    assert_eq!(append(&Store::reset_data(root, options())?, "clicks", "first")?, 0);
    Ok(())
}

#[test]
fn missing_partition_logs_are_refused_until_they_are_given_up() -> Outcome {
    let dir = with_appends()?;
    let root = dir.path();
    let data = dir.path().join("data");
    let refusal = Store::reset_data(root, options()).unwrap_err();
    assert_eq!(refusal.code(), ErrorCode::InvalidArgument, "{refusal}");

    fs::remove_dir_all(&data)?;
    assert!(assert_refuses_appends(root)?.contains("streambook data reset"));
    assert!(!data.exists());
    fs::create_dir_all(data.join("lost+found"))?;
    without_data_witness(root);
    assert!(assert_refuses_appends(root)?.contains("streambook data reset"));

    let store = Store::reset_data(root, options())?;
    assert_eq!(append(&store, "clicks", "first")?, 0);
    let status = store.status()?;
    assert_eq!((status.data_stopped, status.forks.len()), (None, 1));
    Ok(())
}

#[test]
fn a_store_on_another_storage_needs_no_data_directory() -> Outcome {
    let dir = TempDir::new()?;
    let options = options().with_log_storage(Arc::new(MemoryLogStorage::new()));
    Store::open_with(&dir, options)?.close()?;
    assert_eq!(open(dir.path())?.status()?.data_stopped, None);
    assert!(!dir.path().join("data").exists());
    Ok(())
}

#[test]
fn an_older_copy_of_the_partition_logs_is_refused_while_its_witness_stands() -> Outcome {
    let dir = with_appends()?;
    let data = dir.path().join("data");
    let older = contents(&data);
    assert_eq!(append(&open(dir.path())?, "clicks", "later")?, 300);
    fs::remove_dir_all(&data)?;
    write_files(&older, &data);
    assert_refuses_appends(dir.path())?;

    without_data_witness(dir.path());
    assert_eq!(append(&open(dir.path())?, "clicks", "again")?, 300);
    Ok(())
}

#[test]
fn whole_records_after_a_bad_length_are_damage_even_without_a_witness() -> Outcome {
    let dir = killed_after_appends()?;
    let path = newest(dir.path(), "data/.log");
    let mut bytes = fs::read(&path)?;
    let third = record_starts(&bytes)[2];
    bytes[third + 5] ^= 0x40;
    fs::write(&path, bytes)?;
    without_data_witness(dir.path());
    assert!(assert_refuses_appends(dir.path())?.contains("whole records follow"));
    Ok(())
}

#[test]
fn the_loss_of_the_last_appends_before_a_kill_is_noticed() -> Outcome {
    let dir = killed_after_appends()?;
    let path = newest(dir.path(), "data/.log");
    let bytes = fs::read(&path)?;
    fs::write(&path, &bytes[..record_starts(&bytes)[19]])?;
    assert!(assert_refuses_appends(dir.path())?.contains("its witness saw it reach"));
    fs::remove_file(&path)?;
    assert_refuses_appends(dir.path())?;
    Ok(())
}

#[test]
fn a_torn_append_that_was_never_acknowledged_is_no_damage() -> Outcome {
    let dir = killed_after_appends()?;
    let path = newest(dir.path(), "data/.log");
    let mut bytes = fs::read(&path)?;
    bytes.extend_from_within(..40);
    fs::write(&path, bytes)?;
    assert_eq!(append(&open(dir.path())?, "clicks", "next")?, 20);
    Ok(())
}

#[test]
fn a_payload_that_holds_a_write_ahead_log_is_not_taken_for_records() -> Outcome {
    let other = TempDir::new()?;
    let db = rocksdb::DB::open_default(&other)?;
    for _ in 0..5000 {
        db.put("key", "value")?;
    }
    db.flush()?;
    db.put("key", "value")?;
    let inner = fs::read(newest(other.path(), ".log"))?;
    if let Some(root) = child_dir() {
        let store = open(&root)?;
        store.catalog().create_stream(id("clicks")).run()?;
        let payloads = [b"a".to_vec(), [&inner[..], b"end"].concat(), b"c".to_vec()];
        for it in payloads {
            append(&store, "clicks", it)?;
        }
        drop((db, other));
        wait_to_be_killed(&store);
    }
    let dir = TempDir::new()?;
    let salvaged = TempDir::new()?;
    run_and_kill(&mut child(dir.path()));
    let path = newest(dir.path(), "data/.log");
    let mut bytes = fs::read(&path)?;
    let &[.., second, third] = &record_starts(&bytes)[..] else { panic!("too few records") };

    bytes[second] ^= 1;
    fs::write(&path, &bytes)?;
    Audit::of_directory(dir.path()).salvage(salvaged.path())?;
    assert_eq!(append(&open(salvaged.path())?, "clicks", "next")?, 3);

    // This leaves the file as if a crash had torn that append.
    bytes[second] ^= 1;
    fs::write(&path, &bytes[..third - 1])?;
    without_data_witness(dir.path());
    assert_eq!(append(&open(dir.path())?, "clicks", "next")?, 1);
    Ok(())
}

#[test]
fn a_purge_that_meets_damage_fails_alone_also_after_a_restart() -> Outcome {
    let dir = TempDir::new()?;
    let store = open(dir.path())?;
    for (seed, name) in [(1, "damaged"), (2, "sound")] {
        store.catalog().create_stream(id(name)).run()?;
        append(&store, name, random_bytes(seed, 40_000))?;
    }
    store.close()?;
    for (path, mut bytes) in contents(dir.path()) {
        if let Some(at) =
            bytes.windows(50).position(|it| it == random_bytes(1, 40_000)[..50].as_ref())
        {
            bytes[at] ^= 1;
            fs::write(dir.path().join(path), bytes)?;
            break;
        }
    }

    let mut store = open(dir.path())?;
    damage_of(store.catalog().drop_stream(&id("damaged"), true).run());
    for offset in 1..=3 {
        // The purge is still promised, so it is tried again.
        damage_of(store.run_until_idle());
        assert_eq!(append(&store, "sound", "next")?, offset);
        let status = store.status()?;
        assert!(status.data_damage.is_some() && status.writes_stopped.is_none(), "{status:?}");
        store.close()?;
        store = open(dir.path())?;
    }
    let log = store.catalog().open_partition(&id("sound"), 0).wait()?;
    assert_eq!(log.read_entries(Offset::ZERO, 9, 0).wait()?.len(), 4);
    Ok(())
}

#[test]
fn writes_stop_once_the_directory_is_deleted() -> Outcome {
    let dir = TempDir::new()?;
    let root = dir.path().join("store");
    let store = open(&root)?;
    store.catalog().create_stream(id("clicks")).run()?;
    append(&store, "clicks", "first")?;
    // A rename removes it in one step, which matters because the store's threads may add files at
    // any moment.
    fs::rename(&root, dir.path().join("gone"))?;
    eventually(|| fs::remove_dir_all(dir.path().join("gone")));

    let append_refusal =
        eventually(|| append(&store, "clicks", "next").err().ok_or("appends still succeed"));
    let mut number = 0;
    let create_refusal = eventually(|| {
        number += 1;
        let create = store.catalog().create_stream(id(&format!("s{number}")));
        create.run().err().ok_or("creates still succeed")
    });
    for refusal in [append_refusal, create_refusal] {
        assert_eq!(refusal.code(), ErrorCode::WritesStopped);
    }
    assert!(store.status()?.writes_stopped.is_some());
    drop(store);
    assert!(!root.exists());
    Ok(())
}

#[test]
fn every_database_is_private_whatever_its_parent_is() -> Outcome {
    let dir = TempDir::new()?;
    let root = dir.path().join("new/parents/store");
    open(&root)?.close()?;
    for part in ["", "log", "derived", "data"] {
        assert_eq!(root.join(part).metadata()?.permissions().mode() & 0o777, 0o700, "{part}");
    }
    Ok(())
}

#[test]
fn a_changed_digit_or_field_name_in_the_stores_manifest_is_damage() -> Outcome {
    let original = with_appends()?;
    let copy = TempDir::new()?;
    Audit::of_directory(original.path()).restore(copy.path())?;
    let path = copy.path().join("store.json");
    let manifest = fs::read_to_string(&path)?;
    // Either change would keep the copy from logging its fork, and so from skipping the ids it has
    // lost.
    for (right, wrong) in [("\"at\": 1", "\"at\": 3"), ("\"fork\"", "\"fOrk\"")] {
        assert!(manifest.contains(right), "{manifest}");
        fs::write(&path, manifest.replace(right, wrong))?;
        damage_of(open(copy.path()));
    }
    Ok(())
}
