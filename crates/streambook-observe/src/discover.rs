//! Turns inputs into a list of files, each once.

use std::{
    ffi::OsStr,
    fs::{self, Metadata},
    path::{self, Path, PathBuf},
};

use foldhash::HashSet;
use walkdir::WalkDir;

use crate::{
    Input, ObserveOptions, Warning, WarningKind,
    cache::Stamp,
    fault::{Fault, counted, path_name},
    options::Identity,
    parallel,
};

/// The last three are not supported, and are taken so that they fail rather than go unnoticed.
const EXTENSIONS: [&str; 18] = [
    "csv", "tsv", "tab", "psv", "txt", "json", "jsonl", "ndjson", "parquet", "pq", "gz", "gzip",
    "zst", "zstd", "zip", "bz2", "xz", "lz4",
];

/// One thing to read.
pub(crate) struct Found {
    pub input: Input,
    pub absolute: PathBuf,
    /// `None` if the path does not match the pattern.
    pub from_path: Option<Identity>,
    pub length: u64,
    /// Only a regular file has one.
    pub stamp: Option<Stamp>,
    /// Why it cannot even be opened.
    pub fault: Option<Fault>,
}

impl Found {
    fn new(input: Input, options: &ObserveOptions) -> Self {
        let absolute = match &input {
            Input::Path(path) => path::absolute(path).unwrap_or_else(|_| path.clone()),
            Input::Stdin => PathBuf::new(),
        };
        let from_path = match (&options.path_pattern, &input) {
            (Some(pattern), Input::Path(_)) => pattern.identity(&absolute),
            _ => Some(Identity::default()),
        };
        Self { input, absolute, from_path, length: 0, stamp: None, fault: None }
    }

    fn with_metadata(self, metadata: std::io::Result<Metadata>) -> Self {
        match metadata {
            Ok(it) if it.is_file() => {
                Self { length: it.len(), stamp: Some(Stamp::of(&it)), ..self }
            }
            Ok(_) => self,
            Err(error) => Self { fault: Some(error.into()), ..self },
        }
    }
}

pub(crate) fn discover(
    inputs: &[Input],
    options: &ObserveOptions,
    threads: usize,
    warnings: &mut Vec<Warning>,
) -> Vec<Found> {
    let mut all = Vec::new();
    for input in inputs {
        let found = Found::new(input.clone(), options);
        match input {
            Input::Stdin => all.push(found),
            Input::Path(path) => match fs::metadata(path) {
                Ok(metadata) if metadata.is_dir() => {
                    all.extend(walk(path, options, threads, warnings))
                }
                metadata => all.push(found.with_metadata(metadata)),
            },
        }
    }
    // Two paths to one file must not count its rows twice, unless they give it two identities.
    let mut seen = HashSet::default();
    all.retain(|found| {
        let place =
            found.stamp.and_then(|stamp| stamp.file_id).ok_or_else(|| found.absolute.clone());
        seen.insert((place, found.from_path.clone()))
    });
    all
}

fn walk(
    root: &Path,
    options: &ObserveOptions,
    threads: usize,
    warnings: &mut Vec<Warning>,
) -> Vec<Found> {
    let (mut paths, mut all, mut skipped) = (Vec::new(), Vec::new(), Vec::new());
    let entries = WalkDir::new(root).follow_links(true).into_iter();
    for entry in entries
        .filter_entry(|it| it.depth() == 0 || !is_hidden(it.file_name(), it.file_type().is_dir()))
    {
        match entry {
            Ok(entry) if entry.file_type().is_dir() => {}
            Ok(entry) if entry.file_type().is_file() => paths.push(entry.into_path()),
            Ok(entry) => skipped.push(entry.into_path()),
            // What a link back to a parent leads to is read anyway.
            Err(error) if error.loop_ancestor().is_some() => {}
            // Editors lock a file with a hidden link that leads nowhere.
            Err(error)
                if error.depth() > 0
                    && error
                        .path()
                        .and_then(Path::file_name)
                        .is_some_and(|it| is_hidden(it, false)) => {}
            Err(error) => {
                let found =
                    Found::new(Input::Path(error.path().unwrap_or(root).to_owned()), options);
                all.extend(error.into_io_error().map(|error| found.with_metadata(Err(error))));
            }
        }
    }
    paths.sort_unstable_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
    let cache = options.cache.as_ref().and_then(|cache| fs::canonicalize(cache).ok());
    paths.retain(|path| {
        cache.as_ref().is_none_or(|it| {
            it.file_name() != path.file_name() || fs::canonicalize(path).ok() != cache
        })
    });
    let examined = parallel::map(threads, &paths, |path| {
        let found = Found::new(Input::Path(path.clone()), options);
        let is_wanted = match options.path_pattern {
            Some(_) => {
                (found.from_path.is_some()
                    && !has_extension(path, &["checksum", "md5", "sha256", "tmp", "part"]))
                    || has_extension(path, &["zip"])
            }
            None => is_event_file(path),
        };
        is_wanted.then(|| found.with_metadata(fs::metadata(path)))
    });
    for (path, found) in paths.into_iter().zip(examined) {
        match found {
            Some(found) => all.push(found),
            None => skipped.push(path),
        }
    }
    let rule = if options.path_pattern.is_some() {
        "matching --path-pattern"
    } else {
        "named like event files"
    };
    let warn = |kind, message: String| Warning::new(kind, message).in_file(&path_name(root));
    if let Some(first) = skipped.iter().min() {
        let message = format!(
            "skipped {} not {rule}, such as {}",
            counted(skipped.len() as u64, "file"),
            path_name(first)
        );
        warnings.push(warn(WarningKind::SkippedFiles, message));
    }
    if all.is_empty() {
        warnings.push(warn(WarningKind::NoRows, "the directory has no event files".to_owned()));
    }
    all
}

/// Dot files, and the markers and scratch folders of macOS, Spark and Hive.
pub(crate) fn is_hidden(name: &OsStr, is_directory: bool) -> bool {
    let name = name.as_encoded_bytes();
    let is_marker = !is_directory && name.starts_with(b"_") && !name.contains(&b'.');
    name.starts_with(b".")
        || is_marker
        || name == b"__MACOSX"
        || name == b"_temporary"
        || name == b"_delta_log"
}

pub(crate) fn is_event_file(path: &Path) -> bool {
    has_extension(path, &EXTENSIONS)
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|it| extensions.iter().any(|known| it.eq_ignore_ascii_case(known)))
}
