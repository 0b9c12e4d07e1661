//! What a run found, and what may safely be recorded from it.

use foldhash::{HashMap, HashSet};
use streambook_model::{Declaration, Error, FeedKey, Observation, Presence, UnixMs};

use crate::{
    input::Input, options::values::Identity, suggest::undeclared_warnings, warning::Warning,
};

/// The feeds that have certain values. A field that is `None` matches every value.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FeedScope {
    /// The exchange.
    pub exchange: Option<String>,
    /// The market type.
    pub market_type: Option<String>,
    /// The symbol.
    pub symbol: Option<String>,
    /// The datatype.
    pub datatype: Option<String>,
}

impl FeedScope {
    pub(crate) fn new([exchange, market_type, symbol, datatype]: Identity) -> Self {
        Self { exchange, market_type, symbol, datatype }
    }

    /// Whether the feed is one of these.
    pub fn contains(&self, key: &FeedKey) -> bool {
        let wanted = [&self.exchange, &self.market_type, &self.symbol, &self.datatype];
        wanted
            .into_iter()
            .zip(key.fields())
            .all(|(wanted, value)| wanted.as_ref().is_none_or(|it| it == value))
    }
}

/// A file that could not be read. None of its rows are counted.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FailedFile {
    /// The file.
    pub input: Input,
    /// Why it could not be read. The message names the file.
    pub error: Error,
    /// The feeds that it is known to hold, from its rows or from the cache. Sorted.
    pub feeds: Vec<FeedKey>,
    /// If part of it could not be read at all, the feeds that this part could belong to.
    pub may_also_touch: Option<FeedScope>,
}

impl FailedFile {
    /// Whether its rows, the cache, or a symbol in its path or in the options tie it to the feed.
    pub fn touches(&self, key: &FeedKey) -> bool {
        let by_name = |scope: &FeedScope| scope.symbol.is_some() && scope.contains(key);
        self.feeds.binary_search(key).is_ok() || self.may_also_touch.as_ref().is_some_and(by_name)
    }

    /// Whether it cannot be ruled out that it holds rows of the feed.
    pub fn may_touch(&self, key: &FeedKey) -> bool {
        self.touches(key) || self.may_also_touch.as_ref().is_some_and(|scope| scope.contains(key))
    }
}

/// The result of [`observe`](crate::observe).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// One observation for each feed, sorted by key. The feeds that a failed file
    /// [touches](FailedFile::touches) are left out. See also [`Report::to_record`].
    pub observations: Vec<Observation>,
    /// What the user should know.
    pub warnings: Vec<Warning>,
    /// The files that could not be read. It is empty unless `keep_going` is set.
    pub failures: Vec<FailedFile>,
    /// The time of the observations.
    pub observed_at: UnixMs,
    /// The feeds that a complete run covers: those that agree with the identity constants.
    pub scope: FeedScope,
    /// Files that were read, those that failed included.
    pub files_read: u64,
    /// Those of the files read that had only grown, so that only their new text was read.
    pub files_resumed: u64,
    /// Files whose results came from the cache.
    pub files_cached: u64,
}

impl Report {
    /// The observations to record, given the declarations in force. Sorted by key.
    ///
    /// With `complete`, each active declared feed in [scope](Self::scope) that has no file gets an
    /// observation of no rows. A feed that a failed file [may touch](FailedFile::may_touch) is
    /// left out unless it is present, so that a bad file never makes a feed stale or absent.
    pub fn to_record(&self, declared: &[Declaration], complete: bool) -> Vec<Observation> {
        let active = declared.iter().filter(|it| it.presence(None).is_some());
        let active: HashMap<_, _> = active.map(|it| (&it.key, it)).collect();
        let mut rows = self.observations.clone();
        if complete {
            let observed = self.observed_keys();
            let unobserved =
                active.keys().filter(|key| self.scope.contains(key) && !observed.contains(*key));
            rows.extend(
                unobserved
                    .map(|key| Observation::new((*key).clone()).with_observed_at(self.observed_at)),
            );
            rows.sort_unstable_by(|a, b| a.key.cmp(&b.key));
        }
        rows.retain(|row| {
            let presence = active.get(&row.key).and_then(|it| it.presence(Some(row)));
            presence.is_none_or(|it| it == Presence::Present)
                || !self.failures.iter().any(|it| it.may_touch(&row.key))
        });
        rows
    }

    /// A warning for each observed feed that is not declared, with the declared ones it resembles.
    pub fn undeclared(&self, declared: &[Declaration]) -> Vec<Warning> {
        let observed = self.observed_keys();
        let declared: HashSet<_> =
            declared.iter().filter(|it| !it.deleted).map(|it| &it.key).collect();
        let undeclared =
            self.observations.iter().map(|it| &it.key).filter(|key| !declared.contains(key));

        undeclared_warnings(undeclared, &declared, &observed)
    }

    fn observed_keys(&self) -> HashSet<&FeedKey> {
        self.observations.iter().map(|it| &it.key).collect()
    }
}
