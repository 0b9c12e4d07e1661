//! Crashes at a chosen step of a commit, a rebuild or a stream's lifecycle.

use std::{collections::BTreeSet, fs, path::Path};

use crate::{
    Outcome, copies,
    harness::{Bug, ChildPlan, Fault, Moment, Plan, assert_caught, series},
    workload::{
        Kind::{self, *},
        Storage::{self, *},
    },
};

/// The child dies at the n-th occurrence of the step, counted from the start of an operation.
const CASES: &[(Storage, Kind, &str, usize)] = &[
    (Local, Create, "commit.decided", 1),
    (Local, Replace, "commit.synced", 1),
    (Local, Update, "commit.applied", 1),
    (Local, Declare, "commit.published", 1),
    (Local, Update, "projection.applied", 1),
    (Local, Rebuild, "rebuild.started", 1),
    (Local, Rebuild, "rebuild.filled", 1),
    (Local, Rebuild, "rebuild.switched", 1),
    (Local, Rebuild, "rebuild.flushed", 1),
    (Local, Purge, "lifecycle.promised", 1),
    (Local, Purge, "lifecycle.stored", 1),
    (External, Create, "lifecycle.promised", 1),
    (External, Create, "storage.provisioned", 1),
    (External, Create, "lifecycle.stored", 1),
    // The second commit is the entry that confirms the create.
    (External, Create, "commit.synced", 2),
    (External, Grow, "lifecycle.promised", 1),
    (External, Grow, "storage.provisioned", 1),
    (External, Grow, "lifecycle.stored", 1),
    (External, Drop, "lifecycle.promised", 1),
    (External, Drop, "storage.fenced", 1),
    (External, Drop, "lifecycle.stored", 1),
    // A replace fences one stream and provisions another. Its third task is the purge.
    (External, Replace, "lifecycle.promised", 3),
    (External, Replace, "storage.deleted", 1),
    (External, Replace, "lifecycle.stored", 3),
];

fn at(armed: Moment, step: &str, nth: usize) -> ChildPlan {
    ChildPlan { armed, fault: Fault::Failpoint { step: step.to_owned(), nth }, loss: None }
}

/// With one writer and no upkeep, the step belongs to the very operation that the case names.
fn single_writer(seed: u64) -> Plan {
    let (storage, kind, step, nth) = CASES[seed as usize % CASES.len()];
    let plan = Plan::seeded(seed, 1, |rng| {
        at(Moment::Working { after: rng.usize(2..8), kind: Some(kind) }, step, nth)
    });
    Plan { storage, writers: 1, has_upkeep: false, ..plan }
}

/// A child with several writers dies at a step. The next child dies at it too, if its recovery
/// reaches that step.
fn concurrent_writers(seed: u64) -> Plan {
    let (storage, _, step, _) = CASES[fastrand::Rng::with_seed(seed).usize(..CASES.len())];
    let mut plan = Plan::seeded(seed, 2, |rng| {
        at(Moment::Working { after: rng.usize(..6), kind: None }, step, rng.usize(1..=2))
    });
    plan.children[1] = at(Moment::Opening, step, 1);
    Plan { storage, writers: plan.writers.max(2), ..plan }
}

fn assert_each_case(times: usize) {
    series(times * CASES.len(), single_writer, |plan, outcomes| {
        let Fault::Failpoint { step, .. } = &plan.children[0].fault else { return Ok(()) };
        ensure!(outcomes[0].was_hit, "{step} was never reached");
        let interrupts_work = step.starts_with("lifecycle.") || step.starts_with("storage.");
        ensure!(
            outcomes[0].findings.had_unfinished_work || !interrupts_work,
            "death at {step} left no work to finish"
        );
        Ok(())
    });
}

#[test]
fn every_step_recovers() {
    assert_each_case(1);
}

#[test]
fn concurrent_writers_recover_even_if_recovery_crashes() {
    series(8, concurrent_writers, |_, _| Ok(()));
}

#[test]
#[ignore = "takes minutes"]
fn long() {
    assert_each_case(4);
    series(100, concurrent_writers, |_, _| Ok(()));
}

#[test]
fn the_cases_name_every_step_of_the_library() -> Outcome {
    let mut traced = steps_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"))?;
    // `tests/offload/kills.rs` dies at each of these.
    traced.retain(|step| !step.starts_with("offload.") && !step.starts_with("snapshot."));
    let covered = CASES.iter().map(|case| case.2).filter(|step| !step.starts_with("storage."));
    assert_eq!(traced, covered.chain(copies::STEPS).map(str::to_owned).collect());
    Ok(())
}

fn steps_in(path: &Path) -> Outcome<BTreeSet<String>> {
    let mut steps = BTreeSet::new();
    if path.is_dir() {
        for entry in fs::read_dir(path)? {
            steps.extend(steps_in(&entry?.path())?);
        }
    } else if path.extension().is_some_and(|it| it == "rs") {
        let source = fs::read_to_string(path)?;
        let calls = source.split("failpoint(\"").skip(1);
        steps.extend(calls.filter_map(|rest| Some(rest.split_once('"')?.0.to_owned())));
    }
    Ok(steps)
}

#[test]
fn catch_an_early_acknowledgement() {
    assert_caught(&Bug::EarlyAcknowledgement, "lost the acknowledged", single_writer);
}
