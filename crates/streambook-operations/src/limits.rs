//! The limits that one server puts on its clients.

use std::time::Duration;

use derive_setters::Setters;

use crate::memory::MemoryBudget;

const MIB: usize = 1024 * 1024;

/// The bounds on requests. Past one, the answer is a quick 413, 422 or 429.
#[derive(Clone, Debug, Setters)]
#[setters(prefix = "with_")]
#[non_exhaustive]
pub struct Limits {
    /// The memory that all requests in flight share. Clones of these limits share it too.
    pub memory: MemoryBudget,
    /// Bytes in one JSON body: 64 MiB by default.
    pub body_bytes_max: usize,
    /// Bytes in all the large JSON bodies in flight together: 256 MiB by default. They count
    /// toward [`memory`](Self::memory) too, which by default is the lower limit.
    pub bodies_bytes_max: usize,
    /// Bytes in a batch that states its length, and so waits in a temporary file: 1 GiB by default.
    pub batch_bytes_max: usize,
    /// Items in one page: 10,000 by default, and at most.
    pub page_items_max: usize,
    /// How long a read may wait for its required index: 10 s by default.
    pub wait_max: Duration,
    /// Watches, tails, other streamed answers and waiting reads at once: 512 by default.
    pub watchers_max: usize,
    /// Batches and running consumers at once, each of which has threads: 64 by default.
    pub dialogues_max: usize,
    /// Replays of the log at once, for a verification or a look at the past: 4 by default.
    pub replays_max: usize,
    /// How long a client may neither send what it owes nor take what it is sent: 60 s by default.
    pub stall_max: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            memory: MemoryBudget::default(),
            body_bytes_max: 64 * MIB,
            bodies_bytes_max: 256 * MIB,
            batch_bytes_max: 1024 * MIB,
            page_items_max: streambook::limits::PAGE_ITEMS_MAX,
            wait_max: Duration::from_secs(10),
            watchers_max: 512,
            dialogues_max: 64,
            replays_max: 4,
            stall_max: Duration::from_mins(1),
        }
    }
}
