//! The store's lock: one writer, or any number of readers.
//!
//! RocksDB's own lock does not stop a read-only open, which is undefined beside a live writer.

use std::{
    fs::{File, TryLockError},
    io::{ErrorKind, Write},
    path::Path,
    time::{Duration, Instant},
};

use streambook_model::{Error, Result};

use crate::files::failed_to;

pub(crate) const LOCK_FILE: &str = "lock";
const RETRY_INTERVAL: Duration = Duration::from_millis(10);

/// Whether an open may change anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// It writes no byte, and shares the store with other readers.
    ReadOnly,
    /// It has the store to itself.
    ReadWrite,
}

/// The lock is held until this is dropped. The operating system also releases it when the process
/// dies.
#[derive(Debug)]
pub struct Lock(Option<File>);

impl Lock {
    /// Locks the directory `root`, waiting up to `timeout` for its holder to release it.
    ///
    /// # Errors
    /// `locked`, or a file operation failed.
    pub fn acquire(root: &Path, access: Access, timeout: Duration) -> Result<Self> {
        let path = root.join(LOCK_FILE);
        let writes = access == Access::ReadWrite;
        let opened =
            File::options().read(true).write(writes).create(writes).truncate(false).open(&path);
        let mut file = match opened {
            // A copy that lacks the file has no writer, and a reader must not create it.
            Err(cause) if !writes && cause.kind() == ErrorKind::NotFound => return Ok(Self(None)),
            opened => opened.map_err(failed_to("open", &path))?,
        };
        let started = Instant::now();
        loop {
            let attempt = if writes { file.try_lock() } else { file.try_lock_shared() };
            match attempt {
                Ok(()) => break,
                Err(TryLockError::Error(cause)) => return Err(failed_to("lock", &path)(cause)),
                Err(_) if started.elapsed() < timeout => std::thread::sleep(RETRY_INTERVAL),
                Err(_) => {
                    return Err(Error::Locked {
                        path: root.to_owned(),
                        holder: holder(&file, &path),
                    });
                }
            }
        }
        if writes {
            // The name only improves the error of whoever is refused next, so a full disk must not
            // fail the open.
            let _ = file.set_len(0).and_then(|()| file.write_all(this_process().as_bytes()));
        }
        Ok(Self(Some(file)))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a child process, between fork and exec, shares the file.
        if let Some(file) = &self.0 {
            let _ = file.unlock();
        }
    }
}

fn this_process() -> String {
    let program = std::env::current_exe().unwrap_or_default();
    let name = program.file_name().unwrap_or_default().display();
    format!("process {} ({name})", std::process::id())
}

/// Describes the process that holds the lock.
fn holder(file: &File, path: &Path) -> String {
    // Readers write nothing, so the name in the file would be that of an earlier writer.
    if file.try_lock_shared().is_ok() {
        return "a process that is reading it".to_owned();
    }
    let name = std::fs::read_to_string(path).unwrap_or_default();
    if name.is_empty() { "another process".to_owned() } else { name }
}
