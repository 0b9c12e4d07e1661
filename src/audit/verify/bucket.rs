//! Checks the bucket's copy of the entries that `log/` still has. The others were read from there.

use streambook_model::{LogIndex, Result};

use super::report::{Finding, FindingCode, Verification};
use crate::state::image::Files;

pub(super) fn verify_bucket(files: &Files, after: LogIndex, report: &mut Verification) {
    if let Err(fault) = read_copy(files, after) {
        report.add(Finding::of_error(&fault, FindingCode::SegmentDamaged));
    }
}

fn read_copy(files: &Files, after: LogIndex) -> Result<()> {
    let Some((state, bucket)) = files.log.offload_state().zip(files.log.offloaded()) else {
        return Ok(());
    };
    // Damage in `log/` has a finding of its own.
    let Ok(Some(mut last)) = files.log.position_at(after.max(state.trimmed.index)) else {
        return Ok(());
    };
    bucket.record()?;
    while last.index < state.through.index
        && let Some(record) = bucket.entries_after(last, state.through.index, state.through)?.pop()
    {
        last = record.position();
    }
    Ok(())
}
