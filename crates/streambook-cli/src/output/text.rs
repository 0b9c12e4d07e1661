//! Escapes the characters in a user's text that could control a terminal.

use std::borrow::Cow;

use serde::Serialize;

/// Matches control characters, and those that reorder or break the text around them.
fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Returns the text on one line, with every unsafe character escaped.
pub fn printable(text: &str) -> String {
    escape(text, |character| character.escape_default().to_string()).into_owned()
}

/// Returns JSON in which even the control characters that JSON allows are escaped.
pub fn json(value: &impl Serialize) -> serde_json::Result<String> {
    Ok(safe_json(&serde_json::to_string(value)?).into_owned())
}

pub fn safe_json(text: &str) -> Cow<'_, str> {
    escape(text, |character| format!("\\u{:04x}", u32::from(character)))
}

/// Returns the same TOML with every unsafe character escaped. TOML allows some as they are, and has
/// kinds of string without escapes, so each string that holds one is written again.
pub fn safe_toml(text: &str) -> String {
    let source = toml_parser::Source::new(text);
    let mut safe = String::with_capacity(text.len());
    for token in source.lex() {
        let Some(raw) = source.get(token) else { continue };
        if token.kind().encoding().is_some() && raw.as_str().contains(is_unsafe) {
            let mut string = String::new();
            let _kind = raw.decode_scalar(&mut string, &mut ());
            // A string of JSON is also one of TOML.
            safe += &safe_json(&serde_json::Value::from(string).to_string());
        } else {
            safe += raw.as_str();
        }
    }
    safe
}

fn escape(text: &str, escape_one: impl Fn(char) -> String) -> Cow<'_, str> {
    // Without an early exit, this compiles to vector instructions.
    if text.bytes().fold(true, |plain, byte| plain & (b' '..=b'~').contains(&byte)) {
        return text.into();
    }
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unsafe(character) { safe += &escape_one(character) } else { safe.push(character) }
    }
    safe.into()
}
