//! Operations that declare feeds, observe them, and report their presence.

use streambook_model::{
    Amendment, BindingId, Command, Declaration, Feed, FeedFilter, FeedKey, Observation,
    PresenceCounts, PresenceFilter, PresenceRow, Result, Tally, UnixMs, Uptime, UptimeQuery,
};

use crate::{
    catalog::Catalog,
    listing::Listing,
    mutation::{Mutation, reply},
    upkeep::sweep::{Refreshed, refresh},
};

/// # Presence
///
/// A command that holds a time more than a day ahead of the store's clock is refused whole. A
/// stored time that is [ahead](crate::UnixMs::is_ahead_of) by less never takes precedence over a
/// plausible one.
impl Catalog {
    /// Declares what feeds should produce, in one entry. No watch is told of a declaration that
    /// changes nothing but its time.
    pub fn declare(&self, declarations: impl IntoIterator<Item = Declaration>) -> Mutation<Tally> {
        let declarations = declarations.into_iter().collect();
        self.mutate(Command::Declare { declarations, sync: None }, reply::tally)
    }

    /// Declares these feeds and, atomically, releases the others that `binding` owns. A declaration
    /// that names no binding gets this one.
    pub fn sync_declarations(
        &self,
        binding: BindingId,
        declarations: impl IntoIterator<Item = Declaration>,
    ) -> Mutation<Tally> {
        let declarations = declarations.into_iter().collect();
        self.mutate(Command::Declare { declarations, sync: Some(binding) }, reply::tally)
    }

    /// Changes some fields of every unreleased declaration that matches, and keeps the others. Refused
    /// with `invalid_argument` if none matches.
    pub fn amend_declarations(
        &self,
        feeds: impl Into<FeedFilter>,
        amendment: Amendment,
    ) -> Mutation<Tally> {
        let amend = Command::Amend { feeds: feeds.into(), amendment: Box::new(amendment) };
        self.mutate(amend, reply::tally)
    }

    /// Releases these feeds. Given a binding, it touches only those that the binding still owns.
    pub fn release_feeds(
        &self,
        keys: impl IntoIterator<Item = FeedKey>,
        binding: Option<BindingId>,
    ) -> Mutation<Tally> {
        self.mutate(Command::Release { keys: keys.into_iter().collect(), binding }, reply::tally)
    }

    /// Another name for [`release_feeds`](Self::release_feeds). It does not release a lease.
    pub fn release(
        &self,
        keys: impl IntoIterator<Item = FeedKey>,
        binding: Option<BindingId>,
    ) -> Mutation<Tally> {
        self.release_feeds(keys, binding)
    }

    /// Releases the feeds that `binding` still owns, and none that its successor has declared.
    pub fn release_binding(&self, binding: BindingId) -> Mutation<Tally> {
        self.mutate(Command::ReleaseBinding(binding), reply::tally)
    }

    /// Records what feeds have produced, in one entry. Repeating an observation changes no count.
    pub fn observe(&self, observations: impl IntoIterator<Item = Observation>) -> Mutation<Tally> {
        self.mutate(Command::Observe(observations.into_iter().collect()), reply::tally)
    }

    /// Lists one row for each active, unreleased declaration that passes the filter, in key order.
    pub fn presence(&self, filter: PresenceFilter) -> Result<Listing<PresenceRow>> {
        let now = self.store().now();
        self.list(move |view, page| view.presence(&filter, now, page))
    }

    /// Counts the feeds that have each verdict, and those that are ahead, without scanning the
    /// feeds.
    pub fn presence_counts(&self) -> Result<PresenceCounts> {
        let now = self.store().now();
        self.scan(|view| view.presence_counts(now))
    }

    /// Lists how each feed spent a window of time, in key order. It reads one small row for each
    /// observation in the window, and no entry of the log.
    ///
    /// A feed that has left the presence view is listed only if it was up or down in the window.
    pub fn uptime(&self, mut query: UptimeQuery) -> Result<Listing<Uptime>> {
        query.observation_stale_after.get_or_insert(self.store().observation_stale_after());
        let now = self.store().now();
        let with_history = Self::new(self.store.with_history()?, self.tenant.clone());
        with_history.list(move |view, page| view.uptime(&query, now, page))
    }

    /// Returns when a feed lost its rows: the time of the first observation without any, after the
    /// last one with some. It is `None` if the feed has rows, or never had. It reads one small row for
    /// each observation since.
    pub fn absent_since(&self, key: &FeedKey) -> Result<Option<UnixMs>> {
        let with_history = Self::new(self.store.with_history()?, self.tenant.clone());
        with_history.scan(|view| view.absent_since(key))
    }

    /// Lists the observations of feeds that were never declared. Only the filters on their names
    /// apply.
    pub fn list_undeclared(&self, filter: PresenceFilter) -> Result<Listing<Observation>> {
        self.list(move |view, page| view.undeclared(&filter, page))
    }

    /// Returns a feed's declaration and observation, even if it is inactive, released or
    /// undeclared.
    pub fn get_feed(&self, key: &FeedKey) -> Result<Option<Feed>> {
        self.lookup(|view| view.feed(key))
    }

    /// Immediately observes every feed whose declaration names a catalog stream, and logs them all.
    /// The background sweep does the same, but logs only a changed verdict or a row five minutes
    /// old.
    ///
    /// A stream that is not active has no rows, and so is `absent`.
    ///
    /// # Errors
    /// The store cannot be written to, or its logs live in storage that this program lacks.
    pub fn refresh_observations(&self) -> Result<Refreshed> {
        refresh(self.store.upkeep(), &self.tenant, &self.actor)
    }
}
