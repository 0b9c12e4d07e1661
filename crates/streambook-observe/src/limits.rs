//! The limits on input files. Exceeding one gives the error `limit_exceeded`.

/// Bytes in one line or record.
pub const RECORD_BYTES_MAX: usize = 16 * 1024 * 1024;
/// Fields in one row of a delimited file.
pub const COLUMNS_MAX: usize = 16 * 1024;
/// How many times its own size a compressed file may expand to, past [`EXPANSION_FREE_BYTES`].
pub const EXPANSION_MAX: u64 = 200;
/// Any compressed file may expand to this many bytes.
pub const EXPANSION_FREE_BYTES: u64 = 64 * 1024 * 1024;
/// Any Parquet or Feather file may hold this many rows, and past that [`EXPANSION_MAX`] for each of
/// its bytes.
pub const EXPANSION_FREE_ROWS: u64 = 250_000_000;
/// Feeds in one run: as many as one command can record.
pub const FEEDS_MAX: usize = streambook_model::limits::ROWS_PER_COMMAND_MAX;
/// Bytes in a file of declarations, once decompressed.
pub const DECLARATIONS_BYTES_MAX: usize = 256 * 1024 * 1024;
