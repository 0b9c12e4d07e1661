//! The simulated disk under a plan's faults. The tests of the cluster use the same disk.

mod simulated;

use std::process::Command;

use fastrand::Rng;

pub use self::simulated::Disk;
use crate::{
    Outcome,
    harness::{Fault, Loss, RoundDir},
};

impl Disk {
    /// Creates the disk of a round, and treats everything that is on it as synced.
    pub fn new(dir: &RoundDir) -> Outcome<Self> {
        Self::at(&dir.disk())
    }

    /// Puts a child on this disk. Syncs of the paths that match `skipped_syncs` will do nothing.
    pub fn attach(
        &self,
        child: &mut Command,
        fault: &Fault,
        skipped_syncs: Option<&str>,
    ) -> Outcome {
        let (plan, only) = match fault {
            Fault::PowerCut { only, nth } => (format!("cut {nth}"), only.as_str()),
            Fault::FailedSync { only, nth } => (format!("fail-sync {nth}"), only.as_str()),
            Fault::FullDisk { room, refusals } => (format!("fill {room} {refusals}"), "*"),
            Fault::Failpoint { .. } | Fault::Kill { .. } => (String::new(), ""),
        };
        child
            .env("CRASH_FAULT", plan)
            .env("CRASH_ONLY", only)
            .envs(skipped_syncs.map(|pattern| ("CRASH_LIES", pattern)));
        self.mount(child)
    }

    /// Leaves only what survives, and returns the number of bytes that surviving files lost.
    pub fn cut_power(&mut self, loss: Loss, rng: &mut Rng) -> Outcome<u64> {
        self.lose_unsynced(loss == Loss::Torn, rng)
    }
}
