//! Keeps a user's text as text, wherever it is shown.

use std::borrow::Cow;

use serde::Serialize;

/// Control characters, and those that reorder or break the text around them.
fn is_hazard(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Text that cannot steer a terminal, on one line.
pub fn printable(text: &str) -> String {
    escape(text, |hazard| hazard.escape_default().to_string()).into_owned()
}

/// JSON in which even the control characters that JSON allows are escaped.
pub fn json(value: &impl Serialize) -> serde_json::Result<String> {
    Ok(safe_json(&serde_json::to_string(value)?).into_owned())
}

pub fn safe_json(text: &str) -> Cow<'_, str> {
    escape(text, |hazard| format!("\\u{:04x}", u32::from(hazard)))
}

fn escape(text: &str, spell: impl Fn(char) -> String) -> Cow<'_, str> {
    // Without an early exit, this compiles to vector instructions.
    if text.bytes().fold(true, |plain, byte| plain & (b' '..=b'~').contains(&byte)) {
        return text.into();
    }
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if is_hazard(character) { safe += &spell(character) } else { safe.push(character) }
    }
    safe.into()
}
