//! The records, by their paths.

use std::collections::BTreeSet;

use futures_util::{StreamExt, stream};
use streambook::{
    Catalog, FeedKey, Listing, LogId, PresenceFilter, StreamCatalogEntry, StreamIdentifier,
    audit::RecordState, secrets,
};

use super::prelude::*;
use crate::{
    Problem,
    api::{
        route::{Flow, Items},
        session::found,
    },
};

const DEFAULT_POLICY: &str = "/default-policy";
const CONSUMERS: &str = "/consumers/";
const FEEDS: &str = "/feeds/";

pub(super) fn endpoints() -> Vec<Endpoint> {
    vec![Endpoint::flow::<ListPaths>(), Endpoint::operation::<GetRecord>()]
}

/// A record, or a folder of them.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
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
        let mut walk = Walk {
            exact: &exact,
            folder: &folder,
            is_deep: self.recursive,
            found: BTreeSet::new(),
        };
        // It holds all that it finds, so only a few may run at once.
        let turn = session.replaying()?;
        walk.all(&session.catalog()?)?;
        let children = walk.found.into_iter().map(move |child| {
            let _turn = &turn;
            Ok(child)
        });
        Ok(stream::iter(children).boxed())
    }
}

/// Gathers what lies in one folder, and reads only the kinds of record that can.
struct Walk<'a> {
    exact: &'a str,
    folder: &'a str,
    is_deep: bool,
    found: BTreeSet<Child>,
}

impl Walk<'_> {
    fn all(&mut self, catalog: &Catalog) -> Result<()> {
        let paths = catalog.store().paths();
        let recorded = catalog.list_namespaces()?.map(|namespace| Ok(namespace?.name));
        let namespaces = recorded.chain(catalog.list_unrecorded_namespaces()?);
        for namespace in namespaces.collect::<streambook::Result<BTreeSet<_>>>()? {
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
            self.note("policy", DEFAULT_POLICY.to_owned());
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
        if !is_above && !prefix.starts_with(self.folder) {
            return Ok(());
        }
        // One record is enough to show the folder that they all lie in.
        let wanted = if is_above || self.is_deep { usize::MAX } else { 1 };
        for record in records.take(wanted) {
            self.note(kind, format!("{prefix}{}", name(record?)));
        }
        Ok(())
    }

    fn note(&mut self, kind: &'static str, path: String) {
        let child = match path.strip_prefix(self.folder).map(|rest| rest.split_once('/')) {
            None if path != self.exact => return,
            Some(Some((first, _))) if !self.is_deep => {
                Child { path: format!("{}{first}/", self.folder), kind: "folder".to_owned() }
            }
            _ => Child { path, kind: kind.to_owned() },
        };
        self.found.insert(child);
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
