//! The commands that follow the log, and look after those who do.

pub mod consumer;
mod exec;
mod held;
pub mod rounds;
pub mod watch;
