//! Power cuts, which also lose what was never synced.

use fastrand::Rng;

use crate::{
    harness::{Bug, ChildPlan, Fault, Loss, Moment, Plan, assert_caught, series},
    kills::kill,
    workload::{Kind, Storage},
};

fn cut(rng: &mut Rng) -> ChildPlan {
    let armed = Moment::seeded(rng);
    let (only, calls) = match armed {
        Moment::Opening => ("*", 250),
        Moment::Closing { .. } | Moment::Copying { .. } => ("*", 16),
        // Most calls go to flushes and rebuilds, so the write-ahead logs get a share of their own.
        Moment::Working { .. } if rng.bool() => ("*.log", 24),
        Moment::Working { .. } => ("*", 80),
    };
    let fault = Fault::PowerCut { only: only.to_owned(), nth: rng.usize(1..=calls) };
    ChildPlan { armed, fault, loss: Some(Loss::seeded(rng)) }
}

fn plan(seed: u64) -> Plan {
    Plan::seeded(seed, 3, cut)
}

#[test]
fn lose_nothing() {
    series(18, plan, |_, _| Ok(()));
}

#[test]
#[ignore = "takes minutes"]
fn long() {
    series(200, plan, |_, _| Ok(()));
}

/// A restart reads unsynced bytes from the page cache, and must not build on them until they are
/// safe.
#[test]
fn after_a_kill_lose_nothing() {
    let plan = |seed| {
        let mut plan = Plan::seeded(seed, 2, cut);
        // The first child dies between the write of an entry and its sync, or else anywhere.
        let step = Fault::PowerCut { only: "/store/log/*.log".to_owned(), nth: 2 };
        let armed = Moment::Working { after: 3, kind: None };
        plan.children[0] = match seed % 2 {
            0 => ChildPlan { armed, fault: step, loss: None },
            _ => kill(&mut Rng::with_seed(seed)),
        };
        plan
    };
    series(6, plan, |_, _| Ok(()));
}

/// Returns a plan with one writer, in which the power is cut after an append.
fn plain_cut(seed: u64) -> Plan {
    let child_plan = ChildPlan {
        armed: Moment::Working { after: 6, kind: Some(Kind::Append) },
        fault: Fault::PowerCut { only: "/store/log/*".to_owned(), nth: 1 },
        loss: Some(Loss::Whole),
    };
    let plan = Plan::seeded(seed, 1, |_| child_plan.clone());
    Plan { storage: Storage::Local, writers: 1, has_upkeep: false, ..plan }
}

#[test]
fn catch_a_source_log_that_is_not_synced() {
    assert_caught(&Bug::NoSync("/store/log/*.log".to_owned()), "lost ", plain_cut);
}

#[test]
fn catch_partition_logs_that_are_not_synced() {
    let bug = Bug::NoSync("/store/data/*.log".to_owned());
    assert_caught(&bug, "but its witness saw it reach", plain_cut);
}

#[test]
fn catch_a_directory_that_is_not_synced() {
    assert_caught(&Bug::NoSync("/store".to_owned()), "does not reopen", plain_cut);
}
