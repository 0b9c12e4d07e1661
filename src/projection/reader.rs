//! Reads a custom projection's rows.

use std::{sync::Arc, time::Duration};

use serde::de::DeserializeOwned;
use streambook_data::Call;
use streambook_model::{Error, Key, KeyRange, LogIndex, Result, RowSource};
use streambook_sync::{wait_until, wait_until_async};

use crate::{
    engine::StoreRef, projection::custom::CustomProjection, state::closed,
    watch::required::Required,
};

const CATCH_UP_WAIT_DEFAULT: Duration = Duration::from_secs(5);

/// Reads the rows of a custom projection, which follows the log a little behind its writers.
///
/// Each read first waits, for a bounded time, until the projection has applied a required entry.
/// Unless [`at_least`](Self::at_least) names another, that is the head that the store had when it
/// was opened. Past the wait, or at once if the projection has stopped short of that entry, the
/// error is `lagging`: never an empty answer.
#[derive(Clone, derive_more::Debug)]
pub struct Projection {
    store: StoreRef,
    #[debug("{:?}", custom.name)]
    custom: Arc<CustomProjection>,
    required: Required,
    timeout: Duration,
}

impl Projection {
    pub(crate) fn new(store: StoreRef, custom: &Arc<CustomProjection>) -> Self {
        let required = custom.opened_at.into();
        Self { store, custom: Arc::clone(custom), required, timeout: CATCH_UP_WAIT_DEFAULT }
    }

    /// Returns a handle whose reads wait up to `timeout` for the entry at an index or a cursor.
    /// A cursor of another store or history makes them fail with `invalid_cursor`.
    #[must_use]
    pub fn at_least(&self, required: impl Into<Required>, timeout: Duration) -> Self {
        Self { required: required.into(), timeout, ..self.clone() }
    }

    /// Waits as a read would, but as a future for any runtime. It returns a handle on the same
    /// projection whose reads never wait.
    pub fn caught_up(&self) -> Call<Self> {
        let mut projection = self.clone();
        Call::new(async move {
            let Self { store, custom, required, timeout } = &projection;
            let head = store.engine.state.image()?.head().index;
            let index = required.index_in(&store.engine.state)?;
            wait_until_async(&custom.health_changed, *timeout, || custom.is_wait_over(index, head))
                .await?;
            projection.timeout = Duration::ZERO;
            projection.read(|_, _| Ok(()))?;
            Ok(projection)
        })
    }

    /// Returns the value that the applier [put](crate::Rows::put) under `key`.
    ///
    /// # Errors
    /// `lagging`, or the row is not a `T`.
    pub fn get<T: DeserializeOwned>(&self, key: &Key) -> Result<Option<T>> {
        self.read(|rows, _| rows.value(key))
    }

    /// Returns the first `limit` rows of `range`, in key order.
    ///
    /// # Errors
    /// `lagging`, or a row is not a `T`.
    pub fn scan<T: DeserializeOwned>(
        &self,
        range: &KeyRange,
        limit: usize,
    ) -> Result<Vec<(Key, T)>> {
        self.read(|rows, _| rows.values(range, limit))
    }

    /// Calls `read` with a snapshot of all rows and its log index, for any number of lookups.
    ///
    /// # Errors
    /// `lagging`, or that of `read`.
    pub fn read<T>(&self, read: impl FnOnce(&dyn RowSource, LogIndex) -> Result<T>) -> Result<T> {
        let Self { store, custom, .. } = self;
        let state = &store.engine.state;
        store.engine.require_serving(store.freshness)?;
        let head = state.image()?.head().index;
        let required = self.required.index_in(state)?;
        wait_until(&custom.health_changed, self.timeout, || custom.is_wait_over(required, head))?;
        let table = custom.health().table.ok_or_else(closed)?;
        let snapshot = table.derived().snapshot();
        let rows = snapshot.rows(&table);
        // The snapshot's own mark is checked, because lifting a quarantine can move a projection
        // back, even after the wait.
        let applied = rows.mark()?.map_or(LogIndex::ZERO, |mark| mark.cursor.index);
        if applied < required {
            return Err(Error::Lagging { projection: custom.name.clone(), applied, required });
        }
        // A cursor that was past the head could not be checked against the log before the wait.
        if required > head {
            self.required.index_in(state)?;
        }
        read(&rows, applied)
    }
}
