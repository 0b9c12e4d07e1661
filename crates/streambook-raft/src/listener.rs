//! The server side of the connections between members.

use std::{
    fmt, io,
    sync::{Arc, OnceLock, Weak},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use streambook::{Error, Result};
use tokio::{
    net::{TcpListener, TcpStream},
    runtime::Handle,
    sync::Semaphore,
    time::{sleep, timeout},
};

use crate::{
    budget::Budget,
    config::Secret,
    network::{Channel, IDLE_TIMEOUT, MAGIC, MemberIdentity},
    node::Node,
};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// The most connections whose other end is not yet known to have the secret.
const HANDSHAKES_MAX: usize = 256;
/// The most bytes of requests that are being received or handled, over all connections. A larger
/// request is handled alone.
const REQUEST_BYTES_MAX: u32 = 32 * 1024 * 1024;
const ACCEPT_RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// A refused peer tries again many times a second, so refusals are logged only this often.
const WARNING_INTERVAL: Duration = Duration::from_mins(1);

/// Serves the connections from other members. It can listen itself, or be handed connections by a
/// server with which the member shares a port.
#[derive(Clone)]
pub struct PeerListener(Arc<Shared>);

struct Shared {
    runtime: Handle,
    secret: Secret,
    /// The identity that a new member sends until it has a cluster.
    forming: Option<MemberIdentity>,
    node: OnceLock<Weak<Node>>,
    handshakes: Semaphore,
    request_budget: Budget,
    /// When a peer with another version of the protocol was last reported.
    warned_at: Mutex<Option<Instant>>,
}

/// A connection whose handshake is complete.
struct Session {
    channel: Channel,
    caller: MemberIdentity,
    node: Arc<Node>,
}

impl PeerListener {
    /// The first byte that a member sends. No HTTP request and no TLS handshake starts with it.
    pub const FIRST_BYTE: u8 = MAGIC[0];

    pub(crate) fn new(runtime: Handle, secret: Secret, forming: Option<MemberIdentity>) -> Self {
        Self(Arc::new(Shared {
            runtime,
            secret,
            forming,
            node: OnceLock::new(),
            handshakes: Semaphore::new(HANDSHAKES_MAX),
            request_budget: Budget::new(REQUEST_BYTES_MAX),
            warned_at: Mutex::default(),
        }))
    }

    /// Has `node` handle the requests on all later connections.
    pub(crate) fn attach(&self, node: &Arc<Node>) {
        self.0.node.get_or_init(|| Arc::downgrade(node));
    }

    /// Takes over a connection from which nothing has been read. It does not block.
    pub fn admit(&self, stream: std::net::TcpStream) {
        let shared = Arc::clone(&self.0);
        self.0.runtime.spawn(async move {
            if let Err(cause) = shared.serve(stream).await {
                shared.report(&cause);
            }
        });
    }

    /// Admits every connection to `address`, until the member closes.
    ///
    /// # Errors
    /// The address cannot be bound.
    pub fn listen(&self, address: &str) -> Result<()> {
        let _entered = self.0.runtime.enter();
        let socket = bind(address)
            .map_err(|cause| Error::io_from(format_args!("listen on {address}"), cause))?;
        let listener = self.clone();
        self.0.runtime.spawn(async move {
            loop {
                match socket.accept().await.and_then(|(stream, _)| stream.into_std()) {
                    Ok(stream) => listener.admit(stream),
                    // The usual causes, such as a lack of file descriptors, are temporary.
                    Err(_) => sleep(ACCEPT_RETRY_INTERVAL).await,
                }
            }
        });
        Ok(())
    }
}

fn bind(address: &str) -> io::Result<TcpListener> {
    let socket = std::net::TcpListener::bind(address)?;
    socket.set_nonblocking(true)?;
    TcpListener::from_std(socket)
}

impl Shared {
    fn report(&self, cause: &io::Error) {
        let mut warned_at = self.warned_at.lock();
        let is_due = warned_at.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL);
        if cause.kind() == io::ErrorKind::Unsupported && is_due {
            *warned_at = Some(Instant::now());
            tracing::error!(%cause, "a peer was refused");
        } else {
            tracing::debug!(%cause, "a connection from a peer has ended");
        }
    }

    async fn serve(&self, stream: std::net::TcpStream) -> io::Result<()> {
        stream.set_nonblocking(true)?;
        let permit = self.handshakes.try_acquire().map_err(io::Error::other)?;
        let stream = TcpStream::from_std(stream)?;
        let session = timeout(HANDSHAKE_TIMEOUT, self.handshake(stream)).await??;
        drop(permit);
        let Some(Session { mut channel, caller, node }) = session else { return Ok(()) };
        let caller = caller.raft_id_in(node.client.cluster()).map_err(io::Error::other)?;
        loop {
            let (request, reservation) =
                timeout(IDLE_TIMEOUT, channel.receive_within(&self.request_budget)).await??;
            let response = node.handle(caller, request).await;
            drop(reservation);
            timeout(IDLE_TIMEOUT, channel.send(&(response, node.store.now()))).await??;
        }
    }

    /// Authenticates the connection and exchanges identities. Returns `None` if this member takes no
    /// requests, because it has not started yet or has closed.
    async fn handshake(&self, stream: TcpStream) -> io::Result<Option<Session>> {
        let mut channel = Channel::accept(stream, &self.secret).await?;
        let Some(node) = self.node.get() else {
            if let Some(forming) = &self.forming {
                channel.send(forming).await?;
            }
            return Ok(None);
        };
        let Some(node) = node.upgrade() else { return Ok(None) };
        channel.send(&node.client.identity()).await?;
        let caller = channel.receive().await?;
        Ok(Some(Session { channel, caller, node }))
    }
}

impl fmt::Debug for PeerListener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PeerListener").finish_non_exhaustive()
    }
}
