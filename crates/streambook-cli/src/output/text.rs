//! Keeps a user's text as text, wherever it is shown.

use serde::Serialize;

/// Control characters, and those that reorder or break the text around them.
fn is_hazard(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Text that cannot steer a terminal, on one line.
pub fn printable(text: &str) -> String {
    escape(text.to_owned(), |hazard| hazard.escape_default().to_string())
}

/// JSON in which even the control characters that JSON allows are escaped.
pub fn json(value: &impl Serialize) -> serde_json::Result<String> {
    let text = serde_json::to_string(value)?;
    Ok(escape(text, |hazard| format!("\\u{:04x}", u32::from(hazard))))
}

fn escape(text: String, spell: impl Fn(char) -> String) -> String {
    // Without an early exit, this compiles to vector instructions.
    if text.bytes().fold(true, |plain, byte| plain & (b' '..=b'~').contains(&byte)) {
        return text;
    }
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if is_hazard(character) { safe += &spell(character) } else { safe.push(character) }
    }
    safe
}
