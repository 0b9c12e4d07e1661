//! Requests and responses that take their time.

use std::{
    convert::Infallible,
    fs::File,
    io::{self, ErrorKind, Write},
    path::Path,
    sync::{Arc, OnceLock},
    thread,
    time::Duration,
};

use axum::{
    body::{Body, Bytes},
    http::{Request, header},
};
use futures_lite::future::{block_on, or, poll_once};
use futures_util::{StreamExt, TryStreamExt, stream};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde::Deserialize;
use streambook::{Error, ObjectKind, StopSignal, audit::Exported};
use tokio::sync::mpsc;

use super::{request::parse, transport::Transport};
use crate::{
    Problem,
    api::{
        Result,
        http::{EXPORTED, JSON_LINES},
        json,
        operations::{Handler, Input, Items, Lines, Verdict},
    },
};

const PIECE_BYTES: usize = 256 * 1024;
const KEEP_ALIVE: Duration = Duration::from_secs(15);
/// A live flow that is silent for this long has missed several of the server's comments.
const SILENCE_MAX: Duration = Duration::from_mins(1);

#[derive(Deserialize)]
struct LastWords {
    problem: Problem,
}

/// The JSON of each line or event of the response.
pub(super) fn lines(
    transport: &Arc<Transport>,
    request: Request<Body>,
    is_live: bool,
) -> Result<Items<String>> {
    let (response, connection) = transport.send(request)?;
    let patience = if is_live { SILENCE_MAX } else { Duration::MAX };
    let state = (Arc::clone(transport), response.into_body(), Vec::new(), connection);
    let pieces = stream::try_unfold(state, move |mut state| async move {
        let (transport, body, pending, _) = &mut state;
        let Some(piece) = next_piece(transport, body, patience).await? else { return Ok(None) };
        let whole = piece.iter().rposition(|byte| *byte == b'\n').map(|at| pending.len() + at + 1);
        pending.extend_from_slice(&piece);
        let text = String::from_utf8_lossy(&pending[..whole.unwrap_or(0)]);
        let objects = text.lines().map(|line| line.strip_prefix("data: ").unwrap_or(line));
        let objects: Vec<_> = objects.filter(|it| it.starts_with('{')).map(judge).collect();
        pending.drain(..whole.unwrap_or(0));
        Ok::<_, Problem>(Some((stream::iter(objects), state)))
    });
    Ok(pieces.try_flatten().boxed())
}

fn judge(line: &str) -> Result<String> {
    if line.starts_with(r#"{"problem":"#) {
        return Err(parse::<LastWords>(line.as_bytes())?.problem);
    }
    Ok(line.to_owned())
}

async fn next_piece(
    transport: &Transport,
    body: &mut Incoming,
    patience: Duration,
) -> Result<Option<Bytes>> {
    let frame = {
        let _timers = transport.handle.enter();
        tokio::time::timeout(patience, body.frame())
    };
    let frame = frame.await.map_err(|late| transport.lost(&late))?;
    let frame = frame.transpose().map_err(|cause| transport.lost(&cause))?;
    Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
}

/// Makes `request` send what it is given. If it `may_pad`, a space between lines keeps it alive.
fn upload(request: &mut Request<Body>, may_pad: bool) -> mpsc::Sender<io::Result<Bytes>> {
    let (sender, pieces) = mpsc::channel::<io::Result<Bytes>>(2);
    let body = stream::unfold((pieces, false), move |(mut pieces, is_between)| async move {
        let patience = if may_pad && is_between { KEEP_ALIVE } else { Duration::MAX };
        let Ok(piece) = tokio::time::timeout(patience, pieces.recv()).await else {
            return Some((Ok(Bytes::from_static(b" ")), (pieces, true)));
        };
        let is_between = matches!(&piece, Some(Ok(bytes)) if bytes.ends_with(b"\n"));
        Some((piece?, (pieces, is_between)))
    });
    *request.body_mut() = Body::from_stream(body);
    request
        .headers_mut()
        .insert(header::CONTENT_TYPE, header::HeaderValue::from_static(JSON_LINES));
    sender
}

fn read_piece(input: &mut Input) -> io::Result<Bytes> {
    let mut piece = vec![0; PIECE_BYTES];
    loop {
        match input.read(&mut piece) {
            Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
            read => return read.map(|length| Bytes::copy_from_slice(&piece[..length])),
        }
    }
}

pub(super) fn talk(
    transport: &Arc<Transport>,
    mut request: Request<Body>,
    mut input: Input,
    output: &mut dyn Lines,
) -> Result<()> {
    let unreadable =
        |cause: &io::Error| Problem::invalid(format!("the input cannot be read: {cause}"));
    let first = read_piece(&mut input).map_err(|cause| unreadable(&cause))?;
    let is_utf16 = matches!(first.first(), Some(0xfe | 0xff));
    let (pieces, fault) = (upload(&mut request, !is_utf16), Arc::new(OnceLock::new()));
    let found = Arc::clone(&fault);
    // It is not joined, since it may be waiting for input that nobody needs any more.
    let reader = thread::Builder::new().name("streambook-upload".to_owned()).spawn(move || {
        let mut piece = Ok(first);
        while !piece.as_ref().is_ok_and(Bytes::is_empty) {
            let fault = piece.as_ref().err().map(|cause| found.get_or_init(|| unreadable(cause)));
            if pieces.blocking_send(piece).is_err() || fault.is_some() {
                break;
            }
            piece = read_piece(&mut input);
        }
    });
    reader.map_err(|cause| Error::io("start a thread", cause))?;
    let relayed = lines(transport, request, false).and_then(|lines| relay(lines, output));
    fault.get().cloned().map_or(relayed, Err)
}

fn relay(mut lines: Items<String>, output: &mut dyn Lines) -> Result<()> {
    let unheard = |_| Error::Closed("the output");
    loop {
        let line = match block_on(poll_once(lines.next())) {
            Some(line) => line,
            None => output.flush().map(|()| block_on(lines.next())).map_err(unheard)?,
        };
        let Some(line) = line else { return Ok(()) };
        output.line(&line?).map_err(unheard)?;
    }
}

pub(super) fn consume(
    transport: &Arc<Transport>,
    mut request: Request<Body>,
    stop: &StopSignal,
    handler: &mut Handler<'_>,
) -> Result<()> {
    let verdicts = upload(&mut request, true);
    // If the server is gone, the response says so.
    let say = |line: String| drop(verdicts.blocking_send(Ok((line + "\n").into())));
    say(String::new());
    let (mut batches, mut has_stopped) = (lines(transport, request, false)?, false);
    loop {
        let stopped = async {
            if has_stopped {
                std::future::pending::<Infallible>().await;
            }
            stop.raised().await;
            None
        };
        let verdict = match block_on(or(async { Some(batches.next().await) }, stopped)) {
            Some(None) => return Ok(()),
            Some(Some(batch)) => Some(handler(parse(batch?.as_bytes())?)),
            None => None,
        };
        // Ahead of the verdict, so that no further batch is started.
        if stop.is_stopped() && !std::mem::replace(&mut has_stopped, true) {
            say(json::plain(&Verdict::Stop));
        }
        if let Some(verdict) = verdict {
            say(json::plain(&verdict.map_or_else(Verdict::Failed, |()| Verdict::Done)));
        }
    }
}

/// The file appears only once it is whole and synced, and never replaces another.
pub(super) fn download(
    transport: &Transport,
    request: Request<Body>,
    path: &Path,
) -> Result<Exported> {
    let failed = |cause: io::Error| match cause.kind() {
        ErrorKind::AlreadyExists => {
            Error::AlreadyExists { kind: ObjectKind::Path, name: path.display().to_string() }
        }
        _ => Error::io(format!("write {}", path.display()), cause),
    };
    if path.symlink_metadata().is_ok() {
        return Err(failed(ErrorKind::AlreadyExists.into()).into());
    }
    let parent = path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let staged = tempfile::Builder::new().prefix(".streambook-partial-").tempfile_in(parent);
    let mut staged = staged.map_err(failed)?;
    let (response, _connection) = transport.send(request)?;
    let exported = parse(response.headers().get(EXPORTED).map_or(&[], |it| it.as_bytes()))?;
    let mut body = response.into_body();
    while let Some(piece) = block_on(next_piece(transport, &mut body, SILENCE_MAX))? {
        staged.write_all(&piece).map_err(failed)?;
    }
    staged.as_file().sync_all().map_err(failed)?;
    staged.persist_noclobber(path).map_err(|refusal| failed(refusal.error))?;
    File::open(parent).and_then(|dir| dir.sync_all()).map_err(failed)?;
    Ok(exported)
}
