//! Compares two versions of a record, field by field.

use std::{collections::BTreeSet, fmt};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::secrets::redact_json;

/// A field that differs between two versions of a record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct FieldChange {
    /// The dotted path of the field in the record's JSON form.
    pub field: String,
    /// The value before, or null if it was not set.
    pub from: Value,
    /// The value after, or null if it is not set.
    pub to: Value,
}

impl FieldChange {
    /// Returns the fields that differ between two JSON forms, with secrets redacted. A secret that
    /// changed is listed all the same.
    pub fn between(before: &Value, after: &Value) -> Vec<Self> {
        let [shown_before, shown_after] = [before, after].map(|value| {
            let mut shown = value.clone();
            redact_json(&mut shown);
            shown
        });
        let mut changes = Vec::new();
        compare("", [before, after], [&shown_before, &shown_after], &mut changes);
        changes
    }

    /// Unstable: like [`between`](Self::between), with secrets as they are.
    pub fn with_secrets_between(before: &Value, after: &Value) -> Vec<Self> {
        let mut changes = Vec::new();
        compare("", [before, after], [before, after], &mut changes);
        changes
    }
}

impl fmt::Display for FieldChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {} -> {}", self.field, self.from, self.to)
    }
}

fn compare(path: &str, real: [&Value; 2], shown: [&Value; 2], changes: &mut Vec<FieldChange>) {
    if real[0] == real[1] {
        return;
    }
    let known = changes.len();
    if real.iter().all(|value| value.is_object() || value.is_null()) {
        let names = real.iter().filter_map(|value| value.as_object()).flat_map(Map::keys);
        for name in names.collect::<BTreeSet<_>>() {
            let fields = real.map(|value| &value[name]);
            // The empty maps of a group that was added or removed as a whole say nothing.
            if real.iter().any(|value| value.is_null()) && fields.into_iter().all(is_empty) {
                continue;
            }
            let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
            compare(&path, fields, shown.map(|value| &value[name]), changes);
        }
    }
    if changes.len() == known {
        let [from, to] = shown.map(Value::clone);
        changes.push(FieldChange { field: path.to_owned(), from, to });
    }
}

fn is_empty(value: &Value) -> bool {
    value.is_null() || value.as_object().is_some_and(Map::is_empty)
}
