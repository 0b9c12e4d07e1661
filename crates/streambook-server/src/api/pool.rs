//! A limited resource, of which no tenant's tokens can take more than half.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use streambook::TenantName;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use super::Result;
use crate::{Code, Problem, Scope};

#[derive(Debug)]
pub(crate) struct Pool {
    /// What is counted, for the refusal.
    what: &'static str,
    all: Arc<Semaphore>,
    share: usize,
    shares: Mutex<HashMap<TenantName, Arc<Semaphore>>>,
    freed: Arc<Notify>,
}

/// Some units of a [`Pool`], which are given back when this is dropped.
#[derive(Debug)]
pub(crate) struct Permit {
    of_all: OwnedSemaphorePermit,
    of_share: Option<OwnedSemaphorePermit>,
    /// Last, so that the units are free when it notifies.
    freed: NotifyOnDrop,
}

#[derive(Debug)]
struct NotifyOnDrop(Arc<Notify>);

impl Drop for NotifyOnDrop {
    fn drop(&mut self) {
        self.0.notify_waiters();
    }
}

pub(crate) fn semaphore(units: usize) -> Arc<Semaphore> {
    Arc::new(Semaphore::new(units.min(Semaphore::MAX_PERMITS)))
}

impl Pool {
    pub(crate) fn new(what: &'static str, units: usize) -> Self {
        let (all, share) = (semaphore(units), units.div_ceil(2));
        Self { what, all, share, shares: Mutex::default(), freed: Arc::default() }
    }

    /// The most that one tenant's tokens can hold.
    pub(crate) fn share(&self) -> usize {
        self.share
    }

    /// Takes one unit, or refuses at once.
    pub(crate) fn try_take_one(&self, scope: &Scope) -> Result<Permit> {
        self.try_take(scope, 1).ok_or_else(|| self.refusal())
    }

    pub(crate) fn try_take(&self, scope: &Scope, units: u32) -> Option<Permit> {
        let take = |from: Arc<Semaphore>| from.try_acquire_many_owned(units);
        let of_share = self.share_of(scope).map(take).transpose().ok()?;
        let of_all = take(Arc::clone(&self.all)).ok()?;
        Some(Permit { of_all, of_share, freed: NotifyOnDrop(Arc::clone(&self.freed)) })
    }

    /// Waits until all the units are free at once. It takes none meanwhile, so others may overtake.
    pub(crate) async fn take_when_free(&self, scope: &Scope, units: u32) -> Permit {
        loop {
            let freed = self.freed.notified();
            if let Some(permit) = self.try_take(scope, units) {
                return permit;
            }
            freed.await;
        }
    }

    /// Waits in line. A tenant first waits for its own share, so that its backlog delays no other.
    ///
    /// The first in line holds each unit that becomes free, so a wait for several needs a deadline.
    pub(crate) async fn take(&self, scope: &Scope, units: u32) -> Permit {
        // A wait that is given up frees units too.
        let freed = NotifyOnDrop(Arc::clone(&self.freed));
        let take = async |from: Arc<Semaphore>| {
            from.acquire_many_owned(units).await.expect("a pool is never closed")
        };
        let of_share = match self.share_of(scope) {
            Some(share) => Some(take(share).await),
            None => None,
        };
        Permit { of_all: take(Arc::clone(&self.all)).await, of_share, freed }
    }

    pub(crate) fn refusal(&self) -> Problem {
        Problem::new(Code::TooManyRequests, format!("too many {} at once", self.what))
    }

    fn share_of(&self, scope: &Scope) -> Option<Arc<Semaphore>> {
        let Scope::Tenant(tenant) = scope else { return None };
        let mut shares = self.shares.lock();
        // A permit or a waiter holds its share, so these are the shares in use.
        shares.retain(|_, share| Arc::strong_count(share) > 1);
        Some(Arc::clone(shares.entry(tenant.clone()).or_insert_with(|| semaphore(self.share))))
    }
}

impl Permit {
    pub(crate) fn units(&self) -> usize {
        self.of_all.num_permits()
    }

    /// Adds a permit of the same pool and scope.
    pub(crate) fn merge(&mut self, other: Self) {
        self.of_all.merge(other.of_all);
        if let Some((own, other)) = self.of_share.as_mut().zip(other.of_share) {
            own.merge(other);
        }
    }

    /// Gives back whatever it has above `units`.
    pub(crate) fn shrink_to(&mut self, units: usize) {
        let surplus = self.units().saturating_sub(units);
        drop(self.of_all.split(surplus));
        drop(self.of_share.as_mut().and_then(|share| share.split(surplus)));
        if surplus > 0 {
            self.freed.0.notify_waiters();
        }
    }
}
