//! The commands that declare feeds, observe them, and say which are alive.

pub mod amend;
pub mod calendar;
pub mod declare;
mod identity;
pub mod observe;
pub mod presence;
mod progress;
mod read_flags;
pub mod silence;
pub mod uptime;
