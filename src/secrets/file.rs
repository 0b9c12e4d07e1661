//! Secrets in files, one to a file.

use std::{
    fs::{self, File, OpenOptions},
    io::{self, ErrorKind, Read},
    path::{self, Component, Path, PathBuf},
};

use secrecy::{SecretString, zeroize::Zeroizing};
use streambook_model::{Error, limits::SECRET_FILE_BYTES_MAX};

use super::{SecretSource, SourceError};

/// Resolves `file:/PATH` to the text of a regular file, without one LF or CRLF at its end. It allows
/// no file until it is told to.
#[derive(Clone, Debug, Default)]
pub struct FileSource {
    directories: Vec<PathBuf>,
}

impl FileSource {
    /// A source that allows nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Allows the files under `directory`, at any depth. A symbolic link is followed only to a file
    /// in the same directory tree, as in a secret that Kubernetes mounts.
    ///
    /// Whoever can write to the directory is trusted: a hard link, for one, cannot be told from a file.
    #[must_use]
    pub fn allow_directory(mut self, directory: impl AsRef<Path>) -> Self {
        // An empty path has no absolute form, and so allows nothing.
        self.directories.extend(path::absolute(directory));
        self
    }

    /// Returns the path without links, if both it and `path` are in one allowed directory.
    fn locate(&self, path: &Path) -> Result<PathBuf, SourceError> {
        if path.components().any(|it| it == Component::ParentDir) {
            return Err(SourceError::NotAllowed);
        }
        // No other path is looked at, so that an error does not tell which files exist.
        for directory in self.directories.iter().filter(|it| path.starts_with(it)) {
            let target = path.canonicalize().map_err(unreadable)?;
            if target.starts_with(directory.canonicalize().map_err(unreadable)?) {
                return Ok(target);
            }
        }
        Err(SourceError::NotAllowed)
    }
}

impl SecretSource for FileSource {
    fn scheme(&self) -> &str {
        "file"
    }

    fn read(&self, name: &str) -> Result<SecretString, SourceError> {
        let attempt = || read_text(&self.locate(Path::new(name))?);
        match attempt() {
            // Kubernetes rotates a secret by switching a link and deleting its old target.
            Err(SourceError::Missing) => attempt(),
            outcome => outcome,
        }
    }
}

fn read_text(path: &Path) -> Result<SecretString, SourceError> {
    // Merely opening a FIFO or a device can block or have an effect.
    let metadata = fs::symlink_metadata(path).map_err(unreadable)?;
    if !metadata.is_file() {
        return Err(SourceError::NotAFile);
    }
    // A buffer that grew would leave copies of the secret behind.
    let limit = SECRET_FILE_BYTES_MAX as u64 + 1;
    let mut bytes = Zeroizing::new(Vec::with_capacity(metadata.len().min(limit) as usize));
    open(path).and_then(|file| file.take(limit).read_to_end(&mut bytes)).map_err(unreadable)?;
    if bytes.len() > SECRET_FILE_BYTES_MAX {
        return Err(SourceError::TooLarge);
    }
    let text = str::from_utf8(&bytes).map_err(|_| SourceError::NotUtf8)?;
    Ok(text.strip_suffix("\r\n").or(text.strip_suffix('\n')).unwrap_or(text).into())
}

/// Neither waits for a FIFO nor follows a link, should one have replaced the file by now.
fn open(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::custom_flags(
        &mut options,
        libc::O_NONBLOCK | libc::O_NOFOLLOW,
    );
    options.read(true).open(path)
}

fn unreadable(error: io::Error) -> SourceError {
    match error.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory => SourceError::Missing,
        _ => Error::io_from("read the file", error).into(),
    }
}
