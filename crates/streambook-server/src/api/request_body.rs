//! Reads the body of a request, within the limits on its size and its speed.

use axum::{
    body::{Body, Bytes, HttpBody},
    http::StatusCode,
};
use http_body_util::BodyExt;
use streambook::{Error, internal::check_limit};
use streambook_operations::{
    cost::{self, BODY_COPIES},
    limits::Limits,
    memory::{self, Account},
    problem::{Code, Problem, Result, invalid_argument},
};
use tokio::{sync::OwnedSemaphorePermit, time::Instant};

use super::state::{ApiState, run_blocking};

/// A body up to this size does not count toward `bodies_bytes_max`, so large ones cannot block it.
pub(super) const SMALL_BYTES: usize = 64 * 1024;
/// A body that is read whole gets `stall_max` to arrive, and one second more per this many bytes.
const BYTES_PER_SECOND_MIN: f64 = 64.0 * 1024.0;

/// Returns the next chunk, or `None` at the end.
pub(super) async fn next_chunk(body: &mut Body, limits: &Limits) -> Result<Option<Bytes>> {
    loop {
        let frame = match tokio::time::timeout(limits.stall_max, body.frame()).await {
            Ok(Some(Ok(frame))) => frame,
            Ok(None) => return Ok(None),
            Ok(Some(Err(_))) => {
                let problem = invalid_argument("the body broke off");
                return Err(problem.with_status(StatusCode::BAD_REQUEST));
            }
            Err(_) => return Err(too_slow()),
        };
        // A frame without data holds trailers, which are ignored.
        if let Ok(bytes) = frame.into_data() {
            return Ok(Some(bytes));
        }
    }
}

fn too_slow() -> Problem {
    let error = Error::TimedOut("the rest of the request".to_owned());
    Problem::from(error).with_status(StatusCode::REQUEST_TIMEOUT)
}

/// A body that must arrive whole before work can start, and so has a size limit and a deadline.
pub(super) struct BoundedBody<'a> {
    body: Body,
    limits: &'a Limits,
    bytes_max: usize,
    bytes: usize,
    started: Instant,
}

impl<'a> BoundedBody<'a> {
    pub(super) fn new(body: Body, limits: &'a Limits, bytes_max: usize) -> Result<Self> {
        check_size(declared_size(&body), bytes_max)?;
        Ok(Self { body, limits, bytes_max, bytes: 0, started: Instant::now() })
    }

    pub(super) async fn next_chunk(&mut self) -> Result<Option<Bytes>> {
        let allowed_seconds =
            self.limits.stall_max.as_secs_f64() + self.bytes as f64 / BYTES_PER_SECOND_MIN;
        if self.started.elapsed().as_secs_f64() > allowed_seconds {
            return Err(too_slow());
        }
        let chunk = next_chunk(&mut self.body, self.limits).await?;
        self.bytes += chunk.as_ref().map_or(0, Bytes::len);
        check_size(self.bytes, self.bytes_max)?;
        Ok(chunk)
    }
}

fn declared_size(body: &Body) -> usize {
    usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX)
}

fn check_size(bytes: usize, bytes_max: usize) -> Result<()> {
    check_limit("bytes in the body", bytes, bytes_max)
        .map_err(|error| Problem::from(error).with_status(StatusCode::PAYLOAD_TOO_LARGE))
}

/// Returns a whole JSON body, and its share of `bodies_bytes_max`.
///
/// It also charges `memory` with what the body will cost to parse and to act on.
pub(super) async fn read_json(
    state: &ApiState,
    memory: &Account,
    body: Body,
) -> Result<(Vec<u8>, Option<OwnedSemaphorePermit>)> {
    let raise_to = async |bytes: usize| {
        let missing = bytes.saturating_sub(memory.bytes());
        memory.add_until(missing, Instant::now() + memory::WAIT_MAX).await
    };
    let declared_bytes = declared_size(&body);
    let mut body = BoundedBody::new(body, state.limits(), state.limits().body_bytes_max)?;
    // The whole size is charged at once. Otherwise many bodies could each get a part, and deadlock.
    raise_to(declared_bytes.saturating_mul(BODY_COPIES)).await?;
    let mut bytes = Vec::with_capacity(declared_bytes);
    let mut permit: Option<OwnedSemaphorePermit> = None;
    while let Some(chunk) = body.next_chunk().await? {
        raise_to(BODY_COPIES * (bytes.len() + chunk.len())).await?;
        if bytes.len() + chunk.len() > SMALL_BYTES {
            let units = u32::try_from(chunk.len()).unwrap_or(u32::MAX);
            let Ok(more) = state.body_bytes.clone().try_acquire_many_owned(units) else {
                return Err(Problem::new(Code::TooManyRequests, "too many large bodies at once"));
            };
            match &mut permit {
                Some(permit) => permit.merge(more),
                None => permit = Some(more),
            }
        }
        bytes.extend_from_slice(&chunk);
    }
    let (cost, bytes) = if bytes.len() <= SMALL_BYTES {
        (cost::of_json(&bytes), bytes)
    } else {
        run_blocking(move || Ok((cost::of_json(&bytes), bytes))).await?
    };
    raise_to(cost?).await?;
    Ok((bytes, permit))
}
