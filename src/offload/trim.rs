//! Trims `log/`. An entry goes only after its segment was downloaded again and found to hold it.

use streambook_log::offload::OffloadState;
use streambook_model::{Format, LogIndex, Position, Result, internal::require_format};

use super::upload::{ROUND_SEGMENTS_MAX, Uploader};
use crate::{engine::Engine, failpoint::failpoint};

impl Uploader {
    /// Trims toward `bytes_max`, and returns whether there is more to trim.
    pub(super) fn trim(&self, engine: &Engine, bytes_max: u64) -> Result<bool> {
        let Some((state, wanted)) = self.plan_trim(engine, bytes_max)? else { return Ok(false) };
        let trimmed = self.check_after(engine, state.trimmed, wanted)?;

        // An open reads the entries at the witness and after the stored cursors, and must not need the
        // bucket for that.
        engine.flusher.make_durable()?;
        let files = engine.files()?;
        failpoint("offload.checked");
        files.log.record_offload(&files.directory, OffloadState { trimmed, ..state })?;
        failpoint("offload.trimmed");
        files.log.free_trimmed()?;
        Ok(trimmed.index < wanted)
    }

    /// Returns the index to trim through, if that is more than is trimmed already.
    fn plan_trim(
        &self,
        engine: &Engine,
        bytes_max: u64,
    ) -> Result<Option<(OffloadState, LogIndex)>> {
        // Only its format keeps a release that cannot read from a bucket out of the store.
        require_format(Format::V2, engine.state.format()?)?;
        let image = engine.state.image()?;
        // A crash may have come between a trim and this.
        image.log().free_trimmed()?;
        let is_own = |it: &OffloadState| (&it.url, it.fork) == (self.log.url(), self.log.fork());
        let Some(state) = image.log().offload_state().filter(is_own) else { return Ok(None) };
        let limit = state.through.index.min(image.head().index);
        if limit <= state.trimmed.index {
            return Ok(None);
        }
        let wanted = image.log().excess_over(bytes_max)?.map(|it| it.min(limit));
        Ok(wanted.filter(|&it| it > state.trimmed.index).map(|it| (state, it)))
    }

    /// Checks the segments from `checked` toward `wanted`, and returns how far it got.
    fn check_after(
        &self,
        engine: &Engine,
        mut checked: Position,
        wanted: LogIndex,
    ) -> Result<Position> {
        let segments = self.log.segments(checked.index, wanted)?;
        let mut count = 0;
        while checked.index < wanted && count < ROUND_SEGMENTS_MAX {
            let next = checked.index.next();
            let segment = segments.iter().find(|it| it.base.index < next && next <= it.through);
            let segment = segment.ok_or_else(|| self.log.missing(next, &segments, wanted))?;
            let entries = self.download_or_replace(engine, segment)?;
            // A chain hash covers every entry before it, so the last one speaks for the segment.
            let last = engine.state.image()?.position_of(segment.through.min(wanted))?;
            if entries.position_at(last.index) != Some(last) {
                return Err(self.log.foreign(segment));
            }
            checked = last;
            count += 1;
        }
        Ok(checked)
    }
}
