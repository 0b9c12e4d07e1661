//! How RocksDB is set up for rows that are written in random order and can be thrown away.

use rocksdb::{
    BlockBasedIndexType, BlockBasedOptions, Cache, DBCompactionStyle, DBCompressionType,
    DBWithThreadMode, MultiThreaded, Options, UniversalCompactOptions,
};
use streambook_model::{BuiltIn, ProjectionName};

pub(crate) type Db = DBWithThreadMode<MultiThreaded>;

/// A generation is compacted once it has this many sorted runs.
const RUNS_TO_COMPACT: i32 = 8;
/// These are far higher, because a burst of writes or a rebuild adds runs faster than they are merged.
const RUNS_TO_SLOW_WRITES: i32 = 128;
const RUNS_TO_STOP_WRITES: i32 = 192;
const MIB: usize = 1024 * 1024;
/// All runs are merged once the newer ones are this much larger than the oldest. Even at that size,
/// `derived/` is smaller than the log.
const SPARE_SPACE_PERCENT: i32 = 800;

pub(crate) struct Tuning {
    /// The options for projections that are read by key. They add Bloom filters.
    for_lookups: Options,
    /// The options for projections that are only ever scanned.
    for_scans: Options,
}

impl Tuning {
    pub(crate) fn new(memory_bytes: usize, is_scratch: bool) -> Result<Self, rocksdb::Error> {
        let mut table = BlockBasedOptions::default();
        // Snapshots keep these tables in buckets, so the linked RocksDB must not choose their format.
        table.set_format_version(7);
        table.set_block_cache(&Cache::new_hyper_clock_cache(memory_bytes / 3, 0));
        // Otherwise filters and indexes would grow with the catalog, outside any budget.
        table.set_cache_index_and_filter_blocks(true);
        // In one piece, those of a large catalog would not fit, and each lookup would read them anew.
        table.set_index_type(BlockBasedIndexType::TwoLevelIndexSearch);
        table.set_partition_filters(true);
        table.set_pin_l0_filter_and_index_blocks_in_cache(true);

        let mut for_scans = common_options(memory_bytes);
        if is_scratch {
            for_scans = for_scans.get_options_from_string("avoid_flush_during_shutdown=true")?;
        }
        for_scans.set_block_based_table_factory(&table);

        // Most lookups on the write path are for names that must not exist yet.
        let mut for_lookups = for_scans.clone();
        table.set_bloom_filter(10.0, false);
        for_lookups.set_block_based_table_factory(&table);
        for_lookups.set_memtable_whole_key_filtering(true);
        for_lookups.set_memtable_prefix_bloom_ratio(0.02);

        // The history is seldom read and overwrites nothing, so compacting it gains little.
        for_scans.set_level_zero_file_num_compaction_trigger(2 * RUNS_TO_COMPACT);
        Ok(Self { for_lookups, for_scans })
    }

    pub(crate) fn database_options(&self) -> &Options {
        &self.for_lookups
    }

    pub(crate) fn options_for(&self, projection: &ProjectionName) -> &Options {
        match BuiltIn::named(projection.as_str()) {
            Some(BuiltIn::History) => &self.for_scans,
            _ => &self.for_lookups,
        }
    }
}

fn common_options(memory_bytes: usize) -> Options {
    let mut options = Options::default();
    options.create_if_missing(true);
    options.set_compression_type(DBCompressionType::Lz4);
    // All generations reach the disk together, so a quiet one does not lag by the whole log.
    options.set_atomic_flush(true);
    options.set_write_buffer_size(memory_bytes / 6);
    // Random keys overlap every level, which levelled compaction would rewrite again and again.
    options.set_compaction_style(DBCompactionStyle::Universal);
    let mut universal = UniversalCompactOptions::default();
    universal.set_max_size_amplification_percent(SPARE_SPACE_PERCENT);
    options.set_universal_compaction_options(&universal);
    options.set_level_zero_file_num_compaction_trigger(RUNS_TO_COMPACT);
    options.set_level_zero_slowdown_writes_trigger(RUNS_TO_SLOW_WRITES);
    options.set_level_zero_stop_writes_trigger(RUNS_TO_STOP_WRITES);
    options.set_target_file_size_base(16 * MIB as u64);
    options.set_max_open_files(256);
    options.set_max_file_opening_threads(1);
    options.set_keep_log_file_num(3);
    options.set_max_log_file_size(MIB);
    options
}
