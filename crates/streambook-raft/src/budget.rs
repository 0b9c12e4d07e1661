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

    /// Waits until there is room for `bytes`. More than the whole budget waits until all is free.
    pub(crate) async fn reserve(&self, bytes: usize) -> io::Result<Reservation> {
        let bytes = u32::try_from(bytes).unwrap_or(u32::MAX).min(self.bytes_max);
        Arc::clone(&self.free).acquire_many_owned(bytes).await.map_err(io::Error::other)
    }
}
