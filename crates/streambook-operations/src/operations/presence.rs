//! Operations that declare feeds, record observations, and report which feeds are alive.

use std::time::Duration;

use streambook::{
    BindingId, Command, Declaration, Feed, FeedKey, LogIndex, Observation, Presence,
    PresenceCounts, PresenceFilter, PresenceRow, Tally, internal::check_limit, limits,
};

use super::{prelude::*, worst_first};
use crate::{cost, memory};

/// Which feeds are meant. Each field is compared exactly.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Feeds {
    /// Only this exchange.
    pub exchange: Option<String>,
    /// Only this market type.
    pub market_type: Option<String>,
    /// Only this symbol.
    pub symbol: Option<String>,
    /// Only this datatype.
    pub datatype: Option<String>,
}

impl From<Feeds> for PresenceFilter {
    fn from(Feeds { exchange, market_type, symbol, datatype }: Feeds) -> Self {
        let mut filter = Self::default();
        filter.exchange = exchange;
        filter.market_type = market_type;
        filter.symbol = symbol;
        filter.datatype = datatype;
        filter
    }
}

/// The order of presence rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    /// By exchange, market type, symbol and datatype.
    #[default]
    Key,
    /// Absent, stale, present with `ahead` or `observation_stale`, then the healthy; each by key.
    WorstFirst,
}

/// List the active declarations, each with its observation and its verdict.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ListPresence {
    #[serde(flatten)]
    pub feeds: Feeds,
    /// Only this verdict.
    pub presence: Option<Presence>,
    /// With `worst_first`, a feed whose verdict changes meanwhile may show twice or not at all.
    pub order: Option<Order>,
    /// How old an observation may be before its row says `observation_stale`: 900,000 by default.
    pub observation_stale_after_ms: Option<u64>,
}

impl Routed for ListPresence {
    const ROUTE: Route = Route::list("presence");
}

impl Operation for ListPresence {
    type Output = Page<PresenceRow>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        let catalog = session.catalog()?;
        let mut filter = PresenceFilter::from(self.feeds);
        filter.presence = self.presence;
        if let Some(ms) = self.observation_stale_after_ms {
            filter.observation_stale_after = Duration::from_millis(ms);
        }
        match self.order.unwrap_or_default() {
            Order::WorstFirst => worst_first::page(session, &catalog, &filter),
            Order::Key => session.page(catalog.presence(filter)?),
        }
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
    pub feeds: Feeds,
}

impl Routed for SummarisePresence {
    const ROUTE: Route = Route::read("presence/summary");
}

impl Operation for SummarisePresence {
    type Output = PresenceSummary;

    fn run(self, session: &Session) -> Result<Self::Output> {
        let catalog = session.catalog()?;
        let index = catalog.store().head()?.index;
        if self.feeds == Feeds::default() {
            return Ok(PresenceSummary { counts: catalog.presence_counts()?, index });
        }
        let filter = PresenceFilter::from(self.feeds);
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
    pub feeds: Feeds,
}

impl Routed for ListUndeclared {
    const ROUTE: Route = Route::list("presence/undeclared");
}

impl Operation for ListUndeclared {
    type Output = Page<Observation>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        session.page(session.catalog()?.list_undeclared(self.feeds.into())?)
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
            reserve_release(session, binding)?;
        }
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
                reserve_release(session, &binding)?;
                session.execute(Command::ReleaseBinding(binding)).await
            }
            (None, None) => Err(invalid_argument("give `keys`, `binding_id` or both")),
        }
    }
}

/// Reserves the memory to release a binding's feeds, which a short request may ask for. This waits
/// rather than refuses, because a request with a long body cannot be retried.
fn reserve_release(session: &Session, binding: &BindingId) -> Result<()> {
    if !session.memory.is_limited() {
        return Ok(());
    }
    session.blocking.require()?;
    session.memory.add_blocking(cost::of_release(&session.catalog()?, binding)?, memory::WAIT_MAX)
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
    const ROUTE: Route = Route::action("observations/refresh");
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
