//! Everything that a seed decides.

use std::{path::PathBuf, time::Duration};

use fastrand::Rng;
use serde::{Deserialize, Serialize};

use crate::workload::{Kind, Storage};

/// One round: a fresh directory, and the children that use it one after another.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub seed: u64,
    pub storage: Storage,
    pub writers: usize,
    /// Whether the store recovers and sweeps in the background, and so writes by itself.
    pub has_upkeep: bool,
    pub children: Vec<ChildPlan>,
    /// Every check verifies the recovered store. This adds the files as the crash left them.
    pub verifies_before_recovery: bool,
    pub bug: Option<Bug>,
}

/// One child. It takes over the store as the last one left it, and retries what was in flight.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChildPlan {
    pub armed: Moment,
    pub fault: Fault,
    /// What the disk loses after the child has ended, if the power is cut too.
    pub loss: Option<Loss>,
}

/// When a fault starts counting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Moment {
    /// Before the store is created or recovered.
    Opening,
    /// When the first writer has done this many operations, at its next one of this kind, or of
    /// any.
    Working { after: usize, kind: Option<Kind> },
    /// When every writer has done this many, and the store is about to close.
    Closing { after: usize },
    /// When every writer has done this many, and the store is about to be restored to a copy.
    Copying { after: usize },
}

/// `only` is a shell pattern for paths, such as `/store/log/*`. `nth` counts from 1.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Fault {
    /// The child kills itself when it traces this step.
    Failpoint { step: String, nth: usize },
    /// The parent kills it.
    Kill { delay: Duration },
    /// It dies just before a call that writes, syncs, creates, truncates, renames or removes.
    PowerCut { only: String, nth: usize },
    /// One sync fails with `EIO`.
    FailedSync { only: String, nth: usize },
    /// After `room` bytes, this many writes and creations fail with `ENOSPC`. Then there is room.
    FullDisk { room: usize, refusals: u32 },
}

/// What becomes of the bytes and names that were never synced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Loss {
    /// All of them are lost.
    Whole,
    /// Each file ends somewhere in its unsynced part. Each directory keeps or loses its changes.
    Torn,
}

/// A bug that is planted to show that the harness catches it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Bug {
    /// Each operation is acknowledged before it is sent.
    EarlyAcknowledgement,
    /// Writes and their retries carry no idempotency key.
    NoKeys,
    /// Syncs of the paths that match this pattern do nothing.
    NoSync(String),
}

impl Plan {
    /// Returns a plan with either storage, one to four writers, upkeep, and this many children.
    pub fn seeded(
        seed: u64,
        children: usize,
        mut child_plan: impl FnMut(&mut Rng) -> ChildPlan,
    ) -> Self {
        let mut rng = Rng::with_seed(seed);
        Self {
            seed,
            storage: if rng.bool() { Storage::Local } else { Storage::External },
            writers: rng.usize(1..=4),
            has_upkeep: true,
            children: (0..children).map(|_| child_plan(&mut rng)).collect(),
            verifies_before_recovery: rng.u8(..3) == 0,
            bug: None,
        }
    }

    pub fn needs_simulated_disk(&self) -> bool {
        let is_kill = |fault: &Fault| matches!(fault, Fault::Failpoint { .. } | Fault::Kill { .. });
        self.children
            .iter()
            .any(|child_plan| child_plan.loss.is_some() || !is_kill(&child_plan.fault))
    }
}

impl Moment {
    /// Picks a moment: mostly under load, and now and then while the store opens or closes.
    pub fn seeded(rng: &mut Rng) -> Self {
        match rng.u8(..10) {
            0 | 1 => Self::Opening,
            2 => Self::Closing { after: rng.usize(1..6) },
            _ => Self::Working { after: rng.usize(..10), kind: None },
        }
    }
}

impl Loss {
    pub fn seeded(rng: &mut Rng) -> Self {
        if rng.bool() { Self::Whole } else { Self::Torn }
    }
}

/// The temporary directory of one round.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RoundDir(pub PathBuf);

impl RoundDir {
    pub fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// Returns the directory that holds the store and its external storage.
    pub fn disk(&self) -> PathBuf {
        self.path("disk")
    }

    /// Returns the file that the child makes to arm the shim.
    pub fn armed(&self) -> PathBuf {
        self.path("armed")
    }
}
