//! Requests that are answered while they are still being sent. Each has a thread of its own.

use std::{
    io::{self, Read, Seek},
    mem, thread,
};

use axum::{
    body::{Body, Bytes, HttpBody},
    response::Response,
};
use bytes::Buf;
use streambook::Error;
use tokio::{io::AsyncWriteExt, runtime::Handle, sync::mpsc};
use tokio_util::sync::CancellationToken;

use super::{
    JSON_LINES, Server, blocking,
    body::{Intake, next_piece},
    endpoint::Begun,
    flow::{Outlet, PIECE_BYTES, last_words},
    stopping,
};
use crate::{
    Problem,
    api::{
        Result,
        route::{Input, Lines},
        session::Session,
        threads::Workload,
    },
};

pub(super) async fn respond(
    server: &Server,
    hold: Begun,
    session: Session,
    body: Body,
) -> Result<Response> {
    let place = server.dialogues.try_take_one(&session.caller.scope)?;
    let turn = server.turn(Workload::Lookup, &session).await?;
    let session = blocking(move || {
        let _turn = turn;
        session.catalog().map(|_| session)
    })
    .await?;
    let (over, shutdown) = (server.shutdown.child_token(), server.shutdown.clone());
    let input = match body.size_hint().exact() {
        Some(_) => spool(server, body).await?,
        None => listen(server, body, over.clone()),
    };
    let input = Box::new(Interruptible(input, over.clone()));
    let (outlet, response) = Outlet::new(server, JSON_LINES);
    let mut output =
        Output { outlet, runtime: Handle::current(), piece: Vec::new(), is_gone: false };
    let work = move || {
        let outcome = hold(&session, input, &mut output);
        over.cancel();
        if let Err(problem) = outcome {
            let problem = if shutdown.is_cancelled() { stopping() } else { problem };
            output.piece.extend(last_words(problem, &session.caller).bytes());
        }
        // Whoever hears the end may rely on the store and the place being free.
        drop((session, place));
        if output.flush().is_ok() {
            output.outlet.finish();
        }
    };
    let started = thread::Builder::new().name("streambook-dialogue".to_owned()).spawn(work);
    started.map_err(|cause| Error::io("start a thread", cause))?;
    Ok(response)
}

/// Many clients send all of a body of known length before they read, and would never finish if
/// their answers had to be taken first.
async fn spool(server: &Server, body: Body) -> Result<Input> {
    let failed = |cause| Problem::from(Error::io("keep the body in a temporary file", cause));
    let mut intake = Intake::new(body, server.limits(), server.limits().batch_bytes_max)?;
    let mut start = Vec::new();
    while start.len() <= PIECE_BYTES {
        match intake.next_piece().await? {
            Some(piece) => start.extend_from_slice(&piece),
            None => return Ok(Box::new(io::Cursor::new(start))),
        }
    }
    let mut file =
        tokio::fs::File::from(blocking(move || tempfile::tempfile().map_err(failed)).await?);
    while let Some(piece) = intake.next_piece().await? {
        file.write_all(&piece).await.map_err(failed)?;
    }
    file.flush().await.map_err(failed)?;
    let mut file = file.into_std().await;
    file.rewind().map_err(failed)?;
    Ok(Box::new(Read::chain(io::Cursor::new(start), file)))
}

fn listen(server: &Server, mut body: Body, over: CancellationToken) -> Input {
    let ((sender, pieces), limits) = (mpsc::channel(2), server.limits().clone());
    let relay = async move {
        loop {
            let piece = next_piece(&mut body, &limits).await;
            let is_last = !matches!(piece, Ok(Some(_)));
            if sender.send(piece).await.is_err() || is_last {
                break;
            }
        }
    };
    tokio::spawn(over.run_until_cancelled_owned(relay));
    Box::new(Heard { pieces, piece: Some(Bytes::new()) })
}

/// A body as it arrives. Only a proper end is an end, so that half a line is never run.
struct Heard {
    pieces: mpsc::Receiver<Result<Option<Bytes>>>,
    piece: Option<Bytes>,
}

impl Read for Heard {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.piece.as_ref().is_some_and(Bytes::is_empty) {
            let next = self.pieces.blocking_recv().unwrap_or_else(|| Err(stopping()));
            self.piece = next.map_err(io::Error::other)?;
        }
        self.piece.as_mut().map_or(Ok(0), |piece| piece.reader().read(buffer))
    }
}

struct Interruptible(Input, CancellationToken);

impl Read for Interruptible {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.1.is_cancelled() { Err(io::Error::other(stopping())) } else { self.0.read(buffer) }
    }
}

struct Output {
    outlet: Outlet,
    runtime: Handle,
    piece: Vec<u8>,
    is_gone: bool,
}

impl Output {
    /// Long text goes out in pieces, so that it is not copied whole and a slow client shows progress.
    fn push(&mut self, text: &str) -> io::Result<()> {
        for piece in text.as_bytes().chunks(PIECE_BYTES) {
            self.piece.extend_from_slice(piece);
            if piece.len() == PIECE_BYTES {
                self.flush()?;
            }
        }
        Ok(())
    }
}

impl Lines for Output {
    fn line(&mut self, text: &str) -> io::Result<()> {
        self.push(text)?;
        self.part("\n")
    }

    fn part(&mut self, text: &str) -> io::Result<()> {
        self.push(text)?;
        if self.piece.len() >= PIECE_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        let piece = mem::take(&mut self.piece);
        if !self.is_gone && !piece.is_empty() {
            self.is_gone = self.outlet.send_from_thread(&self.runtime, piece).is_err();
        }
        if self.is_gone { Err(io::ErrorKind::BrokenPipe.into()) } else { Ok(()) }
    }
}
