//! Resolution, as a merge of JSON.

use serde_json::{Value, json};
use streambook_model::{ErrorCode::InvalidArgument, *};

use super::{Catalog, Outcome, require, rules::is_blank, streams::Stream, without_nulls};

impl Catalog {
    /// The policy that a namespace's streams start from, and where it is set.
    pub(super) fn baseline(&self, namespace: &str) -> Option<(Layer, &Policy)> {
        let own = self.namespaces.get(namespace).and_then(|it| it.materialization.as_ref());
        let default = self.default_policy.as_ref().map(|policy| (Layer::Default, policy));
        own.map(|policy| (Layer::Namespace, policy)).or(default)
    }

    pub(super) fn resolve(&self, id: &StreamIdentifier) -> Outcome {
        let stream = self.active(id)?;
        let own = stream.spec.materialization.clone().unwrap_or_default();
        let baseline = self.baseline(&id.namespace).map(|(_, it)| it.clone()).unwrap_or_default();
        let mut policy = merge_over(without_nulls(&own), &without_nulls(&baseline));
        let catalog = policy["catalog_ref"].as_str().and_then(|it| self.table_catalogs.get(it));
        if own.enabled == Some(false) || catalog.is_none() {
            return Ok(Value::Null);
        }
        let table = match (&own.table_identifier, &baseline.table_naming) {
            (Some(table), _) => json!(table),
            (_, Some(naming)) => expand(naming, stream)?,
            _ => json!({ "namespace": id.namespace, "name": stream.logical_name() }),
        };
        policy["table_identifier"] = table.clone();
        policy["table_naming"] = json!(baseline.table_naming);
        policy["connection_overrides"] = json!(own.connection_overrides);
        Ok(json!({ "catalog": catalog, "table_identifier": table, "effective_policy": policy }))
    }

    /// The policies that name a table catalog, from the widest layer to the narrowest.
    pub(super) fn referrers(&self, name: &str) -> Vec<Referrer> {
        let default = (&self.default_policy, Referrer::Default);
        let namespaces = (self.namespaces.values())
            .map(|it| (&it.materialization, Referrer::Namespace(it.name.clone())));
        let streams = self.streams.values().filter(|it| it.state == LifecycleState::Active);
        let streams =
            streams.map(|it| (&it.spec.materialization, Referrer::Stream(it.spec.id.clone())));
        ([default].into_iter().chain(namespaces).chain(streams))
            .filter(|(policy, _)| policy.iter().any(|it| it.catalog_ref.as_deref() == Some(name)))
            .map(|(_, referrer)| referrer)
            .collect()
    }
}

fn merge_over(mut own: Value, baseline: &Value) -> Value {
    for (field, inherited) in baseline.as_object().into_iter().flatten() {
        let is_group =
            ["framework", "commit", "evolution", "table", "retention"].contains(&field.as_str());
        own[field] = match own[field].take() {
            Value::Null => inherited.clone(),
            group if is_group => merge_over(group, inherited),
            leaf => leaf,
        };
    }
    own
}

fn expand(naming: &TableNaming, stream: &Stream) -> Outcome {
    let NewStream { id, properties, .. } = &stream.spec;
    let replaced = |text: &str| match &naming.replace {
        Some(it) => Vec::from_iter(text.split(|c| it.characters.contains(c))).join(&it.with),
        None => text.to_owned(),
    };
    let is_usable = |key, value| {
        !is_blank(value) && (naming.replace.is_none() || !secrets::is_secret(key, value))
    };
    let mut name = String::new();
    let mut rest = naming.table_name_template.as_str();
    while let Some(first) = rest.chars().next() {
        let found = rest.strip_prefix("${").and_then(|it| it.split_once('}'));
        let Some((variable, after)) = found.filter(|(variable, _)| !variable.is_empty()) else {
            name.push(first);
            rest = &rest[first.len_utf8()..];
            continue;
        };
        name += &replaced(match variable {
            "stream.namespace" => &id.namespace,
            "stream.name" => &id.name,
            "stream.logicalName" => Some(stream.logical_name())
                .filter(|&name| name == id.name || is_usable("", name))
                .ok_or(InvalidArgument)?,
            _ => (variable.strip_prefix("stream.property."))
                .and_then(|key| properties.get(key).filter(|&value| is_usable(key, value)))
                .ok_or(InvalidArgument)?,
        });
        rest = after;
    }
    let namespace = naming.table_namespace_prefix.clone().unwrap_or(replaced(&id.namespace));
    require(!is_blank(&name) && !namespace.is_empty(), InvalidArgument)?;
    Ok(json!({ "namespace": namespace, "name": name }))
}
