//! Streambook's HTTP API, status page and metrics.

pub mod api;
mod caller;
mod problem;

pub use self::{
    caller::{Caller, Grant, Scope},
    problem::{Code, Problem},
};
