//! A store as a node embeds it, and how each operation is sent to it.

use std::{path::Path, sync::Arc};

use serde::{Deserialize, Serialize};
use streambook::{
    Declaration, Error, IdempotencyKey, Mutation, NewStream, Options, Result, Store,
    data::{Log, RocksLogStorage},
};

use super::{Action, EntryCounter, ExpectedState, Op, Provisioned};

/// Where the partition logs are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Storage {
    /// Under the store's `data/`.
    Local,
    /// In a [`Provisioned`] beside the store, so that creates, growths and drops are staged.
    External,
}

pub struct Node {
    pub store: Store,
    pub external: Option<Arc<Provisioned>>,
    /// Whether writes carry idempotency keys. Turning this off plants a bug in the client.
    pub sends_keys: bool,
}

impl Node {
    pub const STORE_DIR: &str = "store";
    pub const COPY_DIR: &str = "restored";

    /// Returns options with the smallest memory budget, the entry counter, and no upkeep.
    pub fn options() -> Options {
        let options = Options::default().with_memory_budget_bytes(8 * 1024 * 1024);
        options.with_upkeep_interval(None).with_projection(EntryCounter)
    }

    pub fn open(disk: &Path, storage: Storage, mut options: Options) -> Result<Self> {
        let mut external = None;
        if storage == Storage::External {
            let logs = Arc::new(Provisioned(RocksLogStorage::open(disk.join("external"))?));
            options = options.with_log_storage(logs.clone());
            external = Some(logs);
        }
        let store = Store::open_with(disk.join(Self::STORE_DIR), options)?;
        Ok(Self { store, external, sends_keys: true })
    }

    /// Sends an operation in a way that is safe to repeat. Returns the index that acknowledged it,
    /// if the reply names one.
    pub fn perform(&self, op: &Op) -> Result<Option<u64>> {
        let catalog = self.store.catalog();
        let id = |stream| ExpectedState::stream_id(op.writer, stream);
        match op.action.clone() {
            Action::Create { stream, partitions } => {
                let stream = NewStream::new(id(stream)).with_partitions(partitions);
                self.commit(op, catalog.create_stream(stream))
            }
            Action::Update { stream, revision, properties } => {
                let update = catalog.replace_stream_properties(&id(stream), properties, revision);
                self.commit(op, update)
            }
            Action::Grow { stream, partitions } => {
                self.commit(op, catalog.increase_partitions(&id(stream), partitions))
            }
            Action::Drop { stream, purge } => {
                self.commit(op, catalog.drop_stream(&id(stream), purge))
            }
            Action::Replace { old, new } => {
                let purge = catalog.drop_stream(&id(old), true).into_step()?;
                let create = catalog.create_stream(id(new)).into_step()?;
                self.commit(op, catalog.atomically([purge, create]))
            }
            Action::Declare { feed, cadence_ms, stream } => {
                let declaration = Declaration::new(ExpectedState::feed_key(op.writer, feed))
                    .with_expected_cadence_ms(cadence_ms)
                    .with_stream(id(stream));
                self.commit(op, catalog.declare([declaration]))
            }
            Action::Append { stream, partition, offset, records, payload } => {
                let log = self.open_log(op.writer, stream, partition)?;
                // Appends have no keys: a lone writer learns from the end whether its last one
                // landed.
                match log.end_offset().wait()?.get() {
                    end if end == offset => log.append(records, payload).wait().map(|_| None),
                    end if end == offset + u64::from(records) => Ok(None),
                    end => Err(Error::invalid(format!("the log ends at {end}, not at {offset}"))),
                }
            }
            Action::Rebuild { only } => {
                let mut rebuild = self.store.rebuild().reason(op.label());
                if let Some(name) = only {
                    rebuild = rebuild.only(name);
                }
                rebuild.run().map(|_| None)
            }
        }
    }

    pub fn open_log(&self, writer: usize, stream: usize, partition: u32) -> Result<Log> {
        self.store
            .catalog()
            .open_partition(&ExpectedState::stream_id(writer, stream), partition)
            .wait()
    }

    fn commit<T>(&self, op: &Op, mutation: Mutation<T>) -> Result<Option<u64>> {
        let mut mutation = mutation.reason(op.label());
        if self.sends_keys {
            mutation = mutation.idempotency_key(IdempotencyKey::new(op.label())?);
        }
        // A caller that blocks may commit on its own thread; one that submits never does.
        if op.number.is_multiple_of(3) {
            return mutation.run().map(|_| None);
        }
        Ok(Some(mutation.submit().wait()?.index.get()))
    }
}
