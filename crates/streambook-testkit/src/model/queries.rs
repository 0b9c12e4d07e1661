//! Runs every query on a view, and computes each answer again by scanning the model.

use std::{
    collections::BTreeSet,
    ops::{Bound, RangeBounds},
};

use serde::Serialize;
use serde_json::{Value, json};
use streambook_model::{
    ErrorCode::*,
    internal::{PageRequest, View},
    *,
};

use super::{Catalog, DAY_MS, Mismatch, Model, compare, consumers::key_of, streams::Stream};

type Checked = Result<(), Mismatch>;

/// Pages are small, so that most listings take several.
const PAGE_ITEMS: usize = 2;
const FEED_FIELDS: [&str; 4] = ["exchange", "market_type", "symbol", "datatype"];

/// The queries of a view, in groups that can be compared apart.
#[derive(Clone, Copy, Debug)]
pub(super) enum Queries {
    Store,
    Tenant,
    Namespaces,
    Streams,
    Feeds,
    Followers,
    Keys,
}

impl Queries {
    pub(super) const ALL: [Self; 7] = [
        Self::Store,
        Self::Tenant,
        Self::Namespaces,
        Self::Streams,
        Self::Feeds,
        Self::Followers,
        Self::Keys,
    ];
}

/// Compares one query of a view with the model's answer, and names it if they differ.
macro_rules! check_query {
    ($view:ident.$query:ident($($argument:expr),*) => $expected:expr) => {
        compare(
            || format!("{}{:?} of {:?}", stringify!($query), ($(&$argument,)*), $view),
            $expected,
            $view.$query($($argument),*),
        )?
    };
}

/// Compares one listing of a view with the model's, page by page. `by` is the JSON pointer to an
/// item's name, for the listings that take a prefix.
macro_rules! check_listing {
    ($view:ident.$query:ident($($argument:expr),*) => $expected:expr $(, by $name:literal)?) => {
        let all: Vec<Value> = $expected.into_iter().map(|item| json!(item)).collect();
        let name: Option<&str> = None$(.or(Some($name)))?;
        for prefix in std::iter::once("").chain(name.map(|_| "ab")) {
            let is_listed = |item: &&Value| {
                let name = name.and_then(|pointer| item.pointer(pointer)?.as_str());
                name.unwrap_or_default().starts_with(prefix)
            };
            compare(
                || format!("{}{:?} from {prefix:?} of {:?}", stringify!($query), ($(&$argument,)*), $view),
                Ok(pages_of(all.iter().filter(is_listed).collect(), $view.index())),
                read_pages(prefix, all.len(), |page| $view.$query($($argument,)* page)),
            )?;
        }
    };
}

impl Model {
    /// Compares every query of `view` at the time `now`: each listing, page by page, and each
    /// look-up, for every name that any tenant has used.
    ///
    /// # Errors
    /// The first answer that differs.
    pub fn check_view(&self, view: &View<'_>, now: UnixMs) -> Checked {
        Queries::ALL.into_iter().try_for_each(|queries| self.check_queries(view, now, queries))
    }

    pub(super) fn check_queries(&self, view: &View<'_>, now: UnixMs, queries: Queries) -> Checked {
        let empty = Catalog::default();
        let catalog = self.catalog(view.tenant()).unwrap_or(&empty);
        let ids = || self.known(|it| it.histories.keys().cloned());
        match queries {
            Queries::Store => self.check_store(view),
            Queries::Tenant => {
                let mut catalogs = self.known(|it| it.table_catalogs.keys().cloned());
                catalogs.extend(["a", "ab"].map(str::to_owned));
                catalog.check_tenant(view, &catalogs)
            }
            Queries::Namespaces => {
                let mut namespaces = self.known(|it| it.namespaces.keys().cloned());
                namespaces.extend(ids().into_iter().map(|id| id.namespace));
                namespaces.iter().try_for_each(|name| catalog.check_namespace(view, name))
            }
            Queries::Streams => ids().iter().try_for_each(|id| catalog.check_stream(view, id)),
            Queries::Feeds => {
                let feeds = self.known(|it| it.declared.keys().chain(it.observed.keys()).cloned());
                catalog.check_feeds(view, &feeds, now)
            }
            Queries::Followers => {
                let mut consumers = self.known(|it| it.consumers.keys().cloned());
                consumers.extend(ConsumerId::new("a"));
                catalog.check_followers(view, &consumers)
            }
            Queries::Keys => catalog.check_keys(view, &self.known(|it| it.keys.keys().cloned())),
        }
    }

    fn check_store(&self, view: &View<'_>) -> Checked {
        compare(|| format!("the index of {view:?}"), Ok(self.head), Ok(view.index()))?;
        check_query!(view.tenant_exists() => Ok(self.catalog(view.tenant()).is_some()));
        check_query!(view.next_log_id() => Ok(self.issued.log_id + 1));
        check_query!(view.next_fence() => Ok(self.issued.fence + 1));
        let initial = self.initial_format;
        check_query!(view.format(initial) => Ok(self.format));
        check_query!(view.refuses_inline_secrets() => Ok(self.refuses_inline_secrets));
        check_query!(view.forks() => Ok(&self.forks));
        let created = self.tenants.iter().filter(|(_, it)| it.created_at.is_some());
        let created =
            created.map(|(name, it)| json!({ "name": name, "created_at": it.created_at }));
        check_listing!(view.tenants() => created, by "/name");
        let leases = Vec::from_iter(self.tenants.iter().flat_map(|(tenant, catalog)| {
            catalog.key_leases.iter().map(move |(fence, it)| (tenant, it.to_json(*fence)))
        }));
        let page = view.kv_leases_of_all_tenants(&PageRequest::first(leases.len() + 1));
        compare(
            || format!("the leases of all tenants in {view:?}"),
            Ok(leases),
            page.map(|page| Vec::from_iter(page.items.into_iter().map(|it| (it.tenant, it.lease)))),
        )
    }

    fn known<'a, T: Ord, I: Iterator<Item = T>>(
        &'a self,
        names: impl Fn(&'a Catalog) -> I,
    ) -> BTreeSet<T> {
        self.tenants.values().flat_map(names).collect()
    }
}

impl Catalog {
    fn check_tenant(&self, view: &View<'_>, catalogs: &BTreeSet<String>) -> Checked {
        check_query!(view.revision() => Ok(self.revision));
        check_query!(view.tokens() => Ok(self.logged_tokens()));
        check_query!(view.default_policy() => Ok(&self.default_policy));
        check_listing!(view.table_catalogs() => self.table_catalogs.values(), by "/name");
        for name in catalogs {
            check_query!(view.table_catalog(name) => Ok(self.table_catalogs.get(name)));
            check_listing!(view.referrers(name) => self.referrers(name));
        }
        check_listing!(view.namespaces() => self.namespaces.values(), by "/name");
        let mut unrecorded = BTreeSet::from_iter(self.streams.keys().map(|id| &id.namespace));
        unrecorded.retain(|name| !self.namespaces.contains_key(*name));
        check_listing!(view.unrecorded_namespaces() => unrecorded, by "");
        let tombstones = self.tombstones.iter().map(|(id, it)| it.to_json(id));
        let anywhere = None::<&str>;
        check_listing!(view.tombstones(anywhere) => tombstones, by "/identifier/namespace");
        let active = self.streams.values().filter(|it| it.state == LifecycleState::Active);
        check_listing!(view.stream_records(anywhere) => active.map(Stream::to_json), by "/identifier/namespace");
        let mut exclusive = Vec::from_iter(self.streams.values());
        exclusive
            .retain(|it| it.spec.exclusive_logical_name && it.state != LifecycleState::Deleting);
        exclusive.sort_by_key(|it| (&it.spec.id.namespace, it.logical_name()));
        check_listing!(view.exclusive_streams() => exclusive.iter().map(|it| &it.spec.id));
        check_listing!(view.unfinished_changes() => self.streams.keys().filter_map(|id| self.work(id)));
        check_listing!(view.unfinished_purges() => self.tombstones.keys().filter_map(|id| self.work(id)));
        Ok(())
    }

    fn check_namespace(&self, view: &View<'_>, name: &str) -> Checked {
        check_query!(view.namespace(name) => Ok(self.namespaces.get(name)));
        check_query!(view.load_namespace(name) => self.namespaces.get(name).ok_or(NoSuchNamespace));
        let streams = || self.streams.values().filter(|it| it.spec.id.namespace == name);
        let active = || streams().filter(|it| it.state == LifecycleState::Active);
        check_listing!(view.streams(name) => active().map(|it| &it.spec.id), by "/name");
        check_listing!(view.stream_records(Some(name)) => active().map(Stream::to_json), by "/identifier/name");
        let entries = streams().map(|Stream { spec, state, version, .. }| {
            json!({
                "identifier": spec.id, "state": state, "properties": spec.properties,
                "metadata_version": version,
            })
        });
        check_listing!(view.stream_entries(name) => entries, by "/identifier/name");
        let tombstones = self.tombstones.iter().filter(|(id, _)| id.namespace == name);
        check_listing!(view.tombstones(Some(name)) => tombstones.map(|(id, it)| it.to_json(id)), by "/identifier/name");

        let histories = || self.histories.iter().filter(|(id, _)| id.namespace == name);
        let names =
            histories().flat_map(|(id, history)| history.logical_names.iter().chain([&id.name]));
        for logical in BTreeSet::from_iter(names) {
            let now = active().filter(|it| it.logical_name() == logical).map(|it| &it.spec.id);
            check_query!(view.find_by_logical_name(name, logical) => Ok(Vec::from_iter(now)));
            let ever = histories()
                .filter(|(id, it)| id.name == *logical || it.logical_names.contains(logical));
            check_query!(view.ever_named(name, logical) => Ok(Vec::from_iter(ever.map(|(id, _)| id))));
        }
        Ok(())
    }

    fn check_stream(&self, view: &View<'_>, id: &StreamIdentifier) -> Checked {
        check_query!(view.stream_record(id) => Ok(self.streams.get(id).map(Stream::to_json)));
        check_query!(view.load_stream(id) => self.active(id).map(Stream::to_json));
        check_query!(view.tombstone(id) => Ok(self.tombstones.get(id).map(|tombstone| tombstone.to_json(id))));
        check_query!(view.unfinished_work_of(id) => Ok(self.work(id)));
        check_listing!(view.history(id) => self.histories.get(id).into_iter().flat_map(|history| &history.entries));
        let resolved = self.resolve(id);
        check_query!(view.resolve(id) => resolved.clone());
        let resolved = resolved.unwrap_or_default();
        let baseline = self.baseline(&id.namespace);
        compare(
            || format!("explain({id:?}) of {view:?}"),
            self.active(id).map(|_| (resolved.is_null(), resolved, baseline.map(|it| it.0))),
            view.explain(id).map(|it| (it.unresolved.is_some(), it.resolved, it.baseline)),
        )
    }

    fn check_feeds(&self, view: &View<'_>, feeds: &BTreeSet<FeedKey>, now: UnixMs) -> Checked {
        let rows = self.presence(now);
        let undeclared = self.undeclared();
        let count = |verdict: &str| rows.iter().filter(|row| row["presence"] == verdict).count();
        check_query!(view.presence_counts(now) => Ok(json!({
            "present": count("present"), "stale": count("stale"), "absent": count("absent"),
            "undeclared": undeclared.len(),
            "ahead": rows.iter().filter(|row| row["ahead"] == true).count(),
        })));
        check_listing!(view.swept_presence(now) => rows.iter().filter(|row| !row["stream"].is_null()));
        check_listing!(view.newly_unobserved(now) => self.newly_unobserved(now));
        check_listing!(view.calendars() => self.calendars.values(), by "/name");
        check_listing!(view.silences(now) => self.silences.values().filter(|it| it.until > now));
        check_uptime_adds_up(view, now)?;

        let mut filters = vec![PresenceFilter::default()];
        for (number, key) in feeds.iter().enumerate() {
            let declaration = self.declared.get(key);
            let observation = self.observed.get(key);
            let feed = json!({
                "declaration": declaration, "observation": observation,
                "observer": self.observers.get(key),
                "observer_lost": self.observer_lost.contains(key).then_some(true),
            });
            check_query!(view.feed(key) => Ok((declaration.is_some() || observation.is_some()).then_some(feed)));
            // There are 64 shapes of filter. Each feed tries two, and others at the next index.
            let shape = view.index().get().wrapping_mul(7).wrapping_add(number as u64 * 13);
            filters.extend([filter_like(key, shape), filter_like(key, !shape)]);
        }
        for filter in &filters {
            let wanted = [&filter.exchange, &filter.market_type, &filter.symbol, &filter.datatype];
            let has_key = |row: &&Value| {
                wanted
                    .iter()
                    .zip(FEED_FIELDS)
                    .all(|(it, field)| it.iter().all(|it| row[field] == *it))
            };
            let has_verdict =
                |row: &&Value| filter.presence.is_none_or(|it| row["presence"] == json!(it));
            check_listing!(view.presence(filter, now) => rows.iter().filter(has_key).filter(has_verdict), by "/exchange");
            check_listing!(view.undeclared(filter) => undeclared.iter().filter(has_key), by "/exchange");
        }
        Ok(())
    }

    fn check_keys(&self, view: &View<'_>, keys: &BTreeSet<String>) -> Checked {
        check_listing!(view.kv_leases() => self.key_leases.iter().map(|(fence, it)| it.to_json(*fence)));
        let mut ranges = vec![(Bound::Unbounded, Bound::Unbounded)];
        for key in keys {
            check_query!(view.kv_record(key) => Ok(self.keys.get(key).map(|it| it.to_record(key))));
            // There are four shapes of range. Each key tries one, and another at the next index.
            let bound = |is_included| match is_included {
                true => Bound::Included(key.clone()),
                false => Bound::Excluded(key.clone()),
            };
            ranges.push(match (view.index().get() + ranges.len() as u64) % 4 {
                shape @ (0 | 1) => (bound(shape == 0), Bound::Excluded("b".to_owned())),
                shape => (Bound::Unbounded, bound(shape == 2)),
            });
        }
        for range in &ranges {
            let within = self.keys.iter().filter(|(key, _)| range.contains(*key));
            check_listing!(view.kv_records(range) => within.map(|(key, it)| it.to_record(key)), by "/key");
        }
        Ok(())
    }

    fn check_followers(&self, view: &View<'_>, consumers: &BTreeSet<ConsumerId>) -> Checked {
        check_listing!(view.consumers() => self.consumers.values(), by "/id");
        check_listing!(view.diagnostics() => self.diagnostics.values().flatten());
        check_listing!(view.quarantines() => self.quarantines.values());
        for id in consumers {
            check_query!(view.consumer(id) => Ok(self.consumers.get(id)));
            check_query!(view.load_consumer(id) => self.consumers.get(id).ok_or(NoSuchConsumer));
            let same_name = ProjectionName::new(id).map(Follower::Projection);
            for follower in same_name.iter().chain([&Follower::Consumer(id.clone())]) {
                let key = key_of(follower);
                check_query!(view.last_diagnostic(follower) => Ok(self.last_diagnostics.get(&key)));
                let skipped = self.quarantines.keys().filter(|(it, _)| *it == key);
                let skipped = Vec::from_iter(skipped.map(|&(_, index)| index));
                check_query!(view.quarantined_for(follower) => Ok(&skipped));
                let first = LogIndex::new(1);
                check_query!(view.is_quarantined(follower, first) => Ok(skipped.contains(&first)));
            }
        }
        Ok(())
    }
}

/// The model keeps no past, but any window must be the sum of its parts, and of its halves.
fn check_uptime_adds_up(view: &View<'_>, now: UnixMs) -> Checked {
    let [start, middle] = [2 * DAY_MS, 60_000].map(|ms| UnixMs::new(now.get().saturating_sub(ms)));
    let totals = |since, until| {
        // In the first minute of 1970 a window is empty, and the catalog refuses those.
        if since == until {
            return Ok((true, 0, 0));
        }
        let rows = view.uptime(&UptimeQuery::new(since, until), now, &PageRequest::first(1000))?;
        let sum = |of: fn(&Uptime) -> u64| rows.items.iter().map(of).sum::<u64>();
        let whole = sum(|it| it.up_ms + it.down_ms + it.unobserved_ms + it.closed_ms);
        let outages = sum(|it| it.outages.iter().map(|it| it.to.since(it.from)).sum());
        let adds_up = whole == rows.items.len() as u64 * until.since(since)
            && outages == sum(|it| it.down_ms);
        Ok((adds_up, sum(|it| it.up_ms), outages))
    };
    let answer = || -> Result<bool> {
        let (a, b, both) = (totals(start, middle)?, totals(middle, now)?, totals(start, now)?);
        Ok(a.0 && b.0 && both == (true, a.1 + b.1, a.2 + b.2))
    };
    compare(|| format!("does the uptime of {view:?} add up at {now}"), Ok(true), answer())
}

/// The low four bits of `shape` choose fields of `key`, and the next two a verdict.
fn filter_like(key: &FeedKey, shape: u64) -> PresenceFilter {
    let field = |bit: usize| (shape >> bit & 1 == 1).then(|| key.fields()[bit].to_owned());
    let mut filter = PresenceFilter::default();
    [filter.exchange, filter.market_type, filter.symbol, filter.datatype] = [0, 1, 2, 3].map(field);
    let verdicts = [None, Some(Presence::Present), Some(Presence::Stale), Some(Presence::Absent)];
    filter.presence = verdicts[(shape >> 4 & 3) as usize];
    filter
}

/// Every page but the last is full, and the last is empty only if it is also the first.
fn pages_of(items: Vec<&Value>, index: LogIndex) -> Vec<Value> {
    let pages = items.chunks(PAGE_ITEMS).chain(items.is_empty().then_some(&[][..]));
    pages.map(|items| json!([index, items])).collect()
}

fn read_pages<T: Serialize>(
    prefix: &str,
    items_expected: usize,
    read: impl Fn(&PageRequest) -> Result<Page<T>>,
) -> Result<Vec<Value>> {
    let mut request = PageRequest::first(PAGE_ITEMS).with_name_prefix(prefix);
    let mut pages = Vec::new();
    loop {
        let page = read(&request)?;
        pages.push(json!([page.index, page.items]));
        request.token = page.next_page_token.map(|token| token.to_string().parse()).transpose()?;
        // A listing that never ends is a mismatch, not a hang.
        if request.token.is_none() || pages.len() > items_expected + 1 {
            return Ok(pages);
        }
    }
}
