//! Prints one record, field by field.

use std::fmt::Display;

use serde::Serialize;
use serde_json::Value;
use streambook::{Properties, UnixMs, secrets};

use super::{Output, human, table::Table};
use crate::failure::{Exit, Outcome, Result};

impl Output {
    /// Prints a line of JSON, or for people one line for each field.
    pub fn record(&self, record: &impl Serialize) -> Outcome {
        if self.json {
            return self.json(record).map(|()| Exit::Done);
        }
        let mut table = Table::new(self, &[]);
        push_fields(&mut table, "", &self.to_redacted_value(record)?)?;
        table.finish().map(|()| Exit::Done)
    }

    /// Prints the record. Without one it prints `null`, or for people `otherwise`.
    pub fn record_or(&self, record: Option<impl Serialize>, otherwise: impl Display) -> Outcome {
        match record {
            Some(record) => self.record(&record),
            None => self.report(&Value::Null, otherwise),
        }
    }

    /// Formats a diagnostic's message or a reason for a table's cell, redacted.
    pub fn free_text(&self, text: &str) -> String {
        if self.show_secrets { text.to_owned() } else { secrets::redact_text(text).into_owned() }
    }

    /// Formats a property map for a table's cell, redacted.
    pub fn properties(&self, properties: &Properties) -> String {
        human::joined(properties.iter().map(|(key, value)| {
            format!("{key}={}", if self.show_secrets { value } else { secrets::redact(key, value) })
        }))
    }
}

fn push_fields(table: &mut Table<'_>, path: &str, value: &Value) -> Result<()> {
    let is_time = path.ends_with("_at") || path.ends_with(".at") || path.ends_with("_seen_ms");
    match (value, value.as_u64()) {
        (Value::Null, _) => Ok(()),
        (Value::Object(fields), _) => fields.iter().try_for_each(|(name, value)| {
            let dot = if path.is_empty() { "" } else { "." };
            push_fields(table, &format!("{path}{dot}{name}"), value)
        }),
        (_, Some(ms)) if is_time => table.push(&[path.to_owned(), human::time(UnixMs::new(ms))]),
        _ => table.push(&[path.to_owned(), human::scalar(value)]),
    }
}
