//! Following a store for as long as it takes.
//!
//! A follower holds the store and serves other commands through its socket, unless another process
//! already does. When that one leaves, or a server starts or restarts, it begins a new round where
//! it was.

use std::{
    thread,
    time::{Duration, Instant},
};

use futures_lite::{
    StreamExt,
    future::{block_on, or, poll_once},
};
use streambook::{Error, ErrorCode, StopSignal};
use streambook_client::Client;
use streambook_operations::{operation::ItemStream, problem::Code};

use super::held::Held;
use crate::{
    context::Context,
    failure::{Exit, Outcome, Result},
    output::Output,
};

const PAUSE_MIN: Duration = Duration::from_millis(50);
const PAUSE_MAX: Duration = Duration::from_secs(1);
const GATHERED_MAX: usize = 256;

/// Raised by the first SIGINT or SIGTERM. The second ends the process at once.
pub fn stop_on_signals() -> StopSignal {
    let stop = StopSignal::new();
    let raised = stop.clone();
    crate::signals::stop_gracefully(move |_| raised.stop());
    stop
}

/// Runs `round`, and again whenever it has only lost its way to the store.
pub fn follow(
    context: &Context<'_>,
    stop: &StopSignal,
    mut round: impl FnMut(&Client) -> Result<()>,
) -> Outcome {
    let (mut has_connected, mut pause) = (false, PAUSE_MIN);
    while !stop.is_stopped() && !context.out.is_closed() {
        let held = if has_connected { Held::reconnect(context) } else { Held::connect(context) };
        let outcome = held.and_then(|held| {
            let started = Instant::now();
            let outcome = round(&held.client);
            has_connected = true;
            if started.elapsed() > PAUSE_MAX {
                pause = PAUSE_MIN;
            }
            if held.is_handed_over() {
                return Err(Error::Closed("the store".to_owned()).into());
            }
            outcome
        });
        let Err(failure) = outcome else { break };
        match failure.code {
            Code::Store(ErrorCode::Locked) => {}
            Code::Unreachable
            | Code::TooManyRequests
            | Code::Store(ErrorCode::Closed | ErrorCode::Unavailable)
                if has_connected =>
            {
                if pause == PAUSE_MIN && context.globals.url.is_some() {
                    context.out.warn(format!("{failure}; trying again until it is back"));
                }
            }
            _ => return Err(failure),
        }
        context.out.flush()?;
        thread::sleep(pause);
        pause = PAUSE_MAX.min(pause * 2);
    }
    Ok(Exit::Done)
}

/// Runs `round` to its end, and again only if this process had the store and gave it to a server.
pub fn run_to_end(
    context: &Context<'_>,
    stop: &StopSignal,
    mut round: impl FnMut(&Client) -> Result<()>,
) -> Outcome {
    let held = Held::connect(context)?;
    let outcome = round(&held.client);
    if outcome.is_err() && held.is_handed_over() {
        drop(held);
        return follow(context, stop, round);
    }
    outcome.map(|()| Exit::Done)
}

/// Hands over the items that are ready together, until they end, fail, or nobody wants more.
pub fn relay<T>(
    out: &Output,
    stop: &StopSignal,
    mut items: ItemStream<T>,
    mut print: impl FnMut(Vec<T>) -> Result<()>,
) -> Result<()> {
    let mut ready = Vec::new();
    while !stop.is_stopped() && !out.is_closed() {
        let polled = block_on(poll_once(items.next()));
        if !matches!(polled, Some(Some(Ok(_)))) || ready.len() >= GATHERED_MAX {
            print(std::mem::take(&mut ready))?;
        }
        let stopped = async {
            stop.raised().await;
            None
        };
        let next = match polled {
            Some(next) => next,
            None => out.flush().map(|()| block_on(or(stopped, items.next())))?,
        };
        let Some(item) = next else { break };
        ready.push(item?);
    }
    Ok(())
}
