//! Runs a plan: starts each child, lets the fault strike it, and checks what is left.

mod check;
mod child;
mod plan;
mod report;
mod round;
mod series;

pub use self::{
    plan::{Bug, Fault, Life, Loss, Moment, Plan, Site},
    report::Failure,
    round::run,
    series::{assert_caught, series},
};
