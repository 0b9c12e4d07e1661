//! Parses and prints JSON, so that neither an error nor an answer repeats a secret.

use std::{collections::BTreeMap, io};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, value::RawValue};
use streambook::{Error, Result, internal::may_need_redaction, secrets::redact_json};
pub use streambook_model::internal::safe_excerpt;
use streambook_model::internal::without_value;

/// The `field` to [`parse`] a whole request as. An error then names a field without any prefix.
pub const BODY: &str = "the body";
const NULL: &str = "null";
/// Text up to this size is quick to print, and needs no part of the memory budget.
const SHORT_BYTES_MAX: usize = 16 * 1024;
/// Most records fit in this, so that their text is not copied as it grows.
const TYPICAL_BYTES: usize = 1000;
/// A list longer than this is searched for secrets one item at a time. As a whole `Value`, it would
/// take up to 16 times the memory of its text.
const LIST_BYTES_MAX: usize = 32 * 1024;

/// Returns one line of JSON, with its secrets redacted unless `show_secrets` is set.
pub fn print(value: &impl Serialize, show_secrets: bool) -> String {
    let text = plain(value);
    if show_secrets { text } else { redacted(text) }
}

/// Like [`print()`], but builds only a short text.
///
/// # Errors
/// The text would be long. The error is its [`size`].
pub fn print_if_short(value: &impl Serialize, show_secrets: bool) -> Result<String, usize> {
    let text = Text::of(value, SHORT_BYTES_MAX);
    if text.bytes > SHORT_BYTES_MAX {
        return Err(text.bytes);
    }
    let text = text.into_string();
    Ok(if show_secrets { text } else { redacted(text) })
}

/// Returns one line of JSON, for a value that is known to hold no secret.
pub fn plain(value: &impl Serialize) -> String {
    Text::of(value, usize::MAX).into_string()
}

/// Returns the length of what [`plain`] returns, without building it.
pub fn size(value: &impl Serialize) -> usize {
    Text::of(value, 0).bytes
}

/// Counts the bytes of a JSON text, and keeps them up to a limit.
struct Text {
    kept: Vec<u8>,
    kept_bytes_max: usize,
    bytes: usize,
}

impl Text {
    fn of(value: &impl Serialize, kept_bytes_max: usize) -> Self {
        let kept = Vec::with_capacity(TYPICAL_BYTES.min(kept_bytes_max));
        let mut text = Self { kept, kept_bytes_max, bytes: 0 };
        // Only a map whose keys are not text could fail, and no answer has one.
        if serde_json::to_writer(&mut text, value).is_err() {
            text.kept = NULL.into();
        }
        text
    }

    fn into_string(self) -> String {
        String::from_utf8(self.kept).unwrap_or_else(|_| NULL.to_owned())
    }
}

impl io::Write for Text {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.bytes += bytes.len();
        if self.bytes <= self.kept_bytes_max {
            self.kept.extend_from_slice(bytes);
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Replaces the secrets in the text itself. Printing a redacted `Value` would sort the fields.
fn redacted(text: String) -> String {
    let mut edits = Vec::new();
    if find_edits(&text, &mut edits).is_err() {
        // Text that cannot be searched is not shown.
        return NULL.to_owned();
    }
    if edits.is_empty() {
        return text;
    }
    edits.sort_by_key(|(secret, _)| secret.as_ptr());
    let mut shown = String::with_capacity(text.len());
    let mut end = 0;
    for (secret, replacement) in edits {
        let start = secret.as_ptr().addr() - text.as_ptr().addr();
        shown.extend([&text[end..start], &replacement]);
        end = start + secret.len();
    }
    shown + &text[end..]
}

/// A slice of the text, and the JSON to show instead.
type Edit<'a> = (&'a str, String);

fn find_edits<'a>(text: &'a str, edits: &mut Vec<Edit<'a>>) -> serde_json::Result<()> {
    if !may_need_redaction(text) {
        return Ok(());
    }
    let mut long_lists = Vec::new();
    let whole = outline(text, &mut long_lists)?;
    let mut shown = whole.clone();
    redact_json(&mut shown);
    compare(text, &whole, &shown, edits)?;
    // `redact_json` treats each item of a list alike, wherever that list is.
    for list in long_lists.into_iter().filter(|list| may_need_redaction(list)) {
        for item in items_of(list)? {
            find_edits(item.get(), edits)?;
        }
    }
    Ok(())
}

/// Parses `text` with null in place of each long list, and adds those lists to `long_lists`.
fn outline<'a>(text: &'a str, long_lists: &mut Vec<&'a str>) -> serde_json::Result<Value> {
    if text.len() <= LIST_BYTES_MAX || !text.starts_with(['[', '{']) {
        return serde_json::from_str(text);
    }
    if text.starts_with('[') {
        long_lists.push(text);
        return Ok(Value::Null);
    }
    let mut object = Map::new();
    for (name, raw) in fields_of(text)? {
        object.insert(name, outline(raw.get(), long_lists)?);
    }
    Ok(Value::Object(object))
}

/// Finds where `shown` differs from `whole`, which is the value of `text`.
fn compare<'a>(
    text: &'a str,
    whole: &Value,
    shown: &Value,
    edits: &mut Vec<Edit<'a>>,
) -> serde_json::Result<()> {
    match (whole, shown) {
        _ if whole == shown => {}
        (Value::Object(_), Value::Object(_)) => {
            for (name, raw) in fields_of(text)? {
                compare(raw.get(), &whole[&name], &shown[&name], edits)?;
            }
        }
        (Value::Array(_), Value::Array(_)) => {
            for (at, raw) in items_of(text)?.into_iter().enumerate() {
                compare(raw.get(), &whole[at], &shown[at], edits)?;
            }
        }
        _ => edits.push((text, shown.to_string())),
    }
    Ok(())
}

fn fields_of(object: &str) -> serde_json::Result<BTreeMap<String, &RawValue>> {
    serde_json::from_str(object)
}

fn items_of(list: &str) -> serde_json::Result<Vec<&RawValue>> {
    serde_json::from_str(list)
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
            Some(within) => format!("{field}.{within}"),
            None => field.to_owned(),
        };
        let message = error.to_string();
        let cause =
            if error.is_data() { message.trim_end_matches(&position(&error)) } else { &message };
        Error::invalid(format!(
            "{}: {}",
            safe_excerpt(&path),
            safe_excerpt(&without_value(&path, cause))
        ))
    })
}

fn position(error: &serde_json::Error) -> String {
    format!(" at line {} column {}", error.line(), error.column())
}
