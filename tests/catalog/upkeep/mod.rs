//! The catalog and its partition logs together: fences, recovery and automatic observation.

mod fencing;
mod recovery;
mod sweep;
