//! Lists everything that happened to a stream.

use std::{fmt, str::FromStr};

use streambook::{
    Actor, Entry, Event, EventKind, LogIndex, Scope, StreamIdentifier, UnixMs,
    internal::ScopeInternals,
};

use super::prelude::*;
use crate::{json, page::PageBuilder};

/// One event of a stream.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct HistoryEvent {
    pub index: LogIndex,
    pub time: UnixMs,
    pub actor: Actor,
    pub reason: Option<String>,
    pub kind: EventKind,
    pub id: Option<StreamIdentifier>,
    pub event: Event,
}

impl HistoryEvent {
    fn from_entry(entry: Entry) -> impl Iterator<Item = Self> {
        entry.events.into_iter().map(move |event| Self {
            index: entry.index,
            time: entry.committed_at,
            actor: entry.actor.clone(),
            reason: entry.reason.clone(),
            kind: event.kind(),
            id: Scope::names_in(&event).1.cloned(),
            event,
        })
    }
}

/// List all that happened to every stream that ever had this name or logical name, oldest first.
///
/// A page holds at most 8 MiB, or one larger event.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ListHistory {
    #[serde(flatten)]
    pub id: StreamIdentifier,
}

impl Routed for ListHistory {
    const ROUTE: Route = Route::list("namespaces/{namespace}/streams/{name}/history")
        .with_workload(Workload::LogRead);
}

impl Operation for ListHistory {
    type Output = Page<HistoryEvent>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        let history = session.history_index()?;
        let limit = session.page_limit()?;
        let start = match &session.common.page_token {
            Some(token) => token.parse()?,
            None => HistoryToken::START,
        };
        let head = history.head()?;
        let entries = history.history_after(&session.tenant, &self.id, start.index.previous())?;
        let mut page = PageBuilder::new(&session.memory);
        let mut end = start;
        let mut skipped = 0;
        let mut has_more = false;
        'entries: for logged in entries {
            let entry = match logged {
                Ok(logged) => logged.entry,
                Err(fault) if page.is_empty() => return Err(fault.into()),
                // The events before the damage are returned, and the next page reports it.
                Err(_) => {
                    has_more = true;
                    break;
                }
            };
            for (position, event) in HistoryEvent::from_entry(entry).enumerate() {
                if skipped < start.events {
                    skipped += 1;
                    continue;
                }
                let after_event = HistoryToken { index: event.index, events: position + 1 };
                let bytes = json::size(&event) + ",".len();
                if page.len() == limit || !page.try_extend([event], bytes)? {
                    has_more = true;
                    break 'entries;
                }
                end = after_event;
            }
        }
        // The log may have grown while the page was read.
        let index = if page.is_empty() { head } else { head.max(end.index) };
        Ok(page.finish(has_more.then(|| end.to_string()), index))
    }
}

/// A page token: the next page starts at the entry `index`, and skips this many `events`.
#[derive(Clone, Copy)]
struct HistoryToken {
    index: LogIndex,
    events: usize,
}

impl HistoryToken {
    const START: Self = Self { index: LogIndex::new(1), events: 0 };
}

impl fmt::Display for HistoryToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.index, self.events)
    }
}

impl FromStr for HistoryToken {
    type Err = Problem;

    fn from_str(token: &str) -> Result<Self> {
        // A token of the first release is only a count of events, from the start of the history.
        let (index, events) = token.split_once('.').unwrap_or(("1", token));
        match (index.parse(), events.parse()) {
            (Ok(index), Ok(events)) if index > LogIndex::ZERO => Ok(Self { index, events }),
            _ => Err(invalid_argument("the page token belongs to another listing")),
        }
    }
}
