//! Lists everything that happened to a stream.

use std::{fmt, str::FromStr};

use streambook::{
    LogIndex, StreamIdentifier,
    audit::{HistoryEvent, HistoryScope},
};

use super::prelude::*;
use crate::{json, page::PageBuilder};

/// List all that happened to every stream that ever had this name or logical name, oldest first.
///
/// A page holds at most 8 MiB, or one larger event.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ListHistory {
    #[serde(flatten)]
    pub id: StreamIdentifier,
    /// Also the changes of namespace policy, default policy and table catalog that affected them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub inherited: bool,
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
        let scope = if self.inherited { HistoryScope::Inherited } else { HistoryScope::Own };
        let events =
            history.events_after(&session.tenant, &self.id, scope, start.index.previous())?;
        let mut page = PageBuilder::new(&session.memory);
        let mut end = start;
        let mut read = HistoryToken { index: start.index, events: 0 };
        let mut has_more = false;
        for (position, event) in events.enumerate() {
            let event = match event {
                Ok(event) => event,
                Err(fault) if page.is_empty() => return Err(fault.into()),
                // The events before the damage are returned, and the next page reports it.
                Err(_) => {
                    has_more = true;
                    break;
                }
            };
            let earlier = if event.index == read.index { read.events } else { 0 };
            read = HistoryToken { index: event.index, events: earlier + 1 };
            if position < start.events {
                continue;
            }
            let bytes = json::size(&event) + ",".len();
            if page.len() == limit || !page.try_extend([event], bytes)? {
                has_more = true;
                break;
            }
            end = read;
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
