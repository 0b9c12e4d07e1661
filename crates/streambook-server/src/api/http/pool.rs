//! Places for requests that last, of which no tenant's tokens can take more than half.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use streambook::TenantName;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{
    Caller, Scope,
    api::{
        Result,
        session::{places, take_place},
    },
};

pub(super) struct Pool {
    /// What takes a place, for the refusal.
    what: &'static str,
    all: Arc<Semaphore>,
    share: usize,
    shares: Mutex<HashMap<TenantName, Arc<Semaphore>>>,
}

/// Given back when it is dropped.
pub(super) struct Place {
    _of_all: OwnedSemaphorePermit,
    _of_share: Option<OwnedSemaphorePermit>,
}

impl Pool {
    pub(super) fn new(what: &'static str, limit: usize) -> Self {
        Self { what, all: places(limit), share: limit.div_ceil(2), shares: Mutex::default() }
    }

    pub(super) fn take(&self, caller: &Caller) -> Result<Place> {
        let _of_share = match &caller.scope {
            Scope::Tenant(tenant) => {
                let mut shares = self.shares.lock();
                // A place holds its share, so these are the shares in use.
                shares.retain(|_, share| Arc::strong_count(share) > 1);
                let share = shares.entry(tenant.clone()).or_insert_with(|| places(self.share));
                Some(take_place(share, self.what)?)
            }
            Scope::Operator => None,
        };
        Ok(Place { _of_all: take_place(&self.all, self.what)?, _of_share })
    }
}
