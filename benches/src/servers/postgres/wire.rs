//! The few messages of PostgreSQL's protocol that run a prepared statement. Like the HTTP client,
//! this does as little as it can: one write and one read for each statement.

use std::net::SocketAddr;

use tokio::io::AsyncWriteExt;

use crate::{Result, servers::Socket};

const PROTOCOL_3_0: u32 = 3 << 16;
/// A list of formats with one item, which makes all parameters or all columns binary.
const ALL_BINARY: [u8; 4] = [0, 1, 0, 1];

pub struct Connection {
    socket: Socket,
    request: Vec<u8>,
}

impl Connection {
    pub async fn open(address: SocketAddr, user: &str, password: &str) -> Result<Self> {
        let mut this = Self { socket: Socket::connect(address).await?, request: Vec::new() };
        // The first message has no type.
        this.queue(b"", &[&PROTOCOL_3_0.to_be_bytes(), b"user\0", user.as_bytes(), b"\0\0"]);
        this.queue(b"p", &[password.as_bytes(), b"\0"]);
        this.exchange().await?;
        Ok(this)
    }

    pub async fn prepare(&mut self, name: &str, sql: &str) -> Result {
        self.queue(b"P", &[name.as_bytes(), b"\0", sql.as_bytes(), b"\0", &0_u16.to_be_bytes()]);
        self.queue(b"S", &[]);
        self.exchange().await.map(drop)
    }

    /// Runs a prepared statement as its own transaction, and returns the bytes of its last row.
    pub async fn execute(&mut self, name: &str, parameters: &[&[u8]]) -> Result<Option<&[u8]>> {
        let mut values = Vec::with_capacity(256);
        values.extend(u16::try_from(parameters.len())?.to_be_bytes());
        for &parameter in parameters {
            values.extend(u32::try_from(parameter.len())?.to_be_bytes());
            values.extend(parameter);
        }
        // Bind to the unnamed portal, execute it without a limit on rows, and sync.
        self.queue(b"B", &[b"\0", name.as_bytes(), b"\0", &ALL_BINARY, &values, &ALL_BINARY]);
        self.queue(b"E", &[b"\0", &0_u32.to_be_bytes()]);
        self.queue(b"S", &[]);
        self.exchange().await
    }

    fn queue(&mut self, kind: &[u8], parts: &[&[u8]]) {
        let length = size_of::<u32>() + parts.iter().map(|it| it.len()).sum::<usize>();
        self.request.extend(kind);
        self.request.extend((length as u32).to_be_bytes());
        for &part in parts {
            self.request.extend(part);
        }
    }

    /// Sends what is queued, reads until the server is ready again, and returns the last row.
    async fn exchange(&mut self) -> Result<Option<&[u8]>> {
        let Self { socket, request } = self;
        socket.stream.write_all(request).await?;
        request.clear();
        socket.received.clear();
        let (mut at, mut row) = (0, None);
        loop {
            let Some((kind, body)) = first_message(&socket.received[at..]) else {
                socket.receive_more().await?;
                continue;
            };
            let start = at + 1 + size_of::<u32>();
            at = start + body.len();
            match kind {
                b'D' => row = Some(start..at),
                b'E' => return Err(String::from_utf8_lossy(body).replace('\0', " ").into()),
                b'Z' => return Ok(row.map(|it| &socket.received[it])),
                _ => {}
            }
        }
    }
}

/// Returns the type and the body of the first message, if all of it has arrived.
fn first_message(bytes: &[u8]) -> Option<(u8, &[u8])> {
    let (&kind, rest) = bytes.split_first()?;
    let length = u32::from_be_bytes(*rest.first_chunk()?) as usize;
    Some((kind, rest.get(size_of::<u32>()..length)?))
}
