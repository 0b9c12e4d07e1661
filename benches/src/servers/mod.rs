//! The served contestants. Each is started on loopback, and ends when it is dropped.

mod etcd;
mod postgres;
mod streambook;

use std::{
    net::{SocketAddr, TcpListener},
    path::Path,
    time::{Duration, Instant},
};

use ::streambook::StreamIdentifier;
use tokio::{io::AsyncReadExt, net::TcpStream};

pub use self::{
    etcd::Etcd,
    postgres::Postgres,
    streambook::{Streambook, streambook as command_line},
};
use crate::{Result, process::Process};

const START_WAIT: Duration = Duration::from_mins(5);

pub trait Server: Sized {
    const NAME: &str;
    type Client: Client;

    fn version() -> Result<String>;

    /// Makes a store in `dir` that holds the streams numbered below `streams`.
    fn fill(dir: &Path, streams: u64) -> Result;

    /// Starts on the store in `dir`, or on a new one, and waits until every member serves.
    async fn start(dir: &Path, members: usize) -> Result<Self>;

    async fn connect(&self, member: usize) -> Result<Self::Client>;

    /// Waits for a clean shutdown.
    fn stop(self) -> Result;
}

/// One connection. Each call checks its answer.
pub trait Client {
    async fn create(&mut self, id: StreamIdentifier) -> Result;

    async fn load(&mut self, id: &StreamIdentifier) -> Result;
}

/// A connection to a server that keeps keys with values.
pub trait KeyClient {
    async fn put(&mut self, key: String, value: &str) -> Result;
}

pub trait Replicated: Server {
    async fn leader(&self) -> Result<usize>;

    fn kill(&mut self, member: usize) -> Result;

    /// Checks that the members agree, if the system has a check for that.
    async fn verify(&self) -> Result {
        Ok(())
    }
}

pub trait Watched: Server {
    type Watcher: Watcher;

    /// Follows the creates in one namespace or in all, on a connection of its own.
    async fn watch(&self, namespace: Option<&str>) -> Result<Self::Watcher>;
}

pub trait Watcher {
    /// Waits for more, and passes on the name of each created stream. Cancelling it loses nothing.
    async fn receive(&mut self, created: impl FnMut(&[u8]) -> Result) -> Result;
}

fn free_addresses(count: usize) -> Result<Vec<SocketAddr>> {
    let listeners: Vec<_> = (0..count).map(|_| TcpListener::bind("127.0.0.1:0")).collect();
    listeners.into_iter().map(|it| Ok(it?.local_addr()?)).collect()
}

/// Tries `is_ready` until it succeeds, or until one of the processes has ended.
async fn wait_until(processes: &mut [Process], is_ready: impl AsyncFn() -> Result) -> Result {
    let started = Instant::now();
    loop {
        processes.iter_mut().try_for_each(Process::check_alive)?;
        match tokio::time::timeout(START_WAIT, is_ready()).await? {
            Err(_) if started.elapsed() < START_WAIT => {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            outcome => return outcome,
        }
    }
}

/// Checks that an answer is about the stream that was asked for.
fn check_names(answer: &[u8], id: &StreamIdentifier) -> Result {
    match memchr::memmem::find(answer, id.name.as_bytes()) {
        Some(_) => Ok(()),
        None => Err(format!("asked for {id}, and got {}", answer.escape_ascii()).into()),
    }
}

/// A connection, and what has arrived on it but is not yet consumed.
struct Socket {
    stream: TcpStream,
    received: Vec<u8>,
}

impl Socket {
    async fn connect(address: SocketAddr) -> Result<Self> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        Ok(Self { stream, received: Vec::new() })
    }

    async fn receive_more(&mut self) -> Result {
        self.received.reserve(32 << 10);
        match self.stream.read_buf(&mut self.received).await? {
            0 => Err("the server closed the connection".into()),
            _ => Ok(()),
        }
    }
}
