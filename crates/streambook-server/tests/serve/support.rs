//! A server on a free port, and a client that can say anything to it.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpStream},
    thread::{self, JoinHandle},
};

use streambook::{Store, TenantName};
use streambook_server::{Grant, Options, Server, Token, TokenFile, router};
use tempfile::TempDir;
use ureq::{Agent, Body, http};

pub use crate::wait::{TIMEOUT, wait_until};

pub const PRESENCE: &str = "/v1/tenants/default/presence";
pub const WATCH: &str = "/v1/tenants/default/watch";

/// It follows a token file that does not exist until [`token`](Self::token) is called.
pub struct TestServer {
    pub store: Store,
    pub tokens: TokenFile,
    pub address: SocketAddr,
    options: Options,
    thread: Option<JoinHandle<()>>,
    _dir: TempDir,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Answer {
    pub status: u16,
    pub text: String,
}

impl TestServer {
    pub fn new() -> Self {
        Self::with(Options::default())
    }

    pub fn with(options: Options) -> Self {
        Self::of(Store::temporary().unwrap(), options)
    }

    pub fn of(store: Store, options: Options) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let tokens = TokenFile::in_store(&dir);
        let options = options.with_tokens(tokens.clone());
        let server = Server::bind(([127, 0, 0, 1], 0).into(), options.clone()).unwrap();
        let address = server.address();
        let routes = router(store.clone(), server.options());
        let thread = thread::spawn(move || runtime().block_on(server.run(routes)).unwrap());
        Self { store, tokens, address, options, thread: Some(thread), _dir: dir }
    }

    /// Makes a token of a tenant, or of the operator, and gives its secret.
    pub fn token(&self, name: &str, tenant: Option<&str>, grant: Grant) -> String {
        let name = name.parse().unwrap();
        let token = match tenant {
            Some(tenant) => Token::of_tenant(name, TenantName::new(tenant).unwrap(), grant),
            None => Token::of_operator(name, grant),
        };
        self.tokens.create(token).unwrap().reveal().to_owned()
    }

    /// `line` is a method and a path.
    pub fn open(&self, line: &str, headers: &[(&str, &str)], body: &str) -> http::Response<Body> {
        let (method, path) = line.split_once(' ').unwrap();
        let request = http::Request::builder().method(method);
        let request = headers.iter().fold(request, |it, (name, value)| it.header(*name, *value));
        let request = request.uri(format!("http://{}{path}", self.address)).body(body).unwrap();
        agent().run(request).unwrap()
    }

    pub fn ask(&self, line: &str, headers: &[(&str, &str)], body: &str) -> Answer {
        let mut response = self.open(line, headers, body);
        let text = String::from_utf8_lossy(&response.body_mut().read_to_vec().unwrap()).into();
        Answer { status: response.status().as_u16(), text }
    }

    pub fn get(&self, path: &str, token: &str) -> Answer {
        self.ask(&format!("GET {path}"), &[("authorization", &format!("Bearer {token}"))], "")
    }

    pub fn status(&self, path: &str) -> u16 {
        self.ask(&format!("GET {path}"), &[], "").status
    }

    /// A connection on which this has been sent.
    pub fn send(&self, text: &str) -> BufReader<TcpStream> {
        let mut stream = TcpStream::connect(self.address).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        stream.write_all(text.as_bytes()).unwrap();
        BufReader::new(stream)
    }
}

impl Drop for TestServer {
    fn drop(&mut self) {
        self.options.shutdown.cancel();
        self.thread.take().unwrap().join().unwrap();
    }
}

pub fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

pub fn agent() -> Agent {
    let config = Agent::config_builder().http_status_as_error(false).proxy(None);
    config.timeout_global(Some(TIMEOUT)).build().into()
}

/// The head of a request, with these further lines.
pub fn head(line: &str, more: &str) -> String {
    format!("{line} HTTP/1.1\r\nHost: localhost\r\n{more}\r\n")
}

/// Reads through the first line that holds `part`.
#[track_caller]
pub fn read_until(reader: &mut impl BufRead, part: &str) {
    assert!(reader.lines().any(|line| line.unwrap().contains(part)), "it ended before {part:?}");
}

/// What comes until the server closes or resets the connection, which it must.
#[track_caller]
pub fn rest(mut reader: impl Read) -> String {
    let mut bytes = Vec::new();
    if let Err(cause) = reader.read_to_end(&mut bytes) {
        assert_eq!(cause.kind(), std::io::ErrorKind::ConnectionReset);
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

/// Returns the value of one series in the text of a scrape.
#[track_caller]
pub fn sample(metrics: &str, series: &str) -> f64 {
    let series = format!("streambook_{series} ");
    let value = metrics.lines().find_map(|line| line.strip_prefix(&series));
    value.unwrap_or_else(|| panic!("{series} is not in:\n{metrics}")).parse().unwrap()
}
