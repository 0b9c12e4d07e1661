//! Makes a document of a catalog, and prints it.

use serde::{Serialize, Serializer, ser::Error as _};
use toml::Value;

use super::{
    Document,
    spec::{MapField, Spec},
};
use crate::{
    error::{Error, Result},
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

    /// Prints the document as TOML. For JSON, serialize it.
    ///
    /// # Errors
    /// A value has no place in TOML, which is true of no field of this release.
    pub fn to_toml(&self) -> Result<String> {
        // `toml::to_string` moves the whole text for each value that follows a table.
        let mut buffer = toml::ser::Buffer::new();
        self.serialize(toml::Serializer::new(&mut buffer)).map_err(unprintable)?;
        Ok(buffer.to_string())
    }
}

fn any_secret(specs: &[impl Spec]) -> bool {
    let holds_secret = |(_, map): &MapField<'_>| {
        map.iter().any(|(key, value)| value != REDACTED && is_secret(key, value))
    };
    specs.iter().any(|spec| spec.clone().maps_mut().iter().any(holds_secret))
}

fn unprintable(cause: toml::ser::Error) -> Error {
    Error::io("print the document", cause)
}

/// Returns a record's fields without its empty property maps. Any other empty group stays, because it
/// differs from a missing one.
fn compact_value(record: &impl Serialize) -> Result<Value> {
    let mut value = Value::try_from(record).map_err(unprintable)?;
    if let Value::Table(fields) = &mut value {
        let is_empty = |field: &Value| field.as_table().is_some_and(toml::Table::is_empty);
        fields.retain(|name, field| !(MAP_FIELDS.contains(&name) && is_empty(field)));
    }
    Ok(value)
}

pub(super) fn compact<S: Serializer>(record: &impl Serialize, to: S) -> Result<S::Ok, S::Error> {
    compact_value(record).map_err(S::Error::custom)?.serialize(to)
}

pub(super) fn compact_each<S: Serializer>(
    records: &[impl Serialize],
    to: S,
) -> Result<S::Ok, S::Error> {
    let values: Result<Vec<_>> = records.iter().map(compact_value).collect();
    values.map_err(S::Error::custom)?.serialize(to)
}
