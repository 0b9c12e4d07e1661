//! What a stream's partitions hold, worked out from their states alone.

use streambook_model::{FeedKey, Observation, UnixMs};

use crate::{limits::CADENCE_WINDOW_ROWS, storage::LogState};

/// The visible rows of some logs. A record's time is its event time, or else its write time.
///
/// A trim rescans nothing. So if it leaves more than [`CADENCE_WINDOW_ROWS`] rows in a log whose
/// event times are out of order, the first time may miss an earlier row that lies further on, and
/// the last time may be that of a trimmed row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// The records at or after the trim marks.
    pub row_count: u64,
    /// The earliest time, if there are rows.
    pub first_event: Option<UnixMs>,
    /// The latest time, if there are rows.
    pub last_event: Option<UnixMs>,
    /// The median gap between the latest [`CADENCE_WINDOW_ROWS`] rows of all the logs, in time
    /// order, zeros included, rounded down. It is 0 with fewer than two rows.
    pub cadence_ms: u32,
}

impl Summary {
    /// This summary as an observation of a feed, without an `observed_at`.
    pub fn to_observation(&self, feed: FeedKey) -> Observation {
        Observation::new(feed)
            .with_row_count(self.row_count)
            .with_first_seen_ms(self.first_event.unwrap_or_default())
            .with_last_seen_ms(self.last_event.unwrap_or_default())
            .with_measured_cadence_ms(self.cadence_ms)
    }
}

#[derive(Default)]
pub(super) struct SummaryBuilder {
    summary: Summary,
    /// The latest times so far, in order.
    window: Vec<UnixMs>,
}

impl SummaryBuilder {
    pub fn add(&mut self, state: &LogState) {
        if state.row_count() == 0 {
            return;
        }
        let Summary { row_count, first_event, last_event, .. } = &mut self.summary;
        *row_count = row_count.saturating_add(state.row_count());
        *first_event =
            Some(first_event.map_or(state.earliest_event, |it| it.min(state.earliest_event)));
        *last_event = (*last_event).max(Some(state.latest_event));
        self.window.extend(&state.recent);
        self.window.sort();
        self.window.drain(..self.window.len().saturating_sub(CADENCE_WINDOW_ROWS));
    }

    pub fn finish(self) -> Summary {
        let mut gaps: Vec<u64> = self.window.windows(2).map(|two| two[1].since(two[0])).collect();
        gaps.sort_unstable();
        let median = match gaps.len() {
            0 => 0,
            count => gaps[(count - 1) / 2].midpoint(gaps[count / 2]),
        };
        Summary { cadence_ms: u32::try_from(median).unwrap_or(u32::MAX), ..self.summary }
    }
}
