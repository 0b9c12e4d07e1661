//! Makes a document of a catalog.

use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::{
    Document,
    spec::{MapField, Spec},
};
use crate::{
    error::Result,
    secrets::{REDACTED, is_secret, json::MAP_FIELDS, redact},
    view::View,
};

impl View<'_> {
    /// The whole catalog in name order, with its secrets redacted.
    pub fn export(&self) -> Result<Document> {
        Ok(Document {
            table_catalogs: self.redacted()?,
            default_policy: self.redacted()?.pop(),
            namespaces: self.redacted()?,
            streams: self.redacted()?,
            calendars: self.redacted()?,
        })
    }

    fn redacted<S: Spec>(&self) -> Result<Vec<S>> {
        let redact_maps = |mut spec: S| {
            for (_, map) in spec.maps_mut() {
                *map = map.iter().map(|(key, value)| (key, redact(key, value))).collect();
            }
            spec
        };
        S::stored(self).map(|spec| spec.map(redact_maps)).collect()
    }
}

impl Document {
    /// Whether any property's value is a secret written inline, rather than redacted.
    pub fn holds_secret(&self) -> bool {
        any_secret(&self.table_catalogs)
            || any_secret(self.default_policy.as_slice())
            || any_secret(&self.namespaces)
            || any_secret(&self.streams)
    }
}

fn any_secret(specs: &[impl Spec]) -> bool {
    let holds_secret = |(_, map): &MapField<'_>| {
        map.iter().any(|(key, value)| value != REDACTED && is_secret(key, value))
    };
    specs.iter().any(|spec| spec.clone().maps_mut().iter().any(holds_secret))
}

/// Returns a record's fields without its empty property maps, and without nulls, which TOML lacks. Any
/// other empty group stays, because it differs from a missing one.
pub(super) fn compact_value(record: &impl Serialize) -> Value {
    let mut value = json!(record);
    remove_nulls(&mut value);
    if let Value::Object(fields) = &mut value {
        fields.retain(|name, field| !(MAP_FIELDS.contains(&name.as_str()) && *field == json!({})));
    }
    value
}

fn remove_nulls(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(remove_nulls),
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(remove_nulls);
        }
        _ => {}
    }
}

pub(super) fn compact<S: Serializer>(record: &impl Serialize, to: S) -> Result<S::Ok, S::Error> {
    compact_value(record).serialize(to)
}

pub(super) fn compact_each<S: Serializer>(
    records: &[impl Serialize],
    to: S,
) -> Result<S::Ok, S::Error> {
    to.collect_seq(records.iter().map(compact_value))
}
