//! How `serve` gets its store from a follower, and tells other commands that it is running.
//!
//! Two lock files in the store's directory do both. The system releases them when a process dies.
//! A server takes its own lock and then waits for the followers'. A follower takes its own and then
//! checks the server's. So one of the two always sees the other.

use std::{
    ffi::OsString,
    fs::{self, File, TryLockError},
    io::{self, Write},
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{self, Path, PathBuf},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use crossbeam_channel::{RecvTimeoutError, Sender, bounded};

/// `serve` locks this file before it opens the store. It contains the path of any `--token-file`.
const SERVER_LOCK: &str = "server.lock";
/// The followers that have the store open share a lock on this file.
const FOLLOWER_LOCK: &str = "follower.lock";
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A follower needs this long to drain its socket and close the store. A suspended one never does.
const HANDOVER_TIMEOUT: Duration = Duration::from_mins(1);
/// Other commands hold the server's lock for a moment, to check it.
const SERVER_LOCK_WAIT_MIN: Duration = Duration::from_millis(500);

/// Keeps followers from opening the store, until it is dropped.
pub struct ServerLock {
    _file: File,
}

impl ServerLock {
    /// Waits until no follower has the store open. `None` means that another server kept the lock
    /// for all of `wait`.
    pub fn acquire(
        dir: &Path,
        token_file: Option<&Path>,
        wait: Duration,
    ) -> io::Result<Option<Self>> {
        let mut file = File::options().create(true).append(true).open(dir.join(SERVER_LOCK))?;
        if !lock_within(&file, wait.max(SERVER_LOCK_WAIT_MIN))? {
            return Ok(None);
        }
        file.set_len(0)?;
        if let Some(token_file) = token_file {
            file.write_all(path::absolute(token_file)?.as_os_str().as_bytes())?;
        }
        if let Ok(followers) = File::open(dir.join(FOLLOWER_LOCK))
            && !lock_within(&followers, POLL_INTERVAL)?
        {
            tracing::info!("waiting for a follower to hand over the store");
            lock_within(&followers, HANDOVER_TIMEOUT)?;
        }
        Ok(Some(Self { _file: file }))
    }
}

fn lock_within(file: &File, timeout: Duration) -> io::Result<bool> {
    let started = Instant::now();
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(true),
            Err(TryLockError::Error(cause)) => return Err(cause),
            Err(TryLockError::WouldBlock) if started.elapsed() >= timeout => return Ok(false),
            Err(TryLockError::WouldBlock) => thread::sleep(POLL_INTERVAL / 5),
        }
    }
}

/// Returns whether `serve` has the store in `dir`, or is waiting for it.
pub fn is_server_running(dir: &Path) -> bool {
    let lock = File::open(dir.join(SERVER_LOCK));
    lock.is_ok_and(|it| matches!(it.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// Returns the `--token-file` of the server that is running in `dir`, or that last ran there.
pub fn server_token_file(dir: &Path) -> io::Result<Option<PathBuf>> {
    match fs::read(dir.join(SERVER_LOCK)) {
        Ok(path) => Ok((!path.is_empty()).then(|| OsString::from_vec(path).into())),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(cause),
    }
}

/// Makes a starting server wait, until it is dropped.
pub struct FollowerLock {
    _file: File,
}

impl FollowerLock {
    pub fn acquire(dir: &Path) -> io::Result<Self> {
        let path = dir.join(FOLLOWER_LOCK);
        // It may be another user's, and reading is enough to lock it.
        let file = File::open(&path).or_else(|_| File::create(&path))?;
        file.lock_shared()?;
        Ok(Self { _file: file })
    }
}

/// Watches for a starting server on a thread of its own, since a follower may be blocked on its
/// command or on its reader.
#[derive(Debug)]
pub struct ServerWatch {
    stop: Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl ServerWatch {
    /// Calls `release` once: with true when a server starts, or with false when this is dropped.
    pub fn start(dir: &Path, release: impl FnOnce(bool) + Send + 'static) -> io::Result<Self> {
        let dir = dir.to_owned();
        let (stop, stopped) = bounded(1);
        let watch = move || {
            while stopped.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                if is_server_running(&dir) {
                    return release(true);
                }
            }
            release(false);
        };
        let thread = thread::Builder::new().name("streambook-handover".into()).spawn(watch)?;
        Ok(Self { stop, thread: Some(thread) })
    }
}

impl Drop for ServerWatch {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}
