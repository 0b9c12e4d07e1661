//! Serves the owner of a store's directory, through a socket inside it.

use std::{
    fs::{self, File, Permissions},
    io::{self, ErrorKind},
    net::SocketAddr,
    os::unix::{
        fs::{FileTypeExt, MetadataExt, PermissionsExt},
        net::UnixListener,
    },
    path::{Path, PathBuf},
    thread::{self, JoinHandle},
    time::Duration,
};

use streambook::{Error, Result, Store};
use streambook_operations::{limits::Limits, socket};
use tokio_util::sync::CancellationToken;

use super::connections::{self, Listener};
use crate::{access::middleware::Authenticator, app, options::Options};

const CONNECTIONS_MAX: usize = 256;
/// This is long, because the owner may be reading the output in a pager.
const STALL_TIMEOUT: Duration = Duration::from_hours(1);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

/// Serves a store on the Unix socket `socket` in its directory until this is dropped, so that
/// `streambook --dir` works while this process holds the lock.
///
/// Only the user that this process runs as, and root, can connect, and they may do anything. It
/// brings its own thread and runtime.
///
/// ```
/// # let dir = tempfile::tempdir().unwrap();
/// let store = streambook::Store::open(&dir)?;
/// let _socket = streambook_server::LocalSocket::open(&store, &dir)?;
/// # Ok::<(), streambook::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "the socket closes when this is dropped"]
pub struct LocalSocket {
    path: PathBuf,
    shutdown: CancellationToken,
    thread: Option<JoinHandle<io::Result<()>>>,
}

impl LocalSocket {
    /// Starts to serve `store`, which was opened from `dir`. It replaces a socket that a killed
    /// process left behind.
    ///
    /// # Errors
    /// Another process is serving there, something else has the name, or the system refused.
    pub fn open(store: &Store, dir: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(store, dir.as_ref(), Options::default())
    }

    /// Like [`open`](Self::open), for the store of a cluster's member, with the cluster's routes.
    ///
    /// # Errors
    /// As `open`.
    #[cfg(feature = "cluster")]
    pub fn open_member(cluster: &streambook_raft::Cluster, dir: impl AsRef<Path>) -> Result<Self> {
        let options = Options::default().with_cluster(cluster.clone());
        Self::open_with(cluster.store(), dir.as_ref(), options)
    }

    /// Like [`open`](Self::open), beside a port that is served with `options`. The socket shares
    /// their memory budget, has their cluster's routes, and manages their token file.
    ///
    /// # Errors
    /// As `open`.
    pub fn open_beside(store: &Store, dir: impl AsRef<Path>, options: &Options) -> Result<Self> {
        let limits = Limits::default().with_memory(options.limits.memory.clone());
        let own = Options { tokens: options.tokens.clone(), limits, ..Options::default() };
        #[cfg(feature = "cluster")]
        let own = Options { cluster: options.cluster.clone(), ..own };
        Self::open_with(store, dir.as_ref(), own)
    }

    fn open_with(store: &Store, dir: &Path, options: Options) -> Result<Self> {
        let action = format!("open the socket {}", socket::path(dir).display());
        Self::start(store, dir, options).map_err(|cause| Error::io_from(action, cause))
    }

    fn start(store: &Store, dir: &Path, options: Options) -> io::Result<Self> {
        let path = std::path::absolute(socket::path(dir))?;
        let listener = bind_replacing_stale(dir, &path)?;
        let limits = options.limits.clone().with_stall_max(STALL_TIMEOUT);
        let options = options
            .with_connections_max(CONNECTIONS_MAX)
            .with_write_timeout(STALL_TIMEOUT)
            .with_limits(limits)
            .with_drain_timeout(DRAIN_TIMEOUT);
        // From here on, a failure removes the file.
        let mut socket = Self { path, shutdown: options.shutdown.clone(), thread: None };
        fs::set_permissions(&socket.path, Permissions::from_mode(0o600))?;
        let owner = fs::metadata(&socket.path)?.uid();
        listener.set_nonblocking(true)?;

        let store = store.clone();
        let (report_started, started) = crossbeam_channel::bounded(1);
        let serve = move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(async {
                let listener = tokio::net::UnixListener::from_std(listener)?;
                let router = app::router_with(store, &options, Authenticator::Owner);
                let _ = report_started.send(());
                connections::serve(OwnerListener { listener, owner }, router, options).await;
                io::Result::Ok(())
            })?;
            runtime.shutdown_timeout(DRAIN_TIMEOUT);
            io::Result::Ok(())
        };
        let thread = thread::Builder::new().name("streambook-socket".into()).spawn(serve)?;
        if started.recv().is_err() {
            // The thread ended before it could serve, so its result says why.
            thread.join().map_err(|_| io::Error::other("its thread panicked"))??;
        } else {
            socket.thread = Some(thread);
        }
        Ok(socket)
    }
}

impl Drop for LocalSocket {
    fn drop(&mut self) {
        // The file is removed while the socket still answers. Later it could be a successor's.
        let _ = fs::remove_file(&self.path);
        self.shutdown.cancel();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

/// Creates the socket, in place of any that a killed process left behind.
fn bind_replacing_stale(dir: &Path, path: &Path) -> io::Result<UnixListener> {
    // Readers share a store, so without this lock two of them could both find the socket stale.
    let lock = File::open(dir)?;
    lock.lock()?;
    let is_socket = fs::symlink_metadata(path).is_ok_and(|it| it.file_type().is_socket());
    if is_socket && socket::connect(dir).is_err_and(|it| it.kind() == ErrorKind::ConnectionRefused)
    {
        fs::remove_file(path)?;
    }
    let listener = socket::bind(dir);
    lock.unlock()?;
    listener
}

/// Accepts connections only from the socket's owner and from root.
struct OwnerListener {
    listener: tokio::net::UnixListener,
    owner: u32,
}

impl Listener for OwnerListener {
    type Stream = tokio::net::UnixStream;

    async fn accept(&self) -> io::Result<(Self::Stream, Option<SocketAddr>)> {
        let (stream, _) = self.listener.accept().await?;
        // The file's mode is set only after it is bound, and not every system enforces it.
        match stream.peer_cred() {
            Ok(peer) if [self.owner, 0].contains(&peer.uid()) => Ok((stream, None)),
            _ => Err(ErrorKind::ConnectionAborted.into()),
        }
    }
}
