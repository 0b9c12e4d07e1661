//! Accepting connections, bounding them, and draining them.

use std::{io, net::SocketAddr, pin::pin, sync::Arc, time::Duration};

use axum::{
    Router,
    extract::ConnectInfo,
    http::{Request, header},
};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    sync::Semaphore,
    task::JoinSet,
    time::timeout,
};
use tower::ServiceExt;

use super::stall::Impatient;
use crate::{Code, Options, Problem};

/// Room for a path and a query of several longest names, each percent-encoded.
const HEAD_BYTES_MAX: usize = 64 * 1024;
/// Connections past the limit that are being told so. Further ones are just closed.
const TURNED_AWAY_MAX: usize = 256;
/// The descriptors that connections leave to the store, unless that is more than half of all.
const STORE_FILES: usize = 1024;
const TURN_AWAY_WITHIN: Duration = Duration::from_secs(2);
/// How long input is discarded after the last answer: until such a silence, and at most so long.
const LINGER_SILENCE: Duration = Duration::from_secs(1);
const LINGER_MAX: Duration = Duration::from_secs(10);
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);

pub(super) trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}
impl<S: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for S {}

/// Serves a listener until the shutdown, then closes it and lets requests finish.
pub(super) async fn serve<S: Stream>(
    listener: impl Listener<Stream = S>,
    router: Router,
    options: Options,
) {
    let options = Arc::new(options);
    let files = files_for_connections();
    let connections_max = options.connections_max.min(files - files / 4);
    if connections_max < options.connections_max {
        tracing::warn!(connections_max, "the limit on open files allows fewer connections");
    }
    let [seats, doorway] =
        [connections_max, TURNED_AWAY_MAX.min(files / 8)].map(Semaphore::new).map(Arc::new);
    let detail = format!("the server has its limit of {connections_max} connections");
    let refusal = ([(header::CONNECTION, "close")], Problem::new(Code::TooManyRequests, detail));
    let full = Router::new().fallback(refusal);
    let mut tasks = JoinSet::new();
    while let Some(accepted) = options.shutdown.run_until_cancelled(listener.accept()).await {
        while tasks.try_join_next().is_some() {}
        let (stream, peer) = match accepted {
            Ok(accepted) => accepted,
            Err(cause) if cause.kind() == io::ErrorKind::ConnectionAborted => continue,
            Err(cause) => {
                tracing::warn!(%cause, "could not accept a connection");
                tokio::time::sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
                continue;
            }
        };
        let connection =
            |router: &Router| Connection { router: router.clone(), peer, options: options.clone() };
        if let Ok(seat) = Arc::clone(&seats).try_acquire_owned() {
            let served = connection(&router).run(stream);
            tasks.spawn(async move {
                served.await;
                drop(seat);
            });
        } else if let Ok(place) = Arc::clone(&doorway).try_acquire_owned() {
            let told = timeout(TURN_AWAY_WITHIN, connection(&full).run(stream));
            tasks.spawn(async move { drop((told.await, place)) });
        }
    }
    drop(listener);
    let drained = async { while tasks.join_next().await.is_some() {} };
    if timeout(options.drain_timeout, drained).await.is_err() {
        tracing::warn!(connections = tasks.len(), "cut off requests that did not finish in time");
        tasks.shutdown().await;
    }
}

/// How many descriptors clients may take. A store that cannot open a file stops writing.
pub(super) fn files_for_connections() -> usize {
    let limit = rlimit::Resource::NOFILE.get_soft().ok().and_then(|it| usize::try_from(it).ok());
    limit.map_or(usize::MAX, |limit| limit - STORE_FILES.min(limit / 2))
}

pub(super) trait Listener {
    type Stream;

    /// The next connection, and where it is from if that is a network address.
    async fn accept(&self) -> io::Result<(Self::Stream, Option<SocketAddr>)>;
}

struct Connection {
    router: Router,
    peer: Option<SocketAddr>,
    options: Arc<Options>,
}

impl Connection {
    async fn run(self, stream: impl Stream) {
        let stream = Impatient::new(stream, self.options.write_timeout);
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.options.tls {
            let handshake = timeout(self.options.idle_timeout, tls.0.accept(stream));
            return match self.options.shutdown.run_until_cancelled(handshake).await {
                Some(Ok(Ok(stream))) => self.speak_http(stream).await,
                Some(Ok(Err(cause))) => tracing::debug!(%cause, "a TLS handshake failed"),
                _ => {}
            };
        }
        self.speak_http(stream).await;
    }

    async fn speak_http(&self, mut stream: impl Stream) {
        let service = service_fn(|mut request: Request<Incoming>| {
            if let Some(peer) = self.peer {
                request.extensions_mut().insert(ConnectInfo(peer));
            }
            self.router.clone().oneshot(request)
        });
        let shutdown = &self.options.shutdown;
        let outcome = {
            let mut connection = pin!(
                http1::Builder::new()
                    .timer(TokioTimer::new())
                    .header_read_timeout(self.options.idle_timeout)
                    .max_header_size(HEAD_BYTES_MAX)
                    .max_buf_size(HEAD_BYTES_MAX)
                    .serve_connection(TokioIo::new(&mut stream), service)
            );
            match shutdown.run_until_cancelled(connection.as_mut()).await {
                Some(outcome) => outcome,
                None => {
                    connection.as_mut().graceful_shutdown();
                    connection.await
                }
            }
        };
        match outcome {
            Err(cause) if !cause.is_parse() => tracing::debug!(%cause, "a connection failed"),
            _ => drop(shutdown.run_until_cancelled(timeout(LINGER_MAX, linger(stream))).await),
        }
    }
}

/// Closing with input unread resets the connection, and a client that is still sending a body
/// would never see why it was refused.
async fn linger(mut stream: impl Stream) -> io::Result<()> {
    stream.shutdown().await?;
    let mut discarded = vec![0; 16 * 1024];
    while timeout(LINGER_SILENCE, stream.read(&mut discarded)).await?? > 0 {}
    Ok(())
}
