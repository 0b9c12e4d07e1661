//! The commands that follow the log, and those that manage consumers.

mod connection;
pub mod consumer;
mod exec;
mod print;
pub mod reconnect;
mod retries;
pub mod watch;
