//! Counts lines, for the line numbers in messages.

/// Returns the byte that lines are counted by: LF, unless the text has only CR.
pub(crate) fn detect_line_end(head: &[u8]) -> u8 {
    if memchr::memchr(b'\n', head).is_none() && head.contains(&b'\r') { b'\r' } else { b'\n' }
}

pub(crate) fn count_lines(text: &[u8], line_end: u8) -> u64 {
    memchr::memchr_iter(line_end, text).count() as u64
}
