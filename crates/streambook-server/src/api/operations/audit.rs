//! The log itself: its entries, its past, and the proof that the rows follow from it.

use std::path::PathBuf;

use futures_util::{StreamExt, stream};
use streambook::{
    Actor, ChainHash, Entry, Error, Event, EventKind, Family, LogIndex, Object, Position,
    StreamIdentifier, UnixMs,
    audit::{Change, Copied, EntryFilter, LoggedEntry, Replayed, Verification},
    limits,
};

use super::{diagnostics::is_visible, prelude::*};
use crate::{
    Grant, Problem,
    api::route::{Audience, Flow, Items},
};

const ANCHORS_MAX: usize = 10_000;

pub(super) fn endpoints() -> Vec<Endpoint> {
    vec![
        Endpoint::operation::<GetHead>(),
        Endpoint::flow::<DumpLog>(),
        Endpoint::flow::<Diff>(),
        Endpoint::operation::<ListHistory>(),
        Endpoint::operation::<Verify>(),
        Endpoint::operation::<Replay>(),
        Endpoint::operation::<Backup>(),
    ]
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Head {
    pub index: LogIndex,
    pub hash: ChainHash,
    /// Both, to keep elsewhere and give to a later verification.
    pub anchor: String,
}

/// Get the last entry's index and hash.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct GetHead {}

impl Routed for GetHead {
    const ROUTE: Route = Route::read("/v1/log/head").open_to(Audience::Anyone);
}

impl Operation for GetHead {
    type Output = Head;

    fn run(self, session: &Session) -> Result<Self::Output> {
        let head = session.log()?.head()?;
        Ok(Head { index: head.index, hash: head.hash, anchor: head.to_string() })
    }
}

/// Read the tenant's entries of the log, as JSON Lines. Every bound is inclusive.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DumpLog {
    /// Also those of the other tenants, if the caller may see them.
    pub all_tenants: bool,
    /// The first index.
    pub from: Option<LogIndex>,
    /// The last index.
    pub to: Option<LogIndex>,
    /// The earliest commit time.
    pub since: Option<UnixMs>,
    /// The latest commit time.
    pub until: Option<UnixMs>,
    /// Only what this actor wrote.
    pub by: Option<Actor>,
    /// Only events of this family.
    pub family: Option<Family>,
    /// Only events of these kinds, with commas between them.
    pub kinds: String,
    /// Only events about this namespace and its streams.
    pub namespace: Option<String>,
    /// Only events about this `NAMESPACE/NAME`.
    pub stream: Option<String>,
}

impl Routed for DumpLog {
    const ROUTE: Route = Route::read("log");
}

impl Flow for DumpLog {
    type Item = LoggedEntry;

    fn open(self, session: &Session) -> Result<Items<Self::Item>> {
        let (log, tenant, is_operator) =
            (session.log()?, &session.tenant, session.caller.is_operator());
        let unknown = |kind| Problem::invalid(format!("there is no kind of event {kind:?}"));
        let kinds = self.kinds.split_terminator(',').map(|it| it.parse().map_err(|_| unknown(it)));
        let mut filter = EntryFilter::default().with_kinds(kinds.collect::<Result<_>>()?);
        (filter.from, filter.to, filter.since, filter.until) =
            (self.from, self.to, self.since, self.until);
        (filter.actor, filter.family, filter.namespace) = (self.by, self.family, self.namespace);
        filter.stream = self.stream.map(|it| it.parse()).transpose()?;
        filter.tenant = (!self.all_tenants || !is_operator).then(|| tenant.clone());
        if !tenant.is_default() {
            // Every tenant has an entry, so this only tells a mistyped name from an empty result.
            let mut any = log.entries(EntryFilter::default().with_tenant(tenant.clone()))?;
            any.next().ok_or_else(|| Error::NoSuchTenant(tenant.clone()))??;
        }
        let shown = log.entries(filter)?.filter_map(move |logged| match logged {
            Ok(mut logged) => {
                logged.entry.events.retain(|event| is_shown(event, is_operator));
                (!logged.entry.events.is_empty()).then_some(Ok(logged))
            }
            Err(fault) => Some(Err(fault.into())),
        });
        Ok(stream::iter(shown).boxed())
    }
}

/// Projections span all tenants, so what concerns them is for the operator.
pub(super) fn is_shown(event: &Event, is_operator: bool) -> bool {
    match event {
        Event::DiagnosticRecorded { follower, .. }
        | Event::EntryQuarantined { follower, .. }
        | Event::QuarantineLifted { follower, .. } => is_visible(follower, is_operator),
        Event::ProjectionRebuilt { .. } => is_operator,
        _ => true,
    }
}

/// List the records that differ between two moments, as JSON Lines.
///
/// The later one is the head, unless `at_index` or `at_time` says otherwise.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Diff {
    /// The earlier index; 0 is before the first entry.
    pub from: LogIndex,
}

impl Routed for Diff {
    const ROUTE: Route = Route::read("diff");
}

impl Flow for Diff {
    type Item = Change;

    fn open(self, session: &Session) -> Result<Items<Self::Item>> {
        let (turn, to) = (session.replaying()?, session.moment()?.unwrap_or_default());
        let changes = session.whole_log().diff(&session.tenant, self.from, to)?;
        let changes = changes.map(move |change| {
            // Its scratch space lasts as long as it does.
            let _turn = &turn;
            Ok(change?)
        });
        Ok(stream::iter(changes).boxed())
    }
}

/// One event of a stream.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Happening {
    pub index: LogIndex,
    pub time: UnixMs,
    pub actor: Actor,
    pub reason: Option<String>,
    pub kind: EventKind,
    pub id: Option<StreamIdentifier>,
    pub event: Event,
}

impl Happening {
    fn all_of(entry: Entry) -> impl Iterator<Item = Self> {
        entry.events.into_iter().map(move |event| Self {
            index: entry.index,
            time: entry.committed_at,
            actor: entry.actor.clone(),
            reason: entry.reason.clone(),
            kind: event.kind(),
            id: match event.object() {
                Object::Stream(id) | Object::Tombstone(id) => Some(id.clone()),
                _ => None,
            },
            event,
        })
    }
}

/// List all that happened to every stream that ever had this name or logical name, oldest first.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ListHistory {
    #[serde(flatten)]
    pub id: StreamIdentifier,
}

impl Routed for ListHistory {
    const ROUTE: Route = Route::list("namespaces/{namespace}/streams/{name}/history");
}

impl Operation for ListHistory {
    type Output = Page<Happening>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        let (log, limit) = (session.log()?, session.limit()?);
        // A history only grows at its end, so a count of events marks a place in it for ever.
        let seen = session.common.page_token.as_deref().map_or(Ok(0), str::parse::<usize>);
        let seen =
            seen.map_err(|_| Problem::invalid("the page token belongs to another listing"))?;
        let mut page = Page { items: Vec::new(), next_page_token: None, index: log.head()?.index };
        let happenings = log.history(&session.tenant, &self.id)?.flat_map(|logged| match logged {
            Ok(logged) => Happening::all_of(logged.entry).map(Ok).collect(),
            Err(fault) => vec![Err(fault)],
        });
        for happening in happenings.skip(seen) {
            match happening {
                Ok(happening) if page.items.len() < limit => page.items.push(happening),
                Err(fault) if page.items.is_empty() => return Err(fault.into()),
                // What comes before damage is still given. The next page meets it again.
                _ => page.next_page_token = Some((seen + page.items.len()).to_string()),
            }
            if page.next_page_token.is_some() {
                break;
            }
        }
        page.index = page.items.last().map_or(page.index, |last| last.index.max(page.index));
        Ok(page)
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Verified {
    #[serde(flatten)]
    pub report: Verification,
    /// The reason for each item of `not_checked`.
    pub not_checked_because: Vec<String>,
}

/// Check the log's chain, replay it, and compare every stored row. Read the `verdict`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Verify {
    /// Also check that the log holds each `INDEX:HASH`.
    pub anchors: Vec<String>,
}

impl Routed for Verify {
    const ROUTE: Route = Route::action("/v1/verify").needing(Grant::Read);
}

impl Operation for Verify {
    type Output = Verified;

    fn run(self, session: &Session) -> Result<Self::Output> {
        let anchors = parse_anchors(&self.anchors)?;
        let _turn = session.replaying()?;
        let report = session.whole_log().verify(&anchors);
        let not_checked_because = report.not_checked.iter().map(|it| it.why.clone()).collect();
        Ok(Verified { report, not_checked_because })
    }
}

pub(super) fn parse_anchors(anchors: &[String]) -> Result<Vec<Position>> {
    limits::check("anchors", anchors.len(), ANCHORS_MAX)?;
    anchors.iter().map(|it| Ok(it.parse()?)).collect()
}

/// Replay the log in scratch space, and get each projection's digest.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Replay {}

impl Routed for Replay {
    const ROUTE: Route = Route::read("/v1/replay");
}

impl Operation for Replay {
    type Output = Replayed;

    fn run(self, session: &Session) -> Result<Self::Output> {
        let _turn = session.replaying()?;
        Ok(session.whole_log().replay(session.moment()?.unwrap_or_default())?)
    }
}

/// Copy the log and the payloads to a missing or empty directory on this machine.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Backup {
    #[schema(value_type = String)]
    pub dest: PathBuf,
}

impl Routed for Backup {
    const ROUTE: Route = Route::action("/v1/backup").open_to(Audience::Local);
}

impl Operation for Backup {
    type Output = Copied;

    fn run(self, session: &Session) -> Result<Self::Output> {
        Ok(session.whole_log().backup(self.dest)?)
    }
}
