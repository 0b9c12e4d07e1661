//! File operations whose effect survives a power cut.

use std::{
    fs::{DirBuilder, File, Permissions},
    io::{self, BufRead, BufReader, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use streambook_model::{Activity, Error, ProgressMonitor, Result, internal::Task};

/// Returns a function that wraps an I/O error as a failure to `verb` the `path`.
pub(crate) fn failed_to<'a>(verb: &'a str, path: &'a Path) -> impl Fn(io::Error) -> Error + 'a {
    move |cause| Error::io_from(format_args!("{verb} {}", path.display()), cause)
}

/// Durably makes `path` and any missing parents, and leaves it open to its owner alone. A directory
/// of another owner, such as a mounted volume, keeps its mode.
///
/// # Errors
/// A file operation failed.
pub fn create_private_dir(path: &Path) -> Result<()> {
    let is_missing = |dir: &&Path| !dir.as_os_str().is_empty() && !dir.exists();
    let new_parents: Vec<_> = path.ancestors().skip(1).take_while(is_missing).collect();
    DirBuilder::new().recursive(true).create(path).map_err(failed_to("create", path))?;
    match std::fs::set_permissions(path, Permissions::from_mode(0o700)) {
        Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => {}
        outcome => outcome.map_err(failed_to("restrict", path))?,
    }
    for parent in new_parents {
        sync_dir_name(parent)?;
    }
    sync_dir_name(path)
}

/// Makes the name of a directory durable, by syncing its parent.
pub(crate) fn sync_dir_name(dir: &Path) -> Result<()> {
    let parent = dir.join("..");
    match File::open(&parent) {
        // A parent that may not be read cannot be synced. Journaling file systems commit a new
        // directory's name with the directory.
        Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => sync_dir(dir),
        opened => opened.and_then(|it| it.sync_all()).map_err(failed_to("sync", &parent)),
    }
}

/// Durably copies the files of a database that nobody is writing to into a new, private directory.
/// Every byte is read and written, because a link or a clone would share blocks with the original.
///
/// # Errors
/// A file operation failed.
pub fn copy_files(from: &Path, to: &Path, progress: &ProgressMonitor) -> Result<()> {
    let task = Task::start(progress, Activity::CopyPayloads, bytes_in(from));
    let entries = std::fs::read_dir(from).map_err(failed_to("list", from))?;
    create_private_dir(to)?;
    for entry in entries {
        let entry = entry.map_err(failed_to("list", from))?;
        let original = entry.path();
        if !original.is_dir() {
            copy_file(&original, &to.join(entry.file_name()), &task)
                .map_err(failed_to("copy", &original))?;
        }
    }
    sync_dir(to)
}

/// This avoids `io::copy`, which lets the kernel clone the file.
fn copy_file(from: &Path, to: &Path, task: &Task) -> io::Result<()> {
    let mut original = BufReader::with_capacity(1024 * 1024, File::open(from)?);
    let mut copy = File::create_new(to)?;
    loop {
        let chunk = original.fill_buf()?;
        if chunk.is_empty() {
            return copy.sync_all();
        }
        copy.write_all(chunk)?;
        let length = chunk.len();
        original.consume(length);
        task.advance(length as u64);
    }
}

/// Sums the sizes of the files under a directory. Files may go at any moment, so errors are ignored.
pub fn bytes_in(dir: &Path) -> u64 {
    let entries = std::fs::read_dir(dir).into_iter().flatten().flatten();
    let sizes = entries.map(|entry| match entry.metadata() {
        Ok(it) if it.is_dir() => bytes_in(&entry.path()),
        file => file.map_or(0, |it| it.len()),
    });
    sizes.sum()
}

/// Makes the names in a directory durable.
///
/// # Errors
/// A file operation failed.
pub fn sync_dir(dir: &Path) -> Result<()> {
    File::open(dir).and_then(|dir| dir.sync_all()).map_err(failed_to("sync", dir))
}

/// Durably removes a file, if there is one.
///
/// # Errors
/// A file operation failed.
pub fn remove_if_present(path: &Path) -> Result<()> {
    match std::fs::remove_file(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(cause) => Err(failed_to("remove", path)(cause)),
        Ok(()) => sync_dir(parent_of(path)),
    }
}

/// Removes a directory with all that it holds, if there is one.
///
/// # Errors
/// A file operation failed.
pub fn remove_dir_if_present(path: &Path) -> Result<()> {
    match std::fs::remove_dir_all(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome.map_err(failed_to("remove", path)),
    }
}

/// Reads a file, or returns `None` if there is no such file.
///
/// # Errors
/// A file operation failed.
pub fn read_if_present(path: &Path) -> Result<Option<Vec<u8>>> {
    use io::ErrorKind::{NotADirectory, NotFound};
    match std::fs::read(path) {
        Err(cause) if matches!(cause.kind(), NotFound | NotADirectory) => Ok(None),
        outcome => outcome.map(Some).map_err(failed_to("read", path)),
    }
}

/// Returns the directory that holds `file`, which is `.` for a bare file name.
pub(crate) fn parent_of(file: &Path) -> &Path {
    file.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Refuses a `target` that lies inside the store at `root`, or would once it is made.
///
/// # Errors
/// `invalid_argument`.
pub fn require_outside(root: &Path, target: &Path) -> Result<()> {
    let root = resolved(root);
    if resolved(target).starts_with(&root) {
        let (target, root) = (target.display(), root.display());
        return Err(Error::invalid(format!("{target} lies inside the store at {root}")));
    }
    Ok(())
}

/// Follows the links in as much of `path` as exists.
fn resolved(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let follow = |it: &Path| Some(it.canonicalize().ok()?.join(path.strip_prefix(it).ok()?));
    path.ancestors().find_map(follow).map_or_else(|| path.clone(), |it| it.components().collect())
}
