//! The address of the Unix socket in a store's directory, which the server and the client share.

use std::{
    fs::File,
    io::{self, ErrorKind},
    os::{
        fd::AsRawFd,
        unix::net::{UnixListener, UnixStream},
    },
    path::{Path, PathBuf},
};

const FILE_NAME: &str = "socket";

/// Returns the path of the socket in `dir`.
pub fn path(dir: &Path) -> PathBuf {
    dir.join(FILE_NAME)
}

/// Creates the socket in `dir`, however long that path is.
pub fn bind(dir: &Path) -> io::Result<UnixListener> {
    with_short_path(dir, |path| UnixListener::bind(path))
}

/// Connects to the socket in `dir`, however long that path is.
///
/// # Errors
/// No process is serving there, or the socket belongs to another user.
pub fn connect(dir: &Path) -> io::Result<UnixStream> {
    with_short_path(dir, |path| UnixStream::connect(path))
}

/// A socket's address holds about 100 bytes, so a deep directory is named by its descriptor.
fn with_short_path<T>(dir: &Path, open: impl Fn(&Path) -> io::Result<T>) -> io::Result<T> {
    match open(&path(dir)) {
        Err(cause) if cause.kind() == ErrorKind::InvalidInput && cfg!(target_os = "linux") => {
            let dir = File::open(dir)?;
            open(Path::new(&format!("/proc/self/fd/{}/{FILE_NAME}", dir.as_raw_fd())))
        }
        opened => opened,
    }
}
