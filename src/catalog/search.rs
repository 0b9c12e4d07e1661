//! Finds anything by part of its name.

use std::ops::ControlFlow;

use streambook_model::{
    Error, Match, Matches, Result, SearchText,
    internal::{StreamRows, check_limit},
    limits::{MATCHES_BYTES_MAX, MATCHES_MAX},
};

use crate::catalog::Catalog;

/// # Search
impl Catalog {
    /// Finds the namespaces, streams, tombstones and feeds whose names contain `text`, in any case. A
    /// stream is also found by its logical name. The answer has up to `limit` matches of each kind, and
    /// says which kinds have more.
    ///
    /// The first search reads every stream, and caches the names in up to as much memory again as
    /// the store's [budget](crate::Options::memory_budget_bytes). Namespaces and feeds are read each time.
    ///
    /// ```
    /// # use streambook::*;
    /// # let catalog = Store::temporary()?.catalog();
    /// catalog.create_stream(StreamIdentifier::new("md", "binance-trades-7f3")).run()?;
    /// let found = catalog.search("Binance", 20)?;
    /// assert_eq!(found.items[0].name(), "md/binance-trades-7f3");
    /// assert!(found.more.is_empty());
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// The text is blank or longer than a name, or the limit is 0 or above [`MATCHES_MAX`].
    pub fn search(&self, text: &str, limit: usize) -> Result<Matches> {
        let text: SearchText = text.parse()?;
        if limit == 0 {
            return Err(Error::invalid("a search must have room for 1 match at least"));
        }
        check_limit("matches of each kind", limit, MATCHES_MAX)?;
        self.engine().require_current(self.store.freshness)?;

        let mut matches = Matches::default();
        let mut search = self.engine().state.begin_search()?;
        for rows in [StreamRows::Records, StreamRows::Tombstones] {
            search.run(&self.tenant, rows, &text, &mut collector(&mut matches, limit))?;
        }
        let image = search.finish();
        image.view(&self.tenant, |view| {
            let namespaces = view.search_namespaces(&text, limit + 1)?;
            let _ = namespaces.into_iter().try_for_each(collector(&mut matches, limit));
            view.search_feeds(&text, &mut collector(&mut matches, limit))
        })?;
        matches.items.sort_by_key(Match::kind);
        matches.more.sort();
        matches.index = image.head().index;
        Ok(matches)
    }
}

/// Returns a visitor that adds the matches of one kind, until it meets one that it has no room for.
fn collector(matches: &mut Matches, limit: usize) -> impl FnMut(Match) -> ControlFlow<()> {
    let (mut count, mut bytes) = (0, 0);
    move |found| {
        if count == limit || bytes >= MATCHES_BYTES_MAX {
            matches.more.push(found.kind());
            return ControlFlow::Break(());
        }
        count += 1;
        bytes += found.name().len() + found.logical_name().map_or(0, str::len);
        matches.items.push(found);
        ControlFlow::Continue(())
    }
}
