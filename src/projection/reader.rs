//! Reading a custom projection's rows.

use std::time::Duration;

use serde::de::DeserializeOwned;
use streambook_model::{Key, KeyRange, LogIndex, ProjectionName, Result, RowSource};

use crate::{Store, engine::closed};

const CATCH_UP_WAIT_DEFAULT: Duration = Duration::from_secs(5);

/// Reads the rows of a custom projection, which follows the log a little behind its writers.
///
/// Each read first waits, for a bounded time, until the projection has applied a required index.
/// Unless [`at_least`](Self::at_least) raises it, that is the head that the store had when it was
/// opened. Past the wait the error is `lagging`: never an empty answer.
#[derive(Clone, Debug)]
pub struct Projection {
    store: Store,
    name: ProjectionName,
    required: LogIndex,
    timeout: Duration,
}

impl Store {
    /// A projection that was registered with [`Options::with_projection`](crate::Options::with_projection).
    ///
    /// # Errors
    /// `no_such_projection`.
    pub fn projection(&self, name: &str) -> Result<Projection> {
        let name = ProjectionName::new(name)?;
        let required = self.engine().custom(&name)?.opened_at;
        Ok(Projection { store: self.clone(), name, required, timeout: CATCH_UP_WAIT_DEFAULT })
    }
}

impl Projection {
    /// The same projection, whose reads wait up to `timeout` for the entry at `index`: that of a
    /// [`Committed`](crate::Committed) write, a listing or a cursor.
    #[must_use]
    pub fn at_least(&self, index: LogIndex, timeout: Duration) -> Self {
        Self { required: index, timeout, ..self.clone() }
    }

    /// The value that the applier [put](crate::Rows::put) under `key`.
    ///
    /// # Errors
    /// `lagging`, or the row is not a `T`.
    pub fn get<T: DeserializeOwned>(&self, key: &Key) -> Result<Option<T>> {
        self.read(|rows, _| rows.value(key))
    }

    /// The first `limit` rows of `range`, in key order.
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

    /// Lends all rows as of one log index, and that index, for any number of lookups.
    ///
    /// # Errors
    /// `lagging`, or that of `read`.
    pub fn read<T>(&self, read: impl FnOnce(&dyn RowSource, LogIndex) -> Result<T>) -> Result<T> {
        let custom = self.store.engine().custom(&self.name)?;
        custom.wait_for(self.required, self.timeout)?;
        let table = custom.health().table.ok_or_else(closed)?;
        let snapshot = table.derived().snapshot();
        let rows = snapshot.rows(&table);
        let applied = rows.mark()?.map_or(LogIndex::ZERO, |mark| mark.cursor.index);
        // Lifting a quarantine can set it back, even since the wait.
        if applied < self.required {
            let (projection, required) = (self.name.clone(), self.required);
            return Err(streambook_model::Error::Lagging { projection, applied, required });
        }
        read(&rows, applied)
    }
}
