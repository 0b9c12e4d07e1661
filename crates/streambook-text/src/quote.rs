//! Makes a user's text safe to show in a message.

/// Returns `value` in quotes, shortened, and with its control characters escaped.
pub fn quoted(value: impl AsRef<[u8]>) -> String {
    const SHOWN_BYTES: usize = 80;
    let value = value.as_ref();
    let shown = String::from_utf8_lossy(&value[..value.len().min(SHOWN_BYTES)]);
    format!("{shown:?}{}", if value.len() > SHOWN_BYTES { "..." } else { "" })
}
