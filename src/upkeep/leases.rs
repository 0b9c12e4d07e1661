//! Ends the leases on keys that have lapsed.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use streambook_model::{
    Command, Error, Result, TenantName,
    internal::{GrantedLease, UpkeepCommand},
};

use crate::{
    engine::{Engine, Freshness},
    listing::Listing,
    mutation::{Mutation, reply},
    state::closed,
};

/// A lease ends at most about this long after its term.
const CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// The pause after a fault, which is unlikely to pass soon.
const FAULT_INTERVAL: Duration = Duration::from_secs(10);
/// This many leases are ended at once. Each has its own entry, and they share a sync.
const ENDS_IN_FLIGHT_MAX: usize = 256;

/// Held while leases are being ended, so that whoever asks for that next finds it finished.
pub(super) type EndLock = Mutex<()>;

/// Runs the thread that ends leases, until the workers stop.
pub(super) fn run(engine: &Arc<Engine>, lock: &EndLock) {
    let mut pause = CHECK_INTERVAL;
    while engine.workers.sleep(pause) {
        pause = match end_lapsed(engine, lock) {
            Ok(())
            | Err(Error::Unavailable(_) | Error::OutcomeUnknown(_) | Error::Lagging { .. }) => {
                CHECK_INTERVAL
            }
            Err(error) if error == closed() => return,
            Err(error) => {
                tracing::warn!(%error, "lapsed leases could not be ended, and will be tried again");
                FAULT_INTERVAL
            }
        };
    }
}

/// Ends every lease whose time is up, if this store leads.
pub(super) fn end_lapsed(engine: &Arc<Engine>, lock: &EndLock) -> Result<()> {
    let _ending = lock.lock();
    let timers = &engine.pipeline.lease_timers;
    while let Some(term) = engine.leading_term() {
        timers.enter(term);
        if timers.begin_load() {
            load(engine).inspect_err(|_| timers.require_load())?;
        }
        let mut ending = Vec::new();
        for (tenant, fence) in timers.lapsed(ENDS_IN_FLIGHT_MAX) {
            let command = Command::Upkeep(UpkeepCommand::EndLapsedLease(fence));
            ending.push(Mutation::by_store(engine, &tenant, command, reply::done).submit());
        }
        let is_last_round = ending.len() < ENDS_IN_FLIGHT_MAX;
        for end in ending {
            end.wait()?;
        }
        if is_last_round {
            break;
        }
    }
    Ok(())
}

/// Gives a full term to each lease that has no timer, and none to one from before a fork of history.
fn load(engine: &Engine) -> Result<()> {
    engine.require_current(Freshness::Linearizable)?;
    let image = engine.state.image()?;
    let tenant = TenantName::default();
    let last_fork = image.view(&tenant, |view| view.last_fork())?;
    for granted in Listing::new(image, tenant, |view, page| view.kv_leases_of_all_tenants(page)) {
        let GrantedLease { tenant, lease, granted_at, .. } = granted?;
        let ttl_ms = if granted_at > last_fork { lease.ttl_ms } else { 0 };
        engine.pipeline.lease_timers.load((tenant, lease.fence), Duration::from_millis(ttl_ms));
    }
    Ok(())
}
