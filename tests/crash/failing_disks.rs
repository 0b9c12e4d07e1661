//! A sync that fails, and a disk that fills. The child keeps running, sees errors, and closes its
//! store.

use fastrand::Rng;
use streambook::ErrorCode::{OutcomeUnknown, WritesStopped};

use crate::{
    harness::{Bug, ChildPlan, Fault, Loss, Moment, Plan, assert_caught, series},
    workload::{Kind, Storage},
};

/// Half of the time the power is cut too, which loses the write whose sync failed.
fn random_loss(rng: &mut Rng) -> Option<Loss> {
    if rng.bool() { Some(Loss::seeded(rng)) } else { None }
}

/// Returns a plan in which the next sync of a write-ahead log fails, counted from the start of an
/// operation of this kind.
fn failed_write(seed: u64, only: &str, kind: Option<Kind>) -> Plan {
    let plan = Plan::seeded(seed, 2, |rng| ChildPlan {
        armed: Moment::Working { after: rng.usize(..8), kind },
        fault: Fault::FailedSync { only: only.to_owned(), nth: 1 },
        loss: random_loss(rng),
    });
    // With upkeep, one of the store's own writes could hit the failure in place of a writer's.
    Plan { has_upkeep: false, ..plan }
}

fn assert_unknown_then_stopped(plan: impl Fn(u64) -> Plan) {
    series(4, plan, |_, outcomes| {
        for failures in outcomes.iter().map(|outcome| &outcome.failures) {
            ensure!(
                failures
                    .iter()
                    .any(|it| (it.code, it.retry) == (OutcomeUnknown, Some(WritesStopped))),
                "no writer was told that its outcome is unknown: {failures:?}"
            );
        }
        Ok(())
    });
}

#[test]
fn a_failed_sync_of_the_source_log_stops_writes_and_a_retry_applies_once() {
    assert_unknown_then_stopped(|seed| failed_write(seed, "/store/log/*.log", None));
}

#[test]
fn a_failed_sync_of_a_partition_log_stops_appends() {
    assert_unknown_then_stopped(|seed| {
        let plan = failed_write(seed, "/store/data/*.log", Some(Kind::Append));
        Plan { storage: Storage::Local, writers: 1, ..plan }
    });
}

fn any_failed_sync(seed: u64) -> Plan {
    Plan::seeded(seed, 3, |rng| {
        let armed = Moment::seeded(rng);
        let syncs = match armed {
            Moment::Opening => 60,
            Moment::Working { .. } => 30,
            Moment::Closing { .. } | Moment::Copying { .. } => 6,
        };
        let fault = Fault::FailedSync { only: "*".to_owned(), nth: rng.usize(1..=syncs) };
        ChildPlan { armed, fault, loss: random_loss(rng) }
    })
}

#[test]
fn any_failed_sync_loses_nothing() {
    series(6, any_failed_sync, |_, _| Ok(()));
}

fn full_disk(seed: u64) -> Plan {
    Plan::seeded(seed, 3, |rng| {
        let armed = Moment::seeded(rng);
        let room = rng.usize(..if armed == Moment::Opening { 200_000 } else { 4_000 });
        // If space is freed while the store is open, RocksDB resumes by itself.
        let refusals = if rng.bool() { u32::MAX } else { rng.u32(1..4) };
        ChildPlan { armed, fault: Fault::FullDisk { room, refusals }, loss: random_loss(rng) }
    })
}

#[test]
fn a_full_disk_loses_nothing() {
    series(9, full_disk, |_, _| Ok(()));
}

#[test]
#[ignore = "takes minutes"]
fn long_with_failed_syncs() {
    series(100, any_failed_sync, |_, _| Ok(()));
}

#[test]
#[ignore = "takes minutes"]
fn long_with_full_disks() {
    series(100, full_disk, |_, _| Ok(()));
}

#[test]
fn catch_a_retry_without_its_key() {
    assert_caught(&Bug::NoKeys, "applied twice", |seed| {
        let mut plan = failed_write(seed, "/store/log/*.log", Some(Kind::Declare));
        plan.children[0].loss = None;
        Plan { writers: 1, ..plan }
    });
}
