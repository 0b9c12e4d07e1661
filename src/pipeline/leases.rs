//! The timers of leases on keys. They live only in the leader's memory, so a keep-alive logs nothing.
//!
//! Timers change as requests are decided, and so in their order. A lease therefore never ends after
//! a keep-alive that was accepted within its term.

use std::{
    collections::{BTreeSet, HashMap},
    mem,
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use streambook_model::{
    Accepted, Clock, Command, FenceToken, Reply, Request, TenantName, internal::UpkeepCommand,
};

/// One period in which a member leads its cluster. A later one is greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Term(pub u64);

/// A lease, and the tenant that alone may name it.
pub(crate) type LeaseId = (TenantName, FenceToken);

pub(crate) struct LeaseTimers {
    clock: Arc<dyn Clock>,
    timers: Mutex<Timers>,
}

#[derive(Default)]
struct Timers {
    term: Term,
    /// While this is false, some leases may have no timer.
    is_loaded: bool,
    /// The time that has passed by the clock, without the jumps that it made backwards.
    elapsed: Duration,
    last_reading: Duration,
    deadlines: HashMap<LeaseId, Duration>,
    by_deadline: BTreeSet<(Duration, LeaseId)>,
}

/// The steps of one request that may start or renew a lease, or find it lapsed.
pub(super) struct LeaseSteps {
    tenant: TenantName,
    /// Each step's position, with what it does to a timer.
    steps: Vec<(usize, Effect)>,
}

enum Effect {
    /// The step replies with a lease, whose term starts now.
    Restart,
    /// The timer goes even if the step finds no lease to end.
    Lapse(FenceToken),
}

impl LeaseTimers {
    pub(super) fn new(clock: Arc<dyn Clock>) -> Self {
        Self { clock, timers: Mutex::default() }
    }

    /// Forgets every timer if `term` is a new one, since other leaders had the keep-alives meanwhile.
    pub(crate) fn enter(&self, term: Term) {
        let mut timers = self.timers.lock();
        if term > timers.term {
            *timers = Timers { term, ..Timers::default() };
        }
    }

    /// Returns whether some leases may have no timer. The caller must then [`load`](Self::load) every
    /// lease, or else [`require_load`](Self::require_load) again.
    pub(crate) fn begin_load(&self) -> bool {
        !mem::replace(&mut self.timers.lock().is_loaded, true)
    }

    pub(crate) fn require_load(&self) {
        self.timers.lock().is_loaded = false;
    }

    /// Has a lease lapse after `ttl`, unless it has a timer.
    pub(crate) fn load(&self, lease: LeaseId, ttl: Duration) {
        let mut timers = self.timers.lock();
        if !timers.deadlines.contains_key(&lease) {
            let now = timers.now(&*self.clock);
            timers.set(lease, now.saturating_add(ttl));
        }
    }

    /// Returns up to `count_max` leases whose time is up.
    pub(crate) fn lapsed(&self, count_max: usize) -> Vec<LeaseId> {
        let mut timers = self.timers.lock();
        let now = timers.now(&*self.clock);
        let due = timers.by_deadline.iter().take_while(|(deadline, _)| *deadline <= now);
        due.take(count_max).map(|(_, lease)| lease.clone()).collect()
    }

    /// Comes before a request is decided. It removes the end of a lease that was kept alive while that
    /// end was queued, and returns the steps for [`update`](Self::update), if there are any.
    pub(super) fn prepare(&self, request: &mut Request) -> Option<LeaseSteps> {
        let Request { tenant, steps, dry_run, .. } = request;
        steps.retain(|step| match step.command {
            Command::Upkeep(UpkeepCommand::EndLapsedLease(fence)) => {
                self.is_lapsed(&(tenant.clone(), fence))
            }
            _ => true,
        });
        let effects = steps.iter().map(|step| Effect::of(&step.command)).enumerate();
        let steps = Vec::from_iter(effects.filter_map(|(at, effect)| Some((at, effect?))));
        (!steps.is_empty() && !*dry_run).then(|| LeaseSteps { tenant: tenant.clone(), steps })
    }

    /// Comes after a request was accepted. If its commit fails, the leases must be loaded again.
    pub(super) fn update(&self, LeaseSteps { tenant, steps }: LeaseSteps, accepted: &Accepted) {
        let mut timers = self.timers.lock();
        let now = timers.now(&*self.clock);
        for (position, effect) in steps {
            match (effect, accepted.replies.get(position)) {
                (Effect::Restart, Some(Reply::KvLease(lease))) => {
                    let id = (tenant.clone(), lease.fence);
                    // The lease in a repeated reply may have ended long ago.
                    if !accepted.repeated || timers.deadlines.contains_key(&id) {
                        timers.set(id, now.saturating_add(Duration::from_millis(lease.ttl_ms)));
                    }
                }
                (Effect::Lapse(fence), _) => timers.remove(&(tenant.clone(), fence)),
                _ => {}
            }
        }
    }

    /// Forgets the timer of a lease that has ended.
    pub(super) fn stop(&self, lease: &LeaseId) {
        self.timers.lock().remove(lease);
    }

    fn is_lapsed(&self, lease: &LeaseId) -> bool {
        let mut timers = self.timers.lock();
        let now = timers.now(&*self.clock);
        timers.deadlines.get(lease).is_some_and(|&deadline| deadline <= now)
    }
}

impl Effect {
    fn of(command: &Command) -> Option<Self> {
        match *command {
            Command::KvGrantLease { .. } | Command::KvAcquire { .. } | Command::KvKeepAlive(_) => {
                Some(Self::Restart)
            }
            Command::Upkeep(UpkeepCommand::EndLapsedLease(fence)) => Some(Self::Lapse(fence)),
            _ => None,
        }
    }
}

impl Timers {
    fn now(&mut self, clock: &dyn Clock) -> Duration {
        let reading = clock.monotonic();
        self.elapsed = self.elapsed.saturating_add(reading.saturating_sub(self.last_reading));
        self.last_reading = reading;
        self.elapsed
    }

    fn set(&mut self, lease: LeaseId, deadline: Duration) {
        self.remove(&lease);
        self.deadlines.insert(lease.clone(), deadline);
        self.by_deadline.insert((deadline, lease));
    }

    fn remove(&mut self, lease: &LeaseId) {
        if let Some(deadline) = self.deadlines.remove(lease) {
            self.by_deadline.remove(&(deadline, lease.clone()));
        }
    }
}
