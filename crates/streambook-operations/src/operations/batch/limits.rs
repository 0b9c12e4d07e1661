//! The bounds that the parts of a pipelined batch share.

use std::time::Duration;

use streambook::data::limits::PAYLOAD_BYTES_MAX;

/// A line has room for the largest payload in Base64.
pub const LINE_BYTES_MAX: usize = 2 * PAYLOAD_BYTES_MAX;
/// How long a batch waits for memory before it ends. It waits longer than a single request does,
/// because its client cannot simply send it again.
pub const MEMORY_WAIT_MAX: Duration = Duration::from_secs(30);
// The submitter passes lines to the printer in chunks, through a bounded queue.
pub const CHUNK_LINES_MAX: usize = 256;
pub const CHUNK_BYTES_MAX: usize = 256 * 1024;
pub const CHUNKS_MAX: usize = 32;
