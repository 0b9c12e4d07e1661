//! What has stopped a store or its partition logs, and what damage it knows of.

use streambook_model::{Error, Result};

use crate::store::Store;

/// The fields of a [`Status`](super::Status) that decide whether a server is ready.
#[derive(Debug)]
pub struct Faults {
    /// Why the store accepts no more writes.
    pub writes_stopped: Option<String>,
    /// Why the partition logs accept no more writes.
    pub data_stopped: Option<String>,
    /// What is wrong with the source log.
    pub log_damage: Option<String>,
    /// What is wrong with the partition logs.
    pub data_damage: Option<String>,
    /// Why the storage of the partition logs is out of reach for now.
    pub data_outage: Option<String>,
}

impl Store {
    pub(crate) fn read_faults(&self) -> Result<Faults> {
        let engine = self.engine();
        let log_damage = engine.state.image()?.log().damage().map(Error::to_string);
        let (data_stopped, data_damage, outage) = match self.partition_logs().storage_for_health() {
            Ok(Some(storage)) => {
                (storage.write_failure(), storage.known_damage(), storage.outage())
            }
            Ok(None) => (None, None, self.partition_logs().missing_storage()),
            Err(open_error) => (Some(open_error), None, None),
        };
        let stopped_appends = data_stopped.as_ref().filter(|_| !engine.options.is_read_only());
        Ok(Faults {
            writes_stopped: engine.state.write_fault().or(stopped_appends).map(Error::to_string),
            data_stopped: data_stopped.as_ref().map(Error::to_string),
            log_damage,
            data_damage: data_damage.as_ref().map(Error::to_string),
            data_outage: outage.as_ref().map(Error::to_string),
        })
    }
}
