//! What a store does without being asked: finishing lifecycle work, ending lapsed leases,
//! observing declared streams, and noticing lost observers.

mod follow_up;
mod leases;
mod lifecycle;
mod overdue;
mod recovery;
pub(crate) mod sweep;
mod tasks;

use std::{
    iter,
    sync::{Arc, Weak},
    time::Duration,
};

use streambook_model::{Result, TenantName};

use self::{follow_up::LifecycleHook, tasks::Tasks};
use crate::{engine::Engine, listing::Listing, logs::PartitionLogs, state::closed};

pub(crate) struct Upkeep {
    engine: Arc<Engine>,
    pub(crate) logs: PartitionLogs,
    tasks: Tasks,
    last_requester: lifecycle::LastRequester,
    lease_lock: leases::EndLock,
}

impl Upkeep {
    /// Hooks into the pipeline, so this must come before the first write.
    pub(crate) fn new(engine: &Arc<Engine>, logs: PartitionLogs) -> Arc<Self> {
        Arc::new_cyclic(|upkeep: &Weak<Self>| {
            engine
                .pipeline
                .set_hook(Box::new(LifecycleHook::new(upkeep.clone(), logs.requirements())));
            Self {
                engine: Arc::clone(engine),
                logs,
                tasks: Tasks::default(),
                last_requester: Default::default(),
                lease_lock: Default::default(),
            }
        })
    }

    /// Starts the background threads. Leases need one even in a program that lacks the log storage.
    pub(crate) fn start(self: &Arc<Self>) -> Result<()> {
        self.logs.start()?;
        // Terms start now, and no reader may find the keys of a lease that a fork has made void. The
        // thread reports a failure.
        let _ = leases::end_lapsed(&self.engine, &self.lease_lock);
        let upkeep = Arc::clone(self);
        self.engine.spawn("leases", move |engine| leases::run(engine, &upkeep.lease_lock))?;
        let has_logs = !self.logs.is_absent();
        let workers = &self.engine.workers;
        if has_logs {
            self.tasks.start(workers)?;
        }
        let Some(interval) = self.engine.options.upkeep_interval else { return Ok(()) };

        // These are two threads, so that storage which is slow to provision delays no observation.
        if has_logs {
            let upkeep = Arc::clone(self);
            workers.spawn("recovery", move || {
                upkeep.repeat(interval, || recovery::start(&upkeep).map(drop));
            })?;
        }
        let upkeep = Arc::clone(self);
        workers.spawn("sweep", move || {
            // Sleeping first keeps a short-lived command from logging a sweep that nobody asked for.
            if upkeep.engine.workers.sleep(interval) {
                upkeep.repeat(interval, || upkeep.look_after_feeds());
            }
        })
    }

    /// The sweep comes first, so that it is not reported as a lost observer after a long stop.
    fn look_after_feeds(&self) -> Result<()> {
        sweep::sweep_all(self).and(overdue::log_all(self))
    }

    /// Does at once what the background threads would, and waits for it.
    pub(crate) fn run_until_idle(self: &Arc<Self>) -> Result<()> {
        if self.engine.options.is_read_only() || !self.engine.is_leader() {
            return Ok(());
        }
        let ended = leases::end_lapsed(&self.engine, &self.lease_lock);
        let recovered = if self.logs.is_absent() { Ok(()) } else { recovery::run_to_end(self) };
        ended.and(recovered).and(self.look_after_feeds())
    }

    /// Gives the running lifecycle tasks time to finish, and cancels the rest. Their work is promised
    /// in the log, so the next open finishes it.
    pub(crate) fn stop(&self) {
        self.tasks.stop(self.engine.options.close_wait);
        self.logs.stop();
    }

    fn repeat(&self, interval: Duration, work: impl Fn() -> Result<()>) {
        loop {
            if self.engine.is_leader()
                && let Err(error) = work()
                && error != closed()
            {
                tracing::warn!(%error, "background work failed, and will be tried again");
            }
            if !self.engine.workers.sleep(interval) {
                return;
            }
        }
    }

    fn all_tenants(&self) -> Result<impl Iterator<Item = Result<TenantName>> + use<>> {
        let image = self.engine.state.image()?;
        let created = Listing::new(image, TenantName::default(), |view, page| view.tenants(page));
        Ok(iter::once(Ok(TenantName::default())).chain(created.map(|tenant| Ok(tenant?.name))))
    }
}
