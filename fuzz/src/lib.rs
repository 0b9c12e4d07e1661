//! What each fuzz target checks. A `check` panics on a finding, and otherwise says whether the input
//! got past the first refusal. The workspace's tests run the same files over `seeds/`.

pub mod appliers;
#[cfg(feature = "archives")]
pub mod archive;
pub mod commands;
pub mod entry;
#[cfg(feature = "files")]
pub mod event_file;
pub mod template;
pub mod tokens;
