//! The bounds of the data plane. Input past one gives `limit_exceeded`.

use std::time::Duration;

/// Bytes in the payload of one entry.
pub const PAYLOAD_BYTES_MAX: usize = 16 * 1024 * 1024;
/// Event times given with one entry.
pub const EVENT_TIMES_MAX: usize = 1024 * 1024;
/// Entries that one read returns, whatever it asks for.
pub const READ_ENTRIES_MAX: usize = 100_000;
/// Bytes of payloads and event times that one read returns, whatever it asks for.
pub const READ_BYTES_MAX: u64 = 64 * 1024 * 1024;
/// Separate runs of individually acknowledged offsets in one cursor.
pub const ACKNOWLEDGED_RUNS_MAX: usize = 10_000;
/// Properties on the mark of one cursor.
pub const CURSOR_PROPERTIES_MAX: usize = 1000;
/// The most recent rows of a stream, over which its cadence is measured.
pub const CADENCE_WINDOW_ROWS: usize = 64;
/// How long closing a handle waits for its calls and cursors.
pub const HANDLE_CLOSE_TIMEOUT: Duration = Duration::from_secs(10);

const _: () = assert!((PAYLOAD_BYTES_MAX + 8 * EVENT_TIMES_MAX) as u64 <= READ_BYTES_MAX);
