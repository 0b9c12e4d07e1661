//! `ls` and `get`: the records, by their paths.

use std::collections::BTreeSet;

use clap::Args;
use serde::Serialize;
use streambook::{
    Catalog, Error, FeedKey, Listing, PresenceFilter, Result, StreamIdentifier, secrets,
};

use super::stream::namespaces;
use crate::{
    context::Context,
    failure::{Exit, Outcome},
};

const DEFAULT_POLICY: &str = "/default-policy";
const CONSUMERS: &str = "/consumers/";
const FEEDS: &str = "/feeds/";

#[derive(Debug, Args)]
pub struct Ls {
    #[arg(default_value = "/")]
    path: String,
    /// List every record beneath it
    #[arg(long, short = 'R')]
    recursive: bool,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Child {
    path: String,
    kind: &'static str,
}

impl Ls {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let catalog = context.read()?;
        let exact = format!("/{}", self.path.trim_matches('/'));
        let folder = format!("{}/", exact.trim_end_matches('/'));
        let mut walk = Walk {
            exact: &exact,
            folder: &folder,
            is_deep: self.recursive,
            found: BTreeSet::new(),
        };
        walk.all(&catalog)?;
        let found = walk.found.into_iter().map(Ok);
        context.out.list(found, ["PATH", "KIND"], |it| [it.path.clone(), it.kind.to_owned()])?;
        Ok(Exit::Done)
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
        for namespace in namespaces(catalog)? {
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
                Child { path: format!("{}{first}/", self.folder), kind: "folder" }
            }
            _ => Child { path, kind },
        };
        self.found.insert(child);
    }
}

#[derive(Debug, Args)]
pub struct Get {
    /// As `ls` and `watch` print it
    path: String,
}

impl Get {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let (catalog, out, path) = (context.read()?, context.out, &self.path);
        let paths = catalog.store().paths();
        let shown = secrets::redact("", path);
        let missing = format!("There is no record at {shown}.");
        if let Some(name) = path.strip_prefix(&paths.namespaces_prefix()) {
            out.record(&catalog.load_namespace_metadata(name)?)
        } else if let Some(name) = path.strip_prefix(&paths.table_catalogs_prefix()) {
            out.record_or(catalog.get_table_catalog(name)?, missing)
        } else if let Some(id) = path.strip_prefix(&paths.stream_tombstone_prefix()) {
            out.record_or(catalog.get_tombstone(&id.parse()?)?, missing)
        } else if let Some(id) = path.strip_prefix(CONSUMERS) {
            out.record_or(catalog.get_consumer(&id.parse()?)?, missing)
        } else if let Some(key) = feed_at(path) {
            out.record_or(catalog.get_feed(&key)?, missing)
        } else if path == DEFAULT_POLICY {
            out.record_or(catalog.cluster_default_materialization()?, missing)
        } else if let Some(id) = stream_at(path, |id| paths.stream_config_path(id)) {
            let mut entries = catalog.list_stream_entries(&id.namespace)?.starting_with(&id.name);
            out.record_or(entries.next().transpose()?.filter(|it| it.identifier == id), missing)
        } else if let Some(id) = stream_at(path, |id| paths.stream_metadata_path(id)) {
            match partition_at(&catalog, &id)? {
                Some(partition) => out.record(&partition),
                None => out.record(&catalog.load_stream(&id)?),
            }
        } else {
            Err(Error::invalid(format!("{shown:?} is not the path of a record; try `ls`")).into())
        }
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
fn partition_at(catalog: &Catalog, id: &StreamIdentifier) -> Result<Option<serde_json::Value>> {
    let named = id.name.rsplit_once("-partition-");
    let named = named.and_then(|(name, index)| Some((name, index.parse().ok()?)));
    let Some((name, partition)) = named else { return Ok(None) };
    let stream = StreamIdentifier::new(&id.namespace, name);
    if catalog.stream_exists(id)? || !catalog.stream_exists(&stream)? {
        return Ok(None);
    }
    let log_id = catalog.get_layout(&stream)?.log_of(partition)?;
    Ok(Some(serde_json::json!({"identifier": stream, "partition": partition, "log_id": log_id})))
}

fn feed_at(path: &str) -> Option<FeedKey> {
    let fields = path.strip_prefix(FEEDS)?.split('/');
    let fields: Vec<_> = fields.map(|it| it.replace("%2F", "/").replace("%25", "%")).collect();
    let [exchange, market_type, symbol, datatype] = fields.try_into().ok()?;
    Some(FeedKey { exchange, market_type, symbol, datatype })
}
