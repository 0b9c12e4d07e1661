//! Redacts secrets in the JSON form of Streambook's types.

use std::{collections::BTreeMap, sync::LazyLock};

use aho_corasick::{AhoCorasick, MatchKind};
use serde_json::{Deserializer, Value, value::RawValue};

use super::{REDACTED, embedded::count_markers, is_secret, is_secret_table_name, redact_text};

/// The JSON fields that hold property maps.
pub const MAP_FIELDS: &[&str] = &["properties", "connection", "connection_overrides", "config"];
/// The JSON fields that hold free text: a diagnostic's message, why something was done, and a
/// checkpoint's receipt.
const TEXT_FIELDS: &[&str] = &["message", "reason", "receipt"];
/// The JSON field that holds a logical name outside its property map.
const NAME_FIELD: &str = "previous_logical_name";
/// The JSON field that holds a table's namespace and name.
const TABLE_FIELD: &str = "table_identifier";

/// Whether [`redact_json`] could change this compact JSON text. It is far cheaper than parsing.
pub fn may_need_redaction(json: &str) -> bool {
    static OPENINGS: LazyLock<AhoCorasick> = LazyLock::new(|| {
        let maps = MAP_FIELDS.iter().chain([&TABLE_FIELD]).map(|name| format!(r#"{name}":{{""#));
        let texts = TEXT_FIELDS.iter().chain([&NAME_FIELD]).map(|name| format!(r#"{name}":""#));
        let openings = maps.chain(texts).chain(["${stream.property.".to_owned()]);
        let searcher = AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).build(openings);
        searcher.expect("a few short words fit")
    });
    OPENINGS.find_iter(json).any(|opening| {
        let object = || &json[opening.end() - r#"{""#.len()..];
        match opening.pattern().as_usize() {
            map if map < MAP_FIELDS.len() => may_hold(object(), is_secret),
            // A template's own text may disguise a secret in a table's name, but not its markers.
            table if table == MAP_FIELDS.len() => {
                may_hold(object(), |_, name| count_markers(name) > 0)
            }
            _ => true,
        }
    })
}

/// Returns false only if `json` starts with an object none of whose own strings is suspect. An object
/// with an escape in a key or in such a string is left to the full search.
fn may_hold(json: &str, is_suspect: fn(&str, &str) -> bool) -> bool {
    let mut values = Deserializer::from_str(json).into_iter::<BTreeMap<&str, &RawValue>>();
    let Some(Ok(map)) = values.next() else { return true };
    map.iter().any(|(key, value)| {
        let text = value.get().strip_prefix('"').and_then(|it| it.strip_suffix('"'));
        text.is_some_and(|text| text.contains('\\') || is_suspect(key, text))
    })
}

/// Redacts every property map, message and reason in the JSON form of any of Streambook's types, and
/// a logical name or a table's name that holds a secret.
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
                    Value::String(text)
                        if (is_map || key == NAME_FIELD) && is_secret(key, text) =>
                    {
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
        && is_secret_table_name(
            text("/effective_policy/table_naming/table_name_template"),
            text("/table_identifier/name").unwrap_or_default(),
        )
}
