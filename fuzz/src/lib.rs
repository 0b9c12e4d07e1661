//! The check behind each fuzz target. A `check` panics on a finding, and otherwise returns whether
//! the input passed the first validation. The workspace's tests run the same checks over `seeds/`.

pub mod appliers;
#[cfg(feature = "archives")]
pub mod archive;
pub mod commands;
pub mod entry;
#[cfg(feature = "files")]
pub mod event_file;
pub mod proofs;
pub mod template;
pub mod tokens;
