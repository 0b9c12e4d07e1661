//! Streams, from `creating` to the tombstone.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use streambook_model::{
    ErrorCode::*,
    LifecycleState::*,
    internal::{Fencing, UpkeepCommand, WorkKind},
    *,
};

use super::{Catalog, Execution, Outcome, require, rules};

const COUNT: &str = "numPartitions";

#[derive(Clone, Debug)]
pub(crate) struct Stream {
    /// The stream as it was created, with later changes applied.
    pub(super) spec: NewStream,
    pub(super) state: LifecycleState,
    pub(crate) version: u64,
    logs: Vec<LogId>,
    /// The logs of a growth that is pending.
    added: Vec<LogId>,
    purge: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct TombstoneState {
    at: UnixMs,
    index: LogIndex,
    logs: Vec<LogId>,
    purge_requested: bool,
    is_purged: bool,
}

/// The entries that touched an identifier, and the logical names that it had.
#[derive(Clone, Debug, Default)]
pub(super) struct StreamHistory {
    pub(super) entries: BTreeSet<LogIndex>,
    pub(super) logical_names: BTreeSet<String>,
}

#[derive(serde::Serialize)]
pub(crate) struct Work {
    identifier: StreamIdentifier,
    pub(crate) kind: WorkKind,
    pub(crate) log_ids: Vec<LogId>,
    purge: bool,
}

fn logical_name(spec: &NewStream) -> &str {
    ["lakestream.source.logical.name", "lakestream.kafka.topic.name"]
        .into_iter()
        .filter_map(|key| spec.properties.get(key))
        .find(|name| !rules::is_blank(name))
        .unwrap_or(&spec.id.name)
}

impl Stream {
    pub(super) fn logical_name(&self) -> &str {
        logical_name(&self.spec)
    }

    pub(super) fn to_json(&self) -> Value {
        let Self { spec, logs, .. } = self;
        let counted = json!({ "strategy": "indexed", "config": { COUNT: logs.len().to_string() } });
        json!({
            "identifier": spec.id,
            "config": spec.config,
            "partitioning": spec.partitioning,
            "schema": spec.schema,
            "properties": spec.properties,
            "materialization": spec.materialization,
            "source_revision": spec.source_revision,
            "exclusive_logical_name": spec.exclusive_logical_name.then_some(true),
            "protected": spec.protected.then_some(true),
            "state": self.state,
            "layout": { "partitioning": counted, "log_ids": logs },
            "metadata_version": self.version,
        })
    }

    /// The record once the storage has provisioned what is pending, which is what a caller is told.
    fn provisioned(mut self) -> Self {
        if self.state == Creating {
            self.state = Active;
            self.version += 1;
        } else if !self.added.is_empty() {
            self.logs.append(&mut self.added);
            self.spec.partitioning.config.insert(COUNT, self.logs.len().to_string());
            self.version += 1;
        }
        self
    }

    fn all_logs(&self) -> Vec<LogId> {
        [&self.logs[..], &self.added].concat()
    }

    fn resumes_as(&self, new: &NewStream, count: usize) -> bool {
        let fixed = |spec: &NewStream| {
            let mut settings = spec.partitioning.config.clone();
            settings.remove(COUNT);
            let exclusive_name = spec.exclusive_logical_name.then(|| logical_name(spec).to_owned());
            (spec.config.clone(), spec.schema.clone(), settings, exclusive_name)
        };
        self.state == Creating && fixed(&self.spec) == fixed(new) && count >= self.logs.len()
    }
}

impl TombstoneState {
    pub(super) fn to_json(&self, id: &StreamIdentifier) -> Value {
        json!({
            "identifier": id,
            "deleted_at": self.at,
            "index": self.index,
            "purge_requested": self.purge_requested,
            "retired_log_ids": self.logs,
        })
    }
}

impl Catalog {
    pub(super) fn active(&self, id: &StreamIdentifier) -> Outcome<&Stream> {
        let why =
            if self.tombstones.contains_key(id) { StreamPermanentlyDeleted } else { NoSuchStream };
        self.streams.get(id).filter(|stream| stream.state == Active).ok_or(why)
    }

    /// Returns the storage's unfinished work for this identifier.
    pub(crate) fn work(&self, id: &StreamIdentifier) -> Option<Work> {
        let (kind, log_ids, purge) = match (self.streams.get(id), self.tombstones.get(id)) {
            (Some(it), _) if it.state == Creating => (WorkKind::Create, it.logs.clone(), false),
            (Some(it), _) if it.state == Deleting => (WorkKind::Drop, it.all_logs(), it.purge),
            (Some(it), _) => (WorkKind::Grow, it.added.clone(), false),
            (_, Some(it)) if it.purge_requested && !it.is_purged => {
                (WorkKind::Purge, it.logs.clone(), true)
            }
            _ => return None,
        };
        if log_ids.is_empty() {
            return None;
        }
        Some(Work { identifier: id.clone(), kind, log_ids, purge })
    }
}

impl Execution<'_> {
    pub(super) fn stream_command(&mut self, command: &Command) -> Option<Outcome> {
        Some(match command {
            Command::CreateStream(new) => self.create(new),
            Command::IncreasePartitions { id, target } => self.grow(id, *target),
            Command::ReplaceStreamProperties { id, properties, source_revision } => {
                self.replace(id, properties, Some(*source_revision))
            }
            Command::OverrideStreamProperties { id, properties } => {
                self.replace(id, properties, None)
            }
            Command::SetStreamPolicy { id, policy } => self.set_policy(id, policy.as_deref()),
            Command::SetStreamProtection { id, protected } => self.protect(id, *protected),
            Command::DropStream { id, purge } => self.drop_stream(id, *purge),
            Command::Upkeep(UpkeepCommand::Finish { id, kind, log_ids }) => {
                Ok(json!(self.finish(id, *kind, log_ids)))
            }
            _ => return None,
        })
    }

    pub(super) fn expect_version(
        &self,
        command: &Command,
        version: MetadataVersion,
    ) -> Outcome<()> {
        let record = self.catalog.streams.get(command.stream().ok_or(InvalidArgument)?);
        // A command that needs a record refuses a missing one itself.
        let needs_one = !matches!(command, Command::CreateStream(_) | Command::DropStream { .. });
        require(record.map_or(needs_one, |it| it.version == version.get()), VersionConflict)
    }

    fn create(&mut self, new: &NewStream) -> Outcome {
        rules::identifier(&new.id)?;
        require(new.partitioning.strategy == PartitioningStrategy::Indexed, InvalidArgument)?;
        rules::policy(new.materialization.as_ref())?;
        let count = new.partitioning.config.get(COUNT).map_or(Ok(1), |text| text.parse());
        let count = rules::partitions(count.map_err(|_| InvalidArgument)?)?;
        require(!self.catalog.tombstones.contains_key(&new.id), StreamPermanentlyDeleted)?;
        let before = self.catalog.streams.get(&new.id);
        require(before.is_none_or(|it| it.resumes_as(new, count)), AlreadyExists)?;
        self.require_free_name(new)?;
        if new.exclusive_logical_name || new.protected {
            self.require_format_2()?;
        }
        self.require_place_for(new.materialization.as_ref())?;

        let (mut logs, version) =
            before.map_or((Vec::new(), 1), |it| (it.logs.clone(), it.version + 1));
        logs.extend(self.fresh_logs(count - logs.len()));
        let state = if self.requirements.provisions { Creating } else { Active };
        let spec = new.clone();
        let stream = Stream { spec, state, version, logs, added: Vec::new(), purge: false };
        Ok(self.store(stream).provisioned().to_json())
    }

    fn require_free_name(&self, spec: &NewStream) -> Outcome<()> {
        let clashes = |other: &Stream| {
            other.state != Deleting
                && other.spec.id.namespace == spec.id.namespace
                && other.spec.id != spec.id
                && other.logical_name() == logical_name(spec)
                && (other.spec.exclusive_logical_name || spec.exclusive_logical_name)
        };
        require(!self.catalog.streams.values().any(clashes), AlreadyExists)
    }

    fn grow(&mut self, id: &StreamIdentifier, target: u32) -> Outcome {
        let target = rules::partitions(target.into())?;
        let mut stream = self.catalog.active(id)?.clone();
        if target > stream.all_logs().len() {
            stream.added.extend(self.fresh_logs(target - stream.all_logs().len()));
            stream = if self.requirements.provisions {
                self.store(Stream { version: stream.version + 1, ..stream })
            } else {
                self.store(stream.provisioned())
            };
        }
        Ok(stream.provisioned().to_json())
    }

    fn replace(
        &mut self,
        id: &StreamIdentifier,
        properties: &Properties,
        revision: Option<u64>,
    ) -> Outcome {
        let mut stream = self.catalog.active(id)?.clone();
        let applies = match revision {
            Some(revision) => stream.spec.source_revision.is_none_or(|last| revision > last),
            None => stream.spec.properties != *properties,
        };
        if applies {
            let name_before = stream.logical_name().to_owned();
            stream.spec.properties = properties.clone();
            if stream.logical_name() != name_before {
                require(!stream.spec.exclusive_logical_name, AlreadyExists)?;
                self.require_free_name(&stream.spec)?;
            }
            stream.spec.source_revision = revision.or(stream.spec.source_revision);
            stream = self.store(Stream { version: stream.version + 1, ..stream });
        }
        Ok(stream.to_json())
    }

    fn set_policy(&mut self, id: &StreamIdentifier, policy: Option<&Policy>) -> Outcome {
        rules::policy(policy)?;
        let mut stream = self.catalog.active(id).map_err(|_| NoSuchStream)?.clone();
        self.require_place_for(policy)?;
        stream.spec.materialization = policy.cloned();
        self.store(Stream { version: stream.version + 1, ..stream });
        Ok(Value::Null)
    }

    fn protect(&mut self, id: &StreamIdentifier, protected: bool) -> Outcome {
        let mut stream = self.catalog.active(id)?.clone();
        if stream.spec.protected != protected {
            self.require_format_2()?;
            stream.spec.protected = protected;
            stream = self.store(Stream { version: stream.version + 1, ..stream });
        }
        Ok(stream.to_json())
    }

    fn drop_stream(&mut self, id: &StreamIdentifier, purge: bool) -> Outcome {
        rules::identifier(id)?;
        require(self.requirements.fencing != Fencing::Unsupported, Unsupported)?;
        require(!self.catalog.active(id).is_ok_and(|it| it.spec.protected), StreamProtected)?;
        let record = self.catalog.streams.get(id).cloned();
        match (&record, self.catalog.tombstones.get_mut(id)) {
            (_, Some(tombstone)) if purge && !tombstone.purge_requested => {
                tombstone.purge_requested = true;
                self.touch(id);
            }
            (_, Some(_)) => {}
            (Some(it), _) if self.requirements.fencing == Fencing::ByStorage => {
                if it.state != Deleting || (purge && !it.purge) {
                    let version = it.version + 1;
                    self.store(Stream { state: Deleting, version, purge, ..it.clone() });
                }
            }
            _ => self.write_tombstone(id, purge),
        }
        Ok(json!(record.is_some()))
    }

    fn finish(&mut self, id: &StreamIdentifier, kind: WorkKind, done: &[LogId]) -> bool {
        if !self.catalog.work(id).is_some_and(|it| it.kind == kind && it.log_ids == done) {
            return false;
        }
        match self.catalog.streams.get(id).cloned() {
            Some(stream) if kind == WorkKind::Drop => self.write_tombstone(id, stream.purge),
            Some(stream) => {
                self.store(stream.provisioned());
            }
            None => {
                self.catalog
                    .tombstones
                    .entry(id.clone())
                    .and_modify(|tombstone| tombstone.is_purged = true);
                self.touch(id);
            }
        }
        true
    }

    fn write_tombstone(&mut self, id: &StreamIdentifier, purge_requested: bool) {
        let logs = self.catalog.streams.remove(id).map(|it| it.all_logs()).unwrap_or_default();
        let tombstone = TombstoneState {
            at: self.committed_at,
            index: self.head.next(),
            logs,
            purge_requested,
            is_purged: false,
        };
        self.catalog.tombstones.insert(id.clone(), tombstone);
        self.touch(id);
    }

    fn store(&mut self, stream: Stream) -> Stream {
        let history = self.touch(&stream.spec.id);
        if stream.state == Active {
            history.logical_names.insert(stream.logical_name().to_owned());
        }
        self.catalog.streams.insert(stream.spec.id.clone(), stream.clone());
        stream
    }

    fn touch(&mut self, id: &StreamIdentifier) -> &mut StreamHistory {
        let index = self.head.next();
        let history = self.revise().histories.entry(id.clone()).or_default();
        history.entries.insert(index);
        history
    }

    fn fresh_logs(&mut self, count: usize) -> Vec<LogId> {
        let first = self.issued.log_id + 1;
        self.issued.log_id += count as u64;
        (first..=self.issued.log_id).map(LogId::new).collect()
    }
}
