//! Makes a user's text safe to show in a message.

/// Returns `value` in quotes, shortened, and with its control characters escaped.
pub fn quoted(value: impl AsRef<[u8]>) -> String {
    const SHOWN_BYTES: usize = 80;
    let value = value.as_ref();
    let shown = String::from_utf8_lossy(&value[..value.len().min(SHOWN_BYTES)]);
    format!("{shown:?}{}", if value.len() > SHOWN_BYTES { "..." } else { "" })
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
