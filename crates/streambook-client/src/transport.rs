//! Sends requests to one server, from threads that are outside any runtime.

use std::{error::Error, fmt, iter, path::Path, time::Duration};

use bytes::Bytes;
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
    runtime: BackgroundRuntime,
}

impl Transport {
    pub(crate) fn socket(dir: &Path) -> Option<Self> {
        // Usually no process is serving, so this connects before it starts a runtime.
        let stream = socket::connect(dir).ok()?;
        let runtime = BackgroundRuntime::start().ok()?;
        let first = runtime.handle.block_on(async { connect::from_socket(stream) }).ok()?;
        Some(Self::new(Address::Socket(dir.to_owned()), None, first, runtime))
    }

    pub(crate) fn url(url: &str, token: Option<&str>) -> Result<Self> {
        let address = Address::parse_url(url)?;
        let authorization = token.map(bearer).transpose()?;
        let runtime = BackgroundRuntime::start()?;
        let first = runtime.handle.block_on(address.connect());
        let first = first.map_err(|cause| connect_failed(&address, &*cause))?;
        Ok(Self::new(address, authorization, first, runtime))
    }

    fn new(
        address: Address,
        authorization: Option<HeaderValue>,
        first: Box<dyn Stream>,
        runtime: BackgroundRuntime,
    ) -> Self {
        let http = HttpClient::builder(TokioExecutor::new())
            .pool_max_idle_per_host(1)
            .build(address.clone().into_connector(first));
        Self { address, authorization, http, runtime }
    }

    /// Sends a request, and returns the whole body of a successful response.
    pub(crate) fn fetch(&self, request: Request, bytes_max: usize) -> Result<Bytes> {
        let is_write = !request.method().is_safe();
        let body = self.send(request).and_then(|response| {
            let body = self
                .runtime
                .handle
                .block_on(Limited::new(response.into_body(), bytes_max).collect());
            Ok(body.map_err(|cause| self.connection_lost(&*cause))?.to_bytes())
        });
        body.map_err(|mut problem| {
            if is_write && problem.code == Code::Unreachable {
                problem.detail += "; the request may or may not have been carried out";
            }
            problem
        })
    }

    /// Sends a request, and returns a successful response as soon as its head has arrived.
    pub(crate) fn send(&self, mut request: Request) -> Result<Response<Incoming>> {
        let url = format!("{}{}", self.address.base_url(), request.uri());
        *request.uri_mut() = url.parse().map_err(unsendable)?;
        if let Some(authorization) = &self.authorization {
            request.headers_mut().insert(header::AUTHORIZATION, authorization.clone());
        }
        self.runtime.handle.block_on(async {
            match self.http.request(request).await {
                Ok(response) if response.status().is_success() => Ok(response),
                Ok(response) => Err(self.read_problem(response).await),
                Err(error) if error.is_connect() => Err(connect_failed(&self.address, &error)),
                Err(error) => Err(self.connection_lost(&error)),
            }
        })
    }

    /// Returns the next chunk of a response's body, or `None` at its end.
    pub(crate) async fn next_chunk(
        &self,
        body: &mut Incoming,
        timeout: Duration,
    ) -> Result<Option<Bytes>> {
        let frame = {
            // A timer must be created within its runtime, but any thread may then poll it.
            let _context = self.runtime.handle.enter();
            tokio::time::timeout(timeout, body.frame())
        };
        match frame.await {
            Ok(Some(Ok(frame))) => Ok(Some(frame.into_data().unwrap_or_default())),
            Ok(None) => Ok(None),
            Ok(Some(Err(cause))) => Err(self.connection_lost(&cause)),
            Err(elapsed) => Err(self.connection_lost(&elapsed)),
        }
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
    fn start() -> Result<Self> {
        let runtime = runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let runtime = runtime.map_err(|cause| streambook::Error::io("start a thread", cause))?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }
}

impl Drop for BackgroundRuntime {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
