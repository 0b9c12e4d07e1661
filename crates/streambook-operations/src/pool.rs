//! A semaphore of which the tokens of one tenant can hold at most half.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use streambook::TenantName;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use crate::{
    caller::Scope,
    problem::{Code, Problem, Result},
};

/// The units of a limited resource. The operator may hold all of them, and a tenant half.
#[derive(Debug)]
pub struct Pool {
    /// What the units count, in the words of a refusal.
    what: &'static str,
    total: Arc<Semaphore>,
    units: usize,
    shares: Mutex<HashMap<TenantName, Arc<Semaphore>>>,
    released: Arc<Notify>,
}

/// Some units of a [`Pool`]. Dropping the permit releases them.
#[derive(Debug)]
pub struct Permit {
    of_total: OwnedSemaphorePermit,
    of_share: Option<OwnedSemaphorePermit>,
    /// This field is dropped last, so that the units are free when it notifies.
    released: NotifyOnDrop,
}

#[derive(Debug)]
struct NotifyOnDrop(Arc<Notify>);

impl Drop for NotifyOnDrop {
    fn drop(&mut self) {
        self.0.notify_waiters();
    }
}

/// Returns a semaphore with `units` permits, or with as many as tokio allows.
pub fn semaphore(units: usize) -> Arc<Semaphore> {
    Arc::new(Semaphore::new(units.min(Semaphore::MAX_PERMITS)))
}

impl Pool {
    /// Returns a pool whose refusal says "too many `what` at once".
    pub fn new(what: &'static str, units: usize) -> Self {
        Self {
            what,
            total: semaphore(units),
            units: units.min(Semaphore::MAX_PERMITS),
            shares: Mutex::default(),
            released: Arc::default(),
        }
    }

    /// Returns the most units that one tenant can hold.
    pub(crate) fn share_units(&self) -> usize {
        self.units.div_ceil(2)
    }

    /// Returns how many units are held.
    pub fn held_units(&self) -> usize {
        self.units.saturating_sub(self.total.available_permits())
    }

    /// Takes one unit, or refuses at once.
    pub fn acquire_or_refuse(&self, scope: &Scope) -> Result<Permit> {
        self.try_acquire(scope, 1).ok_or_else(|| self.refusal())
    }

    pub(crate) fn try_acquire(&self, scope: &Scope, units: u32) -> Option<Permit> {
        let of_share = match self.share_of(scope) {
            Some(share) => Some(share.try_acquire_many_owned(units).ok()?),
            None => None,
        };
        let of_total = Arc::clone(&self.total).try_acquire_many_owned(units).ok()?;
        Some(Permit { of_total, of_share, released: NotifyOnDrop(Arc::clone(&self.released)) })
    }

    /// Waits until all the units are free at once. It holds none meanwhile, so others may overtake.
    pub(crate) async fn acquire_when_free(&self, scope: &Scope, units: u32) -> Permit {
        loop {
            let released = self.released.notified();
            if let Some(permit) = self.try_acquire(scope, units) {
                return permit;
            }
            released.await;
        }
    }

    /// Waits in a queue. A tenant first waits for its own share, so its backlog delays no other.
    ///
    /// The head of the queue holds each unit that becomes free, so a wait for several units needs a
    /// deadline.
    pub async fn acquire(&self, scope: &Scope, units: u32) -> Permit {
        // A cancelled wait releases units too, so this is created before the wait.
        let released = NotifyOnDrop(Arc::clone(&self.released));
        let acquire = async |semaphore: Arc<Semaphore>| {
            semaphore.acquire_many_owned(units).await.expect("a pool is never closed")
        };
        let of_share = match self.share_of(scope) {
            Some(share) => Some(acquire(share).await),
            None => None,
        };
        let of_total = acquire(Arc::clone(&self.total)).await;
        Permit { of_total, of_share, released }
    }

    pub(crate) fn refusal(&self) -> Problem {
        Problem::new(Code::TooManyRequests, format!("too many {} at once", self.what))
    }

    fn share_of(&self, scope: &Scope) -> Option<Arc<Semaphore>> {
        let Scope::Tenant(tenant) = scope else { return None };
        let mut shares = self.shares.lock();
        // Each permit and each waiter refers to its share, so this drops only unused shares.
        shares.retain(|_, share| Arc::strong_count(share) > 1);
        let share = shares.entry(tenant.clone()).or_insert_with(|| semaphore(self.share_units()));
        Some(Arc::clone(share))
    }
}

impl Permit {
    pub(crate) fn units(&self) -> usize {
        self.of_total.num_permits()
    }

    /// Adds the units of another permit of the same pool and scope.
    pub(crate) fn merge(&mut self, other: Self) {
        self.of_total.merge(other.of_total);
        if let (Some(own), Some(other)) = (&mut self.of_share, other.of_share) {
            own.merge(other);
        }
    }

    /// Releases whatever it holds above `units`.
    pub(crate) fn shrink_to(&mut self, units: usize) {
        let surplus = self.units().saturating_sub(units);
        if surplus == 0 {
            return;
        }
        drop(self.of_total.split(surplus));
        if let Some(share) = &mut self.of_share {
            drop(share.split(surplus));
        }
        self.released.0.notify_waiters();
    }
}
