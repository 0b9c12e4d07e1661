//! The health of consumers.

use std::{
    collections::{BTreeMap, HashMap, VecDeque, btree_map::Entry},
    mem,
};

use serde::{Deserialize, Serialize};
use streambook_log::Record;
use streambook_model::{
    Consumer, Cursor, Diagnostic, Error, Family, Follower, LogIndex, Position, Result, Scope,
    Severity, Subject, TenantName, UnixMs,
};

use super::Lag;
use crate::{Catalog, engine::Published, watch::SCANNED_ENTRIES_MAX};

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

    /// The health of some of this tenant's consumers. It reads each entry of the log once at most.
    ///
    /// # Errors
    /// As [`consumer_status`](Self::consumer_status).
    #[doc(hidden)]
    pub fn status_of_each(&self, consumers: Vec<Consumer>) -> Result<Vec<ConsumerStatus>> {
        let (published, now) = (self.engine().published()?, self.store().now());
        let first_owed = first_owed(&published, self.name(), &consumers)?;
        // Dating an entry takes a read of it, and many consumers may be waiting at the same one.
        let mut lags = BTreeMap::new();
        let status = |(consumer, first_owed): (Consumer, LogIndex)| {
            let cursor = consumer.checkpoint.as_ref().map(|checkpoint| &checkpoint.cursor);
            let done = |it: &Cursor| it.partial.map_or(it.index(), |_| it.index().previous());
            let (applied, head) = (cursor.map_or(LogIndex::ZERO, done), published.head().index);
            let lag = match lags.entry(first_owed) {
                Entry::Occupied(lag) => *lag.get(),
                Entry::Vacant(lag) => *lag.insert(published.lag(applied, first_owed, head, now)?),
            };
            self.status_with(&published, consumer, Lag { applied, ..lag }, now)
        };
        consumers.into_iter().zip(first_owed).map(status).collect()
    }

    fn status_with(
        &self,
        published: &Published,
        consumer: Consumer,
        lag: Lag,
        now: UnixMs,
    ) -> Result<ConsumerStatus> {
        let diagnostic = published.trouble(
            self.name(),
            &Follower::Consumer(consumer.id.clone()),
            lag.applied,
        )?;
        let is_running =
            published.view(self.name(), |view| view.is_lease_running(&consumer, now))?;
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
fn first_owed(
    published: &Published,
    tenant: &TenantName,
    consumers: &[Consumer],
) -> Result<Vec<LogIndex>> {
    let head = published.head().index;
    let (mut owed, mut starts) = (Vec::new(), Vec::new());
    for (number, consumer) in consumers.iter().enumerate() {
        let cursor = consumer.checkpoint.as_ref().map(|checkpoint| &checkpoint.cursor);
        let start = cursor.map_or(published.log().base(), |it| it.position);
        if cursor.is_some_and(|it| it.partial.is_some()) {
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
        let mut records = published.log().records(first, head);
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
struct Waiting(BTreeMap<Family, HashMap<Subject, Vec<usize>>>);

impl Waiting {
    fn add(&mut self, subject: Subject, consumer: usize) {
        self.0.entry(subject.family).or_default().entry(subject).or_default().push(consumer);
    }

    fn retain(&mut self, keep: impl Fn(usize) -> bool) {
        for subjects in self.0.values_mut() {
            subjects.retain(|_, consumers| consumers.iter().any(|&it| keep(it)));
        }
        self.0.retain(|_, subjects| !subjects.is_empty());
    }

    fn take_all(&mut self) -> Vec<usize> {
        mem::take(&mut self.0).into_values().flat_map(HashMap::into_values).flatten().collect()
    }

    /// Removes the consumers that follow an event of `record`.
    fn take_matching(&mut self, tenant: &TenantName, record: &Record) -> Result<Vec<usize>> {
        let (header, mut found) = (record.header()?, Vec::new());
        let may_match = |family| header.tenant == *tenant && header.families.may_hold(family);
        // The header is enough for an unscoped subject, which saves decoding a large entry.
        let surely_matches =
            |it: &Subject| it.scope == Scope::Tenant && header.families.contains(it.family);
        let needs_events = (self.0.iter().filter(|(family, _)| may_match(**family)))
            .any(|(_, subjects)| !subjects.keys().all(surely_matches));
        let events = if needs_events { record.entry()?.events } else { Vec::new() };
        for (_, subjects) in self.0.iter_mut().filter(|(family, _)| may_match(**family)) {
            let matching = subjects.extract_if(|subject, _| {
                surely_matches(subject) || events.iter().any(|event| subject.matches(event))
            });
            found.extend(matching.flat_map(|(_, consumers)| consumers));
        }
        self.0.retain(|_, subjects| !subjects.is_empty());
        Ok(found)
    }
}
