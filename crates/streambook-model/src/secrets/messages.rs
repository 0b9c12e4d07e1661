//! Keeps secrets and control characters out of messages that quote their input.

use super::{REDACTED, is_secret};

const MESSAGE_CHARS_MAX: usize = 1000;

/// Drops a misplaced value from serde's message, unless it is a number that is no secret.
pub fn without_value(path: &str, cause: &str) -> String {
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

/// Shortens text that quotes input, and redacts each quoted URL or setting that holds a password.
pub fn safe_excerpt(text: &str) -> String {
    let start: String = text.chars().take(MESSAGE_CHARS_MAX).collect();
    let parts = start.split('`').map(|part| if is_secret("", part) { REDACTED } else { part });
    parts.collect::<Vec<_>>().join("`")
}

/// Escapes the control characters of `text`, so that a terminal does not act on them.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            safe.extend(character.escape_debug());
        } else {
            safe.push(character);
        }
    }
    safe
}
