//! The answering end of connections.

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

use super::{
    Identity,
    channel::{Channel, MAGIC},
};
use crate::{Secret, budget::Budget, node::Node};

/// A connection that brings no call for this long is closed.
pub(super) const IDLE_MAX: Duration = Duration::from_mins(2);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// Connections whose other end is not yet known to have the secret.
const HANDSHAKES_MAX: usize = 256;
/// The calls being received or answered, on all connections. A larger call is taken by itself.
const CALL_BYTES_MAX: u32 = 32 * 1024 * 1024;
const ACCEPT_RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// A refused peer tries again many times a second.
const WARNING_INTERVAL: Duration = Duration::from_mins(1);

/// Where connections from other members come in. With it, a member can share a port with a server.
#[derive(Clone)]
pub struct PeerListener(Arc<Shared>);

struct Shared {
    runtime: Handle,
    secret: Secret,
    /// Who this is until it has a cluster.
    forming: Option<Identity>,
    node: OnceLock<Weak<Node>>,
    handshakes: Semaphore,
    calls: Budget,
    /// When a peer with another version of the protocol was last reported.
    warned_at: Mutex<Option<Instant>>,
}

impl PeerListener {
    /// What a member sends first. Neither an HTTP request nor a TLS handshake starts with it.
    pub const FIRST_BYTE: u8 = MAGIC[0];

    pub(crate) fn new(runtime: Handle, secret: Secret, forming: Option<Identity>) -> Self {
        let (node, handshakes) = (OnceLock::new(), Semaphore::new(HANDSHAKES_MAX));
        let (calls, warned_at) = (Budget::new(CALL_BYTES_MAX), Mutex::default());
        Self(Arc::new(Shared { runtime, secret, forming, node, handshakes, calls, warned_at }))
    }

    pub(crate) fn lead_to(&self, node: &Arc<Node>) {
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
        let bound = std::net::TcpListener::bind(address).and_then(|listener| {
            listener.set_nonblocking(true)?;
            TcpListener::from_std(listener)
        });
        let failed = |cause| Error::io(format_args!("listen on {address}"), cause);
        let (listener, door) = (bound.map_err(failed)?, self.clone());
        self.0.runtime.spawn(async move {
            loop {
                match listener.accept().await.and_then(|(stream, _)| stream.into_std()) {
                    Ok(stream) => door.admit(stream),
                    // Such as a lack of descriptors, which passes.
                    Err(_) => sleep(ACCEPT_RETRY_INTERVAL).await,
                }
            }
        });
        Ok(())
    }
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
        let place = self.handshakes.try_acquire().map_err(io::Error::other)?;
        let greeted =
            timeout(HANDSHAKE_TIMEOUT, self.greet(TcpStream::from_std(stream)?)).await??;
        drop(place);
        let Some((mut channel, caller, node)) = greeted else { return Ok(()) };
        let seat = caller.seat_in(node.dialer.charter()).map_err(io::Error::other)?;
        loop {
            let (call, room) = timeout(IDLE_MAX, channel.receive_within(&self.calls)).await??;
            let answer = node.answer(seat, call).await;
            drop(room);
            timeout(IDLE_MAX, channel.send(&(answer, node.store.now()))).await??;
        }
    }

    async fn greet(&self, stream: TcpStream) -> io::Result<Option<(Channel, Identity, Arc<Node>)>> {
        let mut channel = Channel::accept(stream, &self.secret).await?;
        match (self.node.get().and_then(Weak::upgrade), &self.forming) {
            (Some(node), _) => {
                channel.send(node.dialer.identity()).await?;
                channel.receive().await.map(|caller| Some((channel, caller, node)))
            }
            (None, Some(forming)) if self.node.get().is_none() => {
                channel.send(forming).await.map(|()| None)
            }
            (None, _) => Ok(None),
        }
    }
}

impl fmt::Debug for PeerListener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PeerListener").finish_non_exhaustive()
    }
}
