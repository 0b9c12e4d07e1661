//! A fault of the log during recovery must not cost the derived rows.

use std::{
    fs,
    path::{Path, PathBuf},
};

use tempfile::TempDir;

use crate::{
    files::{Contents, contents, write_files},
    support::*,
};

/// Makes a store whose derived rows lag, and returns the table of the log that they need next. An
/// open reads only the end of that table.
fn with_lagging_rows(root: &Path) -> Outcome<PathBuf> {
    let derived = root.join("derived");
    create_streams(root, "first", 1)?;
    let lagging = contents(&derived);
    create_streams(root, "many", 1000)?;
    create_streams(root, "last", 1)?;
    fs::remove_dir_all(&derived)?;
    write_files(&lagging, &derived);
    Ok(newest(root, "log/.sst"))
}

fn derived_tables(root: &Path) -> Contents {
    let mut files = contents(&root.join("derived"));
    files.retain(|path, _| path.extension().is_some_and(|it| it == "sst"));
    files
}

#[track_caller]
fn assert_keeps_derived_tables(root: &Path, open: impl FnOnce()) {
    let before = derived_tables(root);
    open();
    let after = derived_tables(root);
    assert!(!before.is_empty());
    for (path, bytes) in &before {
        assert!(after.get(path) == Some(bytes), "derived/{} is lost", path.display());
    }
}

#[test]
fn rows_outlive_a_rebuild_that_the_log_fails() -> Outcome {
    let dir = TempDir::new()?;
    let table = with_lagging_rows(dir.path())?;
    let mut bytes = fs::read(&table)?;
    bytes[10] ^= 1;
    fs::write(&table, bytes)?;
    fs::write(dir.path().join("derived/CURRENT"), "nonsense")?;
    assert_keeps_derived_tables(dir.path(), || drop(damage_of(open(dir.path()))));
    Ok(())
}

#[cfg(target_os = "linux")]
#[test]
fn rows_outlive_a_log_that_cannot_be_read() -> Outcome {
    if let Some(root) = child_dir() {
        assert_eq!(open(&root).unwrap_err().code(), streambook::ErrorCode::Io);
        return Ok(());
    }
    let dir = TempDir::new()?;
    let root = dir.path().join("store");
    let library = dir.path().join("unreadable.so");
    let table = with_lagging_rows(&root)?;
    let mut compile = std::process::Command::new("cc");
    compile.args(["-shared", "-fPIC", "tests/damage/unreadable.c", "-o"]).arg(&library);
    assert!(compile.status()?.success());

    assert_keeps_derived_tables(&root, || {
        let run = child(&root).env("LD_PRELOAD", library).env("UNREADABLE", table).output();
        assert!(run.as_ref().unwrap().status.success(), "{run:?}");
    });
    assert_eq!(open(&root)?.repairs(), []);
    Ok(())
}
