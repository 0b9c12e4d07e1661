//! Chooses files by their names, in a directory and in an archive alike.

use std::{ffi::OsStr, path::Path};

use crate::{
    messages::{counted, path_name},
    options::observe::ObserveOptions,
    warning::{Warning, WarningKind},
};

/// The extensions of event files. The last three are not supported, and are listed so that such
/// files fail instead of being skipped.
const EXTENSIONS: [&str; 22] = [
    "csv", "tsv", "tab", "psv", "txt", "json", "jsonl", "ndjson", "parquet", "pq", "feather",
    "arrow", "gz", "gzip", "zst", "zstd", "zip", "tar", "tgz", "bz2", "xz", "lz4",
];
const ARCHIVE_SUFFIXES: [&str; 5] = [".zip", ".tar", ".tgz", ".tar.gz", ".tar.zst"];

/// Returns whether this is a dot file, or a marker or scratch folder of macOS, Spark or Hive.
pub(crate) fn is_hidden(name: &OsStr, is_directory: bool) -> bool {
    let name = name.as_encoded_bytes();
    let is_marker = !is_directory && name.starts_with(b"_") && !name.contains(&b'.');
    name.starts_with(b".") || is_marker || name == b"__MACOSX" || name == b"_temporary"
}

pub(crate) fn is_event_file(path: &Path) -> bool {
    has_extension(path, &EXTENSIONS)
}

/// Returns whether this is a checksum or an unfinished download, which a pattern may match too.
pub(crate) fn is_sidecar(path: &Path) -> bool {
    has_extension(path, &["checksum", "md5", "sha256", "tmp", "part"])
}

pub(crate) fn is_archive(path: &Path) -> bool {
    let name = path.to_string_lossy().to_ascii_lowercase();
    ARCHIVE_SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
}

/// Returns `path` without each suffix of a compressed file or an archive that it ends in.
pub(crate) fn without_container_suffixes(path: &str) -> impl Iterator<Item = &str> {
    [".gz", ".zst"].into_iter().chain(ARCHIVE_SUFFIXES).filter_map(|it| path.strip_suffix(it))
}

/// Returns the one warning for the files that were not chosen, if there are any.
pub(crate) fn skipped_warning(
    skipped: &[impl AsRef<Path>],
    options: &ObserveOptions,
) -> Option<Warning> {
    let first = path_name(skipped.iter().map(AsRef::as_ref).min()?);
    let files = counted(skipped.len() as u64, "file");
    let rule = match options.path_pattern {
        Some(_) => "matching --path-pattern",
        None => "named like event files",
    };
    let message = format!("skipped {files} not {rule}, such as {first}");
    Some(Warning::new(WarningKind::SkippedFiles, message))
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|it| extensions.iter().any(|known| it.eq_ignore_ascii_case(known)))
}
