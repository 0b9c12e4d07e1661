//! Merges small segments. The merged one is uploaded and read back before its parts are deleted, and
//! it has every entry of theirs, so no moment that could be restored is lost.

use streambook_log::{
    merge_start,
    offload::{SEGMENT_BYTES, SEGMENT_ENTRIES, Segment},
};
use streambook_model::Result;

use super::upload::{Round, Uploader};
use crate::{engine::Engine, failpoint::failpoint};

impl Uploader {
    /// Merges what it can of `chain`, if `may_change`, and removes from it what is now settled.
    pub(super) fn merge(
        &mut self,
        engine: &Engine,
        chain: &mut Vec<Segment>,
        may_change: bool,
    ) -> Result<()> {
        while !chain.is_empty() {
            let count = self.count_that_fit_one(chain);
            let mut group: Vec<_> = chain.drain(..count).collect();
            // The last group can still grow, so it is merged only now and then.
            let is_last = chain.is_empty();
            let sizes: Vec<_> = group.iter().map(|it| it.entry_bytes).collect();
            let start = if is_last { merge_start(&sizes) } else { (count > 1).then_some(0) };
            if let Some(start) = start.filter(|_| may_change) {
                let parts = group.split_off(start);
                group.extend(self.replace(engine, &parts)?);
            }
            if is_last {
                *chain = group;
                break;
            }
            for segment in group {
                self.settled = segment.through;
                self.settled_bytes += segment.object_bytes;
            }
        }
        Ok(())
    }

    /// Deletes the segments that an interrupted merge, or a second uploader, has left.
    pub(super) fn delete_covered(
        &self,
        engine: &Engine,
        chain: &[Segment],
        covered: &[Segment],
    ) -> Result<()> {
        for whole in chain {
            let is_part = |it: &&Segment| {
                it.fork == self.log.fork()
                    && whole.base.index <= it.base.index
                    && it.through <= whole.through
            };
            let parts: Vec<_> = covered.iter().filter(is_part).collect();
            if parts.is_empty() {
                continue;
            }
            let entries = self.download_or_replace(engine, whole)?;
            for part in parts {
                // One of the two may be of another history, and the other the only copy of this one.
                if entries.position_at(part.head.index) != Some(part.head) {
                    let is_part_own = engine.state.image()?.log().contains(part.head)?;
                    return Err(self.log.foreign(if is_part_own { whole } else { part }));
                }
                self.log.delete(part)?;
            }
        }
        Ok(())
    }

    /// Returns how many of the first segments could be one. It is 1 at least.
    fn count_that_fit_one(&self, segments: &[Segment]) -> usize {
        let mut bytes = 0;
        let mut entries = 0;
        let mut reached = segments[0].base.index;
        for (count, segment) in segments.iter().enumerate() {
            bytes += segment.entry_bytes;
            entries += segment.entries();
            let follows = segment.base.index <= reached && segment.fork == self.log.fork();
            if !follows || bytes > SEGMENT_BYTES || entries > SEGMENT_ENTRIES {
                return count.max(1);
            }
            reached = segment.through;
        }
        segments.len()
    }

    fn replace(&self, engine: &Engine, parts: &[Segment]) -> Result<Vec<Segment>> {
        let (after, through) = (parts[0].base, parts[parts.len() - 1].through);
        let merged =
            self.upload_range(engine, after, through, usize::MAX, &mut Round::default())?;
        for part in parts {
            failpoint("offload.merged");
            if !merged.iter().any(|it| (it.base, it.head) == (part.base, part.head)) {
                self.log.delete(part)?;
            }
        }
        Ok(merged)
    }
}
