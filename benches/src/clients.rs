//! The load generator: one thread drives all connections, each with one request at a time.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use futures_util::future::try_join_all;
use tokio::runtime::{Builder, Runtime};

use crate::{Result, measure::Work, servers::Server};

/// When requests are sent.
#[derive(Clone, Copy)]
pub enum Pace {
    /// Each client sends its next as soon as it has an answer, for this long.
    Full(Duration),
    /// All clients together send `count`, and leave at least `interval` for each.
    Spaced { count: u32, interval: Duration },
}

impl Pace {
    /// Returns how long after the start a request is due, if it is to be sent at all.
    fn due(self, request: u32, elapsed: Duration) -> Option<Duration> {
        match self {
            Self::Full(duration) => (elapsed < duration).then_some(Duration::ZERO),
            Self::Spaced { count, interval } => (request < count).then(|| interval * request),
        }
    }
}

pub fn runtime() -> Result<Runtime> {
    Ok(Builder::new_current_thread().enable_all().build()?)
}

pub async fn connect<S: Server>(server: &S, member: usize, count: usize) -> Result<Vec<S::Client>> {
    let mut clients = Vec::new();
    for _ in 0..count {
        clients.push(server.connect(member).await?);
    }
    Ok(clients)
}

pub async fn drive<C>(
    clients: &mut [C],
    pace: Pace,
    request: impl AsyncFn(&mut C) -> Result,
) -> Result<Work> {
    let started = Instant::now();
    let requests = Cell::new(0);
    let drive_one = async |client: &mut C| {
        let mut work = Work::default();
        while let Some(due) = pace.due(requests.replace(requests.get() + 1), started.elapsed()) {
            if !due.is_zero() {
                tokio::time::sleep_until((started + due).into()).await;
            }
            let sent = Instant::now();
            request(client).await?;
            work.record(sent.elapsed());
        }
        Result::Ok(work)
    };
    // The clients share one task, whose budget would otherwise make them wait for each other.
    let all = tokio::task::unconstrained(try_join_all(clients.iter_mut().map(drive_one)));
    Ok(Work::together(all.await?, started))
}
