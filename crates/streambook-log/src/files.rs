//! Small files that survive a power cut.

use std::{
    fs::{DirBuilder, File, Permissions},
    io::{self, BufRead, BufReader, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use streambook_model::{Error, Result};

pub(crate) fn failed_to<'a>(verb: &'a str, path: &'a Path) -> impl Fn(io::Error) -> Error + 'a {
    move |cause| Error::io(format_args!("{verb} {}", path.display()), cause)
}

/// Durably makes `path` and any missing parents, and leaves it open to its owner alone. A directory
/// of another owner, such as a mounted volume, keeps its mode.
///
/// # Errors
/// The file system refused.
pub fn create_private_dir(path: &Path) -> Result<()> {
    let is_missing = |dir: &&Path| !dir.as_os_str().is_empty() && !dir.exists();
    let new_parents: Vec<_> = path.ancestors().skip(1).take_while(is_missing).collect();
    DirBuilder::new().recursive(true).create(path).map_err(failed_to("create", path))?;
    match std::fs::set_permissions(path, Permissions::from_mode(0o700)) {
        Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => {}
        outcome => outcome.map_err(failed_to("restrict", path))?,
    }
    new_parents.into_iter().chain([path]).try_for_each(sync_name)
}

/// Makes a directory's own name durable.
fn sync_name(dir: &Path) -> Result<()> {
    let parent = dir.join("..");
    match File::open(&parent) {
        // A parent that may not be read cannot be synced. Journaling file systems commit a new
        // directory's name with the directory.
        Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => sync_dir(dir),
        opened => opened.and_then(|it| it.sync_all()).map_err(failed_to("sync", &parent)),
    }
}

/// Durably replaces the file `name` in `dir`. A crash leaves the old content or the new, whole.
///
/// # Errors
/// The file system refused.
pub fn replace_file(dir: &Path, name: &str, content: &[u8]) -> Result<()> {
    // A fixed name, so that crashes leave one stray file at most.
    let (staged, path) = (dir.join(format!("{name}.new")), dir.join(name));
    File::create(&staged)
        .and_then(|mut file| file.write_all(content).and_then(|()| file.sync_all()))
        .and_then(|()| std::fs::rename(&staged, &path))
        .map_err(failed_to("write", &path))?;
    sync_dir(dir)
}

/// Durably copies the files of a database that nobody is writing to into a new, private directory.
/// Every byte is read and written, because a link or a clone would share blocks with the original.
///
/// # Errors
/// The file system refused.
pub fn copy_files(from: &Path, to: &Path) -> Result<()> {
    let entries = std::fs::read_dir(from).map_err(failed_to("list", from))?;
    create_private_dir(to)?;
    for entry in entries {
        let entry = entry.map_err(failed_to("list", from))?;
        let original = entry.path();
        if !original.is_dir() {
            copy_file(&original, &to.join(entry.file_name()))
                .map_err(failed_to("copy", &original))?;
        }
    }
    sync_dir(to)
}

/// Not `io::copy`, which lets the kernel clone the file.
fn copy_file(from: &Path, to: &Path) -> io::Result<()> {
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
    }
}

/// Makes the names in a directory durable.
///
/// # Errors
/// The file system refused.
pub fn sync_dir(dir: &Path) -> Result<()> {
    File::open(dir).and_then(|dir| dir.sync_all()).map_err(failed_to("sync", dir))
}

/// Durably removes a file, if there is one.
///
/// # Errors
/// The file system refused.
pub fn remove_if_present(path: &Path) -> Result<()> {
    match std::fs::remove_file(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(cause) => Err(failed_to("remove", path)(cause)),
        Ok(()) => sync_dir(&path.with_file_name(".")),
    }
}

/// The content of a file, or `None` if there is no such file.
pub(crate) fn read_if_present(path: &Path) -> Result<Option<Vec<u8>>> {
    use io::ErrorKind::{NotADirectory, NotFound};
    match std::fs::read(path) {
        Err(cause) if matches!(cause.kind(), NotFound | NotADirectory) => Ok(None),
        outcome => outcome.map(Some).map_err(failed_to("read", path)),
    }
}
