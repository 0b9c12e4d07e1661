//! Names as segments of a path, and as values of a header.
//!
//! They are percent-encoded. That cannot save `.`, `..` or the empty name from clients that tidy
//! paths, so those get a `~` in front, as does anything that would then be mistaken for them.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

fn needs_tilde(name: &str) -> bool {
    matches!(name.trim_start_matches('~'), "" | "." | "..")
}

pub(crate) fn encode(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

pub(crate) fn to_segment(name: &str) -> String {
    if needs_tilde(name) { format!("~{name}") } else { encode(name) }
}

/// The name in a segment that is already percent-decoded.
pub(crate) fn from_segment(segment: &str) -> &str {
    segment.strip_prefix('~').filter(|name| needs_tilde(name)).unwrap_or(segment)
}
