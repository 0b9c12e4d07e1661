//! Commands on streams, and the steps of their lifecycle.

use std::sync::Arc;

use super::{Decision, Fencing, already_exists, next_counter_values};
use crate::{
    command::{Command, Reply, Warning},
    error::{Error, ObjectKind, Result},
    event::Event,
    ids::{LogId, MetadataVersion},
    resolve::Layer,
    secrets::redact_logical_name,
    types::{
        LifecycleState, NewStream, Policy, Properties, StreamIdentifier, StreamMetadata, WorkKind,
        check_partition_count,
    },
};

impl Decision<'_> {
    pub(super) fn expect_version(
        &self,
        command: &Command,
        expected: MetadataVersion,
    ) -> Result<()> {
        let no_stream = || Error::invalid("only a command on a stream can expect a version");
        let id = command.stream().ok_or_else(no_stream)?;
        let actual = self.view.stream_record(id)?.map(|stream| stream.metadata_version);
        match (actual, command) {
            _ if actual == Some(expected) => Ok(()),
            (Some(_), _) | (None, Command::CreateStream(_) | Command::DropStream { .. }) => {
                Err(Error::VersionConflict { id: id.clone(), expected, actual })
            }
            // The command itself refuses a missing stream, with a more useful error.
            (None, _) => Ok(()),
        }
    }

    pub(super) fn create_stream(&mut self, new: NewStream) -> Result<Reply> {
        let count = new.validate()?;
        self.check_policy(new.materialization.as_ref(), Layer::Stream)?;
        for map in [
            &new.config.properties,
            &new.partitioning.config,
            &new.schema.properties,
            &new.properties,
        ] {
            self.warn_about_secrets(map);
        }
        let unfinished = match self.view.stream_record(&new.id)? {
            Some(record) if can_resume(&record, &new, count) => Some(record),
            Some(_) => return Err(already_exists(ObjectKind::Stream, new.id)),
            None if self.view.tombstone(&new.id)?.is_some() => {
                return Err(Error::StreamPermanentlyDeleted(new.id));
            }
            None => None,
        };
        let logical_name = new.id.logical_name(&new.properties);
        self.require_free_name(&new.id, logical_name, new.exclusive_logical_name)?;
        let allocated =
            unfinished.as_ref().map_or(Vec::new(), |record| record.layout.log_ids.clone());
        let mut stream = StreamMetadata::new(new, self.allocate(allocated, count)?);
        if unfinished.is_none() && !self.requirements.provisions {
            return self.emit_stream(stream, |stream| Event::StreamCreated { stream });
        }
        stream.state = LifecycleState::Creating;
        if let Some(record) = unfinished {
            stream.metadata_version = record.metadata_version.next();
        }
        let once_finished = activated(&stream);
        self.events.push(Event::StreamCreateStarted { stream: Arc::new(stream) });
        Ok(Reply::Stream(Arc::new(once_finished)))
    }

    pub(super) fn increase_partitions(
        &mut self,
        id: &StreamIdentifier,
        target: u32,
    ) -> Result<Reply> {
        let target = check_partition_count(target.into())?;
        let current = self.view.load_stream(id)?;
        let pending = self.view.unfinished_change(id)?.map_or(Vec::new(), |work| work.log_ids);
        let wanted = target.saturating_sub(current.layout.log_count());
        if wanted <= pending.len() {
            let once_finished =
                if pending.is_empty() { current } else { Arc::new(grown(&current, &pending)) };
            return Ok(Reply::Stream(once_finished));
        }
        let is_staged = self.requirements.provisions || !pending.is_empty();
        let added_log_ids = self.allocate(pending, wanted)?;
        if !is_staged {
            return self.emit_stream(grown(&current, &added_log_ids), |stream| {
                Event::StreamGrown { stream }
            });
        }
        let stream = Arc::new(next_version(&current));
        let once_finished = grown(&stream, &added_log_ids);
        self.events.push(Event::StreamGrowthStarted { stream, added_log_ids });
        Ok(Reply::Stream(Arc::new(once_finished)))
    }

    pub(super) fn replace_stream_properties(
        &mut self,
        id: &StreamIdentifier,
        properties: Properties,
        source_revision: u64,
    ) -> Result<Reply> {
        properties.validate()?;
        let current = self.view.load_stream(id)?;
        let source_revision = Some(source_revision);
        if source_revision <= current.source_revision {
            return Ok(Reply::Stream(current));
        }
        self.change_properties(&current, properties, source_revision)
    }

    pub(super) fn override_stream_properties(
        &mut self,
        id: &StreamIdentifier,
        properties: Properties,
    ) -> Result<Reply> {
        properties.validate()?;
        let current = self.view.load_stream(id)?;
        if properties == current.properties {
            return Ok(Reply::Stream(current));
        }
        self.change_properties(&current, properties, current.source_revision)
    }

    fn change_properties(
        &mut self,
        current: &StreamMetadata,
        properties: Properties,
        source_revision: Option<u64>,
    ) -> Result<Reply> {
        self.warn_about_secrets(&properties);
        let id = &current.identifier;
        let stream = StreamMetadata { properties, source_revision, ..next_version(current) };
        let from = current.logical_name();
        let to = stream.logical_name();
        let mut previous_logical_name = None;
        if from != to {
            if current.exclusive_logical_name {
                return Err(Error::LogicalNameIsExclusive {
                    id: id.clone(),
                    name: redact_logical_name(from).to_owned(),
                });
            }
            self.require_free_name(id, to, false)?;
            previous_logical_name = Some(from.to_owned());
            let [from, to] = [from, to].map(|name| redact_logical_name(name).to_owned());
            self.warnings.push(Warning::LogicalNameChanged { from, to });
        }
        self.emit_stream(stream, |stream| Event::StreamPropertiesReplaced {
            stream,
            previous_logical_name,
        })
    }

    pub(super) fn set_stream_policy(
        &mut self,
        id: StreamIdentifier,
        policy: Option<Policy>,
    ) -> Result<Reply> {
        self.check_policy(policy.as_ref(), Layer::Stream)?;
        let current = self.view.active_stream(&id)?.ok_or(Error::NoSuchStream(id))?;
        let stream = StreamMetadata { materialization: policy, ..next_version(&current) };
        self.emit(Event::StreamPolicyChanged { stream: Arc::new(stream) })
    }

    pub(super) fn set_stream_protection(
        &mut self,
        id: &StreamIdentifier,
        protected: bool,
    ) -> Result<Reply> {
        let current = self.view.load_stream(id)?;
        if current.protected == protected {
            return Ok(Reply::Stream(current));
        }
        let stream = StreamMetadata { protected, ..next_version(&current) };
        self.emit_stream(stream, |stream| Event::StreamProtectionChanged { stream })
    }

    pub(super) fn drop_stream(&mut self, id: StreamIdentifier, purge: bool) -> Result<Reply> {
        id.validate()?;
        if self.requirements.fencing == Fencing::Unsupported {
            let cause = "the log storage cannot fence writes durably, so no stream can be dropped";
            return Err(Error::Unsupported(cause.to_owned()));
        }
        let Some(record) = self.view.stream_record(&id)? else {
            match self.view.tombstone(&id)? {
                None => self.write_tombstone(id, Vec::new(), purge),
                Some(tombstone) if purge && !tombstone.purge_requested => {
                    self.events.push(Event::PurgeRequested { identifier: id });
                }
                Some(_) => {}
            }
            return Ok(Reply::Found(false));
        };
        // Only an active stream can be unprotected, so a create that never finishes can be dropped.
        if record.protected && record.state == LifecycleState::Active {
            return Err(Error::StreamProtected(id));
        }
        // A repeated drop is logged again only if it adds the purge. A drop during a growth also
        // covers the logs that were being added.
        let (log_ids, purge, is_new_request) = match self.view.unfinished_change(&id)? {
            Some(work) if work.kind == WorkKind::Drop => {
                (work.log_ids, work.purge || purge, purge && !work.purge)
            }
            Some(work) if work.kind == WorkKind::Grow => {
                ([&record.layout.log_ids[..], &work.log_ids].concat(), purge, true)
            }
            _ => (record.layout.log_ids.clone(), purge, true),
        };
        if self.requirements.fencing == Fencing::ByTombstone {
            self.events.push(Event::StreamDropped { stream: record });
            self.write_tombstone(id, log_ids, purge);
        } else if is_new_request {
            let stream = Arc::new(StreamMetadata {
                state: LifecycleState::Deleting,
                ..next_version(&record)
            });
            self.events.push(Event::StreamDropStarted { stream, log_ids, purge });
        }
        Ok(Reply::Found(true))
    }

    /// Completes a stream's unfinished work, unless it is gone or by now covers other logs than
    /// `done`.
    pub(super) fn finish(
        &mut self,
        id: StreamIdentifier,
        kind: WorkKind,
        done: &[LogId],
    ) -> Result<Reply> {
        let work = self.view.unfinished_work_of(&id)?;
        let Some(work) = work.filter(|work| work.kind == kind && work.log_ids == done) else {
            return Ok(Reply::Found(false));
        };
        let record =
            || self.view.stream_record(&id)?.ok_or_else(|| Error::NoSuchStream(id.clone()));
        self.events.push(match kind {
            WorkKind::Create => Event::StreamCreated { stream: Arc::new(activated(&*record()?)) },
            WorkKind::Grow => Event::StreamGrown { stream: Arc::new(grown(&*record()?, done)) },
            WorkKind::Drop => Event::StreamDropped { stream: record()? },
            WorkKind::Purge => Event::PurgeFinished { identifier: id.clone() },
        });
        if kind == WorkKind::Drop {
            self.write_tombstone(id, work.log_ids, work.purge);
        }
        Ok(Reply::Found(true))
    }

    fn write_tombstone(
        &mut self,
        identifier: StreamIdentifier,
        retired_log_ids: Vec<LogId>,
        purge: bool,
    ) {
        self.events
            .push(Event::TombstoneWritten { identifier: identifier.clone(), retired_log_ids });
        if purge {
            self.events.push(Event::PurgeRequested { identifier });
        }
    }

    /// Refuses a logical name that another stream has exclusively or, if `id` is to have it
    /// exclusively, that another has at all.
    fn require_free_name(
        &self,
        id: &StreamIdentifier,
        logical_name: &str,
        is_exclusive: bool,
    ) -> Result<()> {
        let holders = if is_exclusive {
            // One of any two holders is another stream.
            self.view.holders_of_logical_name(&id.namespace, logical_name, 2)?
        } else {
            Vec::from_iter(self.view.exclusive_holder(&id.namespace, logical_name)?)
        };
        if holders.iter().any(|holder| holder != id) {
            let name = StreamIdentifier::new(&id.namespace, redact_logical_name(logical_name));
            return Err(already_exists(ObjectKind::LogicalName, name));
        }
        Ok(())
    }

    /// Adds fresh ids to `log_ids` until there are `count`.
    fn allocate(&self, mut log_ids: Vec<LogId>, count: usize) -> Result<Vec<LogId>> {
        let wanted = count.saturating_sub(log_ids.len());
        log_ids.extend(
            next_counter_values("log ids", self.view.next_log_id()?.get(), wanted)?.map(LogId::new),
        );
        Ok(log_ids)
    }

    /// Records an event that carries the stream's new record, and replies with that record.
    fn emit_stream(
        &mut self,
        stream: StreamMetadata,
        event: impl FnOnce(Arc<StreamMetadata>) -> Event,
    ) -> Result<Reply> {
        let stream = Arc::new(stream);
        self.events.push(event(Arc::clone(&stream)));
        Ok(Reply::Stream(stream))
    }
}

/// Whether `new` repeats the create that left `record` unfinished, with no fewer partitions.
fn can_resume(record: &StreamMetadata, new: &NewStream, count: usize) -> bool {
    let at_count = |partitioning: &crate::Partitioning| {
        let mut partitioning = partitioning.clone();
        partitioning.set_count(count);
        partitioning
    };
    record.state == LifecycleState::Creating
        && record.config == new.config
        && record.schema == new.schema
        && record.exclusive_logical_name == new.exclusive_logical_name
        && (!new.exclusive_logical_name
            || record.logical_name() == new.id.logical_name(&new.properties))
        && record.layout.log_count() <= count
        && at_count(&record.partitioning) == at_count(&new.partitioning)
}

fn next_version(record: &StreamMetadata) -> StreamMetadata {
    StreamMetadata { metadata_version: record.metadata_version.next(), ..record.clone() }
}

fn activated(record: &StreamMetadata) -> StreamMetadata {
    StreamMetadata { state: LifecycleState::Active, ..next_version(record) }
}

fn grown(record: &StreamMetadata, added: &[LogId]) -> StreamMetadata {
    let mut stream = next_version(record);
    stream.layout.log_ids.extend(added);
    stream.partitioning.set_count(stream.layout.log_count());
    stream
}
