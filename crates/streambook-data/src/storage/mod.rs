//! The trait through which a node brings its own storage, three implementations of it, and the parts
//! that other crates build theirs from.

mod change;
mod contract;
mod faulty;
mod key;
mod memory;
pub mod message;
pub mod queue;
mod read;
mod rocks;
pub mod rows;
mod single_writer;
mod state;

pub(crate) use self::{change::append_to, contract::CALL_OVERHEAD_BYTES};
pub use self::{
    change::{Change, Changed, picked},
    contract::{Capabilities, LogStorage},
    faulty::{Fault, FaultyLogStorage, Pause, RecordedCall, StorageOp},
    key::LogKey,
    memory::MemoryLogStorage,
    read::{ReadRequest, Taken},
    rocks::{End, Gap, IdleLogs, Inventory, RocksLogStorage, RocksLogStorageInternals, Salvaged},
    single_writer::{Claim, SingleWriter},
    state::{LogState, Trim},
};
