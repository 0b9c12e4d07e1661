//! Parses times and durations as people write them.

pub mod argument;
pub mod written;
