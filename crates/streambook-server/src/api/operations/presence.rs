//! Declaring feeds, observing them, and asking which are alive.

use std::time::Duration;

use streambook::{
    BindingId, Declaration, Feed, FeedKey, LogIndex, Observation, Presence, PresenceCounts,
    PresenceFilter, PresenceRow, Tally, internal::check_limit, limits,
};

use super::{prelude::*, worst_first};
use crate::{
    Problem,
    api::{cost, memory, route::Verb},
};

pub(super) fn endpoints() -> Vec<Endpoint> {
    vec![
        Endpoint::operation::<ListPresence>(),
        Endpoint::operation::<SummarisePresence>(),
        Endpoint::operation::<ListUndeclared>(),
        Endpoint::operation::<LookUpFeeds>(),
        Endpoint::operation::<Declare>(),
        Endpoint::operation::<Release>(),
        Endpoint::operation::<Observe>(),
        Endpoint::operation::<RefreshObservations>(),
    ]
}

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
        (filter.exchange, filter.market_type) = (exchange, market_type);
        (filter.symbol, filter.datatype) = (symbol, datatype);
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
        let (catalog, mut filter) = (session.catalog()?, PresenceFilter::from(self.feeds));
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
        let (filter, mut counts) = (PresenceFilter::from(self.feeds), PresenceCounts::default());
        for row in catalog.presence(filter.clone())? {
            let row = row?;
            counts.ahead += u64::from(row.ahead);
            *match row.presence {
                Presence::Present => &mut counts.present,
                Presence::Stale => &mut counts.stale,
                _ => &mut counts.absent,
            } += 1;
        }
        counts.undeclared =
            catalog.list_undeclared(filter)?.try_fold(0, |n, it| it.map(|_| n + 1))?;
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
    const ROUTE: Route = Route::read("feeds/lookup").by(Verb::Post);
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
    const ROUTE: Route = Route::write(Verb::Post, "declarations");
}

impl Operation for Declare {
    type Output = Written<Tally>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        if let Some(binding) = &self.sync {
            reserve_release(session, binding)?;
        }
        session.write(|it| match self.sync {
            Some(binding) => it.sync_declarations(binding, self.declarations),
            None => it.declare(self.declarations),
        })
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
    const ROUTE: Route = Route::write(Verb::Post, "declarations/release");
}

impl Operation for Release {
    type Output = Written<Tally>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        match (self.keys, self.binding_id) {
            (Some(keys), binding) => session.write(|it| it.release(keys, binding)),
            (None, Some(binding)) => {
                reserve_release(session, &binding)?;
                session.write(|it| it.release_binding(binding))
            }
            (None, None) => Err(Problem::invalid("give `keys`, `binding_id` or both")),
        }
    }
}

/// A short request may release very many feeds. It waits here, as a long body cannot be tried again.
fn reserve_release(session: &Session, binding: &BindingId) -> Result<()> {
    if !session.memory.is_limited() {
        return Ok(());
    }
    session.memory.add_within(cost::of_release(&session.catalog()?, binding)?, memory::WAIT_MAX)
}

/// Record what has landed, in one entry.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Observe {
    pub observations: Vec<Observation>,
}

impl Routed for Observe {
    const ROUTE: Route = Route::write(Verb::Post, "observations");
}

impl Operation for Observe {
    type Output = Written<Tally>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        session.write(|it| it.observe(self.observations))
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
        let told =
            |(key, error)| format!("{key}: {}", Problem::from(error).shown_to(&session.caller));
        Ok(Refreshed {
            examined,
            logged,
            failed,
            failures: failures.into_iter().map(told).collect(),
        })
    }
}
