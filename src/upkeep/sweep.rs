//! Observes the feeds whose declaration names a catalog stream, from the state of its logs.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use streambook_data::Summary;
use streambook_model::{
    Actor, Command, Error, FeedKey, Observation, PresenceRow, Result, TenantName, UnixMs,
    internal::Schedules, limits::CLOCK_AHEAD_MAX,
};

use super::Upkeep;
use crate::{
    listing::Listing,
    mutation::{Mutation, reply},
};

/// A row whose verdict is unchanged is logged again at this age, to show that the observer is alive.
/// A third of the store's `observation_stale_after` is used instead, if that is less.
const REFRESH_AFTER: Duration = Duration::from_mins(5);
/// This many feeds are observed together, and share one entry.
const FEEDS_PER_ENTRY: usize = 1024;
/// A sweep stops waiting once the storage has been silent for an upkeep interval, within these bounds.
const TIMEOUT_MIN: Duration = Duration::from_secs(1);
const TIMEOUT_MAX: Duration = Duration::from_secs(30);
const FAILURES_KEPT_MAX: usize = 100;

/// The result of observing the declared catalog streams.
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

/// Observes every feed of `tenant` that names a catalog stream, and logs them all.
pub(crate) fn refresh(upkeep: &Upkeep, tenant: &TenantName, actor: &Actor) -> Result<Refreshed> {
    if upkeep.engine.options.is_read_only() {
        return Err(Error::ReadOnly);
    }
    sweep(upkeep, tenant, actor, Logging::Everything)
}

/// Sweeps every tenant, and returns the first failure.
pub(super) fn sweep_all(upkeep: &Upkeep) -> Result<()> {
    if upkeep.logs.is_absent() || upkeep.logs.is_unshared() {
        return Ok(());
    }
    let mut first_failure = None;
    for tenant in upkeep.all_tenants()? {
        let failure =
            match sweep(upkeep, &tenant?, &upkeep.engine.options.actor, Logging::WhatIsDue) {
                Ok(refreshed) => refreshed.failures.into_iter().next().map(|(_, error)| error),
                Err(error) => Some(error),
            };
        first_failure = first_failure.or(failure);
    }
    first_failure.map_or(Ok(()), Err)
}

fn sweep(
    upkeep: &Upkeep,
    tenant: &TenantName,
    actor: &Actor,
    logging: Logging,
) -> Result<Refreshed> {
    let engine = &upkeep.engine;
    let started = engine.options.clock.now();
    let image = engine.state.image()?;
    let mut schedules = Schedules::default();
    let mut rows = Listing::new(Arc::clone(&image), tenant.clone(), move |view, page| {
        view.swept_presence(started, page)
    });
    let mut refreshed = Refreshed::default();
    loop {
        let rows = rows.by_ref().take(FEEDS_PER_ENTRY).collect::<Result<Vec<_>>>()?;
        if rows.is_empty() {
            return Ok(refreshed);
        }
        upkeep.logs.plane()?;
        // The clock is read before the logs are, so that a slow read cannot make a busy stream look quiet.
        let now = engine.options.clock.now();
        let observations = observe_all(upkeep, tenant, &rows, now)?;
        let mut due = Vec::new();
        for (row, observation) in rows.into_iter().zip(observations) {
            refreshed.examined += 1;
            let observation = observation.and_then(|mut it| {
                let declaration = Some(&row.declaration);
                image.view(tenant, |view| schedules.measure(view, declaration, &mut it))?;
                Ok(it)
            });
            match observation {
                Ok(it) if logging == Logging::Everything || is_due(upkeep, &row, &it, now) => {
                    due.push(it)
                }
                Ok(_) => {}
                Err(error) => refreshed.add_failure(row.declaration.key, error),
            }
        }
        if !due.is_empty() {
            let observe = Mutation::by_store(engine, tenant, Command::Observe(due), reply::tally);
            refreshed.logged += observe.actor(actor.clone()).run()?.applied;
        }
    }
}

/// Returns one outcome for each row. Storage that hangs on some streams must not hide the rest.
fn observe_all(
    upkeep: &Upkeep,
    tenant: &TenantName,
    rows: &[PresenceRow],
    now: UnixMs,
) -> Result<Vec<Result<Observation>>> {
    let interval = upkeep.engine.options.upkeep_interval;
    let timeout = interval.map_or(TIMEOUT_MAX, |it| it.clamp(TIMEOUT_MIN, TIMEOUT_MAX));
    let mut running = FuturesUnordered::new();
    for (position, row) in rows.iter().enumerate() {
        running.push(async move { (position, observe(upkeep, tenant, row, now).await) });
    }
    let timed_out = Error::TimedOut("the log storage to give a log's state".to_owned());
    let mut outcomes = vec![Err(timed_out); rows.len()];
    while let Some(Some((position, outcome))) = upkeep.tasks.block_on(timeout, running.next())? {
        outcomes[position] = outcome;
    }
    Ok(outcomes)
}

async fn observe(
    upkeep: &Upkeep,
    tenant: &TenantName,
    row: &PresenceRow,
    now: UnixMs,
) -> Result<Observation> {
    let stream = match &row.declaration.stream {
        Some(id) => upkeep.engine.state.lookup(tenant, |view| view.active_stream(id))?,
        None => None,
    };
    let summary = match stream {
        Some(stream) => upkeep.logs.plane()?.summary(&stream.layout.log_ids).await?,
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

fn is_due(upkeep: &Upkeep, row: &PresenceRow, observation: &Observation, now: UnixMs) -> bool {
    let refresh_after = REFRESH_AFTER.min(upkeep.engine.options.observation_stale_after / 3);
    let logged_at = row.observation.as_ref().and_then(|it| it.observed_at);
    row.declaration.presence(Some(observation)) != Some(row.presence)
        || observation.is_ahead_of(now, row.declaration.stale_after_ms) != row.ahead
        || observation.open_time.is_some_and(|it| it.open != row.open)
        || logged_at.is_none_or(|at| at.plus(refresh_after) <= now || at.is_ahead_of(now))
}

impl Refreshed {
    fn add_failure(&mut self, key: FeedKey, error: Error) {
        self.failed += 1;
        if self.failures.len() < FAILURES_KEPT_MAX {
            self.failures.push((key, error));
        }
    }
}
