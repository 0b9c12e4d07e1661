//! A bound on the bytes that several tasks hold at once.

use std::{io, sync::Arc};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Bytes that return to their budget when this is dropped.
pub(crate) type Reservation = OwnedSemaphorePermit;

pub(crate) struct Budget {
    free: Arc<Semaphore>,
    bytes_max: u32,
}

impl Budget {
    pub(crate) fn new(bytes_max: u32) -> Self {
        Self { free: Arc::new(Semaphore::new(bytes_max as usize)), bytes_max }
    }

    /// Waits until there is room for `bytes`. A request for more than the whole budget waits until
    /// all of it is free.
    pub(crate) async fn reserve(&self, bytes: usize) -> io::Result<Reservation> {
        let bytes = u32::try_from(bytes).unwrap_or(u32::MAX).min(self.bytes_max);
        Arc::clone(&self.free).acquire_many_owned(bytes).await.map_err(io::Error::other)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::Budget;

    #[test]
    fn a_reservation_waits_for_room_and_one_past_the_budget_is_made_alone() {
        let budget = Budget::new(10);
        let reserve = |bytes| budget.reserve(bytes).now_or_never();
        let held = reserve(6).unwrap().unwrap();
        assert!(reserve(4).is_some());
        assert!(reserve(5).is_none());
        assert!(reserve(usize::MAX).is_none());
        drop(held);
        let _all = reserve(usize::MAX).unwrap().unwrap();
        assert!(reserve(1).is_none());
    }
}
