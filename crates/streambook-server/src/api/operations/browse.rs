//! The records, by their paths.

use std::collections::BTreeSet;

use futures_util::{StreamExt, stream};
use streambook::{
    Catalog, FeedKey, Listing, LogId, PresenceFilter, StreamCatalogEntry, StreamIdentifier,
    audit::RecordState, secrets,
};

use super::prelude::*;
use crate::{
    Code, Problem,
    api::{
        memory::Account,
        route::{Flow, Items},
        session::found,
    },
};

const DEFAULT_POLICY: &str = "/default-policy";
const CONSUMERS: &str = "/consumers/";
const FEEDS: &str = "/feeds/";
/// A server sorts this much of a folder at a time, and takes another pass over it for more.
const PASS_BYTES_MAX: usize = 16 * 1024 * 1024;
/// What a path takes in a sorted set, beside its text.
const CHILD_BYTES: usize = 128;

pub(super) fn endpoints() -> Vec<Endpoint> {
    vec![Endpoint::flow::<ListPaths>(), Endpoint::operation::<GetRecord>()]
}

/// A record, or a folder of them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub struct Child {
    pub path: String,
    pub kind: String,
}

/// List what lies under a path, as JSON Lines.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ListPaths {
    pub path: String,
    /// Every record beneath it.
    pub recursive: bool,
}

impl Routed for ListPaths {
    const ROUTE: Route = Route::read("paths");
}

impl Flow for ListPaths {
    type Item = Child;

    fn open(self, session: &Session) -> Result<Items<Self::Item>> {
        let exact = format!("/{}", self.path.trim_matches('/'));
        let folder = format!("{}/", exact.trim_end_matches('/'));
        let catalog = session.catalog()?;
        let mut walk = Walk {
            exact,
            folder,
            is_deep: self.recursive,
            memory: session.memory.clone(),
            after: None,
            found: BTreeSet::new(),
            found_bytes: 0,
            cut_at: None,
            wanted_bytes: None,
        };
        walk.pass(&catalog)?;
        let next = async |(mut walk, catalog): (Walk, Catalog)| {
            Ok(walk.next(&catalog).await?.map(|child| (child, (walk, catalog))))
        };
        Ok(stream::try_unfold((walk, catalog), next).boxed())
    }
}

/// Gathers what lies in one folder, and reads only the kinds of record that can.
struct Walk {
    exact: String,
    folder: String,
    is_deep: bool,
    memory: Account,
    /// The last child that was given.
    after: Option<Child>,
    /// The children that follow it.
    found: BTreeSet<Child>,
    found_bytes: usize,
    /// The first child that this pass had no room for.
    cut_at: Option<Child>,
    /// The memory to wait for, if this pass was given up for lack of it.
    wanted_bytes: Option<usize>,
}

impl Walk {
    async fn next(&mut self, catalog: &Catalog) -> Result<Option<Child>> {
        if self.found.is_empty() && self.cut_at.is_some() {
            self.pass(catalog)?;
        }
        while let Some(bytes) = self.wanted_bytes.take() {
            self.memory.wait_to_hold(bytes).await;
            self.pass(catalog)?;
        }
        self.after = self.found.pop_first();
        Ok(self.after.clone())
    }

    fn pass(&mut self, catalog: &Catalog) -> Result<()> {
        (self.found_bytes, self.cut_at) = (0, None);
        match self.all(catalog) {
            Err(refusal) if refusal.code == Code::TooManyRequests => {
                // Doubling keeps the passes that are given up few.
                self.wanted_bytes = Some((2 * self.found_bytes).min(PASS_BYTES_MAX));
                (self.found, self.cut_at) = (BTreeSet::new(), None);
                self.memory.remove(usize::MAX);
                Ok(())
            }
            outcome => outcome,
        }
    }

    fn all(&mut self, catalog: &Catalog) -> Result<()> {
        let paths = catalog.store().paths();
        let recorded = catalog.list_namespaces()?.map(|namespace| Ok(namespace?.name));
        for namespace in recorded.chain(catalog.list_unrecorded_namespaces()?) {
            let namespace = namespace?;
            let streams = || catalog.list_stream_entries(&namespace);
            let metadata = paths.namespace_prefix(&namespace);
            self.add("stream", &metadata, streams()?, |it| it.identifier.name)?;
            let config = paths.stream_config_prefix(&namespace);
            self.add("stream_config", &config, streams()?, |it| it.identifier.name)?;
        }
        self.add("namespace", &paths.namespaces_prefix(), catalog.list_namespaces()?, |it| {
            it.name
        })?;
        let table_catalogs = catalog.list_table_catalogs()?;
        self.add("table_catalog", &paths.table_catalogs_prefix(), table_catalogs, |it| it.name)?;
        let (prefix, tombstones) =
            (paths.stream_tombstone_prefix(), catalog.list_tombstones(None)?);
        self.add("tombstone", &prefix, tombstones, |it| it.identifier.to_string())?;
        self.add("consumer", CONSUMERS, catalog.list_consumers()?, |it| it.id.to_string())?;

        let name = |key: &FeedKey| paths.feed_path(key).replacen(FEEDS, "", 1);
        let all = PresenceFilter::default;
        self.add("feed", FEEDS, catalog.presence(all())?, |it| name(&it.declaration.key))?;
        self.add("feed", FEEDS, catalog.list_undeclared(all())?, |it| name(&it.key))?;
        if catalog.cluster_default_materialization()?.is_some() {
            self.note("policy", DEFAULT_POLICY.to_owned())?;
        }
        Ok(())
    }

    fn add<T>(
        &mut self,
        kind: &'static str,
        prefix: &str,
        records: Listing<T>,
        name: impl Fn(T) -> String,
    ) -> Result<()> {
        let is_above = self.folder.starts_with(prefix);
        if !is_above && !prefix.starts_with(&self.folder) {
            return Ok(());
        }
        // One record is enough to show the folder that they all lie in.
        let wanted = if is_above || self.is_deep { usize::MAX } else { 1 };
        for record in records.take(wanted) {
            self.note(kind, format!("{prefix}{}", name(record?)))?;
        }
        Ok(())
    }

    fn note(&mut self, kind: &'static str, path: String) -> Result<()> {
        let child = match path.strip_prefix(&self.folder).map(|rest| rest.split_once('/')) {
            None if path != self.exact => return Ok(()),
            Some(Some((first, _))) if !self.is_deep => {
                Child { path: format!("{}{first}/", self.folder), kind: "folder".to_owned() }
            }
            _ => Child { path, kind: kind.to_owned() },
        };
        let is_in_pass = self.after.as_ref().is_none_or(|after| child > *after)
            && self.cut_at.as_ref().is_none_or(|cut_at| child < *cut_at);
        let bytes_of = |child: &Child| CHILD_BYTES + child.path.len();
        let bytes = bytes_of(&child);
        if is_in_pass && self.found.insert(child) {
            self.found_bytes += bytes;
        }
        while self.memory.is_limited() && self.found_bytes > PASS_BYTES_MAX {
            self.cut_at = self.found.pop_last();
            self.found_bytes -= self.cut_at.as_ref().map_or(0, bytes_of);
        }
        self.memory.try_raise_to(self.found_bytes)
    }
}

/// Whatever has a path.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(untagged)]
pub enum Record {
    State(RecordState),
    Lifecycle(StreamCatalogEntry),
    Partition { identifier: StreamIdentifier, partition: u32, log_id: LogId },
}

/// Get the record at a path, as a watch names it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct GetRecord {
    pub path: String,
}

impl Routed for GetRecord {
    const ROUTE: Route = Route::read("record");
}

impl Operation for GetRecord {
    type Output = Record;

    fn run(self, session: &Session) -> Result<Self::Output> {
        let (catalog, path) = (session.catalog()?, &self.path);
        let paths = catalog.store().paths();
        let state = if let Some(name) = path.strip_prefix(&paths.namespaces_prefix()) {
            Some(RecordState::Namespace(catalog.load_namespace_metadata(name)?))
        } else if let Some(name) = path.strip_prefix(&paths.table_catalogs_prefix()) {
            catalog.get_table_catalog(name)?.map(RecordState::TableCatalog)
        } else if let Some(id) = path.strip_prefix(&paths.stream_tombstone_prefix()) {
            catalog.get_tombstone(&id.parse()?)?.map(|it| RecordState::Tombstone(it.into()))
        } else if let Some(id) = path.strip_prefix(CONSUMERS) {
            catalog.get_consumer(&id.parse()?)?.map(|it| RecordState::Consumer(it.into()))
        } else if let Some(key) = feed_at(path) {
            catalog.get_feed(&key)?.map(|it| RecordState::Feed(it.into()))
        } else if path == DEFAULT_POLICY {
            catalog.cluster_default_materialization()?.map(RecordState::DefaultPolicy)
        } else if let Some(id) = stream_at(path, |id| paths.stream_config_path(id)) {
            let mut entries = catalog.list_stream_entries(&id.namespace)?.starting_with(&id.name);
            let entry = entries.next().transpose()?.filter(|it| it.identifier == id);
            return found(entry.map(Record::Lifecycle), "record");
        } else if let Some(id) = stream_at(path, |id| paths.stream_metadata_path(id)) {
            if let Some(partition) = partition_at(&catalog, &id)? {
                return Ok(partition);
            }
            Some(RecordState::Stream(catalog.load_stream(&id)?))
        } else {
            let shown = secrets::redact("", path);
            return Err(Problem::invalid(format!(
                "{shown:?} is not the path of a record; try `ls`"
            )));
        };
        found(state.map(Record::State), "record")
    }
}

/// The identifier, made of the end of `path`, that has this path.
fn stream_at(
    path: &str,
    path_of: impl Fn(&StreamIdentifier) -> String,
) -> Option<StreamIdentifier> {
    let ends = path.match_indices('/').filter_map(|(at, _)| path[at + 1..].parse().ok());
    ends.into_iter().find(|id| path_of(id) == path)
}

/// The partition whose path is that of `id`, unless a stream has that very name.
fn partition_at(catalog: &Catalog, id: &StreamIdentifier) -> Result<Option<Record>> {
    let named = id.name.rsplit_once("-partition-");
    let named = named.and_then(|(name, index)| Some((name, index.parse().ok()?)));
    let Some((name, partition)) = named else { return Ok(None) };
    let stream = StreamIdentifier::new(&id.namespace, name);
    if catalog.stream_exists(id)? || !catalog.stream_exists(&stream)? {
        return Ok(None);
    }
    let log_id = catalog.get_layout(&stream)?.log_of(partition)?;
    Ok(Some(Record::Partition { identifier: stream, partition, log_id }))
}

fn feed_at(path: &str) -> Option<FeedKey> {
    let fields = path.strip_prefix(FEEDS)?.split('/');
    let fields: Vec<_> = fields.map(|it| it.replace("%2F", "/").replace("%25", "%")).collect();
    let [exchange, market_type, symbol, datatype] = fields.try_into().ok()?;
    Some(FeedKey { exchange, market_type, symbol, datatype })
}
