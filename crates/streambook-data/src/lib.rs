//! Streambook's partition logs: the handles that write and read them, and the storage beneath.
//!
//! Internal to Streambook: any release may change anything here. Depend on `streambook`, which
//! re-exports what is stable.
//!
//! A [`DataPlane`] opens a [`Log`], a [`StreamWriter`] or a [`StreamReader`] on a [`LogStorage`].
//! Whatever may have to wait returns a [`Call`], which can be awaited or waited on.
//!
//! ```
//! use std::sync::Arc;
//! use streambook_data::{DataPlane, MemoryLogStorage, Offset};
//! use streambook_model::{LogId, StoreId, SystemClock};
//!
//! let storage = Arc::new(MemoryLogStorage::new());
//! let plane = DataPlane::new(storage, StoreId::default(), Arc::new(SystemClock));
//! let log = plane.open_log(LogId::new(1)).wait()?;
//! log.append(3, "a,b,c").wait()?;
//! assert_eq!(log.append(1, "d").wait()?.offset, Offset::new(3));
//! # Ok::<(), streambook_model::Error>(())
//! ```

mod call;
mod codec;
mod condition;
pub mod conformance;
mod driver;
mod entry;
mod handles;
pub mod limits;
mod plane;
mod plane_state;
mod progress;
mod signals;
mod storage;

pub use bytes::Bytes;

pub use self::{
    call::Call,
    condition::{Condition, Epoch},
    entry::{Entry, EntryHeader, NewEntry, Offset},
    handles::{
        Log, LogCursor, ReadResult, Retention, Router, RoutingKey, StreamPosition, StreamReader,
        StreamWriter, Tail,
    },
    plane::{DataPlane, Summary},
    progress::CursorProperties,
    signals::Signals,
    storage::{
        Capabilities, Change, Changed, Claim, End, Fault, FaultyLogStorage, Gap, IdleLogs,
        Inventory, LogKey, LogState, LogStorage, MemoryLogStorage, Pause, ReadRequest,
        RecordedCall, RocksLogStorage, RocksLogStorageInternals, Salvaged, SingleWriter, StorageOp,
        Taken, Trim, message, picked, queue, rows,
    },
};
