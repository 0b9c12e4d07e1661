//! Redacts secrets in the JSON form of Streambook's types.

use std::{collections::BTreeMap, sync::LazyLock};

use aho_corasick::{AhoCorasick, MatchKind};
use serde_json::{Deserializer, Value, value::RawValue};

use super::{REDACTED, is_secret, may_reveal_secret, redact_text};

/// The JSON fields that hold property maps.
pub const MAP_FIELDS: &[&str] = &["properties", "connection", "connection_overrides", "config"];
/// The JSON fields that hold free text: a diagnostic's message, why something was done, and a
/// checkpoint's receipt.
const TEXT_FIELDS: &[&str] = &["message", "reason", "receipt"];

/// Whether [`redact_json`] could change this compact JSON text. It is far cheaper than parsing.
pub fn may_need_redaction(json: &str) -> bool {
    static OPENINGS: LazyLock<AhoCorasick> = LazyLock::new(|| {
        let maps = MAP_FIELDS.iter().map(|name| format!(r#"{name}":{{""#));
        let texts = TEXT_FIELDS.iter().map(|name| format!(r#"{name}":""#));
        let openings = maps.chain(texts).chain(["${stream.property.".to_owned()]);
        let searcher = AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).build(openings);
        searcher.expect("a few short words fit")
    });
    OPENINGS.find_iter(json).any(|opening| {
        let is_map = opening.pattern().as_usize() < MAP_FIELDS.len();
        !is_map || may_hold_secret(&json[opening.end() - r#"{""#.len()..])
    })
}

/// Returns false only if `json` starts with an object none of whose own strings is a secret. An object
/// with an escape in a key or in such a string is left to the full search.
fn may_hold_secret(json: &str) -> bool {
    let mut values = Deserializer::from_str(json).into_iter::<BTreeMap<&str, &RawValue>>();
    let Some(Ok(map)) = values.next() else { return true };
    map.iter().any(|(key, value)| {
        let text = value.get().strip_prefix('"').and_then(|it| it.strip_suffix('"'));
        text.is_some_and(|text| text.contains('\\') || is_secret(key, text))
    })
}

/// Redacts every property map, message and reason in the JSON form of any of Streambook's types, and
/// the name of a table that a template made of a secret.
pub fn redact_json(value: &mut Value) {
    redact_within(value, false);
}

fn redact_within(value: &mut Value, is_map: bool) {
    if is_table_named_after_secret(value) {
        for pointer in ["/table_identifier/name", "/effective_policy/table_identifier/name"] {
            if let Some(name) = value.pointer_mut(pointer) {
                *name = REDACTED.into();
            }
        }
    }
    match value {
        Value::Array(items) => items.iter_mut().for_each(redact_json),
        Value::Object(fields) => {
            for (key, field) in fields {
                match field {
                    Value::String(text) if is_map && is_secret(key, text) => {
                        REDACTED.clone_into(text);
                    }
                    Value::String(text) if TEXT_FIELDS.contains(&key.as_str()) && !is_map => {
                        *text = redact_text(text).into_owned();
                    }
                    _ => redact_within(field, MAP_FIELDS.contains(&key.as_str())),
                }
            }
        }
        _ => {}
    }
}

fn is_table_named_after_secret(resolution: &Value) -> bool {
    let text = |pointer| resolution.pointer(pointer).and_then(Value::as_str);
    // This runs for every JSON value, so the cheapest check comes first.
    resolution.get("effective_policy").is_some()
        && text("/effective_policy/table_naming/table_name_template").is_some_and(|template| {
            may_reveal_secret(template, text("/table_identifier/name").unwrap_or_default())
        })
}
