//! Formats parts of warnings and error messages.

use std::path::Path;

use streambook_text::printable;

/// Returns the path as text that is safe to print.
pub(crate) fn path_name(path: &Path) -> String {
    printable(&path.to_string_lossy())
}

/// Returns a count with its noun, such as "1 row" or "2 rows".
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
