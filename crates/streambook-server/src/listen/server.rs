//! Serves on a TCP port.

use std::{io, net::SocketAddr, time::Duration};

use axum::Router;
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};
use streambook::{Error, Result};
use streambook_operations::token_file::{TokenFile, TokenFileInternals};
use tokio::net::{TcpListener, TcpStream};

use super::connections::{self, Listener};
use crate::{access::origin::is_loopback, options::Options};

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
    /// Binds the address, in which port 0 means any free port. This needs no runtime.
    ///
    /// # Errors
    /// The address is not a loopback one and there is neither a token in the file nor
    /// [`Options::token_required`], the token file is unreadable, an option is out of range, or the
    /// address cannot be bound.
    pub fn bind(address: SocketAddr, options: Options) -> Result<Self> {
        let options = options_for_address(address, options)?;
        let failed = |cause| Error::io_from(format_args!("listen on {address}"), cause);
        let listener = listen(address).map_err(failed)?;
        Ok(Self { address: listener.local_addr().map_err(failed)?, listener, options })
    }

    /// Returns the address that was bound.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Returns the bound address as a URL.
    pub fn url(&self) -> String {
        #[cfg(feature = "tls")]
        if self.options.tls.is_some() {
            return format!("https://{}", self.address);
        }
        format!("http://{}", self.address)
    }

    /// Returns the options to build its [`router`](crate::router) with.
    pub fn options(&self) -> &Options {
        &self.options
    }

    /// Serves `router` until [`Options::shutdown`] is cancelled and requests have drained.
    ///
    /// # Errors
    /// The port could not be registered with the runtime.
    pub async fn run(self, router: Router) -> Result<()> {
        let (port, options) = self.into_parts()?;
        connections::serve(port, router, options).await;
        Ok(())
    }

    /// Registers the port with the current runtime.
    pub(super) fn into_parts(self) -> Result<(Port, Options)> {
        let listener = TcpListener::from_std(self.listener);
        let listener = listener.map_err(|cause| Error::io_from("accept connections", cause))?;
        Ok((Port { listener, write_timeout: self.options.write_timeout }, self.options))
    }
}

/// Returns the options with which a server would listen at `address`, without binding it.
///
/// # Errors
/// Those of [`Server::bind`], except that the address may be taken.
pub fn options_for_address(address: SocketAddr, mut options: Options) -> Result<Options> {
    options.validate()?;
    let tokens = options.tokens.as_ref().map(TokenFile::list).transpose()?.unwrap_or_default();
    if !is_loopback(address.ip()) {
        if tokens.is_empty() && !options.token_required {
            return Err(Error::invalid(format!(
                "{address} is not a loopback address, so it needs tokens: make one with \
                     `streambook token create`"
            )));
        }
        // The file becomes required, so that losing it cannot open the server.
        if let Some(file) = options.tokens.as_mut().filter(|_| !tokens.is_empty()) {
            file.make_required();
        }
    }
    Ok(options)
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
    #[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only Linux has the option"))]
    write_timeout: Duration,
}

impl Port {
    /// Makes the kernel notice a client that has vanished. Such a client sends no reset, and small
    /// writes to it would succeed for many minutes.
    fn configure(&self, socket: &SockRef<'_>) -> io::Result<()> {
        const PROBE_AFTER: Duration = Duration::from_secs(15);
        socket.set_tcp_nodelay(true)?;
        #[cfg(target_os = "linux")]
        socket.set_tcp_user_timeout(Some(self.write_timeout))?;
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
        // This fails only for a connection that is already gone.
        let _ = self.configure(&SockRef::from(&stream));
        Ok((stream, Some(peer)))
    }
}
