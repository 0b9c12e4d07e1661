//! The concurrency mechanisms that Streambook's catalog and its partition logs share. None of them
//! needs an async runtime.
//!
//! Internal to Streambook: any release may change anything here. Depend on `streambook`, which
//! re-exports what is stable.

mod executor;
mod latch;
mod queue;
mod wait;

pub use self::{
    executor::Executor,
    latch::Latch,
    queue::{Capacity, SubmitQueue, Ticket},
    wait::{timeout, wait_until, wait_until_async},
};
