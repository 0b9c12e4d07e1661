//! Operations on silences.

use streambook_model::{Command, FeedFilter, Result, Silence, SilenceId, UnixMs};

use crate::{
    catalog::Catalog,
    listing::Listing,
    mutation::{Mutation, reply},
};

/// # Silences
///
/// A silence marks rows and transitions as `silenced`, so that nobody is paged for them. It changes
/// neither a verdict nor uptime.
impl Catalog {
    /// Silences the feeds that match, from `from` or else from now. Refused with `invalid_argument`
    /// unless `until` is later than that.
    pub fn add_silence(
        &self,
        feeds: FeedFilter,
        from: Option<UnixMs>,
        until: UnixMs,
        reason: &str,
    ) -> Mutation<Silence> {
        self.mutate(Command::AddSilence { feeds, from, until }, reply::silence)
            .required_reason(reason)
    }

    /// Ends a silence early, and returns whether there was one.
    pub fn end_silence(&self, id: SilenceId) -> Mutation<bool> {
        self.mutate(Command::EndSilence(id), reply::found)
    }

    /// Lists the silences that are in force or yet to start, in the order in which they were added.
    pub fn list_silences(&self) -> Result<Listing<Silence>> {
        let now = self.store().now();
        self.list(move |view, page| view.silences(now, page))
    }
}
