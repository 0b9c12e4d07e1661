//! Finding and damaging the files of the sandbox's store.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use crate::support::Sandbox;

/// Returns the files of one database whose names contain `kind`, oldest first.
pub fn files(sandbox: &Sandbox, database: &str, kind: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(sandbox.path("store").join(database)).unwrap().map(Result::unwrap);
    let wanted = entries.filter(|it| it.file_name().to_string_lossy().contains(kind));
    let mut paths: Vec<_> = wanted.map(|it| it.path()).collect();
    paths.sort();
    paths
}

pub fn newest(sandbox: &Sandbox, database: &str, kind: &str) -> PathBuf {
    files(sandbox, database, kind).pop().unwrap()
}

/// Returns every file of `log/` and `data/`.
pub fn contents(sandbox: &Sandbox) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = ["log", "data"].into_iter().flat_map(|database| files(sandbox, database, ""));
    paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

pub fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

pub fn cut(path: &Path, count: usize) {
    edit(path, |bytes| bytes.truncate(bytes.len() - count));
}
