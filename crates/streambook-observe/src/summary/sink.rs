//! Takes the rows that one thread reads from one file.

use foldhash::HashMap;
use streambook_model::{Error, FeedKey};

use super::{FeedId, Tally};
use crate::{
    Field,
    fault::{Fault, quoted},
    layout::Layout,
    run::Context,
    time::{Reading, TimeFault},
};

/// Rows that a thread holds unpacked.
const PENDING_ROWS_MAX: usize = 512 * 1024;
/// Or this many for each feed, if that is more: a block of a row or two would save nothing.
const PENDING_ROWS_PER_FEED: usize = 24;

pub(crate) struct Sink<'a> {
    pub context: &'a Context<'a>,
    pub tally: Tally,
    layout: &'a Layout,
    /// By how a row spells its identity.
    slot_numbers: HashMap<Box<[u8]>, usize>,
    slots: Vec<Slot>,
    joined: Vec<u8>,
    pending_rows: usize,
}

struct Slot {
    feed: FeedId,
    times: Vec<u64>,
    /// Times that hold only if the file turns out to be day first, or month first.
    if_order: [Vec<u64>; 2],
}

impl<'a> Sink<'a> {
    pub fn new(context: &'a Context<'a>, layout: &'a Layout) -> Self {
        let (slot_numbers, slots, joined, tally) = Default::default();
        Self { context, tally, layout, slot_numbers, slots, joined, pending_rows: 0 }
    }

    /// Whether reading on can tell nothing more.
    pub fn should_stop(&self) -> bool {
        let options = self.context.options;
        self.tally.fatal.is_some()
            || (self.tally.bad.count > 0 && !options.keep_going && !options.skip_bad_rows)
    }

    /// Counts a row. `cells` is empty for each identity field that has no column.
    #[inline]
    pub fn row(
        &mut self,
        line: u64,
        cells: [&[u8]; 4],
        time: Result<Reading, TimeFault>,
        time_cell: &[u8],
    ) {
        let mut joined = std::mem::take(&mut self.joined);
        joined.clear();
        for cell in cells {
            joined.extend_from_slice(cell);
            joined.push(0xff); // Never part of UTF-8, and only UTF-8 gets a slot.
        }
        self.spelled_row(line, &joined, || cells, time, time_cell);
        self.joined = joined;
    }

    /// The same, given bytes that decide the cells, which are then needed only once for each feed.
    #[inline]
    pub fn spelled_row<C: AsRef<[u8]>>(
        &mut self,
        line: u64,
        spelling: &[u8],
        cells: impl FnOnce() -> [C; 4],
        time: Result<Reading, TimeFault>,
        time_cell: &[u8],
    ) {
        let known = self.slot_numbers.get(spelling).copied();
        let new = || self.new_slot(line, spelling, cells().each_ref().map(AsRef::as_ref));
        let Some(number) = known.or_else(new) else { return };
        match time {
            Ok(Reading::Instant(ms)) => self.slots[number].times.push(ms),
            Ok(Reading::Counted(ms, unit)) => {
                self.tally.units[unit as usize].get_or_insert(line);
                self.slots[number].times.push(ms);
            }
            Ok(Reading::Either(readings)) => {
                self.tally.note_either(line, readings, time_cell);
                for (times, reading) in self.slots[number].if_order.iter_mut().zip(readings) {
                    times.extend(reading);
                }
            }
            Err(fault) => return self.tally.bad.add(line, || fault.describe(time_cell)),
        }
        self.pending_rows += 1;
        if self.pending_rows >= PENDING_ROWS_MAX.max(PENDING_ROWS_PER_FEED * self.slots.len()) {
            self.pack();
        }
    }

    /// Counts a row of which not even the feed can be told.
    #[cold]
    pub fn unreadable_row(&mut self, line: u64, describe: impl FnOnce() -> String) {
        self.tally.has_unknown_feed = true;
        self.tally.bad.add(line, describe);
    }

    pub fn finish(mut self) -> Tally {
        self.pack();
        self.tally.feeds = self.slots.iter().map(|slot| slot.feed).collect();
        self.tally
    }

    #[cold]
    fn new_slot(&mut self, line: u64, spelling: &[u8], cells: [&[u8]; 4]) -> Option<usize> {
        let mut values = [""; 4];
        for (index, field) in Field::IDENTITY.into_iter().enumerate() {
            let fixed = self.layout.fixed[index].as_deref();
            values[index] = match fixed.map_or(str::from_utf8(cells[index]).map(str::trim), Ok) {
                Ok(value) if !value.is_empty() => value,
                unusable => {
                    self.unreadable_row(line, || match unusable {
                        Ok(_) => format!("the {field} is empty"),
                        Err(_) => format!("the {field} {} is not UTF-8", quoted(cells[index])),
                    });
                    return None;
                }
            };
        }
        let [exchange, market_type, symbol, datatype] = values;
        let feed = self.context.feeds.id(FeedKey::new(exchange, market_type, symbol, datatype));
        let feed = feed.map_err(|fault| self.tally.fail(fault.at(line))).ok()?;
        self.slot_numbers.insert(spelling.into(), self.slots.len());
        self.slots.push(Slot { feed, times: Vec::new(), if_order: Default::default() });
        Some(self.slots.len() - 1)
    }

    fn pack(&mut self) {
        self.pending_rows = 0;
        let Tally { blocks, if_order: [day_first, month_first], fatal, .. } = &mut self.tally;
        for Slot { feed, times, if_order: [if_day_first, if_month_first] } in &mut self.slots {
            let all = [
                (times, &mut *blocks),
                (if_day_first, &mut day_first.blocks),
                (if_month_first, &mut month_first.blocks),
            ];
            for (times, blocks) in all.into_iter().filter(|(times, _)| !times.is_empty()) {
                if let Err(error) =
                    self.context.store.add(*feed, &mut std::mem::take(times), blocks)
                {
                    *fatal = Some(Fault::from(Error::io(
                        "write times to the cache or a temporary file",
                        error,
                    )));
                }
            }
        }
    }
}
