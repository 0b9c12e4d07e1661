//! Waits until reads, custom projections and background work have caught up with the log.

use std::time::Duration;

use streambook_data::Call;
use streambook_model::{Error, ProjectionName, Result, limits::WAIT_MAX};
use streambook_sync::wait_until_async;

use super::Store;
use crate::{projection::reader::Projection, watch::required::Required};

impl Store {
    /// Waits until every built-in read reflects the entry at an index or a cursor.
    ///
    /// # Errors
    /// `lagging`, with the applied and the required index, once `timeout` has passed.
    /// `invalid_cursor` for a cursor of another store or history.
    pub fn wait_for(&self, required: impl Into<Required>, timeout: Duration) -> Result<()> {
        let required = required.into();
        let state = &self.engine().state;
        state.wait_for(required.index_in(state)?, timeout)?;
        required.index_in(state).map(drop)
    }

    /// [`wait_for`](Self::wait_for), to await under any runtime.
    pub fn caught_up(&self, required: impl Into<Required>, timeout: Duration) -> Call<()> {
        let store = self.clone();
        let required = required.into();
        Call::new(async move {
            let state = &store.engine().state;
            let index = required.index_in(state)?;
            wait_until_async(state.changed(), timeout, || Ok(store.head()?.index >= index)).await?;
            store.wait_for(required, Duration::ZERO)
        })
    }

    /// Like [`Catalog::read`](crate::Catalog::read), for the store's own reads, such as
    /// [`tenant`](Self::tenant).
    ///
    /// # Errors
    /// `unavailable` or `lagging` on a member of a cluster, or that of `read`.
    pub async fn read<T>(&self, read: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        self.engine().after_read_barrier(self.freshness, || read(self)).await
    }

    /// Returns a projection that was registered with
    /// [`Options::with_projection`](crate::Options::with_projection).
    ///
    /// # Errors
    /// `no_such_projection`.
    pub fn projection(&self, name: &str) -> Result<Projection> {
        let custom = self.projections().get(&ProjectionName::new(name)?)?;
        Ok(Projection::new(self.to_ref(), custom))
    }

    /// Does now, and waits for, what the background would: finishes the creates, growths, drops and
    /// purges that nobody is working on, ends lapsed leases, sweeps declared streams, and lets custom
    /// projections catch up.
    ///
    /// With [`upkeep_interval`](crate::Options::upkeep_interval) off and a
    /// [`ManualClock`](crate::ManualClock), this makes a test deterministic. In a cluster, only the
    /// leader has such work to do.
    ///
    /// # Errors
    /// The first failure of the storage. Whatever else could be done has been.
    pub fn run_until_idle(&self) -> Result<()> {
        let outcome = self.upkeep().run_until_idle();
        let head = self.head()?.index;
        for custom in self.projections().iter() {
            match custom.wait_for(head, WAIT_MAX) {
                // A projection that has stopped is idle. Its status says why.
                Ok(()) | Err(Error::Lagging { .. }) => {}
                Err(fault) => return Err(fault),
            }
        }
        if self.engine().options.is_read_only() {
            return outcome;
        }
        outcome.and(self.handle.offloader.snapshot_if_due())
    }
}
