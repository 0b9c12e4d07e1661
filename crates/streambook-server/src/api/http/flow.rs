//! Streamed answers. They are read a piece at a time, and hold no thread in between.

use std::{
    io,
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
    time::Duration,
};

use axum::{
    body::{Body, Bytes},
    http::header,
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, stream};
use tokio::{
    runtime::Handle,
    sync::{Notify, mpsc, oneshot},
};

use super::{
    EVENTS, JSON_LINES, Server, UNBUFFERED, blocking,
    endpoint::{Open, Opened},
    request::Arguments,
    stopping,
};
use crate::{
    Caller, Problem, Scope,
    api::{Result, json, pool::Pool, route::Items, session::Session, threads::Workload},
};

/// A few pieces of each answer are in flight, outside the memory budget.
pub(super) const PIECE_BYTES: usize = 32 * 1024;
/// A comment this often keeps proxies from closing a quiet watch, and finds a vanished client.
const KEEP_ALIVE: Duration = Duration::from_secs(15);
const COMMENT: &str = ":\n\n";

/// The sending end of a response's body. Unless it is finished, the client sees it break off.
pub(super) struct Outlet {
    pieces: mpsc::Sender<Bytes>,
    finished: oneshot::Sender<()>,
    stall_max: Duration,
}

impl Outlet {
    pub(super) fn new(server: &Server, content_type: &'static str) -> (Self, Response) {
        let ((pieces, mut sent), (finished, ending)) = (mpsc::channel(1), oneshot::channel());
        let broken = stream::once(ending).filter_map(|ending| async move {
            ending.err().map(|_| Err(io::Error::other("the client stalled")))
        });
        let sent = stream::poll_fn(move |context| sent.poll_recv(context)).map(Ok);
        let headers = [(header::CONTENT_TYPE.as_str(), content_type), UNBUFFERED];
        let response = (headers, Body::from_stream(sent.chain(broken)));
        (Self { pieces, finished, stall_max: server.limits().stall_max }, response.into_response())
    }

    /// Fails once the client has left, or has taken nothing for too long. Long text goes out in
    /// pieces, so that a slow client shows progress, and the text is free when this returns.
    pub(super) async fn send(&self, text: impl AsRef<str>) -> io::Result<()> {
        for piece in text.as_ref().as_bytes().chunks(PIECE_BYTES) {
            let sent =
                self.pieces.send_timeout(Bytes::copy_from_slice(piece), self.stall_max).await;
            sent.map_err(|_| io::ErrorKind::BrokenPipe)?;
        }
        Ok(())
    }

    /// Sends one piece from outside the runtime, whose timers panic once it has shut down.
    pub(super) fn send_from_thread(&self, runtime: &Handle, piece: Vec<u8>) -> io::Result<()> {
        let (pieces, stall_max) = (self.pieces.clone(), self.stall_max);
        let sending =
            runtime.spawn(async move { pieces.send_timeout(piece.into(), stall_max).await });
        let sent = futures_lite::future::block_on(sending).ok().and_then(Result::ok);
        sent.ok_or_else(|| io::ErrorKind::BrokenPipe.into())
    }

    pub(super) fn finish(self) {
        let _ = self.finished.send(());
    }
}

/// The last line of an answer that failed after its status was sent.
pub(super) fn last_words(problem: Problem, caller: &Caller) -> String {
    format!("{{\"problem\":{}}}\n", json::plain(&problem.shown_to(caller)))
}

pub(super) async fn respond(
    server: &Server,
    open: Open,
    session: Session,
    mut arguments: Arguments,
) -> Result<Response> {
    let place = server.watchers.try_take_one(&session.caller.scope)?;
    let (workload, scope) = (arguments.workload(), session.caller.scope.clone());
    let turns = Turns(Arc::clone(server.source.threads.of(workload)), scope);
    // Opening reads no entry, but may wait for a cluster's leader.
    let opening = if workload.is_read() { Workload::Lookup } else { workload };
    let opening = server.turn(opening, &session).await?;
    let (caller, shutdown) = (session.caller.clone(), server.shutdown.clone());
    let (Opened { is_live, texts }, turn) = blocking(move || {
        let _opening = opening;
        let opened = open(&mut arguments, &session)?;
        // It keeps a past store's scratch space for as long as its client likes.
        let looks_back = opened.is_live && session.moment()?.is_some();
        Ok((opened, looks_back.then(|| session.replaying()).transpose()?))
    })
    .await?;
    let (outlet, response) = Outlet::new(server, if is_live { EVENTS } else { JSON_LINES });
    tokio::spawn(async move {
        let _held = (place, turn);
        let relayed = shutdown.run_until_cancelled(relay(texts, &turns, &outlet, is_live)).await;
        let sent = match relayed.unwrap_or_else(|| Ok(Err(stopping()))) {
            Ok(Ok(())) => Ok(()),
            Ok(Err(problem)) if is_live => {
                outlet
                    .send(format!("event: problem\ndata: {}\n", last_words(problem, &caller)))
                    .await
            }
            Ok(Err(problem)) => outlet.send(last_words(problem, &caller)).await,
            Err(gone) => Err(gone),
        };
        if sent.is_ok() {
            outlet.finish();
        }
    });
    Ok(response)
}

/// Where a flow waits for the thread that reads its next piece.
struct Turns(Arc<Pool>, Scope);

#[derive(Default)]
struct Bell(Notify);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

/// Why a piece is no longer.
enum Pause {
    Full,
    Waiting,
    Ended(Result<()>),
}

/// Closing what a flow holds may touch the disk too.
struct Held(Option<Items<String>>);

impl Drop for Held {
    fn drop(&mut self) {
        if let (Some(texts), Ok(runtime)) = (self.0.take(), Handle::try_current()) {
            runtime.spawn_blocking(move || drop(texts));
        }
    }
}

/// The outer result is the client's, and the inner one the flow's.
async fn relay(
    texts: Items<String>,
    turns: &Turns,
    outlet: &Outlet,
    is_live: bool,
) -> io::Result<Result<()>> {
    let (bell, mut held) = (Arc::new(Bell::default()), Held(Some(texts)));
    if is_live {
        outlet.send(COMMENT).await?;
    }
    loop {
        let waker = Waker::from(Arc::clone(&bell));
        let (piece, pause);
        let turn = turns.0.take(&turns.1, 1).await;
        let read = move || {
            let _turn = turn;
            Ok((read_piece(&mut held, &waker), held))
        };
        match blocking(read).await {
            Ok(read) => ((piece, pause), held) = read,
            Err(problem) => return Ok(Err(problem)),
        }
        outlet.send(piece).await?;
        match pause {
            Pause::Full => {}
            Pause::Ended(outcome) => return Ok(outcome),
            Pause::Waiting => loop {
                tokio::select! {
                    () = bell.0.notified() => break,
                    () = outlet.pieces.closed() => return Err(io::ErrorKind::BrokenPipe.into()),
                    () = tokio::time::sleep(KEEP_ALIVE), if is_live => outlet.send(COMMENT).await?,
                }
            },
        }
    }
}

fn read_piece(Held(texts): &mut Held, waker: &Waker) -> (String, Pause) {
    let (mut piece, context) = (String::new(), &mut Context::from_waker(waker));
    while piece.len() < PIECE_BYTES {
        match texts.as_mut().map_or(Poll::Ready(None), |texts| texts.poll_next_unpin(context)) {
            Poll::Ready(Some(Ok(mut text))) if text.len() > PIECE_BYTES => {
                // This way round, a long text is not copied.
                text.insert_str(0, &piece);
                piece = text;
            }
            Poll::Ready(Some(Ok(text))) => piece += &text,
            Poll::Ready(end) => return (piece, Pause::Ended(end.transpose().map(drop))),
            Poll::Pending => return (piece, Pause::Waiting),
        }
    }
    (piece, Pause::Full)
}
