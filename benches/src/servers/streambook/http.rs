//! A keep-alive HTTP/1.1 client that does as little as it can, since it shares the server's cores.

use std::{fmt, io::Write, net::SocketAddr};

use httparse::Status;
use tokio::io::AsyncWriteExt;

use crate::{Result, servers::Socket};

pub struct Http {
    socket: Socket,
    /// The headers that every request has.
    headers: String,
    request: Vec<u8>,
}

impl Http {
    pub async fn connect(address: SocketAddr, token: &str) -> Result<Self> {
        let headers = format!("Host: {address}\r\nAuthorization: Bearer {token}\r\n");
        Ok(Self { socket: Socket::connect(address).await?, headers, request: Vec::new() })
    }

    /// Sends a `POST` if there is a body, and otherwise a `GET`.
    pub async fn call(&mut self, path: fmt::Arguments<'_>, body: Option<&str>) -> Result<&[u8]> {
        self.send(if body.is_some() { "POST" } else { "GET" }, path, body).await
    }

    /// Returns the body of a 200. Of a streamed answer it reads only the head.
    pub async fn send(
        &mut self,
        method: &str,
        path: fmt::Arguments<'_>,
        body: Option<&str>,
    ) -> Result<&[u8]> {
        let Self { headers, request, .. } = self;
        request.clear();
        match body {
            None => write!(request, "{method} {path} HTTP/1.1\r\n{headers}\r\n")?,
            Some(body) => write!(
                request,
                "{method} {path} HTTP/1.1\r\n{headers}Content-Type: application/json\r\n\
                 Content-Length: {}\r\n\r\n{body}",
                body.len()
            )?,
        }
        self.exchange().await
    }

    /// Starts a `POST` whose body is sent while its answer is read.
    pub async fn post_chunked(&mut self, path: &str) -> Result {
        let Self { headers, request, .. } = self;
        request.clear();
        write!(request, "POST {path} HTTP/1.1\r\n{headers}Transfer-Encoding: chunked\r\n\r\n")?;
        self.exchange().await.map(drop)
    }

    /// `chunk` must not be empty, since that would end the body.
    pub async fn write_chunk(&mut self, chunk: &str) -> Result {
        self.request.clear();
        write!(self.request, "{:x}\r\n{chunk}\r\n", chunk.len())?;
        Ok(self.socket.stream.write_all(&self.request).await?)
    }

    async fn exchange(&mut self) -> Result<&[u8]> {
        let Self { socket, request, .. } = self;
        socket.received.clear();
        socket.stream.write_all(request).await?;
        let head = loop {
            socket.receive_more().await?;
            if let Some(head) = Head::parse(&socket.received)? {
                break head;
            }
        };
        while socket.received.len() < head.bytes + head.body_bytes {
            socket.receive_more().await?;
        }
        if !head.is_ok {
            return Err(String::from_utf8_lossy(&socket.received).into());
        }
        socket.received.drain(..head.bytes);
        Ok(&socket.received[..head.body_bytes])
    }

    /// Adds at least one chunk of a streamed answer to `body`. Cancelling it loses nothing.
    pub async fn read_chunks(&mut self, body: &mut Vec<u8>) -> Result {
        let mut rest = &self.socket.received[..];
        while split_chunk(rest)?.is_none() {
            self.socket.receive_more().await?;
            rest = &self.socket.received;
        }
        while let Some((chunk, after)) = split_chunk(rest)? {
            body.extend_from_slice(chunk);
            rest = after;
        }
        let consumed = self.socket.received.len() - rest.len();
        self.socket.received.drain(..consumed);
        Ok(())
    }
}

/// Returns the first chunk and what follows it, if all of it has arrived.
fn split_chunk(bytes: &[u8]) -> Result<Option<(&[u8], &[u8])>> {
    match httparse::parse_chunk_size(bytes).map_err(|_| "a malformed chunk")? {
        Status::Partial => Ok(None),
        Status::Complete((_, 0)) => Err("the streamed answer ended".into()),
        Status::Complete((start, size)) => {
            let end = start + usize::try_from(size)?;
            Ok(bytes.get(end + "\r\n".len()..).map(|after| (&bytes[start..end], after)))
        }
    }
}

struct Head {
    is_ok: bool,
    bytes: usize,
    body_bytes: usize,
}

impl Head {
    fn parse(received: &[u8]) -> Result<Option<Self>> {
        let mut headers = [httparse::EMPTY_HEADER; 16];
        let mut head = httparse::Response::new(&mut headers);
        let Status::Complete(bytes) = head.parse(received)? else { return Ok(None) };
        let length = head.headers.iter().find(|it| it.name.eq_ignore_ascii_case("content-length"));
        let body_bytes = str::from_utf8(length.map_or(b"0", |it| it.value))?.parse()?;
        Ok(Some(Self { is_ok: head.code == Some(200), bytes, body_bytes }))
    }
}
