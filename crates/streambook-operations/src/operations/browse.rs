//! Operations that find records by their paths.

use std::collections::BTreeSet;

use futures_util::{StreamExt, stream};
use streambook::{
    Catalog, FeedKey, Listing, LogId, PresenceFilter, StreamCatalogEntry, StreamIdentifier,
    audit::RecordState, secrets,
};

use super::prelude::*;
use crate::{memory::Account, problem::Code};

const DEFAULT_POLICY: &str = "/default-policy";
const CONSUMERS: &str = "/consumers/";
const KEYS: &str = "/kv/";
const KEY_LEASES: &str = "/kv-leases/";
const FEEDS: &str = "/feeds/";
const CALENDARS: &str = "/calendars/";
const SILENCES: &str = "/silences/";
/// A server sorts this much of a folder at a time, and takes another pass over it for more.
const PASS_BYTES_MAX: usize = 16 * 1024 * 1024;
/// The memory that an entry takes in a sorted set, apart from the text of its path.
const ENTRY_BYTES: usize = 128;

/// A record, or a folder of them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub struct PathEntry {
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

impl ServerStream for ListPaths {
    type Item = PathEntry;

    fn open(self, session: &Session) -> Result<ItemStream<Self::Item>> {
        let exact = format!("/{}", self.path.trim_matches('/'));
        let folder = format!("{}/", exact.trim_end_matches('/'));
        let catalog = session.catalog()?;
        let mut scan = FolderScan {
            exact,
            folder,
            is_recursive: self.recursive,
            memory: session.memory.clone(),
            after: None,
            found: BTreeSet::new(),
            found_bytes: 0,
            first_omitted: None,
            wanted_bytes: None,
        };
        scan.run_pass(&catalog)?;
        let next = async |(mut scan, catalog): (FolderScan, Catalog)| {
            Ok(scan.next(&catalog).await?.map(|entry| (entry, (scan, catalog))))
        };
        Ok(stream::try_unfold((scan, catalog), next).boxed())
    }
}

/// Lists one folder in sorted order. It reads only the kinds of record that can be in that folder.
struct FolderScan {
    exact: String,
    folder: String,
    is_recursive: bool,
    memory: Account,
    /// The last entry that was returned.
    after: Option<PathEntry>,
    /// The entries that follow it.
    found: BTreeSet<PathEntry>,
    found_bytes: usize,
    /// The first entry that this pass had no room for.
    first_omitted: Option<PathEntry>,
    /// The memory to wait for, if this pass was abandoned for lack of it.
    wanted_bytes: Option<usize>,
}

impl FolderScan {
    async fn next(&mut self, catalog: &Catalog) -> Result<Option<PathEntry>> {
        if self.found.is_empty() && self.first_omitted.is_some() {
            self.run_pass(catalog)?;
        }
        while let Some(bytes) = self.wanted_bytes.take() {
            self.memory.wait_to_hold(bytes).await;
            self.run_pass(catalog)?;
        }
        self.after = self.found.pop_first();
        Ok(self.after.clone())
    }

    fn run_pass(&mut self, catalog: &Catalog) -> Result<()> {
        self.found_bytes = 0;
        self.first_omitted = None;
        match self.scan_catalog(catalog) {
            Err(refusal) if refusal.code == Code::TooManyRequests => {
                // Doubling the memory each time means that few passes are abandoned.
                self.wanted_bytes = Some((2 * self.found_bytes).min(PASS_BYTES_MAX));
                self.found.clear();
                self.first_omitted = None;
                self.memory.remove(usize::MAX);
                Ok(())
            }
            outcome => outcome,
        }
    }

    fn scan_catalog(&mut self, catalog: &Catalog) -> Result<()> {
        let paths = catalog.store().paths();
        let recorded = catalog.list_namespaces()?.map(|namespace| Ok(namespace?.name));
        for namespace in recorded.chain(catalog.list_unrecorded_namespaces()?) {
            let namespace = namespace?;
            let streams = || catalog.list_stream_entries(&namespace);
            let metadata = paths.namespace_prefix(&namespace);
            self.scan_listing("stream", &metadata, streams()?, |it| it.identifier.name)?;
            let config = paths.stream_config_prefix(&namespace);
            self.scan_listing("stream_config", &config, streams()?, |it| it.identifier.name)?;
        }
        self.scan_listing(
            "namespace",
            &paths.namespaces_prefix(),
            catalog.list_namespaces()?,
            |it| it.name,
        )?;
        let table_catalogs = catalog.list_table_catalogs()?;
        self.scan_listing("table_catalog", &paths.table_catalogs_prefix(), table_catalogs, |it| {
            it.name
        })?;
        let prefix = paths.stream_tombstone_prefix();
        let tombstones = catalog.list_tombstones(None)?;
        self.scan_listing("tombstone", &prefix, tombstones, |it| it.identifier.to_string())?;
        self.scan_listing("consumer", CONSUMERS, catalog.list_consumers()?, |it| {
            it.id.to_string()
        })?;
        let in_folder = self.exact.strip_prefix(KEYS).unwrap_or_default();
        self.scan_listing("kv", KEYS, catalog.kv_list(in_folder)?, |it| it.key)?;
        self.scan_listing("kv_lease", KEY_LEASES, catalog.kv_leases()?, |it| it.fence.to_string())?;

        let name = |key: &FeedKey| paths.feed_path(key).replacen(FEEDS, "", 1);
        let all = PresenceFilter::default;
        self.scan_listing("feed", FEEDS, catalog.presence(all())?, |it| name(&it.declaration.key))?;
        self.scan_listing("feed", FEEDS, catalog.list_undeclared(all())?, |it| name(&it.key))?;
        self.scan_listing("calendar", CALENDARS, catalog.list_calendars()?, |it| {
            it.name.to_string()
        })?;
        self.scan_listing("silence", SILENCES, catalog.list_silences()?, |it| it.id.to_string())?;
        if catalog.cluster_default_materialization()?.is_some() {
            self.insert("policy", DEFAULT_POLICY.to_owned())?;
        }
        Ok(())
    }

    fn scan_listing<T>(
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
        let wanted = if is_above || self.is_recursive { usize::MAX } else { 1 };
        for record in records.take(wanted) {
            self.insert(kind, format!("{prefix}{}", name(record?)))?;
        }
        Ok(())
    }

    fn insert(&mut self, kind: &'static str, path: String) -> Result<()> {
        let entry = match path.strip_prefix(&self.folder).map(|rest| rest.split_once('/')) {
            None if path != self.exact => return Ok(()),
            Some(Some((first, _))) if !self.is_recursive => {
                PathEntry { path: format!("{}{first}/", self.folder), kind: "folder".to_owned() }
            }
            _ => PathEntry { path, kind: kind.to_owned() },
        };
        let is_in_pass = self.after.as_ref().is_none_or(|after| entry > *after)
            && self.first_omitted.as_ref().is_none_or(|first_omitted| entry < *first_omitted);
        let bytes_of = |entry: &PathEntry| ENTRY_BYTES + entry.path.len();
        let bytes = bytes_of(&entry);
        if is_in_pass && self.found.insert(entry) {
            self.found_bytes += bytes;
        }
        while self.memory.is_limited() && self.found_bytes > PASS_BYTES_MAX {
            self.first_omitted = self.found.pop_last();
            self.found_bytes -= self.first_omitted.as_ref().map_or(0, bytes_of);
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
    Partition(PartitionRecord),
}

/// One partition of a stream, and the log behind it.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct PartitionRecord {
    pub identifier: StreamIdentifier,
    pub partition: u32,
    pub log_id: LogId,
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
        let catalog = session.catalog()?;
        let path = &self.path;
        let paths = catalog.store().paths();
        let state = if let Some(name) = path.strip_prefix(&paths.namespaces_prefix()) {
            Some(RecordState::Namespace(catalog.load_namespace_metadata(name)?))
        } else if let Some(name) = path.strip_prefix(&paths.table_catalogs_prefix()) {
            catalog.get_table_catalog(name)?.map(RecordState::TableCatalog)
        } else if let Some(id) = path.strip_prefix(&paths.stream_tombstone_prefix()) {
            catalog.get_tombstone(&id.parse()?)?.map(|it| RecordState::Tombstone(it.into()))
        } else if let Some(id) = path.strip_prefix(CONSUMERS) {
            catalog.get_consumer(&id.parse()?)?.map(|it| RecordState::Consumer(it.into()))
        } else if let Some(key) = path.strip_prefix(KEYS) {
            catalog.kv_get(key)?.map(|it| RecordState::Kv(it.into()))
        } else if let Some(fence) = path.strip_prefix(KEY_LEASES) {
            catalog.kv_lease(fence.parse()?)?.map(RecordState::KvLease)
        } else if let Some(key) = feed_at(path) {
            catalog.get_feed(&key)?.map(|it| RecordState::Feed(it.into()))
        } else if let Some(name) = path.strip_prefix(CALENDARS) {
            Some(RecordState::Calendar(catalog.load_calendar(&name.parse()?)?.into()))
        } else if let Some(id) = path.strip_prefix(SILENCES) {
            let id = id.parse()?;
            let silence = catalog.list_silences()?.into_vec()?.into_iter().find(|it| it.id == id);
            silence.map(|it| RecordState::Silence(it.into()))
        } else if path == DEFAULT_POLICY {
            catalog.cluster_default_materialization()?.map(RecordState::DefaultPolicy)
        } else if let Some(id) = stream_at(path, |id| paths.stream_config_path(id)) {
            let mut entries = catalog.list_stream_entries(&id.namespace)?.starting_with(&id.name);
            let entry = entries.next().transpose()?.filter(|it| it.identifier == id);
            return or_not_found(entry.map(Record::Lifecycle), "record");
        } else if let Some(id) = stream_at(path, |id| paths.stream_metadata_path(id)) {
            if let Some(partition) = partition_at(&catalog, &id)? {
                return Ok(partition);
            }
            Some(RecordState::Stream(catalog.load_stream(&id)?))
        } else {
            let shown = secrets::redact("", path);
            return Err(invalid_argument(format!(
                "{shown:?} is not the path of a record; try `ls`"
            )));
        };
        or_not_found(state.map(Record::State), "record")
    }
}

/// Returns the stream whose path, by `path_of`, is `path`. Its identifier is a suffix of `path`.
fn stream_at(
    path: &str,
    path_of: impl Fn(&StreamIdentifier) -> String,
) -> Option<StreamIdentifier> {
    let ends = path.match_indices('/').filter_map(|(at, _)| path[at + 1..].parse().ok());
    ends.into_iter().find(|id| path_of(id) == path)
}

/// Reads `id` as `NAME-partition-N` and returns that partition, unless a stream has that very name.
fn partition_at(catalog: &Catalog, id: &StreamIdentifier) -> Result<Option<Record>> {
    let named = id.name.rsplit_once("-partition-");
    let named = named.and_then(|(name, index)| Some((name, index.parse().ok()?)));
    let Some((name, partition)) = named else { return Ok(None) };
    let stream = StreamIdentifier::new(&id.namespace, name);
    if catalog.stream_exists(id)? || !catalog.stream_exists(&stream)? {
        return Ok(None);
    }
    let log_id = catalog.get_layout(&stream)?.log_of(partition)?;
    Ok(Some(Record::Partition(PartitionRecord { identifier: stream, partition, log_id })))
}

fn feed_at(path: &str) -> Option<FeedKey> {
    let fields = path.strip_prefix(FEEDS)?.split('/');
    let fields: Vec<_> = fields.map(|it| it.replace("%2F", "/").replace("%25", "%")).collect();
    let [exchange, market_type, symbol, datatype] = fields.try_into().ok()?;
    Some(FeedKey { exchange, market_type, symbol, datatype })
}
