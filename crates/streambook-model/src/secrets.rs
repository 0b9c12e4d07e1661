//! Recognising and hiding secrets in property maps.
//!
//! A value is a secret when its key looks like that of a credential, or when it is a URL or a
//! connection string with a password in it. A reference such as `env:NAME` is not one: Streambook
//! stores it as text and never follows it.

use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use serde_json::Value;
use smallvec::SmallVec;

use crate::resolve::{literals_in, properties_in};

/// What stands in for a secret.
pub const REDACTED: &str = "<redacted>";

/// Sought anywhere in a key, once its case and separators are dropped.
const SECRET_FRAGMENTS: &[&str] = &[
    "password",
    "passwd",
    "passphrase",
    "secret",
    "token",
    "credential",
    "apikey",
    "accesskey",
    "privatekey",
    "accountkey",
    "sharedkey",
    "signingkey",
    "encryptionkey",
    "keystorekey",
    "authorization",
    "connectionstring",
    "jaasconfig",
    "userinfo",
];
/// Too short to seek inside other words.
const SECRET_WORDS: &[&str] = &["pwd", "pass", "auth", "sas"];
/// The JSON fields that hold property maps.
#[doc(hidden)]
pub const MAP_FIELDS: &[&str] = &["properties", "connection", "connection_overrides", "config"];

/// Whether `value` under `key` must be kept out of output.
pub fn is_secret(key: &str, value: &str) -> bool {
    !value.is_empty() && !is_reference(value) && (names_secret(key) || embeds_secret(value))
}

/// `value`, or [`REDACTED`] if it is a secret.
pub fn redact<'a>(key: &str, value: &'a str) -> &'a str {
    if is_secret(key, value) { REDACTED } else { value }
}

/// Redacts every property map in the JSON form of any of Streambook's types, and the name of a table
/// that a template made of a secret.
pub fn redact_json(value: &mut Value) {
    redact_within(value, false);
}

fn redact_within(value: &mut Value, is_map: bool) {
    if is_table_named_after_secret(value) {
        for name in ["/table_identifier/name", "/effective_policy/table_identifier/name"] {
            value.pointer_mut(name).into_iter().for_each(|name| *name = REDACTED.into());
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
                    _ => redact_within(field, MAP_FIELDS.contains(&key.as_str())),
                }
            }
        }
        _ => {}
    }
}

fn is_table_named_after_secret(resolution: &Value) -> bool {
    let text = |pointer| resolution.pointer(pointer).and_then(Value::as_str);
    // Every value is asked, and few have this field.
    resolution.get("effective_policy").is_some()
        && text("/effective_policy/table_naming/table_name_template").is_some_and(|template| {
            may_spell_secret(template, text("/table_identifier/name").unwrap_or_default())
        })
}

/// Whoever may set a policy could have a template spell out a stream's password.
///
/// The text that a template puts around a value can disguise it, so the name is only asked whether
/// it has more of the marks of a secret than that text accounts for.
pub(crate) fn may_spell_secret(template: &str, name: &str) -> bool {
    let has_marks = marks_in(name) > literals_in(template).map(marks_in).sum();
    properties_in(template).any(|key| has_marks || names_secret(key))
}

fn is_reference(value: &str) -> bool {
    let is_variable = |name: &str| {
        !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    };
    value.strip_prefix("env:").is_some_and(is_variable)
}

fn names_secret(key: &str) -> bool {
    static FRAGMENTS: LazyLock<AhoCorasick> =
        LazyLock::new(|| AhoCorasick::new(SECRET_FRAGMENTS).expect("a few short words fit"));
    let squeezed: SmallVec<[u8; 64]> =
        key.bytes().filter(u8::is_ascii_alphanumeric).map(|it| it.to_ascii_lowercase()).collect();
    let last_word = key.rsplit(|c: char| !c.is_ascii_alphanumeric()).next().unwrap_or(key);
    FRAGMENTS.is_match(&squeezed[..])
        || SECRET_WORDS.iter().any(|word| last_word.eq_ignore_ascii_case(word))
}

/// A value that embeds a secret has one at least.
fn marks_in(text: &str) -> usize {
    text.bytes().filter(|byte| matches!(byte, b'@' | b'=')).count()
}

/// Finds `scheme://user:password@host`, and `password=...` among parameters.
fn embeds_secret(value: &str) -> bool {
    if marks_in(value) == 0 {
        return false;
    }
    let before_host = value.rsplit_once('@').map_or("", |(before, _)| before);
    let in_user_info = before_host.match_indices("://").any(|(at, mark)| {
        before_host[at + mark.len()..].chars().find(|c| matches!(c, ':' | '/')) == Some(':')
    });
    let is_separator = |c: char| c.is_whitespace() || "?&;,".contains(c);
    let before_each_equals_sign = value.rsplit('=').skip(1);
    in_user_info
        || before_each_equals_sign
            .filter_map(|text| text.trim_end().rsplit(is_separator).next())
            .any(|name| names_secret(name) || name.eq_ignore_ascii_case("sig"))
}
