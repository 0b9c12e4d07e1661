//! Follows some streams and the layers above them through the log, to tell what each event changed.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use streambook_model::{
    Actor, Entry, Event, EventKind, FieldChange, LifecycleState, LogIndex, PARTITION_COUNT_KEY,
    Policy, ResolvedMaterialization, Result, Scope, StreamIdentifier, StreamLayout, StreamMetadata,
    TableCatalog, TableChange, UnixMs, Unresolved,
    internal::{Layers, Placement, ScopeInternals},
};

use crate::tables::effects::effect_of;

/// Which changes a stream's history has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum HistoryScope {
    /// Only those of its own record and tombstone.
    Own,
    /// Also those of its namespace's policy, the default policy and table catalogs, where they
    /// changed how it resolves.
    Inherited,
}

/// One event in the history of a stream.
///
/// The `event` holds secrets as they are: pass the JSON form through
/// [`redact_json`](crate::secrets::redact_json) before showing it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct HistoryEvent {
    /// The entry.
    pub index: LogIndex,
    /// Its commit time.
    pub time: UnixMs,
    /// Who asked.
    pub actor: Actor,
    /// Why.
    pub reason: Option<String>,
    /// The kind of the event.
    pub kind: EventKind,
    /// The stream that it changed. An inherited event is listed once for each.
    pub id: Option<StreamIdentifier>,
    /// The event.
    pub event: Event,
    /// Whether the event is about a layer above the stream.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub inherited: bool,
    /// The fields that it changed, with secrets redacted. A stream's creation and drop have none.
    #[serde(default)]
    pub changes: Vec<FieldChange>,
    /// The stream's table before and after the whole entry, if that changed it or made it fail. Only
    /// the last event that moved the stream has this, and only if inherited changes were asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub table: Option<TableChange>,
}

/// Some streams of one namespace and the layers above them, after the entries so far.
pub(super) struct Lineage {
    scope: HistoryScope,
    streams: BTreeMap<StreamIdentifier, Arc<StreamMetadata>>,
    namespace_policy: Option<Policy>,
    default_policy: Option<Arc<Policy>>,
    table_catalogs: BTreeMap<String, Arc<TableCatalog>>,
}

/// How a stream resolves at one moment.
struct Resolution {
    placement: Placement,
    outcome: Option<Result<Result<ResolvedMaterialization, Unresolved>>>,
}

impl Lineage {
    pub(super) fn new(scope: HistoryScope) -> Self {
        Self {
            scope,
            streams: BTreeMap::new(),
            namespace_policy: None,
            default_policy: None,
            table_catalogs: BTreeMap::new(),
        }
    }

    /// Applies an entry whose events are all about these streams or their layers, and describes them.
    pub(super) fn follow(&mut self, entry: &Entry) -> Result<Vec<HistoryEvent>> {
        let mut described = Vec::new();
        // An entry is atomic, so a stream is never in a table that it only passes through within one.
        let mut first_placements = BTreeMap::new();
        let mut last_moves = BTreeMap::new();
        for event in &entry.events {
            let own = Scope::names_in(event).1;
            let affected: Vec<StreamIdentifier> = match own {
                Some(id) => vec![id.clone()],
                None => self.streams.keys().cloned().collect(),
            };
            let before = affected.iter().map(|id| self.resolve(id)).collect::<Result<Vec<_>>>()?;
            let changes = self.apply(event);
            for (id, old) in affected.into_iter().zip(before) {
                let new = self.resolve(&id)?;
                if own.is_none() && old.outcome == new.outcome {
                    continue;
                }
                if effect_of(&old.placement, &new.placement).is_some() {
                    first_placements.entry(id.clone()).or_insert(old.placement);
                    last_moves.insert(id.clone(), described.len());
                }
                described.push(HistoryEvent {
                    index: entry.index,
                    time: entry.committed_at,
                    actor: entry.actor.clone(),
                    reason: entry.reason.clone(),
                    kind: event.kind(),
                    id: Some(id),
                    event: event.clone(),
                    inherited: own.is_none(),
                    changes: changes.clone(),
                    table: None,
                });
            }
        }
        for (id, old) in first_placements {
            let new = self.resolve(&id)?.placement;
            if effect_of(&old, &new).is_some() {
                described[last_moves[&id]].table = Some(old.change_to(&new));
            }
        }
        Ok(described)
    }

    /// Applies an event, and returns the fields that it changed.
    fn apply(&mut self, event: &Event) -> Vec<FieldChange> {
        let (before, after) = match (event, event.stream(), event.namespace()) {
            (Event::StreamDropped { stream }, ..) => {
                self.streams.remove(&stream.identifier);
                return Vec::new();
            }
            (_, Some(stream), _) => {
                match self.streams.insert(stream.identifier.clone(), Arc::clone(stream)) {
                    Some(before) => (comparable(&before), comparable(stream)),
                    None => return Vec::new(),
                }
            }
            (_, _, Some(namespace)) => {
                let is_dropped = matches!(event, Event::NamespaceDropped { .. });
                let before = layer(self.namespace_policy.as_ref());
                self.namespace_policy = namespace.materialization.clone().filter(|_| !is_dropped);
                (before, layer(self.namespace_policy.as_ref()))
            }
            (Event::DefaultPolicyChanged { policy }, ..) => {
                let before = layer(self.default_policy.as_deref());
                self.default_policy.clone_from(policy);
                (before, layer(policy.as_deref()))
            }
            (Event::TableCatalogRegistered { catalog }, ..) => {
                let before =
                    self.table_catalogs.insert(catalog.name.clone(), catalog.clone().into());
                (json!(before), json!(catalog))
            }
            (Event::TableCatalogUnregistered { name }, ..) => {
                (json!(self.table_catalogs.remove(name)), Value::Null)
            }
            _ => return Vec::new(),
        };
        FieldChange::between(&before, &after)
    }

    fn resolve(&self, id: &StreamIdentifier) -> Result<Resolution> {
        let stream = self.streams.get(id).filter(|it| it.state == LifecycleState::Active);
        // Without the layers above it, a stream's table is unknown.
        let (Some(stream), HistoryScope::Inherited) = (stream, self.scope) else {
            return Ok(Resolution { placement: Placement::Inactive, outcome: None });
        };
        let layers = Layers {
            id,
            properties: &stream.properties,
            own: stream.materialization.as_ref(),
            baseline: self.namespace_policy.as_ref().or(self.default_policy.as_deref()),
        };
        let outcome = layers.resolve(|name| Ok(self.table_catalogs.get(name).cloned()));
        Ok(Resolution {
            placement: layers.place(|name| Ok(self.table_catalogs.contains_key(name)))?,
            outcome: Some(outcome.map(|it| it.map(|(resolved, _)| resolved))),
        })
    }
}

/// Returns a record without its version, which every write changes, and without its log ids.
fn comparable(stream: &StreamMetadata) -> Value {
    let mut stream = stream.clone();
    // The count is missing from the record of a stream that was created with the default.
    stream.partitioning.config.insert(PARTITION_COUNT_KEY, stream.layout.log_count().to_string());
    stream.layout = StreamLayout::default();
    stream.metadata_version = Default::default();
    let mut fields = json!(stream);
    fields["protected"] = stream.protected.into();
    fields
}

/// Gives the fields of a layer's policy the paths that they have in a stream's record.
fn layer(policy: Option<&Policy>) -> Value {
    json!({ "materialization": policy })
}
