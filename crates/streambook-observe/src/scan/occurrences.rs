//! Counts a problem that may occur on many lines, so that one message can report them all.

use serde::{Deserialize, Serialize};

/// How often a problem occurred, and where it did first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Occurrences {
    pub count: u64,
    /// The lowest line that has the problem, and a description of it.
    pub first: Option<(u64, String)>,
}

impl Occurrences {
    /// Counts one occurrence. It calls `describe` only if no earlier line is known.
    pub fn add(&mut self, line: u64, describe: impl FnOnce() -> String) {
        self.count += 1;
        if self.first.as_ref().is_none_or(|(first, _)| line < *first) {
            self.first = Some((line, describe()));
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.count += other.count;
        self.first = self.first.take().into_iter().chain(other.first).min();
    }
}
