//! Binary searches over a log's headers: by predicate, by time, and for retention.

use std::{ops::RangeInclusive, time::Duration};

use derive_setters::Setters;
use streambook_model::{Result, UnixMs};

use super::handle::LogAccess;
use crate::{
    call::Call,
    entry::{EntryHeader, Offset},
    handles::Log,
    storage::LogState,
};

/// How much of a log to keep. The default keeps everything, and a limit of zero keeps nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Setters)]
#[setters(prefix = "with_", strip_option)]
#[non_exhaustive]
pub struct Retention {
    /// Entries written longer ago than this may be trimmed.
    pub max_age: Option<Duration>,
    /// An entry may be trimmed if it and all later ones together have more payload bytes than this.
    pub max_bytes: Option<u64>,
}

impl Log {
    /// The highest visible offset in `range` whose entry satisfies `predicate`, which must hold up
    /// to some entry and for none after it.
    pub fn binary_search_offset(
        &self,
        range: RangeInclusive<Offset>,
        predicate: impl FnMut(&EntryHeader) -> bool + Send + 'static,
    ) -> Call<Option<Offset>> {
        self.call(|log| async move { search(&log, &log.state().await?, range, predicate).await })
    }

    /// The first visible offset that was written at or after `time`.
    pub fn offset_at_time(&self, time: UnixMs) -> Call<Option<Offset>> {
        self.call(move |log| async move {
            let state = log.state().await?;
            let all = Offset::ZERO..=Offset::MAX;
            let earlier = search(&log, &state, all, |header| header.timestamp < time).await?;
            let first = earlier.map_or(state.trim_mark(), |earlier| earlier.plus(1));
            Ok((first < state.end()).then_some(first))
        })
    }

    /// The highest offset, at most `max_offset`, that either limit of `retention` allows to be
    /// trimmed. This only computes: pass the result to [`soft_trim`](Self::soft_trim).
    pub fn compute_retention_trim_offset(
        &self,
        max_offset: Offset,
        retention: Retention,
    ) -> Call<Option<Offset>> {
        let Retention { max_age, max_bytes } = retention;
        self.call(move |log| async move {
            if max_age == Some(Duration::ZERO) || max_bytes == Some(0) {
                return Ok(Some(max_offset));
            }
            let state = log.state().await?;
            let now = log.plane().clock.now();
            let total = state.last.map_or(0, |last| last.cumulative_size);
            // Both limits hold for a prefix of the log, so one search finds the longer prefix.
            let is_expendable = |header: &EntryHeader| {
                let later_bytes = total.saturating_sub(header.cumulative_size);
                max_age.is_some_and(|age| header.timestamp.plus(age) < now)
                    || max_bytes
                        .is_some_and(|max| later_bytes.saturating_add(header.entry_size) > max)
            };
            search(&log, &state, Offset::ZERO..=max_offset, is_expendable).await
        })
    }
}

async fn search(
    log: &LogAccess,
    state: &LogState,
    range: RangeInclusive<Offset>,
    mut predicate: impl FnMut(&EntryHeader) -> bool,
) -> Result<Option<Offset>> {
    let mut low = state.trim_mark().max(*range.start());
    let mut high = state.end().min(range.end().plus(1));
    let mut found = None;
    while low < high {
        let middle = low.plus(high.since(low) / 2);
        match log.header(middle).await? {
            Some(header) if predicate(&header) => {
                found = Some(header.last_record().min(*range.end()));
                low = header.end().max(middle.plus(1));
            }
            Some(header) => high = header.offset.min(middle),
            // A hard trim has removed it meanwhile, and everything before it.
            None => low = middle.plus(1),
        }
    }
    Ok(found)
}
