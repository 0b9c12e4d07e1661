//! The trait through which a node brings its own storage, and three implementations of it.

mod contract;
mod faulty;
mod key;
mod memory;
mod read;
mod rocks;
mod state;

pub(crate) use self::contract::CALL_OVERHEAD_BYTES;
pub use self::{
    contract::{Capabilities, LogStorage},
    faulty::{Fault, FaultyLogStorage, Pause, RecordedCall, StorageOp},
    key::LogKey,
    memory::MemoryLogStorage,
    read::ReadRequest,
    rocks::{End, Gap, IdleLogs, Inventory, RocksLogStorage, RocksLogStorageInternals, Salvaged},
    state::{LogState, Trim},
};
