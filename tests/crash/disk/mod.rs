//! The simulated disk under a plan's faults. The tests of the cluster use the same disk.

mod simulated;

use std::process::Command;

use fastrand::Rng;

pub use self::simulated::Disk;
use crate::{
    Outcome,
    harness::{Fault, Loss, Site},
};

impl Disk {
    /// Takes everything that is on the site's disk as synced.
    pub fn new(site: &Site) -> Outcome<Self> {
        Self::at(&site.disk())
    }

    /// Puts a child on this disk. Syncs of the paths that match `lies` will do nothing.
    pub fn attach(&self, child: &mut Command, fault: &Fault, lies: Option<&str>) -> Outcome {
        let (plan, only) = match fault {
            Fault::PowerCut { only, nth } => (format!("cut {nth}"), only.as_str()),
            Fault::FailedSync { only, nth } => (format!("fail-sync {nth}"), only.as_str()),
            Fault::FullDisk { room, refusals } => (format!("fill {room} {refusals}"), "*"),
            Fault::Failpoint { .. } | Fault::Kill { .. } => (String::new(), ""),
        };
        child
            .env("CRASH_FAULT", plan)
            .env("CRASH_ONLY", only)
            .envs(lies.map(|pattern| ("CRASH_LIES", pattern)));
        self.mount(child)
    }

    /// Leaves only what survives, and gives the number of bytes that surviving files lost.
    pub fn cut_power(&mut self, loss: Loss, rng: &mut Rng) -> Outcome<u64> {
        self.lose_unsynced(loss == Loss::Torn, rng)
    }
}
