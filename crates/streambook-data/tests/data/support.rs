use std::{fmt::Debug, path::PathBuf, sync::Arc, time::Duration};

use streambook_data::{
    Call, DataPlane, Entry, FaultyLogStorage, Log, LogStorage, Offset, RocksLogStorage,
};
use streambook_model::{ErrorCode, LogId, ManualClock, StoreId, StreamLayout, UnixMs};
use tempfile::TempDir;

pub use crate::wait::TIMEOUT;

pub const STORE: StoreId = StoreId::from_bytes([7; 16]);
pub const START: u64 = 1_000_000;
pub const LOG: LogId = LogId::new(1);

/// A data plane on RocksDB, behind the fault injector.
pub struct Node {
    pub plane: DataPlane,
    pub faults: FaultyLogStorage,
    pub rocks: Arc<RocksLogStorage>,
    pub clock: ManualClock,
    pub dir: TempDir,
}

impl Node {
    pub fn new() -> Self {
        Self::open(tempfile::tempdir().unwrap())
    }

    pub fn open(dir: TempDir) -> Self {
        let rocks = Arc::new(RocksLogStorage::open(dir.path().join("data")).unwrap());
        let faults = FaultyLogStorage::new(rocks.clone());
        let clock = ManualClock::new(UnixMs::new(START));
        let plane = DataPlane::new(Arc::new(faults.clone()), STORE, Arc::new(clock.clone()));
        Self { plane, faults, rocks, clock, dir }
    }

    pub fn path(&self) -> PathBuf {
        self.dir.path().join("data")
    }

    pub fn stop(self) -> TempDir {
        self.rocks.close();
        self.dir
    }

    pub fn restart(self) -> Self {
        Self::open(self.stop())
    }

    pub fn log(&self) -> Log {
        self.plane.open_log(LOG).wait().unwrap()
    }

    /// A log with entries at 0, 3 and 5, of 3, 2 and 1 records and bytes, written a second apart.
    pub fn filled_log(&self) -> Log {
        let log = self.log();
        for (records, payload) in [(3, "abc"), (2, "de"), (1, "f")] {
            log.append(records, payload).wait().unwrap();
            self.clock.advance(Duration::from_secs(1));
        }
        log
    }
}

pub fn plane_on(storage: impl LogStorage) -> DataPlane {
    DataPlane::new(Arc::new(storage), STORE, Arc::new(ManualClock::new(UnixMs::new(START))))
}

pub fn layout(count: u64) -> StreamLayout {
    StreamLayout::new((1..=count).map(LogId::new).collect())
}

pub fn at(offset: u64) -> Offset {
    Offset::new(offset)
}

pub fn offsets(read: Call<Vec<Entry>>) -> Vec<u64> {
    read.wait().unwrap().iter().map(|entry| entry.header.offset.get()).collect()
}

pub fn all(log: &Log) -> Vec<u64> {
    offsets(log.read_entries(Offset::ZERO, u64::MAX, 0))
}

#[track_caller]
pub fn code<T: Debug>(call: Call<T>) -> ErrorCode {
    call.wait().unwrap_err().code()
}
