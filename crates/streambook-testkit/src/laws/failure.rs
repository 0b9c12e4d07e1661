//! Which law was broken, and how to see it again.

use std::fmt;

use streambook_model::{Entry, LogIndex};

/// What an applier must obey.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[non_exhaustive]
pub enum Law {
    /// No entry makes it panic.
    #[strum(to_string = "it never panics")]
    NoPanic,
    /// It returns no error for an entry that commands produce.
    #[strum(to_string = "it accepts every entry that commands produce")]
    Total,
    /// The caller's own condition holds after each entry.
    #[strum(to_string = "its invariant holds")]
    Invariant,
    /// A second run gives the same rows.
    #[strum(to_string = "the same log gives the same rows")]
    Deterministic,
    /// Committing several entries at once gives the same rows.
    #[strum(to_string = "batching changes nothing")]
    Batching,
    /// A new applier can carry on from the rows at any index.
    #[strum(to_string = "a restart changes nothing")]
    Restart,
    /// Entries that come again, after their commit or after their writes were lost, count once.
    #[strum(to_string = "redelivery changes nothing")]
    Redelivery,
}

/// A broken law, and a log that breaks it. `Debug` prints the same report as `Display`.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Failure {
    /// The law.
    pub law: Law,
    /// What went wrong.
    pub cause: String,
    /// The log, up to the entry at which the law was broken.
    pub log: Vec<Entry>,
    /// The seed of the search that found it, if one did.
    pub seed: Option<u64>,
    /// What [`Laws::check_tape`](super::Laws::check_tape) takes to try this log again.
    pub tape: Option<Vec<u8>>,
}

impl Failure {
    pub(super) fn with_seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    pub(super) fn with_tape(self, tape: &[u8]) -> Self {
        Self { tape: Some(tape.to_vec()), ..self }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "the applier breaks the law that {}: {}", self.law, self.cause)?;
        for Entry { index, committed_at, tenant, events, .. } in &self.log {
            writeln!(f, "entry {index} of tenant {:?} at {committed_at}", tenant.as_str())?;
            for event in events {
                writeln!(f, "  {event:?}")?;
            }
        }
        if let Some(seed) = self.seed {
            writeln!(f, "found with the seed {seed}")?;
        }
        if let Some(tape) = &self.tape {
            write!(f, "replay it with .check_tape(b\"{}\")", tape.escape_ascii())?;
        }
        Ok(())
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Failure {}

/// A failure that does not yet have its log.
pub(super) struct Violation {
    law: Law,
    index: LogIndex,
    cause: String,
}

impl Violation {
    pub(super) fn new(law: Law, entry: &Entry, cause: impl ToString) -> Self {
        Self { law, index: entry.index, cause: cause.to_string() }
    }

    /// A violation that occurred while the applier was being constructed.
    pub(super) fn before_any_entry(cause: impl ToString) -> Self {
        Self { law: Law::NoPanic, index: LogIndex::ZERO, cause: cause.to_string() }
    }

    pub(super) fn into_failure(self, log: &[Entry]) -> Failure {
        let log = log.iter().take_while(|entry| entry.index <= self.index).cloned().collect();
        Failure { law: self.law, cause: self.cause, log, seed: None, tape: None }
    }
}
