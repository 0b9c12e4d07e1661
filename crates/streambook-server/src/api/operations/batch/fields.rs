//! The fields of one line, each parsed when its operation asks for it.

use std::{borrow::Cow, collections::BTreeMap};

use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use streambook::{Error, Result};
use streambook_observe::internal::{When, parse_when};

use crate::api::json;

#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

/// Whatever is left once an operation has taken its own is unknown.
pub struct Fields<'a>(BTreeMap<Name<'a>, &'a RawValue>);

impl<'a> Fields<'a> {
    pub fn parse(line: &'a str) -> Result<Self> {
        if !line.trim_start().starts_with('{') {
            return Err(Error::invalid("each line must be one JSON object"));
        }
        serde_json::from_str(line).map(Self).map_err(|error| {
            let cause = error.to_string().replace(" line 1 column", " column");
            Error::invalid(format!("the line is not JSON: {cause}"))
        })
    }

    /// A field that may be missing or null.
    pub fn optional<T: Deserialize<'a>>(&mut self, name: &'static str) -> Result<Option<T>> {
        self.0.remove(&Name(name.into())).map_or(Ok(None), |raw| json::parse(name, whole(raw)))
    }

    pub fn required<T: Deserialize<'a>>(&mut self, name: &'static str) -> Result<T> {
        self.optional(name)?.ok_or_else(|| {
            // It may be there under a mistyped name.
            let others = if self.0.is_empty() { String::new() } else { self.names() };
            let besides = if others.is_empty() { "" } else { "; the line has " };
            Error::invalid(format!("missing field `{name}`{besides}{others}"))
        })
    }

    pub fn or_default<T: Deserialize<'a> + Default>(&mut self, name: &'static str) -> Result<T> {
        Ok(self.optional(name)?.unwrap_or_default())
    }

    /// A boolean, 0 or 1.
    pub fn flag(&mut self, name: &'static str) -> Result<Option<bool>> {
        let read = |value: Value| match (value.as_bool(), value.as_u64()) {
            (Some(flag), _) => Ok(flag),
            (_, Some(number @ (0 | 1))) => Ok(number == 1),
            _ => Err(Error::invalid(format!("{name}: expected true, false, 0 or 1"))),
        };
        self.optional(name)?.map(read).transpose()
    }

    /// Epoch milliseconds, RFC 3339 or `now`.
    pub fn time(&mut self, name: &'static str) -> Result<Option<When>> {
        let read = |raw: &RawValue| match serde_json::from_str::<String>(raw.get()) {
            Ok(text) => parse_when(&text)
                .map_err(|cause| Error::invalid(json::shown(&format!("{name}: {cause}")))),
            Err(_) => json::parse(name, whole(raw)).map(When::At),
        };
        self.optional(name)?.map(read).transpose()
    }

    /// Refuses the fields that nobody took.
    pub fn finish(self, op: &str) -> Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        Err(Error::invalid(format!("unknown field {} in {op}", self.names())))
    }

    fn names(&self) -> String {
        let names: Vec<_> = self.0.keys().map(|Name(name)| format!("`{name}`")).collect();
        json::shown(&names.join(", "))
    }
}

/// Spreadsheets and data frames write a whole number as `2.0`.
fn whole(raw: &RawValue) -> &str {
    raw.get().strip_suffix(".0").unwrap_or(raw.get())
}
