//! Everything that happened to a stream.

use std::{fmt, str::FromStr};

use streambook::{
    Actor, Entry, Event, EventKind, LogIndex, Scope, StreamIdentifier, UnixMs,
    internal::ScopeInternals,
};

use super::prelude::*;
use crate::{
    Problem,
    api::{cost::ANSWER_COPIES, json, session::PAGE_BYTES_MAX},
};

pub(super) fn endpoints() -> Vec<Endpoint> {
    vec![Endpoint::operation::<ListHistory>()]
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
    const ROUTE: Route =
        Route::list("namespaces/{namespace}/streams/{name}/history").running_as(Workload::LogRead);
}

impl Operation for ListHistory {
    type Output = Page<Happening>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        let (log, limit) = (session.history_index()?, session.limit()?);
        let start = session.common.page_token.as_deref().map_or(Ok(Place::START), str::parse)?;
        let mut page = Page { items: Vec::new(), next_page_token: None, index: log.head()? };
        let entries = log.history_after(&session.tenant, &self.id, start.index.previous())?;
        let mut happenings = entries.flat_map(|logged| match logged {
            Ok(logged) => Happening::all_of(logged.entry).zip(1..).map(Ok).collect(),
            Err(fault) => vec![Err(fault)],
        });
        let (mut end, mut skipped, mut page_bytes) = (start, 0, 0);
        // What comes before damage or a lack of memory is still given. The next page meets it.
        let has_more = loop {
            let (happening, events) = match happenings.next() {
                None => break false,
                Some(Ok(next)) => next,
                Some(Err(fault)) if page.items.is_empty() => return Err(fault.into()),
                Some(Err(_)) => break true,
            };
            if skipped < start.events {
                skipped += 1;
                continue;
            }
            let bytes = json::size(&happening) + ",".len();
            if page.items.len() == limit || (page_bytes > 0 && page_bytes + bytes > PAGE_BYTES_MAX)
            {
                break true;
            }
            match session.memory.try_add(ANSWER_COPIES * bytes) {
                Ok(()) => page_bytes += bytes,
                Err(refusal) if page.items.is_empty() => return Err(refusal),
                Err(_) => break true,
            }
            end = Place { index: happening.index, events };
            page.items.push(happening);
        };
        page.next_page_token = has_more.then(|| end.to_string());
        page.index = page.items.last().map_or(page.index, |last| last.index.max(page.index));
        Ok(page)
    }
}

/// A page token: the next page starts at the entry `index`, and skips this many `events`.
#[derive(Clone, Copy)]
struct Place {
    index: LogIndex,
    events: usize,
}

impl Place {
    const START: Self = Self { index: LogIndex::new(1), events: 0 };
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.index, self.events)
    }
}

impl FromStr for Place {
    type Err = Problem;

    fn from_str(token: &str) -> Result<Self> {
        // An earlier release gave only a count of events, from the start of the history.
        let (index, events) = token.split_once('.').unwrap_or(("1", token));
        let place = index.parse().ok().zip(events.parse().ok());
        let place = place.filter(|(index, _)| *index > LogIndex::ZERO);
        place
            .map(|(index, events)| Self { index, events })
            .ok_or_else(|| Problem::invalid("the page token belongs to another listing"))
    }
}
