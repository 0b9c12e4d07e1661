//! Collects the rows that one thread reads from one file, and packs their times into blocks.

use foldhash::HashMap;
use streambook_model::{Error, FeedKey};
use streambook_text::quoted;

use super::result::ScanResult;
use crate::{
    context::RunContext,
    layout::Layout,
    options::values::Field,
    summary::feeds::FeedId,
    time::reader::{ParsedTime, TimeError},
};

/// A thread packs its rows once it holds this many.
const PENDING_ROWS_MAX: usize = 512 * 1024;
/// With many feeds, a thread waits for this many rows for each, since tiny blocks save nothing.
const PENDING_ROWS_PER_FEED: usize = 24;

pub(crate) struct RowSink<'a> {
    pub context: &'a RunContext<'a>,
    pub result: ScanResult,
    layout: &'a Layout,
    /// The index into `buffers` for each identity, by its bytes as a row has them.
    buffer_numbers: HashMap<Box<[u8]>, usize>,
    buffers: Vec<FeedBuffer>,
    /// A reused buffer in which a row's identity cells are joined.
    scratch: Vec<u8>,
    pending_rows: usize,
}

/// The times of one feed that are not yet packed.
struct FeedBuffer {
    feed: FeedId,
    feed_hash: u32,
    times: Vec<u64>,
    /// The times of ambiguous dates, read day first and month first. One list is used in the end.
    by_date_order: [Vec<u64>; 2],
}

impl<'a> RowSink<'a> {
    pub fn new(context: &'a RunContext<'a>, layout: &'a Layout) -> Self {
        Self {
            context,
            result: ScanResult::default(),
            layout,
            buffer_numbers: HashMap::default(),
            buffers: Vec::new(),
            scratch: Vec::new(),
            pending_rows: 0,
        }
    }

    /// Returns whether the file has failed, and more rows would not change what is reported.
    pub fn should_stop(&self) -> bool {
        let options = self.context.options;
        self.result.fatal.is_some()
            || (self.result.bad_rows.count > 0 && !options.keep_going && !options.skip_bad_rows)
    }

    /// Adds a row. `cells` is empty for each identity field that has no column.
    #[inline]
    pub fn row(
        &mut self,
        line: u64,
        cells: [&[u8]; 4],
        time: Result<ParsedTime, TimeError>,
        time_cell: &[u8],
    ) {
        let mut scratch = std::mem::take(&mut self.scratch);
        scratch.clear();
        for cell in cells {
            scratch.extend_from_slice(cell);
            // This separator is unambiguous: UTF-8 never contains it, and only UTF-8 gets a buffer.
            scratch.push(0xff);
        }
        self.row_with_raw_identity(line, &scratch, || cells, time, time_cell);
        self.scratch = scratch;
    }

    /// Adds a row whose identity cells are determined by `raw_identity`. It calls `cells` only for
    /// a `raw_identity` that is new, which saves splitting them for every row.
    #[inline]
    pub fn row_with_raw_identity<C: AsRef<[u8]>>(
        &mut self,
        line: u64,
        raw_identity: &[u8],
        cells: impl FnOnce() -> [C; 4],
        time: Result<ParsedTime, TimeError>,
        time_cell: &[u8],
    ) {
        let number = match self.buffer_numbers.get(raw_identity) {
            Some(number) => Some(*number),
            None => self.new_buffer(line, raw_identity, cells().each_ref().map(AsRef::as_ref)),
        };
        let Some(number) = number else { return };
        match time {
            Ok(ParsedTime::Instant(ms)) => self.buffers[number].times.push(ms),
            Ok(ParsedTime::Numeric(ms, unit)) => {
                self.result.first_line_by_unit[unit as usize].get_or_insert(line);
                self.buffers[number].times.push(ms);
            }
            Ok(ParsedTime::Ambiguous(parsed)) => {
                self.result.add_ambiguous_date(line, parsed, time_cell);
                for (times, ms) in self.buffers[number].by_date_order.iter_mut().zip(parsed) {
                    times.extend(ms);
                }
            }
            Err(error) => return self.result.add_bad_time(line, error, time_cell),
        }
        self.pending_rows += 1;
        if self.pending_rows >= PENDING_ROWS_MAX.max(PENDING_ROWS_PER_FEED * self.buffers.len()) {
            self.pack();
        }
    }

    /// Counts a bad row whose feed is unknown.
    #[cold]
    pub fn unreadable_row(&mut self, line: u64, describe: impl FnOnce() -> String) {
        self.result.has_unknown_feed = true;
        self.result.bad_rows.add(line, describe);
    }

    pub fn finish(mut self) -> ScanResult {
        self.pack();
        self.result.feeds = self.buffers.iter().map(|slot| slot.feed).collect();
        self.result
    }

    /// Returns the number of a new buffer, or `None` after recording why the identity is unusable.
    #[cold]
    fn new_buffer(&mut self, line: u64, raw_identity: &[u8], cells: [&[u8]; 4]) -> Option<usize> {
        let mut values = [""; 4];
        for (index, field) in Field::IDENTITY.into_iter().enumerate() {
            let value = match &self.layout.fixed[index] {
                Some(fixed) => Ok(fixed.as_str()),
                None => str::from_utf8(cells[index]).map(str::trim),
            };
            let Ok(value) = value else {
                self.unreadable_row(line, || {
                    format!("the {field} {} is not UTF-8", quoted(cells[index]))
                });
                return None;
            };
            if value.is_empty() {
                self.unreadable_row(line, || format!("the {field} is empty"));
                return None;
            }
            values[index] = value;
        }
        let [exchange, market_type, symbol, datatype] = values;
        let feed =
            match self.context.feeds.id(FeedKey::new(exchange, market_type, symbol, datatype)) {
                Ok(feed) => feed,
                Err(error) => {
                    self.result.fail(error.at(line));
                    return None;
                }
            };
        self.buffer_numbers.insert(raw_identity.into(), self.buffers.len());
        self.buffers.push(FeedBuffer {
            feed,
            feed_hash: crc32fast::hash(values.join("\0").as_bytes()),
            times: Vec::new(),
            by_date_order: Default::default(),
        });
        Some(self.buffers.len() - 1)
    }

    /// Moves all buffered times into the block store.
    fn pack(&mut self) {
        self.pending_rows = 0;
        let ScanResult { blocks, digest, by_date_order: [day_first, month_first], fatal, .. } =
            &mut self.result;
        for buffer in &mut self.buffers {
            let [if_day_first, if_month_first] = &mut buffer.by_date_order;
            for (times, blocks) in [
                (&mut buffer.times, &mut *blocks),
                (if_day_first, &mut day_first.blocks),
                (if_month_first, &mut month_first.blocks),
            ] {
                if times.is_empty() {
                    continue;
                }
                digest.add(buffer.feed_hash, times);
                let mut times = std::mem::take(times);
                if let Err(error) = self.context.store.add(buffer.feed, &mut times, blocks) {
                    let error =
                        Error::io_from("write times to the cache or a temporary file", error);
                    *fatal = Some(error.into());
                }
            }
        }
    }
}
