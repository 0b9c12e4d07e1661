//! Expands the inputs into a list of files, in which each file appears once.

use std::{
    fs::{self, Metadata},
    path::{self, Path, PathBuf},
};

use foldhash::HashSet;
use walkdir::WalkDir;

use crate::{
    delta::{self, DeltaLog},
    error::FileError,
    file_names::{is_archive, is_event_file, is_hidden, is_sidecar, skipped_warning},
    input::Input,
    messages::path_name,
    options::{observe::ObserveOptions, values::Identity},
    parallel,
    stamp::FileStamp,
    warning::{Warning, WarningKind},
};

/// One file or pipe to read.
pub(crate) struct InputFile {
    pub input: Input,
    pub absolute: PathBuf,
    /// The fields that `--path-pattern` takes from the path, or `None` if the path does not match.
    pub path_identity: Option<Identity>,
    /// Whether the caller named it, and not a directory above it.
    pub is_named: bool,
    /// The stamp, which only a regular file has.
    pub stamp: Option<FileStamp>,
    /// The error that listing the file met. It is reported when the file is read.
    pub error: Option<FileError>,
}

impl InputFile {
    fn new(input: Input, options: &ObserveOptions) -> Self {
        let absolute = match &input {
            Input::Path(path) => path::absolute(path).unwrap_or_else(|_| path.clone()),
            Input::Stdin => PathBuf::new(),
        };
        let path_identity = match (&options.path_pattern, &input) {
            (Some(pattern), Input::Path(_)) => pattern.identity(&absolute),
            _ => Some(Identity::default()),
        };
        Self { input, absolute, path_identity, is_named: false, stamp: None, error: None }
    }

    fn with_metadata(self, metadata: std::io::Result<Metadata>) -> Self {
        match metadata {
            Ok(it) if it.is_file() => Self { stamp: Some(FileStamp::of(&it)), ..self },
            Ok(_) => self,
            Err(error) => Self { error: Some(error.into()), ..self },
        }
    }
}

pub(crate) fn discover(
    inputs: &[Input],
    options: &ObserveOptions,
    threads: usize,
    warnings: &mut Vec<Warning>,
) -> Vec<InputFile> {
    let mut files = Vec::new();
    for input in inputs {
        let file = InputFile { is_named: true, ..InputFile::new(input.clone(), options) };
        match input {
            Input::Stdin => files.push(file),
            Input::Path(path) => match fs::metadata(path) {
                Ok(metadata) if metadata.is_dir() => {
                    files.extend(walk(path, options, threads, warnings))
                }
                metadata => files.push(file.with_metadata(metadata)),
            },
        }
    }
    // Two paths to one file must not count its rows twice, unless they give it two identities.
    let mut seen = HashSet::default();
    files.retain(|file| {
        let location =
            file.stamp.and_then(|stamp| stamp.file_id).ok_or_else(|| file.absolute.clone());
        seen.insert((location, file.path_identity.clone()))
    });
    files
}

/// Returns the files under `root` that are to be read, and warns of the others.
fn walk(
    root: &Path,
    options: &ObserveOptions,
    threads: usize,
    warnings: &mut Vec<Warning>,
) -> Vec<InputFile> {
    let Listing { paths, mut skipped, unreadable: mut files, delta_tables } = list(root, options);
    let selected = parallel::map(threads, &paths, |path| select(path, options));
    for (path, file) in paths.into_iter().zip(selected) {
        match file {
            Some(file) => files.push(file),
            None => skipped.push(path),
        }
    }
    for table in delta_tables {
        let log = DeltaLog::read(&table);
        for file in &mut files {
            if let Input::Path(path) = &file.input
                && let Err(error) = log.check(path)
            {
                file.error = Some(error);
                file.stamp = None;
            }
        }
    }
    let in_root = |warning: Warning| warning.in_file(&path_name(root));
    warnings.extend(skipped_warning(&skipped, options).map(in_root));
    if files.is_empty() {
        warnings
            .push(in_root(Warning::new(WarningKind::NoRows, "the directory has no event files")));
    }
    files
}

/// What is under a directory, apart from hidden names and the cache.
#[derive(Default)]
struct Listing {
    /// The regular files, sorted.
    paths: Vec<PathBuf>,
    /// The pipes, sockets and devices.
    skipped: Vec<PathBuf>,
    /// The paths that could not be examined, each with its error.
    unreadable: Vec<InputFile>,
    delta_tables: Vec<PathBuf>,
}

fn list(root: &Path, options: &ObserveOptions) -> Listing {
    let mut listing = Listing::default();
    let mut entries = WalkDir::new(root)
        .follow_links(true)
        .into_iter()
        .filter_entry(|it| it.depth() == 0 || !is_hidden(it.file_name(), it.file_type().is_dir()));
    while let Some(entry) = entries.next() {
        match entry {
            Ok(entry) if entry.file_type().is_dir() => {
                if entry.depth() > 0 && entry.file_name() == delta::LOG_DIRECTORY {
                    listing.delta_tables.extend(entry.path().parent().map(Path::to_owned));
                    entries.skip_current_dir();
                }
            }
            Ok(entry) if entry.file_type().is_file() => listing.paths.push(entry.into_path()),
            Ok(entry) => listing.skipped.push(entry.into_path()),
            Err(error) if is_harmless(&error) => {}
            Err(error) => {
                let input = Input::Path(error.path().unwrap_or(root).to_owned());
                if let Some(error) = error.into_io_error() {
                    listing
                        .unreadable
                        .push(InputFile::new(input, options).with_metadata(Err(error)));
                }
            }
        }
    }
    listing.paths.sort_unstable_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
    if let Some(cache) = options.cache.as_ref().and_then(|cache| fs::canonicalize(cache).ok()) {
        let is_cache = |path: &Path| {
            path.file_name() == cache.file_name()
                && fs::canonicalize(path).is_ok_and(|it| it == cache)
        };
        listing.paths.retain(|path| !is_cache(path));
    }
    listing
}

fn is_harmless(error: &walkdir::Error) -> bool {
    // A link to a parent directory leads to files that are read anyway.
    let is_loop = error.loop_ancestor().is_some();
    // Editors lock a file with a hidden link that has no target.
    let name = error.path().and_then(Path::file_name);
    let is_hidden_link = error.depth() > 0 && name.is_some_and(|name| is_hidden(name, false));
    is_loop || is_hidden_link
}

/// Returns the file at `path`, unless its name says that it holds no events.
fn select(path: &Path, options: &ObserveOptions) -> Option<InputFile> {
    let file = InputFile::new(Input::Path(path.to_owned()), options);
    let is_wanted = match &options.path_pattern {
        Some(_) if file.path_identity.is_some() => !is_sidecar(path),
        // The members of an archive may match although the archive does not.
        Some(pattern) => is_archive(path) && !pattern.names_archives(),
        None => is_event_file(path),
    };
    if !is_wanted {
        return None;
    }
    Some(file.with_metadata(fs::metadata(path)))
}
