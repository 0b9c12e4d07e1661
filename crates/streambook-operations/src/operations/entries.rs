//! Lists the newest entries of the log in brief.

use futures_lite::stream::block_on;
use streambook::{
    Actor, Entry, Event, EventKind, Family, FeedKey, LogIndex, Object, StreamIdentifier, UnixMs,
    audit::EntryFilter, internal::AuditInternals,
};

use super::{prelude::*, visibility::is_event_visible};
use crate::{json, page::PageBuilder};

/// A page ends after this many entries of the log, even if none of them matched.
const SCANNED_MAX: u64 = 10_000;
/// The log can only be read forwards, so it is read in ranges of this many entries, from the last on.
const RANGE_ENTRIES: u64 = 25;

/// An entry without its records.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct EntrySummary {
    pub index: LogIndex,
    pub time: UnixMs,
    pub actor: Actor,
    pub reason: Option<String>,
    /// One item for each kind of event, in the order in which they first occur.
    pub events: Vec<EventSummary>,
}

/// The events of one kind in an entry.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct EventSummary {
    pub kind: EventKind,
    pub count: u64,
    /// What the first of them is about, if that has a name.
    pub first: Option<EventSubject>,
}

/// What an event is about.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum EventSubject {
    Namespace(String),
    /// A stream or its tombstone.
    Stream(StreamIdentifier),
    Feed(FeedKey),
    /// A table catalog, consumer, projection, key, calendar, observer or token.
    Other(String),
}

impl EventSubject {
    fn of(event: &Event) -> Option<Self> {
        Some(match event.object() {
            Object::Namespace(name) => Self::Namespace(name.to_owned()),
            Object::Stream(id) | Object::Tombstone(id) => Self::Stream(id.clone()),
            Object::Feed(key) => Self::Feed(key.clone()),
            Object::TableCatalog(name) | Object::Kv(name) => Self::Other(name.to_owned()),
            Object::Consumer(id) => Self::Other(id.to_string()),
            Object::Projection(name) => Self::Other(name.to_string()),
            Object::Calendar(name) => Self::Other(name.to_string()),
            Object::Observer(actor) | Object::Token(actor) => Self::Other(actor.to_string()),
            _ => return None,
        })
    }
}

impl EntrySummary {
    /// Returns `None` if the caller may see none of the entry's events.
    fn of(entry: Entry, is_operator: bool) -> Option<Self> {
        let mut events = Vec::<EventSummary>::new();
        for event in entry.events.iter().filter(|it| is_event_visible(it, is_operator)) {
            let kind = event.kind();
            match events.iter_mut().find(|it| it.kind == kind) {
                Some(summary) => summary.count += 1,
                None => {
                    events.push(EventSummary { kind, count: 1, first: EventSubject::of(event) })
                }
            }
        }
        let Entry { index, committed_at: time, actor, reason, .. } = entry;
        (!events.is_empty()).then_some(Self { index, time, actor, reason, events })
    }
}

/// List the tenant's entries in brief, newest first.
///
/// A page covers at most 10,000 entries of the log, so it may be short or empty.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ListEntries {
    /// Which events: `all` by default, which leaves out the bookkeeping of consumers.
    pub family: Option<Family>,
}

impl Routed for ListEntries {
    const ROUTE: Route = Route::list("entries").with_workload(Workload::Maintenance);
}

impl Operation for ListEntries {
    type Output = Page<EntrySummary>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        let store = session.catalog()?.store().clone();
        let head = store.head()?.index;
        let limit = session.page_limit()?;
        // A token is the index of the newest entry that the page may have.
        let newest = match &session.common.page_token {
            None => head,
            Some(token) => head
                .min(token.parse().map_err(|_| invalid_argument("the page token is malformed"))?),
        };
        let filter = EntryFilter::default()
            .with_tenant(session.tenant.clone())
            .with_family(self.family.unwrap_or_default());
        let mut page = PageBuilder::new(&session.memory);
        let mut to = newest;
        while to > LogIndex::ZERO && page.len() < limit && newest.since(to) < SCANNED_MAX {
            let after = LogIndex::new(to.get().saturating_sub(RANGE_ENTRIES));
            let range = filter.clone().with_from(after.next()).with_to(to);
            let mut summaries = Vec::new();
            for logged in block_on(store.audit().metered_entries(range, session.meter(None))?) {
                summaries.extend(EntrySummary::of(logged?.entry, session.caller.is_operator()));
            }
            for summary in summaries.into_iter().rev() {
                let (index, bytes) = (summary.index, json::size(&summary) + ",".len());
                if page.len() == limit || !page.try_extend([summary], bytes)? {
                    return Ok(page.finish(Some(index.to_string()), head));
                }
            }
            to = after;
        }
        Ok(page.finish((to > LogIndex::ZERO).then(|| to.to_string()), head))
    }
}
