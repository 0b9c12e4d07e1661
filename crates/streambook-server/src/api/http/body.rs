//! Taking in the body of a request, within the limits.

use axum::{
    body::{Body, Bytes, HttpBody},
    http::StatusCode,
};
use http_body_util::BodyExt;
use streambook::{Error, limits};
use tokio::sync::OwnedSemaphorePermit;

use super::Server;
use crate::{
    Code, Problem,
    api::{Limits, Result},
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
    started: tokio::time::Instant,
}

impl<'a> Intake<'a> {
    pub(super) fn new(body: Body, limits: &'a Limits, bytes_max: usize) -> Result<Self> {
        check_size(usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX), bytes_max)?;
        Ok(Self { body, limits, bytes_max, bytes: 0, started: tokio::time::Instant::now() })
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

fn check_size(bytes: usize, most: usize) -> Result<()> {
    let too_large = |error| Problem::from(error).with_status(StatusCode::PAYLOAD_TOO_LARGE);
    limits::check("bytes in the body", bytes, most).map_err(too_large)
}

/// A whole body in memory, and the room that it takes.
pub(super) async fn gather(
    server: &Server,
    body: Body,
) -> Result<(Vec<u8>, Option<OwnedSemaphorePermit>)> {
    let mut intake = Intake::new(body, server.limits(), server.limits().body_bytes_max)?;
    let (mut bytes, mut room) = (Vec::new(), None::<OwnedSemaphorePermit>);
    while let Some(piece) = intake.next_piece().await? {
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
    Ok((bytes, room))
}
