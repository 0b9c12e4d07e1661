//! Observing the feeds whose declaration names a catalog stream, from the state of its logs.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use streambook_data::Summary;
use streambook_model::{
    Actor, Command, Error, FeedKey, Observation, PresenceRow, Result, TenantName, UnixMs,
    limits::CLOCK_AHEAD_MAX,
};

use super::all_tenants;
use crate::{Catalog, Listing, engine::Engine, mutation::reply};

/// A row whose verdict stands is logged again at this age, which shows that the observer lives.
const REFRESH_AFTER: Duration = Duration::from_mins(5);
/// Feeds that are looked at together, and share one entry.
const FEEDS_PER_ENTRY: usize = 1024;
/// A sweep stops waiting once the storage has been silent for an upkeep interval, within these bounds.
const PATIENCE_MIN: Duration = Duration::from_secs(1);
const PATIENCE_MAX: Duration = Duration::from_secs(30);
const FAILURES_KEPT_MAX: usize = 100;

/// What a look at the declared catalog streams came to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Refreshed {
    /// The feeds that were looked at.
    pub examined: u64,
    /// Those whose observation was logged.
    pub logged: u64,
    /// Those whose logs could not be read. They keep their old observation, which goes stale.
    pub failed: u64,
    /// The first hundred of those, with the reason.
    pub failures: Vec<(FeedKey, Error)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Logging {
    Everything,
    WhatIsDue,
}

impl Catalog {
    /// Observes now every feed whose declaration names a catalog stream, and logs them all. The
    /// background sweep does the same, but logs only a changed verdict or a row five minutes old.
    ///
    /// A stream that is not active has no rows, and so is `absent`.
    ///
    /// # Errors
    /// The store cannot be written to, or its logs live in storage that this program lacks.
    pub fn refresh_observations(&self) -> Result<Refreshed> {
        if self.engine().is_read_only() {
            return Err(Error::ReadOnly);
        }
        sweep(self.engine(), self.name(), self.actor(), Logging::Everything)
    }
}

pub(super) fn sweep_all(engine: &Arc<Engine>) -> Result<()> {
    if engine.plane.is_unshared() {
        return Ok(());
    }
    let mut outcome = Ok(());
    for tenant in all_tenants(engine)? {
        let refreshed = sweep(engine, &tenant?, &engine.options.actor, Logging::WhatIsDue);
        let failure =
            refreshed.map_or_else(Some, |it| it.failures.into_iter().next().map(|it| it.1));
        outcome = outcome.and(failure.map_or(Ok(()), Err));
    }
    outcome
}

fn sweep(
    engine: &Arc<Engine>,
    tenant: &TenantName,
    actor: &Actor,
    logging: Logging,
) -> Result<Refreshed> {
    let started = engine.options.clock.now();
    let mut rows = Listing::new(engine.published()?, tenant.clone(), move |view, page| {
        view.swept_presence(started, page)
    });
    let mut refreshed = Refreshed::default();
    loop {
        let rows = rows.by_ref().take(FEEDS_PER_ENTRY).collect::<Result<Vec<_>>>()?;
        if rows.is_empty() {
            return Ok(refreshed);
        }
        engine.plane.get()?;
        // Before the logs are read, so that a slow read cannot make a busy stream look quiet.
        let now = engine.options.clock.now();
        let observations = observe_all(engine, tenant, &rows, now)?;
        let mut due = Vec::new();
        for (row, observation) in rows.into_iter().zip(observations) {
            refreshed.examined += 1;
            match observation {
                Ok(it) if logging == Logging::Everything || is_due(&row, &it, now) => due.push(it),
                Ok(_) => {}
                Err(error) => refreshed.note_failure(row.declaration.key, error),
            }
        }
        if !due.is_empty() {
            let observe = engine.mutate(tenant, Command::Observe(due), reply::tally);
            refreshed.logged += observe.actor(actor.clone()).run()?.applied;
        }
    }
}

/// One outcome for each row. Storage that hangs on some streams must not blind the sweep to the rest.
fn observe_all(
    engine: &Engine,
    tenant: &TenantName,
    rows: &[PresenceRow],
    now: UnixMs,
) -> Result<Vec<Result<Observation>>> {
    let interval = engine.options.upkeep_interval;
    let patience = interval.map_or(PATIENCE_MAX, |it| it.clamp(PATIENCE_MIN, PATIENCE_MAX));
    let look = |(at, row)| async move { (at, observe(engine, tenant, row, now).await) };
    let mut looks: FuturesUnordered<_> = rows.iter().enumerate().map(look).collect();
    let mut outcomes = vec![None; rows.len()];
    while let Some((at, outcome)) = engine.chores.wait(patience, looks.next())?.flatten() {
        outcomes[at] = Some(outcome);
    }
    let unanswered = || Err(Error::TimedOut("the log storage to give a log's state".to_owned()));
    Ok(outcomes.into_iter().map(|outcome| outcome.unwrap_or_else(unanswered)).collect())
}

async fn observe(
    engine: &Engine,
    tenant: &TenantName,
    row: &PresenceRow,
    now: UnixMs,
) -> Result<Observation> {
    let named = row.declaration.stream.as_ref();
    let stream =
        named.map(|id| engine.read(tenant, |view| view.active_stream(id))).transpose()?.flatten();
    let summary = match stream {
        Some(stream) => engine.plane.get()?.summary(&stream.layout.log_ids).await?,
        None => Summary::default(),
    };
    let observation = summary.to_observation(row.declaration.key.clone()).with_observed_at(now);
    // The store would refuse it, and with it every other feed of the entry.
    if observation.last_seen_ms > now.plus(CLOCK_AHEAD_MAX) {
        let time = observation.last_seen_ms;
        return Err(Error::invalid(format!(
            "its stream holds the event time {time}, more than a day ahead"
        )));
    }
    Ok(observation)
}

fn is_due(row: &PresenceRow, observation: &Observation, now: UnixMs) -> bool {
    let logged_at = row.observation.as_ref().and_then(|it| it.observed_at);
    row.declaration.presence(Some(observation)) != Some(row.presence)
        || observation.is_ahead_of(now, row.declaration.stale_after_ms) != row.ahead
        || logged_at.is_none_or(|at| at.plus(REFRESH_AFTER) <= now || at.is_ahead_of(now))
}

impl Refreshed {
    fn note_failure(&mut self, key: FeedKey, error: Error) {
        self.failed += 1;
        if self.failures.len() < FAILURES_KEPT_MAX {
            self.failures.push((key, error));
        }
    }
}
