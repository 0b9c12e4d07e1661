//! What was found in a file, and the verdicts that only the whole of it allows.

use std::mem::take;

use super::{Block, FeedId};
use crate::{
    ObserveOptions, Warning, WarningKind,
    fault::{Fault, Occurrences, counted, quoted},
    time::{TimeFault, UNITS},
};

#[derive(Default)]
pub(crate) struct Tally {
    pub blocks: Vec<Block>,
    /// The feeds that any row names, good or bad.
    pub feeds: Vec<FeedId>,
    /// Whether something could not be read far enough to tell its feed.
    pub has_unknown_feed: bool,
    pub fatal: Option<Fault>,
    pub warnings: Vec<Warning>,
    pub bad: Occurrences,
    pub ragged: Occurrences,
    pub not_data: Occurrences,
    /// The first line in each of [`UNITS`].
    pub(super) units: [Option<u64>; 4],
    /// For day first, and for month first.
    pub(super) if_order: [IfOrder; 2],
    ambiguous: Occurrences,
}

#[derive(Default)]
pub(super) struct IfOrder {
    pub blocks: Vec<Block>,
    /// Dates that do not exist in this order.
    refuted: Occurrences,
    bad: Occurrences,
}

impl Tally {
    pub fn fail(&mut self, fault: Fault) {
        self.has_unknown_feed = true;
        self.fatal.get_or_insert(fault);
    }

    pub(super) fn note_either(
        &mut self,
        line: u64,
        readings: [Result<u64, TimeFault>; 2],
        cell: &[u8],
    ) {
        if readings[0] != readings[1] {
            self.ambiguous.add(line, || quoted(cell));
        }
        for (order, reading) in self.if_order.iter_mut().zip(readings) {
            match reading {
                Ok(_) => {}
                Err(TimeFault::NoSuchDate) => order.refuted.add(line, || quoted(cell)),
                Err(fault) => order.bad.add(line, || fault.describe(cell)),
            }
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.blocks.extend(other.blocks);
        self.feeds.extend(other.feeds);
        self.has_unknown_feed |= other.has_unknown_feed;
        self.fatal = self.fatal.take().or(other.fatal);
        self.warnings.extend(other.warnings);
        self.bad.merge(other.bad);
        self.ragged.merge(other.ragged);
        self.not_data.merge(other.not_data);
        self.ambiguous.merge(other.ambiguous);
        for (ours, theirs) in self.units.iter_mut().zip(other.units) {
            *ours = ours.iter().copied().chain(theirs).min();
        }
        for (ours, theirs) in self.if_order.iter_mut().zip(other.if_order) {
            ours.blocks.extend(theirs.blocks);
            ours.refuted.merge(theirs.refuted);
            ours.bad.merge(theirs.bad);
        }
    }

    /// Judges the file. If it passes, `blocks` and `warnings` are complete.
    pub fn settle(&mut self, options: &ObserveOptions) -> Result<(), Fault> {
        let order = self.settle_order();
        if let Some((line, cause)) = self.bad.first.take() {
            if !options.skip_bad_rows {
                return Err(
                    Fault::new(format!("{cause}; --skip-bad-rows leaves such rows out")).at(line)
                );
            } else if self.blocks.is_empty() && self.fatal.is_none() && order.is_ok() {
                return Err(Fault::new(format!("{cause}; no row of the file can be read")).at(line));
            }
            let message =
                format!("left out {}, from here on: {cause}", counted(self.bad.count, "bad row"));
            self.warnings.push(Warning::new(WarningKind::BadRows, message).at(line));
        }
        self.fatal.take().map_or(order, Err)?;
        self.check_units()?;
        if let Some((line, what)) = self.ragged.first.take() {
            let message = format!("{what}; counted {} like it", counted(self.ragged.count, "row"));
            self.warnings.push(Warning::new(WarningKind::RaggedRows, message).at(line));
        }
        if let Some((line, text)) = self.not_data.first.take() {
            let lines = counted(self.not_data.count, "line");
            let message =
                format!("passed over {lines} of titles or comments, starting with {text}");
            self.warnings.push(Warning::new(WarningKind::NotData, message).at(line));
        }
        if self.blocks.is_empty() {
            self.warnings.push(Warning::new(WarningKind::NoRows, "the file has no rows"));
        }
        Ok(())
    }

    fn settle_order(&mut self) -> Result<(), Fault> {
        let [day_first, month_first] = take(&mut self.if_order);
        let flag = "pass --date-order day-first or --date-order month-first";
        let chosen = match (
            &day_first.refuted.first,
            &month_first.refuted.first,
            &self.ambiguous.first,
        ) {
            (Some((line, month)), Some((other_line, day)), _) => {
                let cause = format!(
                    "{month} on line {line} has the month first, but {day} on line {other_line} \
                     has the day first; correct the file, or {flag}"
                );
                return Err(Fault::new(cause).at(*line.max(other_line)));
            }
            (None, None, Some((line, cell))) => {
                let cause =
                    format!("{cell} is ambiguous: the day or the month could be first; {flag}");
                return Err(Fault::new(cause).at(*line));
            }
            (Some(_), None, _) => month_first,
            (None, _, _) => day_first,
        };
        self.blocks.extend(chosen.blocks);
        self.bad.merge(chosen.bad);
        Ok(())
    }

    fn check_units(&self) -> Result<(), Fault> {
        let seen = self.units.iter().zip(UNITS).filter_map(|(line, unit)| Some(((*line)?, unit)));
        let mut seen: Vec<_> = seen.collect();
        seen.sort_by_key(|(line, _)| *line);
        let [(_, first), (line, second), ..] = seen[..] else { return Ok(()) };
        let cause = format!(
            "this time looks like {}, but those before it like {}; if both are right, pass --time-unit mixed",
            second.name(),
            first.name()
        );
        Err(Fault::new(cause).at(line))
    }
}
