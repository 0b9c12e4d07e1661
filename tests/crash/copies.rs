//! Crashes while a running store is restored to a new directory.

#[cfg_attr(not(target_os = "linux"), allow(unused_imports))]
use crate::{
    Outcome,
    harness::{ChildPlan, Fault, Loss, Moment, Plan, run, series},
    workload::Storage,
};

pub const STEPS: [&str; 2] = ["copy.logged", "copy.filled"];

fn copying(seed: u64, fault: &Fault, loss: Option<Loss>) -> Plan {
    let child_plan = ChildPlan { armed: Moment::Copying { after: 10 }, fault: fault.clone(), loss };
    // A copy has no external storage of its own.
    Plan { storage: Storage::Local, writers: 1, ..Plan::seeded(seed, 1, |_| child_plan.clone()) }
}

#[test]
fn an_interrupted_copy_is_no_store() {
    let plan = |seed| {
        let step = STEPS[seed as usize % STEPS.len()].to_owned();
        copying(seed, &Fault::Failpoint { step, nth: 1 }, None)
    };
    series(STEPS.len(), plan, |_, outcomes| {
        ensure!(outcomes[0].was_hit, "the step was never reached");
        ensure!(!outcomes[0].findings.has_copy, "an unfinished copy passes for a store");
        Ok(())
    });
}

#[test]
#[cfg(target_os = "linux")]
fn a_copy_that_passes_for_a_store_survives_a_power_cut() {
    // The second such call is the removal of the marker, which follows the manifest.
    let fault = Fault::PowerCut { only: "/restored/unfinished".to_owned(), nth: 2 };
    series(
        1,
        |seed| copying(seed, &fault, Some(Loss::Whole)),
        |_, outcomes| {
            ensure!(outcomes[0].findings.has_copy, "the power went before the copy was complete");
            Ok(())
        },
    );
}

#[test]
#[cfg(target_os = "linux")]
fn a_finished_copy_survives_a_power_cut() -> Outcome {
    // No path matches, so the power is cut only once the child is done.
    let fault = Fault::PowerCut { only: "/nowhere".to_owned(), nth: 1 };
    let outcomes = run(&copying(0, &fault, Some(Loss::Whole)))?;
    assert!(outcomes[0].findings.has_copy);
    Ok(())
}
