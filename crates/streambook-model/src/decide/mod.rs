//! Decides which events a command produces, given the state at the log's head. Nothing here changes
//! a row.

mod calendars;
mod consumers;
mod declarations;
mod feeds;
mod kv;
mod namespaces;
mod observations;
mod observers;
pub(crate) mod secrets;
mod silences;
mod streams;
mod tokens;

use std::ops::Range;

use crate::{
    check::require_format,
    command::{Command, Reply, UpkeepCommand, Warning},
    error::{Error, ObjectKind, Result},
    event::{Event, EventInternals},
    format::Format,
    ids::{FenceToken, UnixMs},
    resolve::Layer,
    step::Step,
    types::{LeaseEnd, Policy, Properties, TokenRecord},
    view::View,
};

/// What the storage of partition logs must do before a create, a growth or a drop can complete.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StorageRequirements {
    /// Whether new logs must be provisioned before a stream can use them.
    pub provisions: bool,
    /// What stops writes to a dropped stream.
    pub fencing: Fencing,
}

/// What stops writes to a dropped stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fencing {
    /// The logs are reached only through this store, so the tombstone itself is a durable fence.
    #[default]
    ByTombstone,
    /// The storage must fence each log first. Meanwhile the stream is `deleting`.
    ByStorage,
    /// The storage cannot fence, so drops are refused.
    Unsupported,
}

/// The state that one command is decided against, and the events and warnings so far.
pub(crate) struct Decision<'a> {
    pub(crate) view: View<'a>,
    /// The clock reading, which every age and expiry is measured against.
    pub(crate) now: UnixMs,
    /// The entry's commit time, which may be far ahead of the clock.
    pub(crate) committed_at: UnixMs,
    /// The bytes that the entry is known to take so far.
    pub(crate) entry_bytes: usize,
    /// The store's format.
    pub(crate) format: Format,
    pub(crate) reason: Option<&'a str>,
    pub(crate) requirements: StorageRequirements,
    pub(crate) events: &'a mut Vec<Event>,
    pub(crate) warnings: &'a mut Vec<Warning>,
}

impl Decision<'_> {
    pub(crate) fn decide(mut self, step: Step) -> Result<Reply> {
        if let Some(expected) = step.expected_version {
            self.expect_version(&step.command, expected)?;
        }
        let reply = self.decide_command(step.command)?;
        // This one check keeps every later tag out of a store that was not upgraded.
        for event in self.events.iter().filter(|it| !matches!(it, Event::FormatRaised { .. })) {
            require_format(event.format(), self.format)?;
        }
        Ok(reply)
    }

    fn decide_command(&mut self, command: Command) -> Result<Reply> {
        match command {
            Command::CreateTenant => self.create_tenant(),
            Command::CheckRevision(expected) => self.check_revision(expected),
            Command::RegisterTableCatalog(catalog) => self.register_table_catalog(catalog),
            Command::UpdateTableCatalog(update) => self.update_table_catalog(&update),
            Command::UnregisterTableCatalog { name } => self.unregister_table_catalog(name),
            Command::SetDefaultPolicy(policy) => self.set_default_policy(policy.map(|it| *it)),

            Command::CreateNamespace(namespace) => self.create_namespace(*namespace),
            Command::DropNamespace { name } => self.drop_namespace(name),
            Command::SetNamespaceProperties { name, properties } => {
                self.set_namespace_properties(&name, properties)
            }
            Command::RemoveNamespaceProperties { name, keys } => {
                self.remove_namespace_properties(&name, &keys)
            }
            Command::SetNamespacePolicy { name, policy } => {
                self.set_namespace_policy(&name, policy.map(|it| *it))
            }

            Command::CreateStream(stream) => self.create_stream(*stream),
            Command::IncreasePartitions { id, target } => self.increase_partitions(&id, target),
            Command::ReplaceStreamProperties { id, properties, source_revision } => {
                self.replace_stream_properties(&id, properties, source_revision)
            }
            Command::OverrideStreamProperties { id, properties } => {
                self.override_stream_properties(&id, properties)
            }
            Command::SetStreamPolicy { id, policy } => {
                self.set_stream_policy(id, policy.map(|it| *it))
            }
            Command::SetStreamProtection { id, protected } => {
                self.set_stream_protection(&id, protected)
            }
            Command::DropStream { id, purge } => self.drop_stream(id, purge),

            Command::Declare { declarations, sync } => self.declare(declarations, sync.as_ref()),
            Command::Release { keys, binding } => self.release(keys, binding.as_ref()),
            Command::ReleaseBinding(binding) => self.declare(Vec::new(), Some(&binding)),
            Command::Observe(observations) => self.observe(observations),
            Command::ObserveNow { observation, first_is_now, last_is_now } => {
                self.observe_now(*observation, first_is_now, last_is_now)
            }
            Command::Amend { feeds, amendment } => self.amend(&feeds, &amendment),
            Command::SetCalendar(calendar) => self.set_calendar(*calendar),
            Command::AddClosures { name, closed } => self.add_closures(&name, closed),
            Command::RemoveCalendar(name) => self.remove_calendar(name),
            Command::AddSilence { feeds, from, until } => self.add_silence(feeds, from, until),
            Command::EndSilence(id) => self.end_silence(id),

            Command::AcquireLease { consumer, subject, owner, duration_ms } => {
                self.acquire_lease(consumer, subject, owner, duration_ms)
            }
            Command::RenewLease { consumer, fence, duration_ms } => {
                self.renew_lease(consumer, fence, duration_ms)
            }
            Command::ReleaseLease { consumer, fence } => self.release_lease(consumer, fence),
            Command::Checkpoint { consumer, fence, cursor, software_version } => {
                self.checkpoint(consumer, fence, cursor, software_version, None)
            }
            Command::CheckpointWithReceipt {
                consumer,
                fence,
                cursor,
                software_version,
                receipt,
            } => self.checkpoint(consumer, fence, cursor, software_version, Some(receipt)),
            Command::RebuildConsumer(consumer) => self.rebuild_consumer(consumer),
            Command::ResumeConsumer(consumer) => self.resume_consumer(consumer),
            Command::RemoveConsumer(consumer) => self.remove_consumer(consumer),
            Command::RecordDiagnostic { follower, severity, index, message } => {
                self.record_diagnostic(follower, severity, index, message)
            }
            Command::Quarantine { follower, index } => self.quarantine(follower, index),
            Command::LiftQuarantine { follower, index } => self.lift_quarantine(follower, index),

            Command::KvPut { key, value, if_version, lease } => {
                self.kv_put(key, value, if_version, lease)
            }
            Command::KvDelete { key, if_version } => self.kv_delete(key, if_version),
            Command::KvCheck { key, if_version } => self.kv_check(&key, if_version),
            Command::KvGrantLease { ttl_ms } => self.kv_grant_lease(ttl_ms),
            Command::KvAcquire { key, value, ttl_ms } => self.kv_acquire(key, value, ttl_ms),
            Command::KvKeepAlive(fence) => self.kv_keep_alive(fence),
            Command::KvCheckLease(fence) => self.kv_check_lease(fence),
            Command::KvRevokeLease(fence) => self.kv_end_lease(fence, LeaseEnd::Revoked),

            Command::Upkeep(command) => self.decide_upkeep(command),
        }
    }

    fn decide_upkeep(&mut self, command: UpkeepCommand) -> Result<Reply> {
        match command {
            UpkeepCommand::Finish { id, kind, log_ids } => self.finish(id, kind, &log_ids),
            UpkeepCommand::Fork(cause) => self.fork(cause),
            UpkeepCommand::RecordRebuild { projection, version, generation, through, digest } => {
                self.emit(Event::ProjectionRebuilt {
                    projection,
                    version,
                    generation,
                    through,
                    digest,
                })
            }
            UpkeepCommand::RaiseFormat(format) => {
                self.emit_if_found((format > self.format).then_some(Event::FormatRaised { format }))
            }
            UpkeepCommand::EndLapsedLease(fence) => self.kv_end_lease(fence, LeaseEnd::Lapsed),
            UpkeepCommand::NoticeLostObservers { keys, observed_before } => {
                self.notice_lost_observers(&keys, observed_before)
            }
            UpkeepCommand::SetInlineSecrets { refused } => self.set_inline_secrets(refused),
            UpkeepCommand::CreateToken { name, tenant, grant, hash } => {
                self.create_token(TokenRecord::new(name, tenant, grant, self.now, hash))
            }
            UpkeepCommand::RotateToken { name, hash, overlap_ms, in_file } => {
                self.rotate_token(&name, hash, overlap_ms, in_file.as_deref())
            }
            UpkeepCommand::RevokeToken { name, in_file } => {
                self.revoke_token(name, in_file.as_deref())
            }
        }
    }

    /// Returns the token for a new lease, of a consumer or on keys.
    fn new_fence(&self) -> Result<FenceToken> {
        let next = self.view.next_fence()?.get();
        Ok(FenceToken::new(next_counter_values("fence tokens", next, 1)?.start))
    }

    /// Records an event, for a command whose reply has no result.
    fn emit(&mut self, event: Event) -> Result<Reply> {
        self.events.push(event);
        Ok(Reply::Done)
    }

    /// Records the event if the command's target existed, and replies whether it did.
    fn emit_if_found(&mut self, event: Option<Event>) -> Result<Reply> {
        let found = event.is_some();
        self.events.extend(event);
        Ok(Reply::Found(found))
    }

    fn warn_about_secrets(&mut self, properties: &Properties) {
        self.warnings
            .extend(properties.secret_keys().map(|key| Warning::InlineSecret(key.to_owned())));
    }

    /// Checks a policy that is about to be set at `layer`.
    fn check_policy(&mut self, policy: Option<&Policy>, layer: Layer) -> Result<()> {
        if let Some(policy) = policy {
            policy.validate()?;
            self.warnings.extend(policy.warnings(layer));
            if let Some(name) = &policy.catalog_ref
                && self.view.table_catalog(name)?.is_none()
            {
                self.warnings.push(Warning::UnregisteredCatalog(name.clone()));
            }
            self.warn_about_secrets(&policy.connection_overrides);
        }
        Ok(())
    }
}

/// Returns the next `count` values of a counter. They stay below 2^53, so that JSON keeps them
/// exact.
fn next_counter_values(what: &str, next: u64, count: usize) -> Result<Range<u64>> {
    let end = next.saturating_add(count as u64);
    let limit = 1 << 53;
    if end > limit {
        return Err(Error::LimitExceeded { what: what.to_owned(), actual: end, limit });
    }
    Ok(next..end)
}

fn already_exists(kind: ObjectKind, name: impl ToString) -> Error {
    Error::AlreadyExists { kind, name: name.to_string() }
}
