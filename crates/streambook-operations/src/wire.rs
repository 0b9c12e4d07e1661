//! The names and encodings that the server and the client must agree on.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::problem::Problem;

/// The media type of a single answer.
pub const JSON: &str = "application/json";
/// The media type of JSON Lines.
pub const JSON_LINES: &str = "application/x-ndjson";
/// The media type of server-sent events.
pub const EVENT_STREAM: &str = "text/event-stream";
/// The media type of an archive.
pub const OCTET_STREAM: &str = "application/octet-stream";

/// The request header that names who is recorded with a write.
pub const ACTOR: &str = "Streambook-Actor";
/// The request header that makes a write safe to retry.
pub const IDEMPOTENCY_KEY: &str = "Idempotency-Key";
/// The request header that resumes a live stream.
pub const LAST_EVENT_ID: &str = "Last-Event-ID";
/// The response header that describes an archive.
pub const EXPORTED: &str = "streambook-exported";
/// The response header of `/readyz` that holds the store's id.
pub const STORE: &str = "streambook-store";

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// The last item of a streamed answer that failed after its status was sent.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ErrorTrailer {
    /// Why the answer ends here.
    pub problem: Problem,
}

/// Percent-encodes a name for a header.
pub fn percent_encode(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

/// Encodes a name as one segment of a path.
///
/// Percent-encoding cannot protect `.`, `..` or the empty name from clients that normalize paths.
/// Those names get a `~` in front, and so does any name that would then be mistaken for one.
pub fn name_to_segment(name: &str) -> String {
    if needs_tilde(name) { format!("~{name}") } else { percent_encode(name) }
}

/// Returns the name in a segment that is already percent-decoded.
pub fn name_from_segment(segment: &str) -> &str {
    segment.strip_prefix('~').filter(|name| needs_tilde(name)).unwrap_or(segment)
}

fn needs_tilde(name: &str) -> bool {
    matches!(name.trim_start_matches('~'), "" | "." | "..")
}
