//! The limits on everything that a caller can send. Exceeding one gives the error `limit_exceeded`.

use std::time::Duration;

/// Bytes in any name: a namespace, stream, tenant, actor, symbol, property key and so on.
// Decoding enforces it, so changing it takes a new format.
pub const NAME_BYTES_MAX: usize = 1024;
/// Bytes in free text: a reason, a naming template, a diagnostic.
pub const TEXT_BYTES_MAX: usize = 16 * 1024;
/// Keys in one property map, and items in one list of a policy.
pub const PROPERTIES_MAX: usize = 10_000;
/// Bytes of keys and values in one property map.
pub const PROPERTIES_BYTES_MAX: usize = 1024 * 1024;
/// Bytes of the characters that a table naming replaces.
pub const REPLACED_BYTES_MAX: usize = 256;
/// Bytes in the text that replaces each of them.
pub const REPLACEMENT_BYTES_MAX: usize = 16;
/// Partitions of one stream.
pub const PARTITIONS_MAX: usize = 100_000;
/// Commands in one atomic entry.
pub const ATOMIC_COMMANDS_MAX: usize = 10_000;
/// Declarations or observations in one command.
pub const ROWS_PER_COMMAND_MAX: usize = 250_000;
/// Calendars of one tenant.
pub const CALENDARS_MAX: usize = 1000;
/// Items in a calendar's `hours`, and the sessions that they make in a week.
pub const CALENDAR_SESSIONS_MAX: usize = 100;
/// Items in a calendar's `closed`.
pub const CALENDAR_CLOSURES_MAX: usize = 2000;
/// Silences of one tenant that have not ended.
pub const SILENCES_MAX: usize = 1000;
/// Outages that one feed's uptime lists. Earlier ones are only counted.
pub const OUTAGES_MAX: usize = 10_000;
/// Bytes in one of a node's own keys. Such a key still fits in a URL, a page token or a row's key.
pub const KV_KEY_BYTES_MAX: usize = 16 * 1024;
/// Bytes in the value of a key.
pub const KV_VALUE_BYTES_MAX: usize = 2 * 1024 * 1024;
/// Leases on keys that one tenant has at once.
pub const KV_LEASES_MAX: usize = 100_000;
/// Keys under one lease.
pub const KV_LEASE_KEYS_MAX: usize = 100_000;
/// Bytes in all the keys under one lease, without their values.
pub const KV_LEASE_KEY_BYTES_MAX: usize = 16 * 1024 * 1024;
/// The longest term of a lease on keys.
pub const KV_LEASE_TTL_MAX: Duration = Duration::from_secs(9_000_000_000);
/// Stored bytes of one entry. Each log id that is stored as part of a run counts as 4.
// Decoding enforces it, so changing it takes a new format.
pub const ENTRY_BYTES_MAX: usize = 64 * 1024 * 1024;
/// Bytes in the text of a document.
pub const DOCUMENT_BYTES_MAX: usize = 32 * 1024 * 1024;
/// Bytes that one plan writes, estimated as 512 for each command, 8 for each partition, and the text
/// of the records before and after.
pub const PLAN_BYTES_MAX: usize = 512 * 1024 * 1024;
/// Bytes in a file that a `file:` reference names.
pub const SECRET_FILE_BYTES_MAX: usize = 1024 * 1024;
/// Bearer tokens in the log, and in one token file.
pub const TOKENS_MAX: usize = 10_000;
/// Secrets of one token that rotations have replaced, and that are still valid.
pub const TOKEN_OLD_SECRETS_MAX: usize = 8;
/// The longest time for which a rotation keeps a token's old secret valid.
pub const TOKEN_OVERLAP_MAX: Duration = Duration::from_hours(365 * 24);
/// Items in one page of a listing.
pub const PAGE_ITEMS_MAX: usize = 10_000;
/// Streams that one table of a listing names. The rest are only counted.
pub const TABLE_STREAMS_MAX: usize = 10_000;
/// Matches of each kind that a search lists.
pub const MATCHES_MAX: usize = 1000;
/// Bytes of names after which a search lists no more matches of one kind.
pub const MATCHES_BYTES_MAX: usize = 256 * 1024;
/// How far a time in a declaration or an observation may lie ahead of the store's clock.
pub const CLOCK_AHEAD_MAX: Duration = Duration::from_hours(24);
/// How far two correct clocks may differ. A time that is further ahead of the store's is suspect.
// Appliers use it, so changing it takes new versions of `bookkeeping`, `presence` and `history`.
pub const CLOCK_SKEW_MAX: Duration = Duration::from_mins(5);
/// How long an idempotency key is remembered, by the store's clock.
// An applier uses it, so changing it takes a new version of `bookkeeping`.
pub const IDEMPOTENCY_WINDOW: Duration = Duration::from_hours(24);
/// The longest lease of a consumer, and the longest wait for a read to catch up.
pub const WAIT_MAX: Duration = Duration::from_hours(24);

const _: () = assert!(8 * PROPERTIES_BYTES_MAX + 9 * PARTITIONS_MAX <= ENTRY_BYTES_MAX);
// The end of a lease deletes all its keys in one entry, and must never be refused.
const _: () = assert!(KV_LEASE_KEY_BYTES_MAX + 32 * KV_LEASE_KEYS_MAX <= ENTRY_BYTES_MAX / 2);
