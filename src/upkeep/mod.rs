//! What a store does without being asked: finishing lifecycle work, and observing declared streams.

mod chores;
mod lifecycle;
mod plane;
mod read_only;
mod sweep;

use std::{sync::Arc, time::Duration};

use streambook_model::{Error, Result, TenantName};

pub use self::sweep::Refreshed;
pub(crate) use self::{chores::Chores, lifecycle::FollowUp, plane::Plane};
use crate::{
    Listing, Store,
    engine::{Engine, closed},
};

pub(crate) fn start(engine: &Arc<Engine>) -> Result<()> {
    if engine.plane.is_elsewhere() {
        return Ok(());
    }
    chores::start(engine)?;
    let Some(interval) = engine.options.upkeep_interval else { return Ok(()) };
    // Apart, so that storage which is slow to provision does not hold up the observations.
    engine.spawn("recovery", move |engine| {
        repeat(engine, interval, |engine| lifecycle::recover(engine).map(drop))
    })?;
    engine.spawn("sweep", move |engine| {
        // Rests first, so that a short-lived command does not log a sweep nobody asked for.
        if engine.workers.rest(interval) {
            repeat(engine, interval, sweep::sweep_all);
        }
    })
}

fn repeat(engine: &Arc<Engine>, interval: Duration, task: impl Fn(&Arc<Engine>) -> Result<()>) {
    loop {
        if engine.leads()
            && let Some(error) = task(engine).err().filter(|it| *it != closed())
        {
            tracing::warn!(%error, "background work failed, and will be tried again");
        }
        if !engine.workers.rest(interval) {
            return;
        }
    }
}

fn all_tenants(engine: &Engine) -> Result<impl Iterator<Item = Result<TenantName>>> {
    let created =
        Listing::new(engine.published()?, TenantName::default(), |view, page| view.tenants(page));
    Ok(std::iter::once(Ok(TenantName::default())).chain(created.map(|tenant| Ok(tenant?.name))))
}

impl Store {
    /// Does now, and waits for, what the background would: finishes the creates, growths, drops and
    /// purges that nobody is working on, sweeps declared streams, and lets custom projections catch up.
    ///
    /// With [`upkeep_interval`](crate::Options::upkeep_interval) off and a
    /// [`ManualClock`](crate::ManualClock), this makes a test deterministic. In a cluster, only the
    /// leader has lifecycle work and sweeps to do.
    ///
    /// # Errors
    /// The first failure of the storage. Whatever else could be done has been.
    pub fn run_until_idle(&self) -> Result<()> {
        let engine = self.engine();
        let mut outcome = Ok(());
        if !engine.is_read_only() && !engine.plane.is_elsewhere() && engine.leads() {
            outcome = lifecycle::recover_all(engine).and(sweep::sweep_all(engine));
        }
        let head = self.head()?.index;
        for custom in &engine.customs {
            match custom.wait_for(head, streambook_model::limits::WAIT_MAX) {
                // A projection that has stopped is idle. Its status says why.
                Ok(()) | Err(Error::Lagging { .. }) => {}
                Err(fault) => return Err(fault),
            }
        }
        outcome
    }
}
