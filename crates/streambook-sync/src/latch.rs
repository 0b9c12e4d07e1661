//! A flag that others can wait for.

use std::{
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    time::Duration,
};

use event_listener::Event;

use crate::wait::wait_until;

/// A flag that is set once, and never cleared.
#[derive(Debug, Default)]
pub struct Latch {
    is_set: AtomicBool,
    was_set: Event,
}

impl Latch {
    /// Sets the flag, and wakes everyone who waits for it.
    pub fn set(&self) {
        self.is_set.store(true, SeqCst);
        self.was_set.notify(usize::MAX);
    }

    /// Returns whether the flag is set.
    pub fn is_set(&self) -> bool {
        self.is_set.load(SeqCst)
    }

    /// Blocks until the flag is set, and returns false if `limit` passes first.
    pub fn wait_timeout(&self, limit: Duration) -> bool {
        wait_until(&self.was_set, limit, || Ok(self.is_set())) == Ok(true)
    }

    /// Completes once the flag is set.
    pub async fn wait(&self) {
        let listener = self.was_set.listen();
        if !self.is_set() {
            listener.await;
        }
    }
}
