//! SIGKILL from outside, at random moments.

use std::time::Duration;

use fastrand::Rng;

use crate::harness::{Bug, ChildPlan, Fault, Moment, Plan, assert_caught, series};

pub fn kill(rng: &mut Rng) -> ChildPlan {
    let armed = Moment::seeded(rng);
    let micros_max = match armed {
        Moment::Opening => 40_000,
        Moment::Working { .. } => 10_000,
        Moment::Closing { .. } | Moment::Copying { .. } => 4_000,
    };
    ChildPlan {
        armed,
        fault: Fault::Kill { delay: Duration::from_micros(rng.u64(..micros_max)) },
        loss: None,
    }
}

fn plan(seed: u64) -> Plan {
    Plan::seeded(seed, 3, kill)
}

#[test]
fn lose_nothing() {
    series(18, plan, |_, _| Ok(()));
}

#[test]
#[ignore = "takes minutes"]
fn long() {
    series(1000, plan, |_, _| Ok(()));
}

#[test]
fn catch_an_early_acknowledgement() {
    assert_caught(&Bug::EarlyAcknowledgement, "lost the acknowledged", plan);
}
