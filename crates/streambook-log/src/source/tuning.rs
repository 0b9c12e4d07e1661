//! How RocksDB is set up and kept in shape for an append-only log.

use rocksdb::{
    BlockBasedOptions, BottommostLevelCompaction, Cache, CompactOptions, DB, DBCompressionType,
    DBRecoveryMode, Options,
};

const MIB: usize = 1024 * 1024;
/// The memtable is small, because reopening after a kill reads this much of the WAL again.
const MEMTABLE_BYTES: usize = 8 * MIB;
const SMALL_FILE_BYTES: usize = MIB / 4;
const SMALL_FILES_MAX: usize = 32;

/// Returns the options for a single store's log. They refuse to open a damaged write-ahead log.
pub(super) fn strict() -> Options {
    let mut table = BlockBasedOptions::default();
    // The version is fixed, so that a newer RocksDB writes nothing that an older release cannot
    // read.
    table.set_format_version(7);
    table.set_block_size(16 * 1024);
    table.set_block_cache(&Cache::new_lru_cache(8 * MIB));
    table.set_cache_index_and_filter_blocks(true);

    let mut options = Options::default();
    // The default stops at the first bad record and drops every synced write after it, silently.
    options.set_wal_recovery_mode(DBRecoveryMode::TolerateCorruptedTailRecords);
    options.set_block_based_table_factory(&table);
    options.set_compression_type(DBCompressionType::Lz4);
    options.set_write_buffer_size(MEMTABLE_BYTES);
    options.set_max_write_buffer_number(4);
    options.set_max_open_files(128);
    options.set_max_file_opening_threads(1);
    options.set_keep_log_file_num(3);
    options.set_max_log_file_size(MIB);
    options
}

/// Returns the options for a member's log, whose tail is not synced and may be torn anywhere. They
/// recover the longest whole prefix. The witness shows if that prefix is too short, and the cluster
/// has whatever follows it.
pub(super) fn replica() -> Result<Options, rocksdb::Error> {
    let mut options = strict();
    options.set_wal_recovery_mode(DBRecoveryMode::PointInTime);
    // Without this, a newer WAL that reached the disk before the end of an older one would leave a
    // hole.
    options.get_options_from_string("track_and_verify_wals=true")
}

/// Returns options that open whatever lies before the damage. They must be used only for reading.
pub(super) fn lenient() -> Options {
    let mut options = strict();
    options.set_wal_recovery_mode(DBRecoveryMode::PointInTime);
    options.set_paranoid_checks(false);
    options
}

/// Compacts the newest tables if many of them are tiny.
///
/// Each short-lived writer leaves one tiny file, and since their keys never overlap, RocksDB would
/// only move them between levels. A store that cron writes to would end up with a million.
pub(super) fn merge_small_files(db: &DB) -> Result<(), rocksdb::Error> {
    let mut files = db.live_files()?;
    files.sort_by(|a, b| b.start_key.cmp(&a.start_key));
    let newest_small = files.iter().take_while(|file| file.size < SMALL_FILE_BYTES);
    if newest_small.clone().count() > SMALL_FILES_MAX {
        let mut options = CompactOptions::default();
        options.set_bottommost_level_compaction(BottommostLevelCompaction::Force);
        let start = newest_small.last().and_then(|file| file.start_key.as_ref());
        db.compact_range_opt(start, None::<&[u8]>, &options);
    }
    Ok(())
}
