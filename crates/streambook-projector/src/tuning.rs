//! How RocksDB is set up for rows that are written in random order and can be thrown away.

use rocksdb::{
    BlockBasedOptions, Cache, DBCompactionStyle, DBCompressionType, Options,
    UniversalCompactOptions,
};
use streambook_model::{BuiltIn, ProjectionName};

use crate::pace::{RUNS_WHEN_CALM, RUNS_WHEN_UNREAD};

const MIB: usize = 1024 * 1024;
/// How much may lie on top of the oldest run before all are merged. Even so, the log is larger.
const SPARE_SPACE_PERCENT: i32 = 800;

pub(crate) struct Tuning {
    looked_up: Options,
    only_scanned: Options,
}

impl Tuning {
    pub(crate) fn new(memory_bytes: usize, is_scratch: bool) -> Result<Self, rocksdb::Error> {
        let mut table = BlockBasedOptions::default();
        table.set_block_cache(&Cache::new_hyper_clock_cache(memory_bytes / 2, 0));
        // Otherwise filters and indexes would grow with the catalog, outside any budget.
        table.set_cache_index_and_filter_blocks(true);
        table.set_pin_l0_filter_and_index_blocks_in_cache(true);

        let mut only_scanned = shared(memory_bytes);
        if is_scratch {
            only_scanned =
                only_scanned.get_options_from_string("avoid_flush_during_shutdown=true")?;
        }
        only_scanned.set_block_based_table_factory(&table);

        // Most lookups on the write path are for names that must not exist yet.
        let mut looked_up = only_scanned.clone();
        table.set_bloom_filter(10.0, false);
        looked_up.set_block_based_table_factory(&table);
        looked_up.set_memtable_whole_key_filtering(true);
        looked_up.set_memtable_prefix_bloom_ratio(0.02);
        Ok(Self { looked_up, only_scanned })
    }

    pub(crate) fn of_database(&self) -> &Options {
        &self.looked_up
    }

    pub(crate) fn of(&self, projection: &ProjectionName) -> &Options {
        match BuiltIn::named(projection.as_str()) {
            Some(BuiltIn::History) => &self.only_scanned,
            _ => &self.looked_up,
        }
    }
}

fn shared(memory_bytes: usize) -> Options {
    let mut options = Options::default();
    options.create_if_missing(true);
    options.set_compression_type(DBCompressionType::Lz4);
    // All generations reach the disk together, so a quiet one does not lag by the whole log.
    options.set_atomic_flush(true);
    options.set_write_buffer_size(memory_bytes / 8);
    // Random keys overlap every level, which levelled compaction would rewrite again and again.
    options.set_compaction_style(DBCompactionStyle::Universal);
    let mut universal = UniversalCompactOptions::default();
    universal.set_max_size_amplification_percent(SPARE_SPACE_PERCENT);
    options.set_universal_compaction_options(&universal);
    options.set_level_zero_file_num_compaction_trigger(RUNS_WHEN_CALM);
    options.set_level_zero_slowdown_writes_trigger(2 * RUNS_WHEN_UNREAD);
    options.set_level_zero_stop_writes_trigger(3 * RUNS_WHEN_UNREAD);
    options.set_target_file_size_base(16 * MIB as u64);
    options.set_max_open_files(256);
    options.set_max_file_opening_threads(1);
    options.set_keep_log_file_num(3);
    options.set_max_log_file_size(MIB);
    options
}
