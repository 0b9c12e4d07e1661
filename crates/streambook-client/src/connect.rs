//! Opens connections to a server, for the pool of the HTTP client.

use std::{fmt, io, os::unix::net::UnixStream, path::PathBuf, sync::Arc, time::Duration};

use futures_util::FutureExt;
use http::{Uri, uri::Scheme};
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::{
    client::legacy::connect::{Connected, Connection, HttpConnector},
    rt::TokioIo,
};
use parking_lot::Mutex;
use streambook::BoxError;
use streambook_operations::{
    problem::{Result, invalid_argument},
    socket,
};
use tokio::io::AsyncReadExt;
use tower::{ServiceExt, service_fn, util::BoxCloneSyncService};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A connection over a Unix socket, TCP or TLS.
pub(crate) trait Stream:
    hyper::rt::Read + hyper::rt::Write + Connection + Send + Unpin
{
}

impl<T: hyper::rt::Read + hyper::rt::Write + Connection + Send + Unpin> Stream for T {}

impl Connection for Box<dyn Stream> {
    fn connected(&self) -> Connected {
        (**self).connected()
    }
}

pub(crate) type Connector = BoxCloneSyncService<Uri, Box<dyn Stream>, BoxError>;

/// Where a server listens.
#[derive(Clone)]
pub(crate) enum Address {
    /// The socket in this store's directory.
    Socket(PathBuf),
    Url(Uri),
}

impl Address {
    /// Parses URLs with commas between them, and leaves out blanks and duplicates.
    pub(crate) fn parse_urls(text: &str) -> Result<Vec<Self>> {
        let parts: Vec<_> = text.split(',').map(str::trim).filter(|it| !it.is_empty()).collect();
        if parts.len() < 2 {
            return Ok(vec![Self::parse_url(parts.first().unwrap_or(&""))?]);
        }
        if text.matches("://").count() == 1
            && let Ok(Self::Url(url)) = Self::parse_url(text)
            && url.path().matches(',').count() == text.matches(',').count()
        {
            // This is one URL whose path has a comma.
            return Ok(vec![Self::Url(url)]);
        }
        let mut addresses: Vec<Self> = Vec::new();
        for (number, part) in (1..).zip(parts) {
            let address = Self::parse_url(part)
                .map_err(|it| invalid_argument(format!("address {number} in the list: {it}")))?;
            if addresses.iter().all(|it| it.base_url() != address.base_url()) {
                addresses.push(address);
            }
        }
        Ok(addresses)
    }

    fn parse_url(text: &str) -> Result<Self> {
        match text.parse() {
            Ok(url) if is_base_url(&url) => Ok(Self::Url(url)),
            // The message does not repeat the URL, which may hold a password.
            _ => Err(invalid_argument(
                "the URL must be like http://HOST:PORT or https://HOST, with no user and no query",
            )),
        }
    }

    /// Returns the URL that a request's path is appended to.
    pub(crate) fn base_url(&self) -> String {
        match self {
            Self::Socket(_) => "http://localhost".to_owned(),
            Self::Url(url) => url.to_string().trim_end_matches('/').to_owned(),
        }
    }

    pub(crate) async fn connect(&self) -> Result<Box<dyn Stream>, BoxError> {
        match self {
            Self::Socket(dir) => Ok(from_socket(socket::connect(dir)?)?),
            Self::Url(url) => tokio::time::timeout(CONNECT_TIMEOUT, connect_to_url(url)).await?,
        }
    }

    /// Returns a connector that hands out `first`, if that is still open, before it connects anew.
    ///
    /// A client connects when it is created, to learn whether there is a server. The pool can only
    /// receive that connection through its connector.
    pub(crate) fn into_connector(self, first: Option<Box<dyn Stream>>) -> Connector {
        let first = Arc::new(Mutex::new(first));
        Connector::new(service_fn(move |_| {
            let address = self.clone();
            let first = first.lock().take();
            async move {
                if let Some(mut stream) = first
                    && is_open(&mut stream)
                {
                    return Ok(stream);
                }
                address.connect().await
            }
        }))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Socket(dir) => write!(f, "the process that holds {}", dir.display()),
            Self::Url(url) => url.fmt(f),
        }
    }
}

fn is_base_url(url: &Uri) -> bool {
    let Some(authority) = url.authority() else { return false };
    // If the authority does not start with the host, it names a user.
    let has_valid_port = match authority.as_str().strip_prefix(authority.host()) {
        Some(port) => port.is_empty() || authority.port().is_some(),
        None => false,
    };
    matches!(url.scheme_str(), Some("http" | "https"))
        && url.query().is_none()
        && !authority.host().is_empty()
        && has_valid_port
}

/// Registers a connected socket with the current runtime.
pub(crate) fn from_socket(stream: UnixStream) -> io::Result<Box<dyn Stream>> {
    stream.set_nonblocking(true)?;
    Ok(Box::new(TokioIo::new(tokio::net::UnixStream::from_std(stream)?)))
}

/// For HTTPS, this trusts the system's roots or those that `SSL_CERT_FILE` names.
async fn connect_to_url(url: &Uri) -> Result<Box<dyn Stream>, BoxError> {
    let mut tcp = HttpConnector::new();
    tcp.set_nodelay(true);
    tcp.enforce_http(false);
    if url.scheme() != Some(&Scheme::HTTPS) {
        return Ok(Box::new(tcp.oneshot(url.clone()).await?));
    }
    #[expect(deprecated, reason = "as in the server, ring needs only a C compiler")]
    let provider = tokio_rustls::rustls::crypto::ring::default_provider();
    let tls = HttpsConnectorBuilder::new()
        .with_provider_and_native_roots(provider)?
        .https_only()
        .enable_http1()
        .wrap_connector(tcp);
    Ok(Box::new(tls.oneshot(url.clone()).await?))
}

/// A server sends nothing before a request, so a read is ready only if the connection has ended.
fn is_open(stream: &mut Box<dyn Stream>) -> bool {
    TokioIo::new(stream).read(&mut [0]).now_or_never().is_none()
}
