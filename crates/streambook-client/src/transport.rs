//! Sends requests to one server, from threads that are outside any runtime.

use std::{
    error::Error, fmt, future::poll_fn, iter, path::Path, pin::pin, sync::Arc, time::Duration,
};

use bytes::Bytes;
use futures_lite::future::or;
use http::{HeaderValue, Response, header};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper_util::{client::legacy::Client as HttpClient, rt::TokioExecutor};
use streambook_operations::{
    problem::{Code, Problem, Result, invalid_argument},
    socket,
};
use tokio::runtime::{self, Handle, Runtime};

use crate::{
    connect::{self, Address, Connector, Stream},
    request::{Request, RequestBody, unsendable},
};

const PROBLEM_BYTES_MAX: usize = 1024 * 1024;

/// An HTTP client with a runtime of its own. The runtime drives the connections, so any thread can
/// wait on them.
pub(crate) struct Transport {
    address: Address,
    authorization: Option<HeaderValue>,
    /// It pools connections, and resends a request only if no byte of it was sent.
    http: HttpClient<Connector, RequestBody>,
    runtime: Arc<BackgroundRuntime>,
    /// If it is, a wait for this server ends once probes find it gone.
    pub(crate) is_one_of_several: bool,
}

/// The failure of a request.
pub(crate) struct Failed {
    pub(crate) problem: Problem,
    /// This is false only if the server certainly received nothing.
    pub(crate) was_sent: bool,
}

impl From<Problem> for Failed {
    fn from(problem: Problem) -> Self {
        Self { problem, was_sent: true }
    }
}

impl From<Failed> for Problem {
    fn from(failed: Failed) -> Self {
        failed.problem
    }
}

impl Transport {
    pub(crate) fn socket(dir: &Path) -> Option<Self> {
        // Usually no process is serving, so this connects before it starts a runtime.
        let stream = socket::connect(dir).ok()?;
        let runtime = BackgroundRuntime::start().ok()?;
        let first = runtime.handle.block_on(async { connect::from_socket(stream) }).ok()?;
        Some(Self::new(Address::Socket(dir.to_owned()), None, Some(first), runtime))
    }

    pub(crate) fn url(address: Address, token: Option<&str>) -> Result<Self> {
        let authorization = token.map(bearer).transpose()?;
        let runtime = BackgroundRuntime::start()?;
        let first = runtime.handle.block_on(address.connect());
        let first = first.map_err(|cause| connect_failed(&address, &*cause))?;
        Ok(Self::new(address, authorization, Some(first), runtime))
    }

    /// Returns a transport for each address. They share a runtime, and have not connected yet.
    pub(crate) fn several(addresses: Vec<Address>, token: Option<&str>) -> Result<Vec<Arc<Self>>> {
        let authorization = token.map(bearer).transpose()?;
        let runtime = BackgroundRuntime::start()?;
        let transports = addresses.into_iter().map(|address| {
            let transport = Self::new(address, authorization.clone(), None, Arc::clone(&runtime));
            Arc::new(Self { is_one_of_several: true, ..transport })
        });
        Ok(transports.collect())
    }

    fn new(
        address: Address,
        authorization: Option<HeaderValue>,
        first: Option<Box<dyn Stream>>,
        runtime: Arc<BackgroundRuntime>,
    ) -> Self {
        let http = HttpClient::builder(TokioExecutor::new())
            .pool_max_idle_per_host(1)
            .build(address.clone().into_connector(first));
        Self { address, authorization, http, runtime, is_one_of_several: false }
    }

    /// Sends a request, and returns the whole body of a successful response.
    pub(crate) fn fetch(&self, request: Request, bytes_max: usize) -> Result<Bytes, Failed> {
        let is_write = !request.method().is_safe();
        let body = self.send(request).and_then(|response| {
            let body = Limited::new(response.into_body(), bytes_max).collect();
            let body = self.block_on(self.unless_gone(body))?;
            Ok(body.map_err(|cause| self.connection_lost(&*cause))?.to_bytes())
        });
        body.map_err(|mut failed| {
            // With several servers, the caller reports this as `outcome_unknown`.
            if is_write && failed.problem.code == Code::Unreachable && !self.is_one_of_several {
                failed.problem.detail += "; the request may or may not have been carried out";
            }
            failed
        })
    }

    /// Sends a request, and returns a successful response as soon as its head has arrived.
    pub(crate) fn send(&self, request: Request) -> Result<Response<Incoming>, Failed> {
        self.block_on(self.unless_gone(async {
            let response = self.request(request).await?;
            if !response.status().is_success() {
                return Err(self.read_problem(response).await.into());
            }
            Ok(response)
        }))?
    }

    /// Sends a request, and returns the response whatever its status.
    pub(crate) async fn request(&self, mut request: Request) -> Result<Response<Incoming>, Failed> {
        let url = format!("{}{}", self.address.base_url(), request.uri());
        *request.uri_mut() = url.parse().map_err(unsendable)?;
        if let Some(authorization) = &self.authorization {
            request.headers_mut().insert(header::AUTHORIZATION, authorization.clone());
        }
        self.http.request(request).await.map_err(|error| {
            if error.is_connect() {
                return Failed { problem: connect_failed(&self.address, &error), was_sent: false };
            }
            self.connection_lost(&error).into()
        })
    }

    /// Returns the next chunk of a response's body, or `None` at its end.
    pub(crate) async fn next_chunk(
        &self,
        body: &mut Incoming,
        timeout: Duration,
    ) -> Result<Option<Bytes>> {
        let frame = async { tokio::time::timeout(timeout, body.frame()).await };
        match self.in_runtime(self.unless_gone(frame)).await? {
            Ok(Some(Ok(frame))) => Ok(Some(frame.into_data().unwrap_or_default())),
            Ok(None) => Ok(None),
            Ok(Some(Err(cause))) => Err(self.connection_lost(&cause)),
            Err(elapsed) => Err(self.connection_lost(&elapsed)),
        }
    }

    async fn unless_gone<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        if !self.is_one_of_several {
            return Ok(work.await);
        }
        or(async { Ok(work.await) }, async { Err(self.until_gone().await) }).await
    }

    pub(crate) fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.handle.block_on(work)
    }

    /// Lets any thread poll `work`, which needs the runtime to start a timer or a connection.
    pub(crate) async fn in_runtime<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        poll_fn(|context| {
            let _entered = self.runtime.handle.enter();
            work.as_mut().poll(context)
        })
        .await
    }

    /// Runs `work` on another thread, for a caller that must not block.
    pub(crate) async fn run_blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let finished = self.runtime.handle.spawn_blocking(work).await;
        finished.map_err(|cause| streambook::Error::io_from("finish a task", cause))?
    }

    pub(crate) fn connection_lost(&self, cause: &(dyn Error + 'static)) -> Problem {
        let detail = format!("lost the connection to {}: {}", self.address, root_cause(cause));
        Problem::new(Code::Unreachable, detail)
    }

    async fn read_problem(&self, response: Response<Incoming>) -> Problem {
        let status = response.status();
        if let Ok(body) = Limited::new(response.into_body(), PROBLEM_BYTES_MAX).collect().await
            && let Ok(problem) = serde_json::from_slice(&body.to_bytes())
        {
            return problem;
        }
        let detail = format!("{} answered {status}, and not as Streambook does", self.address);
        Problem::new(Code::Unreachable, detail)
    }
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}

/// It leaves out the token.
impl fmt::Debug for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Transport({})", self.address)
    }
}

fn bearer(token: &str) -> Result<HeaderValue> {
    HeaderValue::try_from(format!("Bearer {}", token.trim()))
        .map_err(|_| invalid_argument("the token is malformed"))
}

fn connect_failed(address: &Address, cause: &(dyn Error + 'static)) -> Problem {
    Problem::new(Code::Unreachable, format!("could not reach {address}: {}", root_cause(cause)))
}

fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    iter::successors(Some(error), |it| (*it).source()).last().unwrap_or(error)
}

/// A runtime that is dropped without waiting, since a name lookup that timed out may still run.
struct BackgroundRuntime {
    handle: Handle,
    runtime: Option<Runtime>,
}

impl BackgroundRuntime {
    fn start() -> Result<Arc<Self>> {
        let runtime = runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let runtime = runtime.map_err(|cause| streambook::Error::io("start a thread", cause))?;
        Ok(Arc::new(Self { handle: runtime.handle().clone(), runtime: Some(runtime) }))
    }
}

impl Drop for BackgroundRuntime {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
