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
    offload::{ForkName, ForkRecord, OffloadState, OffloadedLog, Parent, Segment, SegmentEntries},
};
use streambook_model::{
    Entry, Error, LogIndex, Position, Result, TenantName, UnixMs, internal::EntryInternals,
};

use super::target::require_elsewhere;
use crate::{
    engine::Engine, failpoint::failpoint, options::Offload, state::image::Files, workers::Workers,
};

/// A round uploads, or checks, at most this many segments, so that it shows its progress.
pub(super) const ROUND_SEGMENTS_MAX: usize = 64;
/// How often all segments are listed, to find a gap while it can still be filled.
const FULL_LISTING_INTERVAL: Duration = Duration::from_hours(1);

/// Offloads to one fork in one bucket.
pub(super) struct Uploader {
    pub(super) log: Arc<OffloadedLog>,
    has_record: bool,
    /// The bucket has every entry through this one.
    pub(super) through: Position,
    /// The position that this uploader last wrote to the bucket's witness.
    witnessed: Option<Position>,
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

pub(super) fn files(engine: &Engine) -> Result<Arc<Files>> {
    Ok(Arc::clone(&engine.state.image()?.files))
}

impl Uploader {
    /// Returns the uploader in `slot`, after replacing one for another URL or fork.
    pub(super) fn current<'a>(
        slot: &'a mut Option<Self>,
        engine: &Engine,
        url: &BucketUrl,
    ) -> Result<&'a mut Self> {
        let image = engine.state.image()?;
        let state = image.log().offload_state();
        let index = image.view(&TenantName::default(), |view| view.last_fork())?;
        let fork = match &state {
            Some(it) if it.fork.0.index == index && index <= it.trimmed.index => it.fork,
            _ => ForkName(image.position_of(index)?),
        };
        slot.take_if(|it| (it.log.url(), it.log.fork()) != (url, fork));
        if slot.is_none() {
            require_elsewhere(image.files.directory.root(), url)?;
        }
        Ok(slot.get_or_insert_with(|| Self {
            log: Arc::new(OffloadedLog::new(&engine.options.buckets, url, fork)),
            has_record: false,
            through: state.filter(|it| it.url == *url).map_or(image.log().base(), |it| it.through),
            witnessed: None,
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

    /// Runs a round toward `head`. A member that does not lead only learns how far the leader has got.
    pub(super) fn run(
        &mut self,
        engine: &Engine,
        workers: &Workers,
        settings: &Offload,
        head: LogIndex,
    ) -> Result<Round> {
        let mut round = Round::default();
        if self.listed_at.is_none_or(|it| it.elapsed() >= FULL_LISTING_INTERVAL) {
            (self.settled, self.settled_bytes) = (LogIndex::ZERO, 0);
            (self.has_record, self.bytes) = (false, None);
            self.listed_at = Some(Instant::now());
        }
        let mut run = || {
            if self.bytes.is_none() || self.through.index < head {
                self.bytes = None;
                self.upload_and_merge(engine, workers, head, &mut round)?;
            }
            if let Some(bytes_max) = settings.keep_local_bytes.filter(|_| !workers.is_stopping()) {
                round.has_more |= self.trim(engine, bytes_max)?;
            }
            Ok(())
        };
        if let Err(error) = run() {
            // Whoever repairs the bucket may remove any segment.
            self.listed_at
                .take_if(|_| matches!(error, Error::Damaged { .. } | Error::InvalidArgument(_)));
            return Err(error);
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
            // Nobody may have read these back, since their uploader may have been interrupted.
            let unchecked = segments.iter().filter(|it| it.through > self.through.index);
            for segment in unchecked {
                self.download_or_replace(engine, segment)?;
            }
            // New entries go first, so that a gap which cannot be filled does not hold them up.
            let end = segments.iter().map(|it| it.through).fold(self.through.index, Ord::max);
            let new = self.upload_range(engine, end, head, ROUND_SEGMENTS_MAX, round)?;
            round.entries = new.iter().map(Segment::entries).sum();
            round.has_more = new.last().is_some_and(|it| it.through < head);
            segments.extend(new);
        }
        let (mut chain, covered) = self.fill_gaps(engine, segments, is_leader)?;
        // The leader may have uploaded entries that this member has yet to apply.
        let own_head = engine.state.head_index()?;
        if let Some(last) = chain.iter().rfind(|it| it.through <= own_head)
            && last.through > self.through.index
        {
            self.through = self.position_after(engine, last)?;
        }
        if is_leader && self.witnessed != Some(self.through) {
            self.log.write_witness(self.through)?;
            self.witnessed = Some(self.through);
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

    /// Makes sure that the bucket is the store's, and has this fork's record. Returns false if it is
    /// left to the leader to write that.
    fn require_record(&mut self, engine: &Engine, is_leader: bool) -> Result<bool> {
        if self.has_record {
            // Without this, segments would go to the mount point of a volume that is away.
            return self.log.record().map(|_| true);
        }
        if !self.log.is_recorded_for(engine.state.store_id())? {
            let state = files(engine)?.log.offload_state().filter(|it| it.url == *self.log.url());
            if let Some(state) = &state {
                OffloadedLog::new(&engine.options.buckets, &state.url, state.fork).record()?;
            }
            if !is_leader {
                return Ok(false);
            }
            self.log.write_record(&self.new_record(engine, state)?)?;
        }
        self.has_record = true;
        Ok(true)
    }

    /// A store that comes from another fork in this bucket goes on from the entries that it has there.
    fn new_record(&self, engine: &Engine, state: Option<OffloadState>) -> Result<ForkRecord> {
        let files = files(engine)?;
        let index = self.log.fork().0.index;
        let started_at = match index {
            LogIndex::ZERO => UnixMs::default(),
            _ => files.log.record(index)?.header()?.committed_at,
        };
        let parent = state.map(|it| Parent { fork: it.fork, through: it.through });
        let parent = parent.filter(|it| it.through.index < index);
        let manifest = files.directory.manifest();
        let (format, store_id, data) = (manifest.format, manifest.store_id, manifest.data);
        Ok(ForkRecord { format, store_id, data, started_at, parent })
    }

    /// Lists the segments that are not settled, and refuses any that contradict the log.
    fn list_own(&self, engine: &Engine, is_leader: bool) -> Result<Vec<Segment>> {
        let segments = self.log.segments(self.settled, LogIndex::new(u64::MAX))?;
        let files = files(engine)?;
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
        &self,
        engine: &Engine,
        segments: Vec<Segment>,
        is_leader: bool,
    ) -> Result<(Vec<Segment>, Vec<Segment>)> {
        let fill = |after: LogIndex, through: LogIndex| {
            if !is_leader {
                return Err(self.log.missing(after.next(), &[], through));
            }
            tracing::warn!(first = %after.next(), last = %through, "the bucket has lost entries");
            self.upload_range(engine, after, through, usize::MAX, &mut Round::default())
        };
        let (mut chain, mut covered) = (Vec::new(), Vec::new());
        let mut reached = self.settled;
        for segment in segments {
            if segment.base.index > reached {
                chain.extend(fill(reached, segment.base.index)?);
            }
            if segment.through > reached { &mut chain } else { &mut covered }.push(segment);
            reached = reached.max(segment.through);
        }
        if self.through.index > reached {
            chain.extend(fill(reached, self.through.index)?);
        }
        Ok((chain, covered))
    }

    /// Uploads the entries after `after` and through `through`, as up to `count_max` segments.
    pub(super) fn upload_range(
        &self,
        engine: &Engine,
        after: LogIndex,
        through: LogIndex,
        count_max: usize,
        round: &mut Round,
    ) -> Result<Vec<Segment>> {
        let mut uploaded: Vec<Segment> = Vec::new();
        while uploaded.len() < count_max && uploaded.last().map_or(after, |it| it.through) < through
        {
            let sealed = {
                let image = engine.state.image()?;
                let base =
                    uploaded.last().map_or_else(|| image.position_of(after), |it| Ok(it.head))?;
                let manifest = image.files.directory.manifest();
                self.log.seal(&manifest, base, image.log().records(base, through))?
            };
            uploaded.push(self.log.upload(&sealed)?);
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
                self.upload_range(
                    engine,
                    segment.base.index,
                    segment.through,
                    1,
                    &mut Round::default(),
                )?;
                self.log.download(segment)
            }
            outcome => outcome,
        }
    }

    fn position_after(&self, engine: &Engine, segment: &Segment) -> Result<Position> {
        if segment.through == segment.head.index {
            return Ok(segment.head);
        }
        engine.state.image()?.position_of(segment.through)
    }

    /// Records how far the bucket has got. A new bucket takes over only once it has all that is trimmed.
    fn remember(&self, engine: &Engine) -> Result<()> {
        let files = files(engine)?;
        let mut trimmed = files.log.trimmed();
        let first = files.log.before_first_stored();
        if self.through.index < first {
            return Ok(());
        }
        let old = files.log.offload_state();
        if first > trimmed.index || old.as_ref().is_some_and(|it| it.url != *self.log.url()) {
            // This also restores an `offload.json` that was lost.
            let found = if first == LogIndex::ZERO {
                trimmed
            } else {
                self.log.entry(first, self.through)?.position()
            };
            if !files.log.vouches_for(found) {
                return Err(Error::invalid(format!("{} holds another history", self.log.url())));
            }
            trimmed = found;
        }
        let (url, fork) = (self.log.url().clone(), self.log.fork());
        let state = OffloadState { url, fork, through: self.through, trimmed };
        if old.as_ref() == Some(&state) {
            Ok(())
        } else {
            files.log.record_offload(&files.directory, state)
        }
    }
}

fn first_secret(records: &[Record]) -> Option<LogIndex> {
    let mut entries = records.iter().map(|it| (it.position().index, it.body()));
    entries.find(|&(index, body)| Entry::has_inline_secret(index, body)).map(|(index, _)| index)
}
