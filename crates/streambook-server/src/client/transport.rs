//! Connections to a server.

use std::{
    error::Error,
    fmt, io, iter,
    path::{Path, PathBuf},
    time::Duration,
};

use axum::{
    body::{Body, Bytes},
    http::{HeaderValue, Request, Response, Uri, header},
};
use http_body_util::{BodyExt, Limited};
use hyper::{
    body::Incoming,
    client::conn::http1::{self, SendRequest},
};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpStream, UnixStream},
    runtime::{self, Runtime},
};

use crate::{Code, LocalSocket, Problem, api::Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const PROBLEM_BYTES_MAX: usize = 1024 * 1024;

type Connection = SendRequest<Body>;

/// One server. Its runtime drives the connections, so any thread can wait on them.
pub(super) struct Transport {
    address: Address,
    token: Option<HeaderValue>,
    idle: Mutex<Option<Connection>>,
    runtime: Option<Runtime>,
    pub(super) handle: runtime::Handle,
}

enum Address {
    Socket(PathBuf),
    Url(Uri),
}

impl Transport {
    pub(super) fn socket(dir: &Path) -> Option<Self> {
        // Most often nobody is there, and then no runtime is started.
        let stream = LocalSocket::connect(dir).ok()?;
        let transport = Self::new(Address::Socket(dir.to_owned()), None).ok()?;
        *transport.idle.lock() = Some(transport.handle.block_on(over_socket(stream)).ok()?);
        Some(transport)
    }

    pub(super) fn url(url: &str, token: Option<&str>) -> Result<Self> {
        let is_plain = |url: &Uri| {
            matches!(url.scheme_str(), Some("http" | "https"))
                && url.query().is_none()
                && url.authority().is_some_and(|it| {
                    let port = it.as_str().strip_prefix(it.host());
                    !it.host().is_empty()
                        && (port == Some("") || port.is_some() && it.port().is_some())
                })
        };
        // The URL is not repeated, as it may hold a password.
        let malformed =
            "the URL must be like http://HOST:PORT or https://HOST, with no user and no query";
        let url = url.parse().ok().filter(is_plain).ok_or_else(|| Problem::invalid(malformed))?;
        let token = token.map(|it| HeaderValue::try_from(format!("Bearer {}", it.trim())));
        let token = token.transpose().map_err(|_| Problem::invalid("the token is malformed"))?;
        let transport = Self::new(Address::Url(url), token)?;
        *transport.idle.lock() = Some(transport.handle.block_on(transport.connect())?);
        Ok(transport)
    }

    fn new(address: Address, token: Option<HeaderValue>) -> Result<Self> {
        let runtime = runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let runtime = runtime.map_err(|cause| streambook::Error::io("start a thread", cause))?;
        let (handle, idle) = (runtime.handle().clone(), Mutex::new(None));
        Ok(Self { address, token, idle, runtime: Some(runtime), handle })
    }

    /// The whole body of a success.
    pub(super) fn fetch(&self, request: Request<Body>) -> Result<Bytes> {
        let is_write = !request.method().is_safe();
        let fetched = self.send(request).and_then(|(response, connection)| {
            let body = self.handle.block_on(response.into_body().collect());
            *self.idle.lock() = Some(connection);
            Ok(body.map_err(|cause| self.lost(&cause))?.to_bytes())
        });
        fetched.map_err(|mut problem| {
            if is_write && problem.code == Code::Unreachable {
                problem.detail += "; the request may or may not have been carried out";
            }
            problem
        })
    }

    /// The head of a success, and the connection that its body needs.
    pub(super) fn send(
        &self,
        mut request: Request<Body>,
    ) -> Result<(Response<Incoming>, Connection)> {
        self.address(&mut request)?;
        let idle = self.idle.lock().take();
        self.handle.block_on(async {
            if let Some(mut connection) = idle
                && connection.ready().await.is_ok()
            {
                match connection.try_send_request(request).await {
                    Ok(response) => return Ok((self.judge(response).await?, connection)),
                    // Only a request that never left is sent again.
                    Err(mut fault) => {
                        request = fault.take_message().ok_or_else(|| self.lost(fault.error()))?
                    }
                }
            }
            let mut connection = self.connect().await?;
            let response = connection.send_request(request).await.map_err(|it| self.lost(&it))?;
            Ok((self.judge(response).await?, connection))
        })
    }

    fn address(&self, request: &mut Request<Body>) -> Result<()> {
        let unfit =
            |cause: &dyn Error| Problem::invalid(format!("the request cannot be sent: {cause}"));
        let mut host = HeaderValue::from_static("localhost");
        if let Address::Url(url) = &self.address {
            let path = format!("{}{}", url.path().trim_end_matches('/'), request.uri());
            *request.uri_mut() = path.parse().map_err(|cause| unfit(&cause))?;
            let authority = url.authority().map_or("", |it| it.as_str());
            host = authority.parse().map_err(|cause| unfit(&cause))?;
        }
        request.headers_mut().insert(header::HOST, host);
        request.headers_mut().extend(self.token.clone().map(|it| (header::AUTHORIZATION, it)));
        Ok(())
    }

    async fn judge(&self, response: Response<Incoming>) -> Result<Response<Incoming>> {
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body = Limited::new(response.into_body(), PROBLEM_BYTES_MAX).collect().await;
        let problem = body.ok().and_then(|body| serde_json::from_slice(&body.to_bytes()).ok());
        Err(problem.unwrap_or_else(|| {
            Problem::new(
                Code::Unreachable,
                format!("{self} answered {status}, and not as Streambook does"),
            )
        }))
    }

    async fn connect(&self) -> Result<Connection> {
        let connecting = async {
            match &self.address {
                Address::Socket(dir) => over_socket(LocalSocket::connect(dir)?).await,
                Address::Url(url) => over_network(url).await,
            }
        };
        let connected = tokio::time::timeout(CONNECT_TIMEOUT, connecting).await;
        connected.unwrap_or_else(|late| Err(late.into())).map_err(|cause| {
            Problem::new(Code::Unreachable, format!("could not reach {self}: {cause}"))
        })
    }

    pub(super) fn lost(&self, cause: &(dyn Error + 'static)) -> Problem {
        let root = iter::successors(Some(cause), |it| (*it).source()).last().unwrap_or(cause);
        Problem::new(Code::Unreachable, format!("lost the connection to {self}: {root}"))
    }
}

async fn over_socket(stream: std::os::unix::net::UnixStream) -> io::Result<Connection> {
    stream.set_nonblocking(true)?;
    speak(UnixStream::from_std(stream)?).await
}

async fn over_network(url: &Uri) -> io::Result<Connection> {
    let is_secure = url.scheme_str() == Some("https");
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    let port = url.port_u16().unwrap_or(if is_secure { 443 } else { 80 });
    let stream = TcpStream::connect((host, port)).await?;
    stream.set_nodelay(true)?;
    if is_secure { over_tls(host, stream).await } else { speak(stream).await }
}

/// Trusts the system's roots, or those that `SSL_CERT_FILE` names.
#[cfg(feature = "tls")]
async fn over_tls(host: &str, stream: TcpStream) -> io::Result<Connection> {
    use std::sync::Arc;

    use tokio_rustls::{TlsConnector, rustls};

    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    #[expect(deprecated, reason = "as in the listener, ring needs only a C compiler")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = rustls::ClientConfig::builder_with_provider(provider);
    let config = config.with_safe_default_protocol_versions().map_err(io::Error::other)?;
    let connector =
        TlsConnector::from(Arc::new(config.with_root_certificates(roots).with_no_client_auth()));
    let name = host.to_owned().try_into().map_err(io::Error::other)?;
    speak(connector.connect(name, stream).await?).await
}

#[cfg(not(feature = "tls"))]
async fn over_tls(_: &str, _: TcpStream) -> io::Result<Connection> {
    Err(io::Error::other("this build has no TLS"))
}

async fn speak(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) -> io::Result<Connection> {
    let (connection, driver) =
        http1::handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
    tokio::spawn(driver);
    Ok(connection)
}

impl Drop for Transport {
    fn drop(&mut self) {
        // A name lookup that timed out may still be running.
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.address {
            Address::Socket(dir) => write!(f, "the process that holds {}", dir.display()),
            Address::Url(url) => url.fmt(f),
        }
    }
}

impl fmt::Debug for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Transport({self})")
    }
}
