//! Operations that declare feeds, record observations, and report which feeds are alive.

use std::time::Duration;

use streambook::{
    Amendment, BindingId, Catalog, Command, Declaration, Feed, FeedFilter, FeedKey, LogIndex,
    Observation, Presence, PresenceCounts, PresenceFilter, PresenceRow, Tally, UnixMs, Uptime,
    UptimeQuery,
    internal::{FeedSelection, check_limit},
    limits,
};

use super::{longest_silence, prelude::*, worst_first};
use crate::{cost, memory};

/// The order of presence rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    /// By exchange, market type, symbol and datatype.
    #[default]
    Key,
    /// Absent, stale, present with `ahead` or `observation_stale`, then the healthy; each by key.
    WorstFirst,
    /// Like `worst_first`, but stale feeds by their silence. Each page takes a pass over the feeds of its
    /// verdicts, and has 256 rows at most.
    LongestSilenceFirst,
}

/// List the active declarations, each with its observation and its verdict.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ListPresence {
    #[serde(flatten)]
    pub feeds: FeedFilter,
    /// Only feeds whose `EXCHANGE/MARKET_TYPE/SYMBOL/DATATYPE` contains this, in any case.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub contains: Option<String>,
    /// Only this verdict.
    pub presence: Option<Presence>,
    /// Except by key, a feed whose place changes meanwhile may show twice or not at all.
    pub order: Option<Order>,
    /// How old an observation may be before its row says `observation_stale`. The default is the
    /// server's setting, which is 900,000 unless it was changed.
    pub observation_stale_after_ms: Option<u64>,
}

impl Routed for ListPresence {
    const ROUTE: Route = Route::list("presence");
}

impl Operation for ListPresence {
    type Output = Page<PresenceRow>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        let catalog = session.catalog()?;
        let mut filter = name_filter(self.feeds, self.contains)?;
        filter.presence = self.presence;
        filter.observation_stale_after = stale_after(self.observation_stale_after_ms, &catalog);
        match self.order.unwrap_or_default() {
            Order::WorstFirst => worst_first::page(session, &catalog, &filter),
            Order::LongestSilenceFirst => longest_silence::page(session, &catalog, &filter),
            Order::Key => session.page(catalog.presence(filter)?),
        }
    }
}

fn name_filter(feeds: FeedFilter, contains: Option<String>) -> Result<PresenceFilter> {
    let mut filter = PresenceFilter::from(feeds);
    filter.contains = contains.map(|it| it.parse()).transpose()?;
    Ok(filter)
}

fn stale_after(given_ms: Option<u64>, catalog: &Catalog) -> Duration {
    given_ms.map_or(catalog.store().observation_stale_after(), Duration::from_millis)
}

/// List how long each feed was up, down, unobserved and closed in a window of time.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ListUptime {
    #[serde(flatten)]
    pub feeds: FeedFilter,
    /// The start of the window.
    pub since: UnixMs,
    /// The end of the window, which it does not include.
    pub until: UnixMs,
    /// How long an observation vouches for a feed. The default is the server's setting.
    pub observation_stale_after_ms: Option<u64>,
}

impl Routed for ListUptime {
    const ROUTE: Route = Route::list("uptime").with_workload(Workload::Maintenance);
}

impl Operation for ListUptime {
    type Output = Page<Uptime>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        let mut query = UptimeQuery::new(self.since, self.until).with_feeds(self.feeds);
        query.observation_stale_after = self.observation_stale_after_ms.map(Duration::from_millis);
        session.page(session.catalog()?.uptime(query)?)
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct PresenceSummary {
    #[serde(flatten)]
    pub counts: PresenceCounts,
    /// The counts reflect the log through this entry at least.
    pub index: LogIndex,
}

/// Count the feeds by verdict. Without a filter it scans no feeds.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SummarisePresence {
    #[serde(flatten)]
    pub feeds: FeedFilter,
    /// Only feeds whose `EXCHANGE/MARKET_TYPE/SYMBOL/DATATYPE` contains this, in any case.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub contains: Option<String>,
}

impl Routed for SummarisePresence {
    const ROUTE: Route = Route::read("presence/summary");
}

impl Operation for SummarisePresence {
    type Output = PresenceSummary;

    fn run(self, session: &Session) -> Result<Self::Output> {
        let catalog = session.catalog()?;
        let index = catalog.store().head()?.index;
        let filter = name_filter(self.feeds, self.contains)?;
        if filter == PresenceFilter::default() {
            return Ok(PresenceSummary { counts: catalog.presence_counts()?, index });
        }
        let mut counts = PresenceCounts::default();
        for row in catalog.presence(filter.clone())? {
            let row = row?;
            counts.ahead += u64::from(row.ahead);
            match row.presence {
                Presence::Present => counts.present += 1,
                Presence::Stale => counts.stale += 1,
                _ => counts.absent += 1,
            }
        }
        for observation in catalog.list_undeclared(filter)? {
            observation?;
            counts.undeclared += 1;
        }
        Ok(PresenceSummary { counts, index })
    }
}

/// List the observations of feeds that were never declared.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ListUndeclared {
    #[serde(flatten)]
    pub feeds: FeedFilter,
    /// Only feeds whose `EXCHANGE/MARKET_TYPE/SYMBOL/DATATYPE` contains this, in any case.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub contains: Option<String>,
}

impl Routed for ListUndeclared {
    const ROUTE: Route = Route::list("presence/undeclared");
}

impl Operation for ListUndeclared {
    type Output = Page<Observation>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        session.page(session.catalog()?.list_undeclared(name_filter(self.feeds, self.contains)?)?)
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Absence {
    /// The time of the first observation without rows, after the last with some. It is null if the feed
    /// has rows, or never had.
    pub since: Option<UnixMs>,
}

/// Get when a feed lost its rows.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct GetAbsence {
    #[serde(flatten)]
    pub key: FeedKey,
}

impl Routed for GetAbsence {
    const ROUTE: Route = Route::read("presence/absence").with_workload(Workload::Maintenance);
}

impl Operation for GetAbsence {
    type Output = Absence;

    fn run(self, session: &Session) -> Result<Self::Output> {
        Ok(Absence { since: session.catalog()?.absent_since(&self.key)? })
    }
}

/// Get all that is known of some feeds, even inactive, released or undeclared ones.
///
/// The answer has one item for each key, which is null for a feed that is unknown.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct LookUpFeeds {
    #[schema(max_items = 10_000)]
    pub keys: Vec<FeedKey>,
}

impl Routed for LookUpFeeds {
    const ROUTE: Route = Route::read("feeds/lookup").with_method(Method::Post);
}

impl Operation for LookUpFeeds {
    type Output = Vec<Option<Feed>>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        check_limit("keys in a lookup", self.keys.len(), limits::PAGE_ITEMS_MAX)?;
        let catalog = session.catalog()?;
        self.keys.iter().map(|key| Ok(catalog.get_feed(key)?)).collect()
    }
}

/// Say what feeds should produce, in one entry.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Declare {
    pub declarations: Vec<Declaration>,
    /// Also release, atomically, the other feeds that this binding owns.
    pub sync: Option<BindingId>,
}

impl Routed for Declare {
    const ROUTE: Route = Route::write(Method::Post, "declarations");
}

impl From<Declare> for Command {
    fn from(request: Declare) -> Self {
        Self::Declare { declarations: request.declarations, sync: request.sync }
    }
}

impl AsyncOperation for Declare {
    type Output = Written<Tally>;

    async fn run_async(self, session: &Session) -> Result<Self::Output> {
        if let Some(binding) = &self.sync {
            reserve_feeds(session, FeedSelection::Binding(binding))?;
        }
        session.execute(self).await
    }
}

/// Change some fields of every unreleased declaration that matches, and keep the others.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Amend {
    #[serde(flatten)]
    pub feeds: FeedFilter,
    pub set: Amendment,
}

impl Routed for Amend {
    const ROUTE: Route = Route::write(Method::Post, "declarations/amend");
}

impl From<Amend> for Command {
    fn from(request: Amend) -> Self {
        Self::Amend { feeds: request.feeds, amendment: Box::new(request.set) }
    }
}

impl AsyncOperation for Amend {
    type Output = Written<Tally>;

    async fn run_async(self, session: &Session) -> Result<Self::Output> {
        reserve_feeds(session, FeedSelection::Matching(&self.feeds))?;
        session.execute(self).await
    }
}

/// Stop expecting some feeds, or all that a binding still owns.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Release {
    pub keys: Option<Vec<FeedKey>>,
    /// Only those that this binding still owns.
    pub binding_id: Option<BindingId>,
}

impl Routed for Release {
    const ROUTE: Route = Route::write(Method::Post, "declarations/release");
}

impl AsyncOperation for Release {
    type Output = Written<Tally>;

    async fn run_async(self, session: &Session) -> Result<Self::Output> {
        match (self.keys, self.binding_id) {
            (Some(keys), binding) => session.execute(Command::Release { keys, binding }).await,
            (None, Some(binding)) => {
                reserve_feeds(session, FeedSelection::Binding(&binding))?;
                session.execute(Command::ReleaseBinding(binding)).await
            }
            (None, None) => Err(invalid_argument("give `keys`, `binding_id` or both")),
        }
    }
}

/// Reserves the memory to change many feeds, which a short request may ask for. This waits
/// rather than refuses, because a request with a long body cannot be retried.
pub(super) fn reserve_feeds(session: &Session, selection: FeedSelection<'_>) -> Result<()> {
    if !session.memory.is_limited() {
        return Ok(());
    }
    session.blocking.require()?;
    session.memory.add_blocking(cost::of_feeds(&session.catalog()?, selection)?, memory::WAIT_MAX)
}

/// Record what has landed, in one entry.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Observe {
    pub observations: Vec<Observation>,
}

impl Routed for Observe {
    const ROUTE: Route = Route::write(Method::Post, "observations");
}

impl From<Observe> for Command {
    fn from(request: Observe) -> Self {
        Self::Observe(request.observations)
    }
}

impl AsyncOperation for Observe {
    type Output = Written<Tally>;

    async fn run_async(self, session: &Session) -> Result<Self::Output> {
        session.execute(self).await
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Refreshed {
    pub examined: u64,
    pub logged: u64,
    /// The feeds whose logs could not be read. They keep their old observation.
    pub failed: u64,
    /// The first hundred of those, each with its reason.
    pub failures: Vec<String>,
}

/// Observe now every feed whose declaration names a catalog stream.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RefreshObservations {}

impl Routed for RefreshObservations {
    const ROUTE: Route = Route::action("observations/refresh").idempotent();
}

impl Operation for RefreshObservations {
    type Output = Refreshed;

    fn run(self, session: &Session) -> Result<Self::Output> {
        let streambook::Refreshed { examined, logged, failed, failures, .. } =
            session.catalog()?.refresh_observations()?;
        let describe =
            |(key, error)| format!("{key}: {}", session.caller.redact(Problem::from(error)));
        Ok(Refreshed {
            examined,
            logged,
            failed,
            failures: failures.into_iter().map(describe).collect(),
        })
    }
}
