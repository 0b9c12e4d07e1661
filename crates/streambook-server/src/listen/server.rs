//! Serving on a TCP port.

use std::{io, net::SocketAddr, time::Duration};

use axum::Router;
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};
use streambook::{Error, Result};
use tokio::net::{TcpListener, TcpStream};

use super::connections::{self, Listener};
use crate::{Options, TokenFile, access::is_loopback};

const BACKLOG: i32 = 1024;

/// A bound port, with the timeouts and the limit on connections that a plain axum server lacks.
///
/// ```no_run
/// # use streambook_server::{Options, Server, router};
/// # async fn serve(store: streambook::Store) -> streambook::Result<()> {
/// let server = Server::bind(([127, 0, 0, 1], 7420).into(), Options::default())?;
/// let routes = router(store, server.options());
/// server.run(routes).await
/// # }
/// ```
#[derive(Debug)]
pub struct Server {
    listener: std::net::TcpListener,
    address: SocketAddr,
    options: Options,
}

impl Server {
    /// Takes the address, of which port 0 means any free one. It needs no runtime yet.
    ///
    /// # Errors
    /// The address is not a loopback one and there is no token, the token file is unreadable, an
    /// option is out of range, or the address cannot be bound.
    pub fn bind(address: SocketAddr, mut options: Options) -> Result<Self> {
        options.validate()?;
        let tokens = options.tokens.as_ref().map(TokenFile::list).transpose()?.unwrap_or_default();
        if !is_loopback(address.ip()) {
            if tokens.is_empty() {
                return Err(Error::invalid(format!(
                    "{address} is not a loopback address, so it needs tokens: make one with \
                     `streambook token create`"
                )));
            }
            options.tokens = options.tokens.map(|file| TokenFile::new(file.path()));
        }
        let failed = |cause| Error::io(format_args!("listen on {address}"), cause);
        let listener = listen(address).map_err(failed)?;
        Ok(Self { address: listener.local_addr().map_err(failed)?, listener, options })
    }

    /// The address that was bound.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The same, with its scheme.
    pub fn url(&self) -> String {
        #[cfg(feature = "tls")]
        if self.options.tls.is_some() {
            return format!("https://{}", self.address);
        }
        format!("http://{}", self.address)
    }

    /// The options to build its [`router`](crate::router) with.
    pub fn options(&self) -> &Options {
        &self.options
    }

    /// Serves `router` until [`Options::shutdown`] is cancelled and requests have drained.
    ///
    /// # Errors
    /// The runtime would not take the port.
    pub async fn run(self, router: Router) -> Result<()> {
        connections::serve(Port::new(self.listener, &self.options)?, router, self.options).await;
        Ok(())
    }

    /// [`run`](Self::run), passing the connections of a cluster's other members to `door`. They do
    /// not count toward the limit on connections.
    ///
    /// # Errors
    /// As `run`.
    #[cfg(feature = "cluster")]
    #[doc(hidden)]
    pub async fn run_sharing(
        self,
        router: Router,
        door: streambook_raft::internal::PeerListener,
    ) -> Result<()> {
        let port = super::shared::SharedPort::new(Port::new(self.listener, &self.options)?, door);
        connections::serve(port, router, self.options).await;
        Ok(())
    }
}

fn listen(address: SocketAddr) -> io::Result<std::net::TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

pub(super) struct Port {
    listener: TcpListener,
    patience: Duration,
}

impl Port {
    fn new(listener: std::net::TcpListener, options: &Options) -> Result<Self> {
        let listener = TcpListener::from_std(listener);
        let listener = listener.map_err(|cause| Error::io("accept connections", cause))?;
        Ok(Self { listener, patience: options.write_timeout })
    }

    /// A client that vanishes sends no reset, and small writes to it succeed for many minutes.
    fn tune(&self, socket: &SockRef<'_>) -> io::Result<()> {
        const PROBE_AFTER: Duration = Duration::from_secs(15);
        socket.set_tcp_nodelay(true)?;
        #[cfg(target_os = "linux")]
        socket.set_tcp_user_timeout(Some(self.patience))?;
        // Otherwise the kernel takes megabytes at once, and wakes the writer only when a third of
        // them have gone. A slow reader would then seem to have stopped.
        #[cfg(target_os = "linux")]
        socket.set_tcp_notsent_lowat(64 * 1024)?;
        socket.set_tcp_keepalive(
            &TcpKeepalive::new().with_time(PROBE_AFTER).with_interval(PROBE_AFTER),
        )
    }
}

impl Listener for Port {
    type Stream = TcpStream;

    async fn accept(&self) -> io::Result<(TcpStream, Option<SocketAddr>)> {
        let (stream, peer) = self.listener.accept().await?;
        // It fails only for a connection that is already gone.
        let _ = self.tune(&SockRef::from(&stream));
        Ok((stream, Some(peer)))
    }
}
