//! Starts watches and consumers on a tenant's events.

use streambook_model::{ConsumerId, Result, Subject};

use super::Catalog;
use crate::{
    consumer::ConsumerRunner,
    watch::{Start, Watch},
};

/// # Watches
impl Catalog {
    /// Follows the events of a family, or of a [`Subject`] that also has a scope.
    ///
    /// # Errors
    /// `invalid_cursor`, with the reason, if the start is from another store, tenant, subject or
    /// history, or from the future.
    pub fn watch(&self, subject: impl Into<Subject>, start: impl Into<Start>) -> Result<Watch> {
        Watch::new(self.store.to_ref(), &self.tenant, subject.into(), start.into())
    }

    /// Returns a runner for the consumer `id`, which follows `subject`. A new consumer starts at
    /// the beginning, or [at the head](ConsumerRunner::with_from_head).
    pub fn consumer(&self, id: &ConsumerId, subject: impl Into<Subject>) -> ConsumerRunner {
        ConsumerRunner::new(self.store.to_ref(), &self.tenant, &self.actor, id, subject.into())
    }
}
