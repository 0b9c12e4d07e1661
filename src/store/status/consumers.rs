//! The health of consumers.

use std::{
    collections::{BTreeMap, HashMap, VecDeque, btree_map::Entry},
    mem,
    ops::Bound::{Included, Unbounded},
};

use serde::{Deserialize, Serialize};
use streambook_log::Record;
use streambook_model::{
    Consumer, Cursor, Diagnostic, Error, Event, Family, Follower, LogIndex, Position, Result,
    Scope, Severity, Subject, TenantName, UnixMs,
    internal::{CursorInternals, EventInternals, ScopeInternals},
};

use super::Lag;
use crate::{
    catalog::{Catalog, CatalogInternals},
    state::image::Image,
    watch::SCANNED_ENTRIES_MAX,
};

/// One consumer's health.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct ConsumerStatus {
    /// The only tenant that may see it.
    pub tenant: TenantName,
    /// What it is doing.
    pub state: ConsumerState,
    /// Its subject, generation, checkpoint and lease.
    #[serde(flatten)]
    pub consumer: Consumer,
    /// How far its durable checkpoint is behind. Entries that it does not follow start no lag.
    #[serde(flatten)]
    pub lag: Lag,
    /// The trouble that it has not got past.
    pub diagnostic: Option<Diagnostic>,
}

/// What a consumer is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum ConsumerState {
    /// An owner holds its lease.
    Running,
    /// Its owner failed on an entry, and is trying again.
    Retrying,
    /// It gave up on an entry.
    Stopped,
    /// Its owner neither renewed nor released the lease, and nobody has taken over.
    OwnerStale,
    /// It has no owner.
    Unowned,
    /// History forked, and it waits to be resumed or rebuilt.
    Held,
}

impl Catalog {
    /// The health of this tenant's consumers.
    ///
    /// # Errors
    /// The store is closed, or its rows are unreadable.
    pub fn consumer_status(&self) -> Result<Vec<ConsumerStatus>> {
        self.status_of_each(self.list_consumers()?.into_vec()?)
    }

    /// The health of one of this tenant's consumers.
    ///
    /// # Errors
    /// As [`consumer_status`](Self::consumer_status).
    pub fn status_of(&self, consumer: Consumer) -> Result<ConsumerStatus> {
        Ok(self.status_of_each(vec![consumer])?.remove(0))
    }

    pub(crate) fn consumer_statuses(
        &self,
        consumers: Vec<Consumer>,
    ) -> Result<Vec<ConsumerStatus>> {
        let (image, now) = (self.engine().state.image()?, self.store().now());
        let first_owed = first_owed(&image, self.name(), &consumers)?;
        // Dating an entry takes a read of it, and many consumers may be waiting at the same one.
        let mut lags = BTreeMap::new();
        let status = |(consumer, first_owed): (Consumer, LogIndex)| {
            let cursor = consumer.checkpoint.as_ref().map(|checkpoint| &checkpoint.cursor);
            let done = |it: &Cursor| it.partial().map_or(it.index(), |_| it.index().previous());
            let (applied, head) = (cursor.map_or(LogIndex::ZERO, done), image.head().index);
            let lag = match lags.entry(first_owed) {
                Entry::Occupied(lag) => *lag.get(),
                Entry::Vacant(lag) => *lag.insert(image.lag(applied, first_owed, head, now)?),
            };
            self.status_with(&image, consumer, Lag { applied, ..lag }, now)
        };
        consumers.into_iter().zip(first_owed).map(status).collect()
    }

    fn status_with(
        &self,
        image: &Image,
        consumer: Consumer,
        lag: Lag,
        now: UnixMs,
    ) -> Result<ConsumerStatus> {
        let diagnostic =
            image.trouble(self.name(), &Follower::Consumer(consumer.id.clone()), lag.applied)?;
        let is_running = image.view(self.name(), |view| view.is_lease_running(&consumer, now))?;
        let is_running = consumer.lease.as_ref().map(|_| is_running);
        let state = match (is_running, diagnostic.as_ref().map(|it| it.severity)) {
            _ if consumer.held => ConsumerState::Held,
            (Some(true), Some(_)) => ConsumerState::Retrying,
            (Some(true), None) => ConsumerState::Running,
            (_, Some(Severity::Error)) => ConsumerState::Stopped,
            (Some(false), _) => ConsumerState::OwnerStale,
            (None, _) => ConsumerState::Unowned,
        };
        Ok(ConsumerStatus { tenant: self.name().clone(), state, consumer, lag, diagnostic })
    }
}

/// For each consumer, the first entry that it may have to handle. The search covers a bounded
/// stretch after its checkpoint, and gives the entry after that stretch if nothing there matches.
fn first_owed(image: &Image, tenant: &TenantName, consumers: &[Consumer]) -> Result<Vec<LogIndex>> {
    let head = image.head().index;
    let (mut owed, mut starts) = (Vec::new(), Vec::new());
    for (number, consumer) in consumers.iter().enumerate() {
        let cursor = consumer.checkpoint.as_ref().map(|checkpoint| &checkpoint.cursor);
        let start = cursor.map_or(image.log().base(), |it| it.position());
        if cursor.is_some_and(|it| it.partial().is_some()) {
            owed.push(start.index);
        } else {
            owed.push(search_end(start).min(head).next());
            starts.push((start, number));
        }
    }
    starts.sort_by_key(|(start, _)| start.index);
    let mut starts = VecDeque::from(starts);

    // One pass serves all the consumers whose stretches overlap.
    while let Some(&(first, _)) = starts.front().filter(|(start, _)| start.index < head) {
        let mut waiting = Waiting::default();
        let (mut index, mut end) = (first.index, first.index);
        let mut records = image.log().records(first, head);
        loop {
            while let Some((start, number)) = starts.pop_front_if(|it| it.0.index <= index) {
                waiting.add(consumers[number].subject.clone().unwrap_or_default(), number);
                end = search_end(start);
            }
            if index.get() % SCANNED_ENTRIES_MAX == 0 {
                waiting.retain(|number| owed[number] > index);
            }
            if waiting.0.is_empty() || index >= end {
                break;
            }
            let Some(record) = records.next() else { break };
            index = index.next();
            let found = match record.and_then(|it| waiting.take_matching(tenant, &it)) {
                // No consumer gets past a damaged entry.
                Err(Error::Damaged { .. }) => waiting.take_all(),
                found => found?,
            };
            found.into_iter().for_each(|number| owed[number] = owed[number].min(index));
        }
    }
    Ok(owed)
}

fn search_end(start: Position) -> LogIndex {
    LogIndex::new(start.index.get().saturating_add(SCANNED_ENTRIES_MAX))
}

/// The consumers for which no entry has been found yet, by what they follow.
#[derive(Default)]
struct Waiting(BTreeMap<Family, Scopes>);

impl Waiting {
    fn add(&mut self, subject: Subject, consumer: usize) {
        let scopes = self.0.entry(subject.family).or_default();
        let consumers = match subject.scope {
            Scope::Namespace(name) => scopes.namespaces.entry(name).or_default(),
            Scope::Prefix(prefix) => scopes.prefixes.entry(prefix).or_default(),
            _ => &mut scopes.tenant,
        };
        consumers.push(consumer);
    }

    fn retain(&mut self, keep: impl Fn(usize) -> bool) {
        let has_any = |_: &String, consumers: &mut Vec<usize>| consumers.iter().any(|&it| keep(it));
        for scopes in self.0.values_mut() {
            scopes.tenant.retain(|&it| keep(it));
            scopes.namespaces.retain(has_any);
            scopes.prefixes.retain(has_any);
        }
        self.0.retain(|_, scopes| !scopes.is_empty());
    }

    fn take_all(&mut self) -> Vec<usize> {
        let all = mem::take(&mut self.0).into_values().flat_map(|it| {
            it.namespaces.into_values().chain(it.prefixes.into_values()).flatten().chain(it.tenant)
        });
        all.collect()
    }

    /// Removes the consumers that follow an event of `record`.
    fn take_matching(&mut self, tenant: &TenantName, record: &Record) -> Result<Vec<usize>> {
        let (header, mut found) = (record.header()?, Vec::new());
        let may_match = |family| header.tenant == *tenant && header.families.may_hold(family);
        // The header is enough for an unscoped subject, which saves decoding a large entry.
        let needs_events = (self.0.iter().filter(|(family, _)| may_match(**family)))
            .any(|(&family, scopes)| scopes.has_narrow() || !header.families.contains(family));
        let events = if needs_events { record.entry()?.events } else { Vec::new() };
        for (&family, scopes) in self.0.iter_mut().filter(|(family, _)| may_match(**family)) {
            if header.families.contains(family) {
                found.append(&mut scopes.tenant);
            }
            for event in events.iter().filter(|it| it.families().contains(family)) {
                scopes.take_matching(event, &mut found);
            }
        }
        self.0.retain(|_, scopes| !scopes.is_empty());
        Ok(found)
    }
}

/// The waiting consumers of one family. An event looks its own up, since there may be thousands.
#[derive(Default)]
struct Scopes {
    tenant: Vec<usize>,
    namespaces: HashMap<String, Vec<usize>>,
    prefixes: BTreeMap<String, Vec<usize>>,
}

impl Scopes {
    fn has_narrow(&self) -> bool {
        !self.namespaces.is_empty() || !self.prefixes.is_empty()
    }

    fn is_empty(&self) -> bool {
        self.tenant.is_empty() && !self.has_narrow()
    }

    fn take_matching(&mut self, event: &Event, found: &mut Vec<usize>) {
        found.append(&mut self.tenant);
        let (Some(namespace), stream) = Scope::names_in(event) else { return };
        found.extend(self.namespaces.remove(namespace).unwrap_or_default());

        let name = stream.map_or_else(|| namespace.to_owned(), ToString::to_string);
        let mut rest = name.as_str();
        while let Some((nearest, _)) =
            self.prefixes.range::<str, _>((Unbounded, Included(rest))).next_back()
        {
            // Any earlier prefix of the name is also a prefix of what these two share.
            let shared = rest.bytes().zip(nearest.bytes()).take_while(|(a, b)| a == b).count();
            rest = &rest[..rest.floor_char_boundary(shared)];
            found.extend(self.prefixes.remove(rest).unwrap_or_default());
        }
    }
}
