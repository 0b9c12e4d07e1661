//! Logs what happens to feeds by the mere passing of time: an observer is lost, or a silence runs out.

use streambook_model::{
    Command, Format, Result, TenantName, UnixMs,
    internal::{UpkeepCommand, whole_ms},
};

use super::Upkeep;
use crate::{
    listing::Listing,
    mutation::{Mutation, reply},
};

/// One entry names at most this many feeds, which fit in it even with the longest keys.
const FEEDS_PER_ENTRY: usize = 10_000;

/// Logs the lost observers and expired silences of every tenant, and returns the first failure.
pub(super) fn log_all(upkeep: &Upkeep) -> Result<()> {
    let mut outcome = Ok(());
    for tenant in upkeep.all_tenants()? {
        outcome = outcome.and(log(upkeep, &tenant?));
    }
    outcome
}

fn log(upkeep: &Upkeep, tenant: &TenantName) -> Result<()> {
    let engine = &upkeep.engine;
    let image = engine.state.image()?;
    if image.view(tenant, |view| view.format(Format::V1))? == Format::V1 {
        return Ok(());
    }
    let send = |command| Mutation::by_store(engine, tenant, command, reply::done).run();
    let now = engine.options.clock.now();
    for id in image.view(tenant, |view| view.expired_silences(now))? {
        send(Command::EndSilence(id))?;
    }
    let limit_ms = whole_ms(engine.options.observation_stale_after);
    let observed_before = UnixMs::new(now.get().saturating_sub(limit_ms));
    let mut unobserved = Listing::new(image, tenant.clone(), move |view, page| {
        view.newly_unobserved(observed_before, page)
    });
    loop {
        let keys = unobserved.by_ref().take(FEEDS_PER_ENTRY).collect::<Result<Vec<_>>>()?;
        if keys.is_empty() {
            return Ok(());
        }
        send(Command::Upkeep(UpkeepCommand::NoticeLostObservers { keys, observed_before }))?;
    }
}
