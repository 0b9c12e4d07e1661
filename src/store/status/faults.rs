//! What has stopped a store or its partition logs, and what damage it knows of.

use streambook_model::{Error, Result};

use crate::Store;

/// The fields of a [`Status`](super::Status) that decide whether a server is ready.
#[derive(Debug)]
#[doc(hidden)]
pub struct Faults {
    pub writes_stopped: Option<String>,
    pub data_stopped: Option<String>,
    pub log_damage: Option<String>,
    pub data_damage: Option<String>,
}

impl Store {
    /// Reads no consumer and no projection.
    #[doc(hidden)]
    pub fn faults(&self) -> Result<Faults> {
        let engine = self.engine();
        let log_damage = engine.published()?.log().damage().map(Error::to_string);
        let (data_stopped, data_damage) = match engine.plane.storage() {
            Ok(Some(storage)) => (storage.write_failure(), storage.known_damage()),
            Ok(None) => (None, None),
            Err(unopened) => (Some(unopened), None),
        };
        let stopped_appends = data_stopped.as_ref().filter(|_| !engine.is_read_only());
        Ok(Faults {
            writes_stopped: engine.stopped.get().or(stopped_appends).map(Error::to_string),
            data_stopped: data_stopped.as_ref().map(Error::to_string),
            log_damage,
            data_damage: data_damage.as_ref().map(Error::to_string),
        })
    }
}
