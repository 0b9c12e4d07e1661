//! The changes that consecutive entries made to the built-in projections.

use std::sync::Arc;

use streambook_model::{
    BuiltIn, Position, UnixMs,
    internal::{Changes, PerBuiltIn, Run},
};

/// The rows that one group of entries changed, or that several consecutive groups did.
pub(crate) struct Delta {
    pub(super) rows: PerBuiltIn<Run>,
    /// The position of the last entry.
    pub(crate) last: Position,
    /// The commit time of the last entry.
    pub(super) committed_at: UnixMs,
    /// The number of merges that the rows have been through.
    pub(super) tier: u8,
    pub(super) bytes: usize,
}

impl Delta {
    pub(crate) fn new(rows: PerBuiltIn<Changes>, last: Position, committed_at: UnixMs) -> Self {
        Self::of_runs(rows.map(Changes::into_run), last, committed_at, 0)
    }

    /// Returns one delta with the effect of `deltas`, which are oldest first and must not be empty.
    pub(super) fn merged(deltas: &[Arc<Self>]) -> Self {
        let newest = &deltas[deltas.len() - 1];
        let rows = PerBuiltIn::from_fn(|it| Run::merged(&runs_of(deltas, it)));
        Self::of_runs(rows, newest.last, newest.committed_at, newest.tier + 1)
    }

    fn of_runs(rows: PerBuiltIn<Run>, last: Position, committed_at: UnixMs, tier: u8) -> Self {
        let bytes = rows.iter().map(|(_, run)| run.bytes()).sum();
        Self { rows, last, committed_at, tier, bytes }
    }
}

/// Returns the sorted runs that `deltas` hold for one projection, without the empty ones.
pub(super) fn runs_of(deltas: &[Arc<Delta>], projection: BuiltIn) -> Vec<&Run> {
    deltas.iter().map(|delta| &delta.rows[projection]).filter(|run| !run.is_empty()).collect()
}
