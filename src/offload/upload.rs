//! One round of offloading: compares the bucket with the log, and uploads what it lacks.
//!
//! Each round starts from a listing, and not from what an earlier one believed that it wrote. So a
//! request whose answer was lost, a crash and a change of leader all need no handling of their own.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use streambook_log::{
    Record,
    bucket::BucketUrl,
    offload::{OffloadedLog, Segment, SegmentEntries},
};
use streambook_model::{Entry, Error, LogIndex, Position, Result, internal::EntryInternals};

use super::{
    heads::HeadUploader,
    target::{current_fork, require_elsewhere},
};
use crate::{
    engine::Engine, failpoint::failpoint, options::Offload, state::image::Files, workers::Workers,
};

/// A round uploads, or checks, at most this many segments, so that it shows its progress.
pub(super) const ROUND_SEGMENTS_MAX: usize = 64;
/// How often all segments are listed, to find a gap while it can still be filled.
const FULL_LISTING_INTERVAL: Duration = Duration::from_hours(1);
/// How often they are listed while there is a gap, to find that it has been repaired.
const GAP_LISTING_INTERVAL: Duration = Duration::from_mins(1);

/// Offloads to one fork in one bucket.
pub(super) struct Uploader {
    pub(super) log: Arc<OffloadedLog>,
    pub(super) has_record: bool,
    /// The bucket has every entry through this one.
    pub(super) through: Position,
    /// The segments through this index have been read back, by this uploader or an earlier one.
    checked: LogIndex,
    /// The first entries that the bucket lacks and this store cannot give it. Nothing is trimmed then.
    gap: Option<Error>,
    /// The position that this uploader last wrote to the bucket's witness.
    witnessed: Option<Position>,
    heads: HeadUploader,
    /// The segments through this index will not be merged again, so a round lists only later ones.
    pub(super) settled: LogIndex,
    pub(super) settled_bytes: u64,
    /// The size of all segments. It is known only if the last round got to its end.
    bytes: Option<u64>,
    /// When all segments were last listed. It is cleared when the bucket is found wrong.
    listed_at: Option<Instant>,
}

/// The result of a round.
#[derive(Default)]
pub(super) struct Round {
    pub(super) through: LogIndex,
    /// How many new entries it uploaded.
    pub(super) entries: u64,
    pub(super) first_secret: Option<LogIndex>,
    /// Whether it stopped at its limit.
    pub(super) has_more: bool,
}

/// What a bucket holds, which decides the snapshots that go there.
#[derive(Clone)]
pub(super) struct Uploaded {
    pub(super) log: Arc<OffloadedLog>,
    pub(super) through: LogIndex,
    pub(super) bytes: u64,
}

impl Uploader {
    /// Returns the uploader in `slot`, after replacing one for another URL or fork.
    pub(super) fn current<'a>(
        slot: &'a mut Option<Self>,
        engine: &Engine,
        url: &BucketUrl,
    ) -> Result<&'a mut Self> {
        let fork = current_fork(engine, Some(url))?;
        slot.take_if(|it| (it.log.url(), it.log.fork()) != (url, fork));
        let (root, state, base) = {
            let Files { log, directory, .. } = &*engine.files()?;
            (directory.root().to_owned(), log.offload_state(), log.base())
        };
        if slot.is_none() {
            require_elsewhere(&root, url)?;
        }
        let through = state.filter(|it| it.url == *url).map_or(base, |it| it.through);
        Ok(slot.get_or_insert_with(|| Self {
            log: Arc::new(OffloadedLog::new(&engine.options.buckets, url, fork)),
            has_record: false,
            through,
            checked: through.index,
            gap: None,
            witnessed: None,
            heads: HeadUploader::default(),
            settled: LogIndex::ZERO,
            settled_bytes: 0,
            bytes: None,
            listed_at: None,
        }))
    }

    pub(super) fn uploaded(&self) -> Option<Uploaded> {
        Some(Uploaded {
            log: Arc::clone(&self.log),
            through: self.through.index,
            bytes: self.bytes?,
        })
    }

    /// Makes the next round list all segments.
    pub(super) fn start_over(&mut self) {
        self.listed_at = None;
    }

    /// Runs a round toward `head`. A member that does not lead only learns how far the leader has got.
    pub(super) fn run(
        &mut self,
        engine: &Engine,
        workers: &Workers,
        settings: &Offload,
        head: LogIndex,
    ) -> Result<Round> {
        let interval =
            if self.gap.is_some() { GAP_LISTING_INTERVAL } else { FULL_LISTING_INTERVAL };
        if self.listed_at.is_none_or(|it| it.elapsed() >= interval) {
            (self.settled, self.settled_bytes) = (LogIndex::ZERO, 0);
            (self.has_record, self.bytes, self.gap) = (false, None, None);
            self.listed_at = Some(Instant::now());
            self.heads = HeadUploader::default();
        }
        let outcome = self.upload_and_trim(engine, workers, settings, head);
        if let Err(Error::Damaged { .. } | Error::InvalidArgument(_)) = outcome {
            // Whoever repairs the bucket may remove any segment.
            self.start_over();
        }
        self.gap.clone().map_or(outcome, Err)
    }

    fn upload_and_trim(
        &mut self,
        engine: &Engine,
        workers: &Workers,
        settings: &Offload,
        head: LogIndex,
    ) -> Result<Round> {
        let mut round = Round::default();
        if self.bytes.is_none() || self.through.index < head {
            self.bytes = None;
            self.upload_and_merge(engine, workers, head, &mut round)?;
        }
        if let Some(bytes_max) = settings.keep_local_bytes
            && self.gap.is_none()
            && !workers.is_stopping()
        {
            round.has_more |= self.trim(engine, bytes_max)?;
        }
        if self.has_record && engine.is_leader() {
            self.heads.run(engine, &self.log, self.through.index)?;
        }
        Ok(Round { through: self.through.index, ..round })
    }

    fn upload_and_merge(
        &mut self,
        engine: &Engine,
        workers: &Workers,
        head: LogIndex,
        round: &mut Round,
    ) -> Result<()> {
        let is_leader = engine.is_leader();
        if !self.require_record(engine, is_leader)? {
            return Ok(());
        }
        let mut segments = self.list_own(engine, is_leader)?;
        if is_leader {
            self.upload_new(engine, &mut segments, head, round)?;
        }
        let (mut chain, covered) = self.fill_gaps(engine, segments, is_leader)?;
        // The leader may have uploaded entries that this member has yet to apply.
        let own_head = engine.state.head_index()?;
        let end = self.end_of(engine, chain.iter().rfind(|it| it.through <= own_head))?;
        if is_leader && self.witnessed != Some(end) {
            self.log.write_witness(end)?;
            self.witnessed = Some(end);
        }
        if self.gap.is_none() {
            self.through = end;
        }
        failpoint("offload.uploaded");
        self.remember(engine)?;
        let may_change = is_leader && !workers.is_stopping();
        if may_change {
            self.delete_covered(engine, &chain, &covered)?;
        }
        self.merge(engine, &mut chain, may_change)?;
        self.bytes = Some(self.settled_bytes + chain.iter().map(|it| it.object_bytes).sum::<u64>());
        Ok(())
    }

    /// Adds segments toward `head`. They go before any gap, so that one which cannot be filled does not
    /// hold them up.
    fn upload_new(
        &mut self,
        engine: &Engine,
        segments: &mut Vec<Segment>,
        head: LogIndex,
        round: &mut Round,
    ) -> Result<()> {
        // Nobody may have read these back, since their uploader may have been interrupted.
        for segment in segments.iter() {
            if segment.through > self.checked.max(self.through.index) {
                self.download_or_replace(engine, segment)?;
                self.checked = segment.through;
            }
        }
        let last = segments.iter().max_by_key(|it| it.through);
        let end = self.end_of(engine, last)?;
        let new = self.upload_range(engine, end, head, ROUND_SEGMENTS_MAX, round)?;
        self.checked = new.last().map_or(end.index, |it| it.through);
        round.entries = new.iter().map(Segment::entries).sum();
        round.has_more = self.checked < head;
        segments.extend(new);
        Ok(())
    }

    /// Lists the segments that are not settled, and refuses any that contradict the log.
    fn list_own(&self, engine: &Engine, is_leader: bool) -> Result<Vec<Segment>> {
        let segments = self.log.segments(self.settled, LogIndex::new(u64::MAX))?;
        let files = engine.files()?;
        let (first, head) = (files.log.before_first_stored(), files.log.head().index);
        for segment in segments.iter().filter(|it| it.through == it.head.index) {
            let is_other = match segment.through {
                last if last > head => is_leader,
                last if last > first => !files.log.contains(segment.head)?,
                _ => false,
            };
            if is_other {
                return Err(Error::invalid(format!(
                    "{} holds {}, which this store's log lacks: the store was put back from a copy, \
                     or a copy of it offloads there too. Restore from that URL, or use another",
                    self.log.url(),
                    segment.head
                )));
            }
        }
        Ok(segments)
    }

    /// Returns the fewest segments that hold every entry that is not settled, in order, and the others.
    fn fill_gaps(
        &mut self,
        engine: &Engine,
        segments: Vec<Segment>,
        is_leader: bool,
    ) -> Result<(Vec<Segment>, Vec<Segment>)> {
        let (mut chain, mut covered) = (Vec::new(), Vec::new());
        let mut reached = self.settled;
        for segment in segments {
            if segment.base.index > reached {
                chain.extend(self.fill(engine, reached, segment.base.index, is_leader)?);
            }
            if segment.through > reached { &mut chain } else { &mut covered }.push(segment);
            reached = reached.max(segment.through);
        }
        if self.through.index > reached {
            chain.extend(self.fill(engine, reached, self.through.index, is_leader)?);
        }
        Ok((chain, covered))
    }

    /// Uploads entries that the bucket has lost, or else notes the gap.
    fn fill(
        &mut self,
        engine: &Engine,
        after: LogIndex,
        through: LogIndex,
        is_leader: bool,
    ) -> Result<Vec<Segment>> {
        if !is_leader {
            // The leader will fill it, or a merge has only hidden it from this listing.
            return Err(self.log.missing(after.next(), &[], through));
        }
        let base = engine.state.image()?.position_of(after);
        let filled = base.and_then(|it| {
            self.upload_range(engine, it, through, usize::MAX, &mut Round::default())
        });
        if let Err(damage @ Error::Damaged { .. }) = filled {
            self.gap.get_or_insert(damage);
            return Ok(Vec::new());
        }
        let first = after.next();
        filled.inspect(
            |_| tracing::warn!(%first, last = %through, "lost entries were uploaded again"),
        )
    }

    /// Uploads the entries after `after` and through `through`, as up to `count_max` segments.
    pub(super) fn upload_range(
        &self,
        engine: &Engine,
        mut after: Position,
        through: LogIndex,
        count_max: usize,
        round: &mut Round,
    ) -> Result<Vec<Segment>> {
        let mut uploaded = Vec::new();
        while uploaded.len() < count_max && after.index < through {
            let sealed = {
                let Files { log, directory, .. } = &*engine.files()?;
                self.log.seal(&directory.manifest(), after, log.records(after, through))?
            };
            let segment = self.log.upload(&sealed)?;
            after = segment.head;
            uploaded.push(segment);
            failpoint("offload.segment");
            round.first_secret = round.first_secret.or_else(|| first_secret(&sealed.records));
        }
        Ok(uploaded)
    }

    /// Downloads and checks a segment. If it is damaged, the leader uploads it again from the log.
    pub(super) fn download_or_replace(
        &self,
        engine: &Engine,
        segment: &Segment,
    ) -> Result<SegmentEntries> {
        match self.log.download(segment) {
            Err(damage @ Error::Damaged { .. })
                if segment.fork == self.log.fork() && engine.is_leader() =>
            {
                tracing::warn!(%damage, "a segment is uploaded again");
                self.upload_range(engine, segment.base, segment.through, 1, &mut Round::default())?;
                self.log.download(segment)
            }
            outcome => outcome,
        }
    }

    /// Returns the last entry that the bucket has, if `last` is its last segment that is listed.
    fn end_of(&self, engine: &Engine, last: Option<&Segment>) -> Result<Position> {
        match last.filter(|it| it.through > self.through.index) {
            None => Ok(self.through),
            Some(last) if last.through == last.head.index => Ok(last.head),
            Some(last) => engine.state.image()?.position_of(last.through),
        }
    }
}

fn first_secret(records: &[Record]) -> Option<LogIndex> {
    let mut entries = records.iter().map(|it| (it.position().index, it.body()));
    entries.find(|&(index, body)| Entry::has_inline_secret(index, body)).map(|(index, _)| index)
}
