//! The catalog and its partition logs together: fences, recovery and automatic observation.

mod attribution;
mod fencing;
mod recovery;
mod sweep;
