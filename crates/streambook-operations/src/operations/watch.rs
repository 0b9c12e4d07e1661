//! Replays and follows the log's events.

use std::{task::Poll, time::Duration};

use futures_timer::Delay;
use futures_util::{
    FutureExt, StreamExt, TryStreamExt, future,
    stream::{self, BoxStream},
};
use serde::{Deserializer, de::Error as _};
use serde_json::value::RawValue;
use streambook::{
    Cursor, Delivery, Envelope, Family, LogIndex, Scope, Start, Subject, internal::WatchInternals,
};

use super::{prelude::*, visibility::is_event_visible};

const ENVELOPES_AT_ONCE: usize = 32;
/// A watch at the head gives a progress mark at most this often.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);

type Deliveries = BoxStream<'static, streambook::Result<Delivery>>;

/// Which events are meant.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Topic {
    /// Which events: `all` by default.
    pub family: Option<Family>,
    /// Only this namespace and its streams.
    pub namespace: Option<String>,
    /// Only the streams, namespaces and keys whose name starts with this.
    pub prefix: Option<String>,
}

impl Topic {
    pub(super) fn into_subject(self) -> Result<Subject> {
        if self.namespace.is_some() && self.prefix.is_some() {
            return Err(invalid_argument("give `namespace` or `prefix`, not both"));
        }
        let scope = self.namespace.map(Scope::Namespace).or(self.prefix.map(Scope::Prefix));
        Ok(Subject::new(self.family.unwrap_or_default(), scope.unwrap_or_default()))
    }
}

/// One step of a watch.
#[derive(Debug, Serialize, ToSchema)]
#[serde(untagged)]
pub enum WatchItem {
    Envelope(Box<Envelope>),
    Progress(ProgressMark),
}

/// Says that nothing else matches up to here.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ProgressMark {
    index: LogIndex,
    cursor: Cursor,
    /// Always `progress`.
    kind: String,
    /// Always null.
    object: Option<String>,
}

impl WatchItem {
    /// Returns the cursor that resumes just after this step.
    pub fn cursor(&self) -> &Cursor {
        match self {
            Self::Envelope(envelope) => &envelope.cursor,
            Self::Progress(mark) => &mark.cursor,
        }
    }

    fn from_delivery(delivery: Delivery) -> Vec<Result<Self>> {
        match delivery {
            Delivery::Progress(cursor) => {
                let index = cursor.index();
                let kind = "progress".to_owned();
                vec![Ok(Self::Progress(ProgressMark { index, cursor, kind, object: None }))]
            }
            Delivery::Entry(all) => {
                all.into_iter().map(|it| Ok(Self::Envelope(it.into()))).collect()
            }
            _ => Vec::new(),
        }
    }
}

/// An envelope that does not parse must be an error, and never pass for a progress mark.
impl<'de> Deserialize<'de> for WatchItem {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Box::<RawValue>::deserialize(deserializer)?;
        let error = match serde_json::from_str(text.get()) {
            Ok(envelope) => return Ok(Self::Envelope(envelope)),
            Err(error) => error,
        };
        match serde_json::from_str::<ProgressMark>(text.get()) {
            Ok(mark) if mark.kind == "progress" => Ok(Self::Progress(mark)),
            _ => Err(D::Error::custom(error)),
        }
    }
}

/// Replay the log's events and follow them, as server-sent events.
///
/// Each event's id is its cursor. A failure ends the watch with an event named `problem`.
///
/// A client that needs a whole answer can poll: set `follow` to false, `after` to the last cursor,
/// `min_index` to one more than the last `index`, and `wait_ms`. With no new entry it gets `lagging`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Watch {
    #[serde(flatten)]
    pub topic: Topic,
    /// Resume after this cursor. `Last-Event-ID` overrides it, `after_index` and `from_head`.
    pub after: Option<String>,
    /// Start after this index, such as that of a page, rather than at the beginning.
    pub after_index: Option<LogIndex>,
    /// Start at the head. The first event is then a progress mark, whose cursor resumes there.
    // An older server refuses a field that it does not know.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub from_head: bool,
    /// With false, it ends at the head.
    pub follow: Option<bool>,
}

impl Routed for Watch {
    const ROUTE: Route = Route::read("watch").with_workload(Workload::LogRead);
}

impl ServerStream for Watch {
    type Item = WatchItem;
    const IS_LIVE: bool = true;
    const ASKS_TO_BLOCK: bool = true;

    fn open(self, session: &Session) -> Result<ItemStream<Self::Item>> {
        if self.from_head && (self.after.is_some() || self.after_index.is_some()) {
            return Err(invalid_argument("`from_head` excludes `after` and `after_index`"));
        }
        let start = match (&session.common.last_event_id, &self.after, self.after_index) {
            (_, Some(_), Some(_)) => {
                return Err(invalid_argument("give `after` or `after_index`, not both"));
            }
            (Some(cursor), ..) | (_, Some(cursor), _) => Start::After(cursor.parse()?),
            (.., Some(index)) => Start::AfterIndex(index),
            _ if self.from_head => Start::Now,
            _ => Start::Beginning,
        };
        let is_at_head = start == Start::Now;
        let watch = session.metered_catalog(None)?.watch(self.topic.into_subject()?, start)?;
        // Without this mark, a client that reconnects before the first event would start at a later head.
        let first_mark = is_at_head.then(|| Ok(Delivery::Progress(watch.cursor().clone())));
        let watch = watch.in_parts_of(ENVELOPES_AT_ONCE);
        // A past store gets no new entries, so there is nothing to follow.
        let follows = self.follow.unwrap_or(true) && session.moment()?.is_none();
        let deliveries = if follows { watch } else { watch.until_head()? }.into_stream();
        let is_operator = session.caller.is_operator();
        let visible =
            deliveries.try_filter_map(move |it| future::ok(visible_part(it, is_operator)));
        let deliveries =
            if follows { with_sparse_progress(visible.boxed()) } else { visible.boxed() };
        let steps = stream::iter(first_mark).chain(deliveries).map(|delivery| match delivery {
            Ok(delivery) => WatchItem::from_delivery(delivery),
            Err(fault) => vec![Err(fault.into())],
        });
        Ok(steps.flat_map(stream::iter).boxed())
    }

    fn starts_at_end(&self) -> bool {
        self.from_head
    }

    fn event_id(step: &Self::Item) -> Option<String> {
        Some(step.cursor().to_string())
    }
}

/// Drops the events that the caller may not see, and returns `None` if that leaves nothing.
fn visible_part(mut delivery: Delivery, is_operator: bool) -> Option<Delivery> {
    if let Delivery::Entry(envelopes) = &mut delivery {
        envelopes.retain(|it| is_event_visible(&it.event, is_operator));
        if envelopes.is_empty() {
            return None;
        }
    }
    Some(delivery)
}

/// Holds back a progress mark at the head that comes too soon after the last, until its time has come
/// or a later delivery has replaced it. Otherwise every commit would cost a message to every watcher.
fn with_sparse_progress(mut deliveries: Deliveries) -> Deliveries {
    let mut held = None;
    let mut interval: Option<Delay> = None;
    let sparse = stream::poll_fn(move |context| {
        let mut next = deliveries.poll_next_unpin(context);
        if let Poll::Ready(Some(Ok(mark @ Delivery::Progress(_)))) = next {
            held = Some(mark);
            // If another mark follows at once, the watch is catching up, and that one is passed on.
            next = deliveries.poll_next_unpin(context);
        }
        if next.is_ready() {
            held = None;
            return next;
        }
        if held.is_none() || interval.as_mut().is_some_and(|it| it.poll_unpin(context).is_pending())
        {
            return Poll::Pending;
        }
        interval = Some(Delay::new(PROGRESS_INTERVAL));
        Poll::Ready(held.take().map(Ok))
    });
    sparse.boxed()
}
