//! The router on a loopback port, and a client that is not ours.

use std::{
    collections::BTreeSet,
    io::{BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpStream},
    sync::Arc,
};

use axum::{
    extract::{MatchedPath, Request},
    http,
    middleware::{self, Next},
};
use parking_lot::Mutex;
use serde_json::Value;
use streambook::Store;
use streambook_server::{Caller, Options, Scope, TokenFile, api, internal::api_router};
use tempfile::TempDir;
use tokio::{net::TcpListener, runtime::Runtime};
use tokio_util::sync::CancellationToken;

use crate::wait::TIMEOUT;

/// Says who calls, as `TENANT:GRANT`, `operator:GRANT`, `local` or `nobody`.
pub const AS: &str = "test-caller";

pub struct Server {
    pub store: Store,
    pub shutdown: CancellationToken,
    /// Each `method path` that has answered with success.
    pub answered: Arc<Mutex<BTreeSet<String>>>,
    address: SocketAddr,
    agent: ureq::Agent,
    _runtime: Runtime,
    _token_dir: TempDir,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: http::HeaderMap,
    pub text: String,
}

fn caller(headers: &http::HeaderMap) -> Option<Caller> {
    let actor = "tester".parse().unwrap();
    let Some(who) = headers.get(AS) else { return Some(Caller::trusted(actor)) };
    Some(match who.to_str().unwrap().split_once(':') {
        Some(("operator", grant)) => Caller::new(actor, Scope::Operator, grant.parse().unwrap()),
        Some((tenant, grant)) => {
            Caller::new(actor, Scope::Tenant(tenant.parse().unwrap()), grant.parse().unwrap())
        }
        None if who == "local" => Caller::local(actor),
        None => return None,
    })
}

impl Server {
    pub fn new() -> Self {
        Self::with(Store::temporary().unwrap(), api::Limits::default())
    }

    pub fn with(store: Store, limits: api::Limits) -> Self {
        let shutdown = CancellationToken::new();
        let answered = Arc::<Mutex<BTreeSet<_>>>::default();
        let seen = Arc::clone(&answered);
        let authenticate = middleware::from_fn(move |mut request: Request, next: Next| {
            let path = request.extensions().get::<MatchedPath>().map_or("", MatchedPath::as_str);
            let route = format!("{} {path}", request.method().as_str().to_lowercase());
            if let Some(caller) = caller(request.headers()) {
                request.extensions_mut().insert(caller);
            }
            let seen = Arc::clone(&seen);
            async move {
                let response = next.run(request).await;
                seen.lock().extend(response.status().is_success().then_some(route));
                response
            }
        });
        let options = Options::default().with_limits(limits).with_shutdown(shutdown.clone());
        let token_dir = tempfile::tempdir().unwrap();
        let options = options.with_tokens(TokenFile::in_store(&token_dir));
        let router = api_router(store.clone(), &options).layer(authenticate);
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        runtime.spawn(async { axum::serve(listener, router).await });
        let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
        let agent = config.timeout_global(Some(TIMEOUT)).build().into();
        Self { store, shutdown, answered, address, agent, _runtime: runtime, _token_dir: token_dir }
    }

    /// Sends `METHOD PATH`, where a relative path lies beneath the tenant `default`.
    pub fn send(&self, line: &str, headers: &[(&str, &str)], body: impl AsRef<[u8]>) -> Answer {
        let (head, mut body) = self.start(line, headers, body.as_ref()).into_parts();
        let text = body.with_config().limit(u64::MAX).read_to_string().unwrap();
        Answer { status: head.status.as_u16(), headers: head.headers, text }
    }

    /// The same, without reading the answer's body.
    pub fn start(
        &self,
        line: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> http::Response<ureq::Body> {
        let (method, path) = line.split_once(' ').unwrap();
        let url = format!("http://{}{}", self.address, absolute(path));
        let request = http::Request::builder().method(method).uri(url);
        let request = headers.iter().fold(request, |it, (name, value)| it.header(*name, *value));
        match body {
            [] => self.agent.run(request.body(()).unwrap()),
            body => self.agent.run(request.body(body).unwrap()),
        }
        .unwrap()
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.send(&format!("GET {path}"), &[], "").ok()
    }

    #[track_caller]
    pub fn call(&self, line: &str, body: Value) -> Value {
        self.send(line, &[], if body.is_null() { String::new() } else { body.to_string() }).ok()
    }

    pub fn download(&self, path: &str) -> Vec<u8> {
        self.start(&format!("GET {path}"), &[], b"").into_body().read_to_vec().unwrap()
    }

    /// The data of each server-sent event, as it comes.
    #[track_caller]
    pub fn events(
        &self,
        path: &str,
        headers: &[(&str, &str)],
    ) -> impl Iterator<Item = Value> + use<> {
        let response = self.start(&format!("GET {path}"), headers, b"");
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        let lines = BufReader::new(response.into_body().into_reader()).lines().map(Result::unwrap);
        lines.filter_map(|line| Some(serde_json::from_str(line.strip_prefix("data: ")?).unwrap()))
    }

    /// A connection on which the head of a request has been sent.
    pub fn begin(&self, line: &str, header: &str) -> TcpStream {
        let (method, path) = line.split_once(' ').unwrap();
        let mut stream = TcpStream::connect(self.address).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        write!(stream, "{method} {} HTTP/1.1\r\nhost: test\r\n{header}\r\n\r\n", absolute(path))
            .unwrap();
        stream
    }
}

/// A request that is sent in chunks while its answer is read.
pub struct BidiRequest {
    connection: BufReader<TcpStream>,
    /// What has arrived of the next lines.
    unread: Vec<u8>,
    /// The lines of the answer's head.
    pub headers: Vec<String>,
}

impl BidiRequest {
    #[track_caller]
    pub fn begin(server: &Server, path: &str) -> Self {
        let stream = server.begin(&format!("POST {path}"), "transfer-encoding: chunked");
        let mut connection = BufReader::new(stream);
        let mut lines = (&mut connection).lines().map(Result::unwrap);
        assert_eq!(lines.next().unwrap(), "HTTP/1.1 200 OK");
        let headers = lines.take_while(|it| !it.is_empty()).collect();
        Self { connection, unread: Vec::new(), headers }
    }

    pub fn send(&mut self, text: &str) {
        write!(self.connection.get_mut(), "{:x}\r\n{text}\r\n", text.len()).unwrap();
    }

    pub fn end(&mut self) {
        self.send("");
    }

    /// The next line, which may span chunks.
    pub fn receive(&mut self) -> Option<Value> {
        let mut searched = 0;
        while !self.unread[searched..].contains(&b'\n') {
            searched = self.unread.len();
            let mut lines = (&mut self.connection).lines().map(Result::unwrap);
            let size = usize::from_str_radix(&lines.find(|it| !it.is_empty())?, 16).unwrap();
            self.unread.resize(searched + Some(size).filter(|&it| it > 0)?, 0);
            self.connection.read_exact(&mut self.unread[searched..]).unwrap();
        }
        let end = searched + self.unread[searched..].iter().position(|&it| it == b'\n').unwrap();
        let line = serde_json::from_slice(&self.unread[..end]).unwrap();
        self.unread.drain(..=end);
        Some(line)
    }
}

fn absolute(path: &str) -> String {
    if path.starts_with('/') { path.to_owned() } else { format!("/v1/tenants/default/{path}") }
}

impl Answer {
    #[track_caller]
    pub fn ok(&self) -> Value {
        assert_eq!(self.status, 200, "{self:#?}");
        serde_json::from_str(&self.text).unwrap()
    }

    #[track_caller]
    pub fn lines(&self) -> Vec<Value> {
        assert_eq!(self.status, 200, "{self:#?}");
        self.text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Checks that this is such a problem, and gives its detail.
    #[track_caller]
    pub fn fails(&self, status: u16, code: &str) -> String {
        assert_eq!(self.status, status, "{self:#?}");
        assert_eq!(self.headers["content-type"], "application/problem+json");
        let problem: Value = serde_json::from_str(&self.text).unwrap();
        assert_eq!((&problem["status"], &problem["code"]), (&status.into(), &code.into()));
        problem["detail"].as_str().unwrap().to_owned()
    }
}

/// What each item has at a JSON pointer.
pub fn column<'a>(items: impl IntoIterator<Item = &'a Value>, pointer: &str) -> Value {
    items.into_iter().map(|it| it.pointer(pointer).cloned().unwrap_or_default()).collect()
}

/// What each item of a page has at a JSON pointer.
pub fn listed(page: &Value, pointer: &str) -> Value {
    column(page["items"].as_array().unwrap(), pointer)
}
