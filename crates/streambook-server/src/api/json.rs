//! JSON in and out, in which neither an error nor an answer repeats a secret.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};
use streambook::{
    Error, Result,
    secrets::{MAP_FIELDS, REDACTED, is_secret, redact_json},
};

/// Stands for a whole request, whose fields need no prefix.
pub(crate) const BODY: &str = "the body";
const MESSAGE_CHARS_MAX: usize = 1000;

/// One line of JSON.
pub fn print(value: &impl Serialize, show_secrets: bool) -> String {
    let text = plain(value);
    if show_secrets { text } else { redacted(text) }
}

/// The same, for a value that is known to hold no secret.
pub(crate) fn plain(value: &impl Serialize) -> String {
    // Only a map whose keys are not text could fail, and no answer has one.
    serde_json::to_string(value).unwrap_or_else(|_| "null".to_owned())
}

fn redacted(text: String) -> String {
    let mut before_objects = text.match_indices(r#"":{""#).map(|(at, _)| &text[..at]);
    let has_map = before_objects.any(|before| MAP_FIELDS.iter().any(|it| before.ends_with(it)));
    if !has_map && !text.contains("${stream.property.") {
        return text;
    }
    let whole: Value = serde_json::from_str(&text).unwrap_or_default();
    let mut shown = whole.clone();
    redact_json(&mut shown);
    // Text that cannot be searched is not shown.
    if whole.is_null() { shown.to_string() } else { in_order(&text, &whole, &shown) }
}

/// `shown` with its fields in the order of `text`, which holds `whole`. A `Value` sorts them.
fn in_order(text: &str, whole: &Value, shown: &Value) -> String {
    if whole == shown {
        text.to_owned()
    } else if let Ok(fields) = serde_json::from_str::<IndexMap<String, &RawValue>>(text) {
        let field = |(name, raw): (&String, &&RawValue)| {
            format!("{}:{}", plain(name), in_order(raw.get(), &whole[name], &shown[name]))
        };
        format!("{{{}}}", fields.iter().map(field).collect::<Vec<_>>().join(","))
    } else if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(text) {
        let item = |(at, raw): (usize, &&RawValue)| in_order(raw.get(), &whole[at], &shown[at]);
        format!("[{}]", items.iter().enumerate().map(item).collect::<Vec<_>>().join(","))
    } else {
        shown.to_string()
    }
}

/// Parses JSON. The error names the field, which is `field` or lies within it.
pub fn parse<'a, T: Deserialize<'a>>(field: &str, text: &'a str) -> Result<T> {
    serde_json::from_str(text).map_err(|error| {
        // Keeping track of the path is slow, so it is done only on a second pass.
        let reader = &mut serde_json::Deserializer::from_str(text);
        let within = serde_path_to_error::deserialize::<_, T>(reader).err();
        let within = within.map(|it| it.path().to_string()).filter(|it| it != ".");
        let path = match within {
            Some(within) if field == BODY => within,
            within => within.map_or(field.to_owned(), |within| format!("{field}.{within}")),
        };
        let (message, at) = (error.to_string(), position(&error));
        let cause = if error.is_data() { message.trim_end_matches(&at) } else { &message };
        Error::invalid(format!("{}: {}", shown(&path), shown(&without_value(&path, cause))))
    })
}

fn position(error: &serde_json::Error) -> String {
    format!(" at line {} column {}", error.line(), error.column())
}

/// Drops a misplaced value from serde's message, unless it is a number that is no secret.
fn without_value(path: &str, cause: &str) -> String {
    let misplaced = ["invalid type: ", "invalid value: "].map(|start| cause.strip_prefix(start));
    let Some((found, expected)) =
        misplaced.into_iter().flatten().find_map(|it| it.rsplit_once(", expected "))
    else {
        return cause.to_owned();
    };
    let expected = match expected {
        "u32" => "a whole number from 0 to 4294967295",
        "u64" => "a whole number of 0 or more",
        "i32" | "i64" => "a whole number that fits",
        other if other.starts_with("struct ") || other == "a map" => "an object",
        other => other,
    };
    let found = match found.split_once(['`', '"']) {
        Some((kind, _)) if kind == "string " || is_secret(path, found) => kind.trim_end(),
        _ => found,
    };
    format!("expected {expected}, found {found}")
}

/// A piece of input, shortened, and without any part that is a URL or setting with a password.
pub fn shown(text: &str) -> String {
    let start: String = text.chars().take(MESSAGE_CHARS_MAX).collect();
    let parts = start.split('`').map(|part| if is_secret("", part) { REDACTED } else { part });
    parts.collect::<Vec<_>>().join("`")
}
