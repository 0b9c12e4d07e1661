//! What a server needs from an audit, beyond its public methods.

use std::sync::Arc;

use futures_util::stream::BoxStream;
use streambook_model::Result;

use super::{Audit, EntryFilter, LoggedEntry, history::HistoryIndex};
use crate::meter::Meter;

/// The methods of [`Audit`] that only Streambook's own crates may call.
pub trait AuditInternals {
    /// Returns [`Audit::entries`] as a stream, for a server. It reads a few entries at a time, and
    /// waits for `meter` before it decodes one.
    ///
    /// # Errors
    /// The log cannot be opened.
    fn metered_entries(
        &self,
        filter: EntryFilter,
        meter: Option<Arc<dyn Meter>>,
    ) -> Result<BoxStream<'static, Result<LoggedEntry>>>;

    /// Opens the log once, to read the histories of any number of streams. It costs a replay unless
    /// the stored projections are current.
    ///
    /// # Errors
    /// The log cannot be opened.
    fn history_index(&self) -> Result<HistoryIndex>;

    /// Gives replays less memory than the store has, since a server may run several at once.
    #[must_use]
    fn with_memory_bytes_max(self, bytes: usize) -> Self;
}

impl AuditInternals for Audit {
    fn metered_entries(
        &self,
        filter: EntryFilter,
        meter: Option<Arc<dyn Meter>>,
    ) -> Result<BoxStream<'static, Result<LoggedEntry>>> {
        self.stream_entries(filter, meter)
    }

    fn history_index(&self) -> Result<HistoryIndex> {
        self.open_history_index()
    }

    fn with_memory_bytes_max(mut self, bytes: usize) -> Self {
        self.options.memory_budget_bytes = self.options.memory_budget_bytes.min(bytes);
        self
    }
}
