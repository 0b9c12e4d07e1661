//! Keeps a command that follows the store running, by reconnecting when it loses the store.
//!
//! A follower holds the store and serves other commands through its socket, unless another process
//! already does. When that process leaves, or a server starts or restarts, the follower reconnects
//! and resumes where it was.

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

use super::connection::Connection;
use crate::{
    context::Context,
    failure::{Exit, Outcome, Result},
    output::Output,
};

const RETRY_DELAY_MIN: Duration = Duration::from_millis(50);
const RETRY_DELAY_MAX: Duration = Duration::from_secs(1);
const PRINT_BATCH_MAX: usize = 256;

/// Returns a signal that the first SIGINT or SIGTERM raises. A second ends the process at once.
pub fn stop_on_signals() -> StopSignal {
    let stop = StopSignal::new();
    let raised = stop.clone();
    crate::signals::stop_gracefully(move |_| raised.stop());
    stop
}

/// Runs `attempt`, and runs it again whenever it fails only because the connection was lost.
pub fn follow(
    context: &Context<'_>,
    stop: &StopSignal,
    mut attempt: impl FnMut(&Client) -> Result<()>,
) -> Outcome {
    let mut has_connected = false;
    let mut delay = RETRY_DELAY_MIN;
    while !stop.is_stopped() && !context.out.is_closed() {
        let connection = if has_connected {
            Connection::reconnect(context)
        } else {
            Connection::connect(context)
        };
        let outcome = connection.and_then(|connection| {
            let started = Instant::now();
            let outcome = attempt(&connection.client);
            has_connected = true;
            if started.elapsed() > RETRY_DELAY_MAX {
                delay = RETRY_DELAY_MIN;
            }
            if connection.is_handed_over() {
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
                if delay == RETRY_DELAY_MIN && context.globals.url.is_some() {
                    context.out.warn(format!("{failure}; trying again until it is back"));
                }
            }
            _ => return Err(failure),
        }
        context.out.flush()?;
        thread::sleep(delay);
        delay = RETRY_DELAY_MAX.min(delay * 2);
    }
    Ok(Exit::Done)
}

/// Runs `attempt` to its end, and again only if this process had the store and gave it to a server.
pub fn run_to_end(
    context: &Context<'_>,
    stop: &StopSignal,
    mut attempt: impl FnMut(&Client) -> Result<()>,
) -> Outcome {
    let connection = Connection::connect(context)?;
    let outcome = attempt(&connection.client);
    if outcome.is_err() && connection.is_handed_over() {
        drop(connection);
        return follow(context, stop, attempt);
    }
    outcome.map(|()| Exit::Done)
}

/// Passes the items to `print`, in groups of those that are ready together. It returns when the
/// items end or fail, when `stop` is raised, or when standard output is closed.
pub fn print_all<T>(
    out: &Output,
    stop: &StopSignal,
    mut items: ItemStream<T>,
    mut print: impl FnMut(Vec<T>) -> Result<()>,
) -> Result<()> {
    let mut ready = Vec::new();
    while !stop.is_stopped() && !out.is_closed() {
        let polled = block_on(poll_once(items.next()));
        if !matches!(polled, Some(Some(Ok(_)))) || ready.len() >= PRINT_BATCH_MAX {
            print(std::mem::take(&mut ready))?;
        }
        let stopped = async {
            stop.raised().await;
            None
        };
        let next = match polled {
            Some(next) => next,
            None => {
                out.flush()?;
                block_on(or(stopped, items.next()))
            }
        };
        let Some(item) = next else { break };
        ready.push(item?);
    }
    Ok(())
}
