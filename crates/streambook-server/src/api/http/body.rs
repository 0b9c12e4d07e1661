//! Taking in the body of a request, within the limits.

use axum::{
    body::{Body, Bytes, HttpBody},
    http::StatusCode,
};
use http_body_util::BodyExt;
use streambook::{Error, internal::check_limit};
use tokio::{sync::OwnedSemaphorePermit, time::Instant};

use super::{Server, blocking};
use crate::{
    Code, Problem,
    api::{
        Limits, Result,
        cost::{self, BODY_COPIES},
        memory::{self, Account},
    },
};

/// A body up to this size needs no share of the common room, so large ones cannot crowd it out.
const SMALL_BYTES: usize = 64 * 1024;
/// A body that is gathered whole gets `stall_max`, and a second more for each this many bytes.
const BYTES_PER_SECOND_MIN: f64 = 64.0 * 1024.0;

/// The next piece, or `None` at the end.
pub(super) async fn next_piece(body: &mut Body, limits: &Limits) -> Result<Option<Bytes>> {
    loop {
        let frame = tokio::time::timeout(limits.stall_max, body.frame()).await;
        let broken =
            |_| Problem::invalid("the body broke off").with_status(StatusCode::BAD_REQUEST);
        let Some(frame) = frame.map_err(|_| too_slow())?.transpose().map_err(broken)? else {
            return Ok(None);
        };
        if let Ok(bytes) = frame.into_data() {
            return Ok(Some(bytes));
        }
    }
}

fn too_slow() -> Problem {
    let error = Error::TimedOut("the rest of the request".to_owned());
    Problem::from(error).with_status(StatusCode::REQUEST_TIMEOUT)
}

/// Reads a body that has to be whole before work can start.
pub(super) struct Intake<'a> {
    body: Body,
    limits: &'a Limits,
    bytes_max: usize,
    bytes: usize,
    started: Instant,
}

impl<'a> Intake<'a> {
    pub(super) fn new(body: Body, limits: &'a Limits, bytes_max: usize) -> Result<Self> {
        check_size(stated_size(&body), bytes_max)?;
        Ok(Self { body, limits, bytes_max, bytes: 0, started: Instant::now() })
    }

    pub(super) async fn next_piece(&mut self) -> Result<Option<Bytes>> {
        let earned = self.bytes as f64 / BYTES_PER_SECOND_MIN;
        if self.started.elapsed().as_secs_f64() > self.limits.stall_max.as_secs_f64() + earned {
            return Err(too_slow());
        }
        let piece = next_piece(&mut self.body, self.limits).await?;
        self.bytes += piece.as_ref().map_or(0, Bytes::len);
        check_size(self.bytes, self.bytes_max).map(|()| piece)
    }
}

fn stated_size(body: &Body) -> usize {
    usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX)
}

fn check_size(bytes: usize, most: usize) -> Result<()> {
    let too_large = |error| Problem::from(error).with_status(StatusCode::PAYLOAD_TOO_LARGE);
    check_limit("bytes in the body", bytes, most).map_err(too_large)
}

/// A whole JSON body, and its share of `bodies_bytes_max`. What it costs to parse and to act on is
/// added to `memory`.
pub(super) async fn gather(
    server: &Server,
    memory: &Account,
    body: Body,
) -> Result<(Vec<u8>, Option<OwnedSemaphorePermit>)> {
    let raise_to = async |bytes: usize| {
        let more = bytes.saturating_sub(memory.bytes());
        memory.add_by(more, Instant::now() + memory::WAIT_MAX).await
    };
    let stated_bytes = stated_size(&body);
    let mut intake = Intake::new(body, server.limits(), server.limits().body_bytes_max)?;
    // All at once, or a crowd of bodies could each take a part, and none finish.
    raise_to(stated_bytes.saturating_mul(BODY_COPIES)).await?;
    let (mut bytes, mut room) = (Vec::with_capacity(stated_bytes), None::<OwnedSemaphorePermit>);
    while let Some(piece) = intake.next_piece().await? {
        raise_to(BODY_COPIES * (bytes.len() + piece.len())).await?;
        if bytes.len() + piece.len() > SMALL_BYTES {
            let wanted = u32::try_from(piece.len()).unwrap_or(u32::MAX);
            let full = |_| Problem::new(Code::TooManyRequests, "too many large bodies at once");
            let more = server.body_bytes.clone().try_acquire_many_owned(wanted).map_err(full)?;
            match &mut room {
                Some(room) => room.merge(more),
                None => room = Some(more),
            }
        }
        bytes.extend_from_slice(&piece);
    }
    let (cost, bytes) = match bytes.len() {
        ..=SMALL_BYTES => (cost::of_json(&bytes), bytes),
        _ => blocking(move || Ok((cost::of_json(&bytes), bytes))).await?,
    };
    raise_to(cost?).await?;
    Ok((bytes, room))
}
