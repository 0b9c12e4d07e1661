//! Requests and responses that take their time.

use std::{
    convert::Infallible,
    fs::File,
    io::{self, ErrorKind, Write},
    mem,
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

/// What a response is cut into.
enum Text {
    /// The JSON of a line or an event, or the end of a line.
    Line(String),
    Part(String),
}

/// The JSON of each line or event of the response.
pub(super) fn lines(
    transport: &Arc<Transport>,
    request: Request<Body>,
    is_live: bool,
) -> Result<Items<String>> {
    let patience = if is_live { SILENCE_MAX } else { Duration::MAX };
    let whole = texts(transport, request, patience, Cutter::holding(usize::MAX))?;
    Ok(whole.map_ok(|(Text::Line(text) | Text::Part(text))| text).boxed())
}

fn texts(
    transport: &Arc<Transport>,
    request: Request<Body>,
    patience: Duration,
    cutter: Cutter,
) -> Result<Items<Text>> {
    let (response, connection) = transport.send(request)?;
    let state = (Arc::clone(transport), response.into_body(), cutter, connection);
    let pieces = stream::try_unfold(state, move |mut state| async move {
        let (transport, body, cutter, _) = &mut state;
        let Some(piece) = next_piece(transport, body, patience).await? else { return Ok(None) };
        Ok::<_, Problem>(Some((stream::iter(cutter.cut(&piece)), state)))
    });
    Ok(pieces.try_flatten().boxed())
}

struct Cutter {
    pending: Vec<u8>,
    /// A batch's successful answer that grows past this is passed on in parts.
    bytes_max: usize,
    is_within_line: bool,
}

impl Cutter {
    fn holding(bytes_max: usize) -> Self {
        Self { pending: Vec::new(), bytes_max, is_within_line: false }
    }

    fn cut(&mut self, piece: &[u8]) -> Vec<Result<Text>> {
        let Self { pending, bytes_max, is_within_line } = self;
        let last_end = piece.iter().rposition(|byte| *byte == b'\n');
        let whole = last_end.map_or(0, |at| pending.len() + at + 1);
        pending.extend_from_slice(piece);
        let mut texts = Vec::new();
        for line in String::from_utf8_lossy(&pending[..whole]).lines() {
            let object = line.strip_prefix("data: ").unwrap_or(line);
            if mem::take(is_within_line) {
                texts.push(Ok(Text::Line(line.to_owned())));
            } else if object.starts_with('{') {
                texts.push(judge(object).map(Text::Line));
            }
        }
        pending.drain(..whole);
        if pending.len() > *bytes_max && (*is_within_line || pending.starts_with(br#"{"ok":true"#))
        {
            // A piece may end within a character.
            let part = pending.utf8_chunks().next().map_or("", |it| it.valid()).to_owned();
            pending.drain(..part.len());
            texts.push(Ok(Text::Part(part)));
            *is_within_line = true;
        }
        texts
    }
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
    let texts = texts(transport, request, Duration::MAX, Cutter::holding(PIECE_BYTES));
    let relayed = texts.and_then(|texts| relay(texts, output));
    fault.get().cloned().map_or(relayed, Err)
}

fn relay(mut texts: Items<Text>, output: &mut dyn Lines) -> Result<()> {
    let (unheard, mut is_within_line) = (|_| Error::Closed("the output".into()), false);
    loop {
        let text = match block_on(poll_once(texts.next())) {
            Some(text) => text,
            None => output.flush().map(|()| block_on(texts.next())).map_err(unheard)?,
        };
        let was_within_line =
            mem::replace(&mut is_within_line, matches!(text, Some(Ok(Text::Part(_)))));
        match text.transpose() {
            Ok(Some(Text::Line(line))) => output.line(&line).map_err(unheard)?,
            Ok(Some(Text::Part(part))) => output.part(&part).map_err(unheard)?,
            Ok(None) => return Ok(()),
            Err(problem) => {
                if was_within_line {
                    // So that the problem is told on a line of its own.
                    output.line("").map_err(unheard)?;
                }
                return Err(problem);
            }
        }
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
        if stop.is_stopped() && !mem::replace(&mut has_stopped, true) {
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
    let mut staged = streambook::internal::scratch::file_in(parent).map_err(failed)?;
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
