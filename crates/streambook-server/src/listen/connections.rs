//! Accepts connections, limits their number, and drains them at shutdown.

use std::{io, net::SocketAddr, pin::pin, sync::Arc, time::Duration};

use axum::{
    Router,
    extract::ConnectInfo,
    http::{Request, header},
};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use streambook_operations::problem::{Code, Problem};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    sync::Semaphore,
    task::JoinSet,
    time::timeout,
};
use tokio_io_timeout::TimeoutWriter;
use tower::ServiceExt;

use crate::options::Options;

/// A head has room for a path and a query with several of the longest names, percent-encoded.
const HEAD_BYTES_MAX: usize = 64 * 1024;
/// This many connections past the limit get a 429 at once. Further ones are closed without it.
const REJECTING_MAX: usize = 256;
/// The descriptors that connections leave to the store, unless that is more than half of all.
const STORE_DESCRIPTORS: usize = 1024;
const REJECT_TIMEOUT: Duration = Duration::from_secs(2);
// After the last response, input is discarded until it pauses this long, up to a total time.
const LINGER_IDLE_MAX: Duration = Duration::from_secs(1);
const LINGER_MAX: Duration = Duration::from_secs(10);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

pub(super) trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}
impl<S: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for S {}

/// Serves a listener until the shutdown, then closes it and lets requests finish.
pub(super) async fn serve<S: Stream>(
    listener: impl Listener<Stream = S>,
    router: Router,
    options: Options,
) {
    let options = Arc::new(options);
    let descriptors = descriptors_for_connections();
    let connections_max = options.connections_max.min(descriptors - descriptors / 4);
    if connections_max < options.connections_max {
        tracing::warn!(connections_max, "the limit on open files allows fewer connections");
    }
    let serving = Arc::new(Semaphore::new(connections_max));
    let rejecting = Arc::new(Semaphore::new(REJECTING_MAX.min(descriptors / 8)));
    let detail = format!("the server has its limit of {connections_max} connections");
    let refusal = ([(header::CONNECTION, "close")], Problem::new(Code::TooManyRequests, detail));
    let reject_all = Router::new().fallback(refusal);
    let mut tasks = JoinSet::new();
    while let Some(accepted) = options.shutdown.run_until_cancelled(listener.accept()).await {
        // This frees the tasks of connections that have ended.
        while tasks.try_join_next().is_some() {}
        let (stream, peer) = match accepted {
            Ok(accepted) => accepted,
            Err(cause) if cause.kind() == io::ErrorKind::ConnectionAborted => continue,
            Err(cause) => {
                tracing::warn!(%cause, "could not accept a connection");
                tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
                continue;
            }
        };
        let connection =
            |router: &Router| Connection { router: router.clone(), peer, options: options.clone() };
        if let Ok(permit) = Arc::clone(&serving).try_acquire_owned() {
            let served = connection(&router).run(stream);
            tasks.spawn(async move {
                served.await;
                drop(permit);
            });
        } else if let Ok(permit) = Arc::clone(&rejecting).try_acquire_owned() {
            let rejected = timeout(REJECT_TIMEOUT, connection(&reject_all).run(stream));
            tasks.spawn(async move {
                let _ = rejected.await;
                drop(permit);
            });
        }
    }
    drop(listener);
    let drained = async { while tasks.join_next().await.is_some() {} };
    if timeout(options.drain_timeout, drained).await.is_err() {
        tracing::warn!(connections = tasks.len(), "cut off requests that did not finish in time");
        tasks.shutdown().await;
    }
}

/// Returns how many descriptors clients may take. A store that cannot open a file stops writing.
pub(super) fn descriptors_for_connections() -> usize {
    let limit = rlimit::Resource::NOFILE.get_soft().ok().and_then(|it| usize::try_from(it).ok());
    limit.map_or(usize::MAX, |limit| limit - STORE_DESCRIPTORS.min(limit / 2))
}

pub(super) trait Listener {
    type Stream;

    /// Waits for the next connection. It also returns the peer's address, if that is on a network.
    async fn accept(&self) -> io::Result<(Self::Stream, Option<SocketAddr>)>;
}

struct Connection {
    router: Router,
    peer: Option<SocketAddr>,
    options: Arc<Options>,
}

impl Connection {
    async fn run(self, stream: impl Stream) {
        // A write fails once it has made no progress for this long. A flush restarts the timer too,
        // but hyper and rustls flush a socket only after their writes to it have succeeded.
        let mut stream = TimeoutWriter::new(stream);
        stream.set_timeout(Some(self.options.write_timeout));
        let stream = Box::pin(stream);
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.options.tls {
            let handshake = timeout(self.options.idle_timeout, tls.acceptor.accept(stream));
            return match self.options.shutdown.run_until_cancelled(handshake).await {
                Some(Ok(Ok(stream))) => self.serve_http(stream).await,
                Some(Ok(Err(cause))) => tracing::debug!(%cause, "a TLS handshake failed"),
                _ => {}
            };
        }
        self.serve_http(stream).await;
    }

    async fn serve_http(&self, mut stream: impl Stream) {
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

/// Discards the client's remaining input. Closing with input unread resets the connection, and a
/// client that is still sending a body would never see why it was refused.
async fn linger(mut stream: impl Stream) -> io::Result<()> {
    stream.shutdown().await?;
    let mut discarded = vec![0; 16 * 1024];
    while timeout(LINGER_IDLE_MAX, stream.read(&mut discarded)).await?? > 0 {}
    Ok(())
}
