//! What a scan found in one file, and the checks that need the whole file.

use std::mem::take;

use serde::{Deserialize, Serialize};
use streambook_text::quoted;

use super::{digest::RowDigest, occurrences::Occurrences};
use crate::{
    error::FileError,
    messages::counted,
    options::observe::ObserveOptions,
    summary::{blocks::Block, feeds::FeedId},
    time::{number::UNITS, reader::TimeError},
    warning::{Warning, WarningKind},
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ScanResult {
    pub blocks: Vec<Block>,
    pub digest: RowDigest,
    /// The feeds that any row names, good or bad.
    pub feeds: Vec<FeedId>,
    /// Whether part of the file was unreadable, so that its feed is unknown.
    pub has_unknown_feed: bool,
    /// An error that fails the file even with `--skip-bad-rows`.
    #[serde(skip)]
    pub fatal: Option<FileError>,
    pub warnings: Vec<Warning>,
    pub bad_rows: Occurrences,
    /// The rows that were counted although they have too many or too few fields.
    pub ragged_rows: Occurrences,
    /// The titles and comments.
    pub skipped_lines: Occurrences,
    /// The earliest time that was refused for lying in the future. A later run may accept it.
    pub earliest_future_ms: Option<u64>,
    /// The first line on which each of [`UNITS`] was inferred.
    pub(super) first_line_by_unit: [Option<u64>; 4],
    /// What the ambiguous dates give if the day is first, and if the month is.
    pub(super) by_date_order: [DateOrderResult; 2],
    /// The dates whose meaning depends on the order.
    ambiguous_dates: Occurrences,
}

/// What a file's ambiguous dates give when they are all read in one order.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct DateOrderResult {
    pub blocks: Vec<Block>,
    /// Dates that do not exist in this order.
    impossible_dates: Occurrences,
    bad_rows: Occurrences,
}

impl ScanResult {
    pub fn fail(&mut self, error: FileError) {
        self.has_unknown_feed = true;
        self.fatal.get_or_insert(error);
    }

    #[cold]
    pub(super) fn add_bad_time(&mut self, line: u64, error: TimeError, cell: &[u8]) {
        self.note_future(error.future_ms());
        self.bad_rows.add(line, || error.describe(cell));
    }

    fn note_future(&mut self, ms: Option<u64>) {
        self.earliest_future_ms = self.earliest_future_ms.into_iter().chain(ms).min();
    }

    pub(super) fn add_ambiguous_date(
        &mut self,
        line: u64,
        parsed: [Result<u64, TimeError>; 2],
        cell: &[u8],
    ) {
        if parsed[0] != parsed[1] {
            self.ambiguous_dates.add(line, || quoted(cell));
        }
        for (index, time) in parsed.into_iter().enumerate() {
            let order = &mut self.by_date_order[index];
            match time {
                Ok(_) => {}
                Err(TimeError::NoSuchDate) => order.impossible_dates.add(line, || quoted(cell)),
                Err(error) => {
                    order.bad_rows.add(line, || error.describe(cell));
                    self.note_future(error.future_ms());
                }
            }
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.blocks.extend(other.blocks);
        self.digest.merge(other.digest);
        self.feeds.extend(other.feeds);
        self.has_unknown_feed |= other.has_unknown_feed;
        self.fatal = self.fatal.take().or(other.fatal);
        self.warnings.extend(other.warnings);
        self.bad_rows.merge(other.bad_rows);
        self.ragged_rows.merge(other.ragged_rows);
        self.skipped_lines.merge(other.skipped_lines);
        self.ambiguous_dates.merge(other.ambiguous_dates);
        self.note_future(other.earliest_future_ms);
        for (ours, theirs) in self.first_line_by_unit.iter_mut().zip(other.first_line_by_unit) {
            *ours = ours.iter().copied().chain(theirs).min();
        }
        for (ours, theirs) in self.by_date_order.iter_mut().zip(other.by_date_order) {
            ours.blocks.extend(theirs.blocks);
            ours.impossible_dates.merge(theirs.impossible_dates);
            ours.bad_rows.merge(theirs.bad_rows);
        }
    }

    /// Returns a copy without the blocks, into which a later run can merge appended rows. Returns
    /// `None` if the rows so far do not decide the date order.
    pub fn snapshot(&mut self) -> Option<Self> {
        // A later row can make this order an error, but cannot make the other one give other times.
        self.keep_one_date_order().ok()?;
        self.feeds.sort_unstable();
        self.feeds.dedup();
        let blocks = take(&mut self.blocks);
        let snapshot = self.clone();
        self.blocks = blocks;
        Some(snapshot)
    }

    /// Checks the file as a whole. If it passes, `blocks` and `warnings` are complete.
    pub fn validate(&mut self, options: &ObserveOptions) -> Result<(), FileError> {
        let order = self.keep_one_date_order();
        if let Ok(order) = order {
            self.bad_rows.merge(take(&mut self.by_date_order[order].bad_rows));
        }
        if let Some((line, cause)) = self.bad_rows.first.take() {
            if !options.skip_bad_rows {
                return Err(FileError::new(format!(
                    "{cause}; --skip-bad-rows leaves such rows out"
                ))
                .at(line));
            }
            if self.blocks.is_empty() && self.fatal.is_none() && order.is_ok() {
                return Err(
                    FileError::new(format!("{cause}; no row of the file can be read")).at(line)
                );
            }
            let message = format!(
                "left out {}, from here on: {cause}",
                counted(self.bad_rows.count, "bad row")
            );
            self.warnings.push(Warning::new(WarningKind::BadRows, message).at(line));
        }
        if let Some(error) = self.fatal.take() {
            return Err(error);
        }
        order?;
        self.check_units()?;
        if let Some((line, what)) = self.ragged_rows.first.take() {
            let message =
                format!("{what}; counted {} like it", counted(self.ragged_rows.count, "row"));
            self.warnings.push(Warning::new(WarningKind::RaggedRows, message).at(line));
        }
        if let Some((line, text)) = self.skipped_lines.first.take() {
            let lines = counted(self.skipped_lines.count, "line");
            let message =
                format!("passed over {lines} of titles or comments, starting with {text}");
            self.warnings.push(Warning::new(WarningKind::NotData, message).at(line));
        }
        if self.blocks.is_empty() {
            self.warnings.push(Warning::new(WarningKind::NoRows, "the file has no rows"));
        }
        Ok(())
    }

    /// Keeps the times of the one date order that fits every row, and returns its index.
    fn keep_one_date_order(&mut self) -> Result<usize, FileError> {
        let [day_first, month_first] = &self.by_date_order;
        let flag = "pass --date-order day-first or --date-order month-first";
        let chosen = match (
            &day_first.impossible_dates.first,
            &month_first.impossible_dates.first,
            &self.ambiguous_dates.first,
        ) {
            (Some((line, month)), Some((other_line, day)), _) => {
                let cause = format!(
                    "{month} on line {line} has the month first, but {day} on line {other_line} \
                     has the day first; correct the file, or {flag}"
                );
                return Err(FileError::new(cause).at(*line.max(other_line)));
            }
            (None, None, Some((line, cell))) => {
                let cause =
                    format!("{cell} is ambiguous: the day or the month could be first; {flag}");
                return Err(FileError::new(cause).at(*line));
            }
            (Some(_), None, _) => 1,
            (None, _, _) => 0,
        };
        self.blocks.append(&mut self.by_date_order[chosen].blocks);
        self.by_date_order[1 - chosen].blocks.clear();
        Ok(chosen)
    }

    /// Refuses a file whose numeric times were inferred to have different units.
    fn check_units(&self) -> Result<(), FileError> {
        let mut seen = Vec::new();
        for (line, unit) in self.first_line_by_unit.into_iter().zip(UNITS) {
            if let Some(line) = line {
                seen.push((line, unit));
            }
        }
        seen.sort_by_key(|(line, _)| *line);
        let [(_, first), (line, second), ..] = seen[..] else { return Ok(()) };
        let cause = format!(
            "this time looks like {}, but those before it like {}; if both are right, pass --time-unit mixed",
            second.name(),
            first.name()
        );
        Err(FileError::new(cause).at(line))
    }
}
