//! Keeps new inline secrets out of the log of a store that refuses them.
//!
//! Events carry whole records, so a secret is new only if its record did not have that value in that
//! field before the entry. A record that holds an old secret can therefore still be changed and dropped.

use super::Decision;
use crate::{
    check::require_format,
    command::{Reply, Warning},
    error::{Error, Result},
    event::{Event, EventInternals, events_of},
    format::Format,
    secrets::{is_secret, redact, redact_text},
    types::{Namespace, Policy, Properties, StreamMetadata, TableCatalog},
    view::View,
};

impl Decision<'_> {
    pub(super) fn set_inline_secrets(&mut self, refused: bool) -> Result<Reply> {
        require_format(Format::V2, self.format)?;
        let changes = self.view.refuses_inline_secrets()? != refused;
        self.emit_if_found(changes.then_some(Event::InlineSecretsSet { refused }))
    }
}

/// Returns a warning for each put that looks secret. A value may be long, so only an entry that is
/// known to hold a secret has its values searched a second time for this.
pub(crate) fn warnings_of_puts(events: &[Event]) -> impl Iterator<Item = Warning> {
    events.iter().filter_map(|event| match event {
        Event::KvPut { record, .. } if record.looks_secret() => {
            Some(Warning::InlineSecret(record.key.clone()))
        }
        _ => None,
    })
}

/// Refuses free text that has a secret in it. Text that is already redacted passes.
pub(crate) fn refuse_secret_in_text(field: &str, text: &str) -> Result<()> {
    if redact_text(text) == text { Ok(()) } else { Err(refusal(field.to_owned())) }
}

/// Refuses an event with a secret that its record lacks in `before`.
#[deny(clippy::wildcard_enum_match_arm, reason = "a new kind of event may hold a secret")]
pub(crate) fn refuse_new_secret(before: View<'_>, event: &Event) -> Result<()> {
    if !event.holds_secret() {
        return Ok(());
    }
    match event {
        Event::TableCatalogRegistered { catalog } => {
            compare(before.table_catalog(&catalog.name)?.as_deref(), catalog)
        }
        Event::DefaultPolicyChanged { policy: Some(policy) } => {
            compare(before.default_policy()?.as_deref(), policy)
        }
        events_of!(namespaces: namespace) => {
            compare(before.namespace(&namespace.name)?.as_deref(), namespace)
        }
        events_of!(streams: stream) => {
            compare(before.stream_record(&stream.identifier)?.as_deref(), stream)
        }
        Event::KvPut { record, .. } => match before.kv_record(&record.key)? {
            Some(old) if old.value == record.value => Ok(()),
            _ => Err(refusal(redact("", &record.key).to_owned())),
        },
        Event::Checkpointed { consumer, checkpoint } => {
            let old = before.consumer(consumer)?.and_then(|it| it.checkpoint?.receipt);
            let new = checkpoint.receipt.as_ref().filter(|&it| Some(it) != old.as_ref());
            new.map_or(Ok(()), |receipt| refuse_secret_in_text("receipt", receipt))
        }
        // A quarantine or a silence has its entry's reason, and a diagnostic is redacted instead.
        Event::DiagnosticRecorded { .. }
        | Event::EntryQuarantined { .. }
        | Event::QuarantineLifted { .. }
        | Event::LeaseAcquired { .. }
        | Event::LeaseRenewed { .. }
        | Event::LeaseReleased { .. }
        | Event::ConsumerRebuilt { .. }
        | Event::ConsumerResumed { .. }
        | Event::ConsumerRemoved { .. }
        | Event::TableCatalogUnregistered { .. }
        | Event::DefaultPolicyChanged { policy: None }
        | Event::KvDeleted { .. }
        | Event::KvLeaseGranted { .. }
        | Event::KvLeaseEnded { .. }
        | events_of!(store, tombstones, feeds, tokens) => Ok(()),
    }
}

fn compare<R: Record>(old: Option<&R>, new: &R) -> Result<()> {
    let old_maps = old.map(R::maps).unwrap_or_default();
    for (field, map) in new.maps() {
        let old_map = old_maps.iter().find(|(other, _)| *other == field).map(|(_, map)| map);
        for (key, value) in map {
            if is_secret(key, value) && old_map.and_then(|it| it.get(key)) != Some(value) {
                return Err(refusal(format!("{field}.{}", redact("", key))));
            }
        }
    }
    Ok(())
}

fn refusal(field: String) -> Error {
    Error::InlineSecretRefused { field }
}

/// A record that has property maps.
trait Record {
    /// Each map, with the name that a refusal gives it.
    fn maps(&self) -> Vec<(&'static str, &Properties)>;
}

impl Record for TableCatalog {
    fn maps(&self) -> Vec<(&'static str, &Properties)> {
        vec![("connection", &self.connection), ("properties", &self.properties)]
    }
}

impl Record for Policy {
    fn maps(&self) -> Vec<(&'static str, &Properties)> {
        vec![("connection_overrides", &self.connection_overrides)]
    }
}

impl Record for Namespace {
    fn maps(&self) -> Vec<(&'static str, &Properties)> {
        let of_policy = self.materialization.iter().flat_map(Policy::maps);
        of_policy.chain([("properties", &self.properties)]).collect()
    }
}

impl Record for StreamMetadata {
    fn maps(&self) -> Vec<(&'static str, &Properties)> {
        self.property_maps().collect()
    }
}
