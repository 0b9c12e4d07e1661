//! Runs a plan: starts each child, injects its fault, and checks what is left.

mod check;
mod child;
mod plan;
mod report;
mod round;
mod series;

pub use self::{
    plan::{Bug, ChildPlan, Fault, Loss, Moment, Plan, RoundDir},
    report::Failure,
    round::run,
    series::{assert_caught, series},
};
