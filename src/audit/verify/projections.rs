//! Replays the log, and compares each stored projection and each snapshot with the replay at its own
//! cursor.

use std::{collections::BTreeSet, slice, sync::Arc};

use streambook_model::{
    Activity, Applier, BuiltIn, Digest, Error, LogIndex, ProjectionName, Result, internal::digest,
};
use streambook_projector::{Mark, Projector, Table, replay, snapshot::HistoryRows};

use super::{
    chain::ChainScan,
    invariants::Invariants,
    records::check_records,
    report::{Finding, FindingCode, Verification},
    snapshots::SnapshotCheck,
    stored::StoredProjections,
};
use crate::{
    audit::{
        scratch::Scratch,
        source::{Source, as_count},
    },
    options::Options,
};

/// One replay of the log, which pauses at each stored cursor to compare the rows there.
pub(super) struct ProjectionCheck<'a> {
    options: &'a Options,
    source: &'a Source,
    stored: Option<&'a StoredProjections>,
    report: &'a mut Verification,
    snapshots: SnapshotCheck<'a>,
    /// The entry after which the replay starts. It is zero unless an earlier verification is resumed.
    start: LogIndex,
    /// The digests that comparisons have computed, with their marks, so that no rows are hashed
    /// twice.
    known_digests: Vec<(ProjectionName, Mark, Digest)>,
}

impl<'a> ProjectionCheck<'a> {
    pub(super) fn new(
        options: &'a Options,
        source: &'a Source,
        stored: Option<&'a StoredProjections>,
        report: &'a mut Verification,
        start: LogIndex,
    ) -> Self {
        let snapshots = SnapshotCheck::new(source, start);
        Self { options, source, stored, report, snapshots, start, known_digests: Vec::new() }
    }

    /// `scratch` and `scan` must stand at the start.
    pub(super) fn run(mut self, scratch: Scratch, scan: &mut ChainScan) -> Result<()> {
        let outcome = self.replay_all(scratch, scan);
        self.report.absorb(self.snapshots.report);
        outcome
    }

    fn replay_all(&mut self, mut scratch: Scratch, scan: &mut ChainScan) -> Result<()> {
        let invariants = Arc::new(Invariants::after(&scratch)?);
        let invariants_table = scratch.add(Arc::clone(&invariants) as _)?;
        let outcome = self.replay_built_in(&mut scratch, scan);
        self.report.absorb(invariants.take_findings());
        outcome?;
        check_records(&scratch, self.report)?;
        for applier in &self.options.projections {
            self.replay_custom(&scratch, applier, &invariants_table)?;
            self.check_custom_snapshots(&scratch, applier)?;
        }
        let is_known = |name: &str| self.options.plan().appliers().any(|it| it.name() == name);
        for (table, _) in self.stored.iter().flat_map(|stored| &stored.serving) {
            if !is_known(table.name().as_str()) {
                self.report.add_unchecked(table.name(), "this program does not have its applier");
            }
        }
        Ok(())
    }

    fn replay_built_in(&mut self, scratch: &mut Scratch, scan: &mut ChainScan) -> Result<()> {
        let mut marks = Vec::new();
        for &built_in in BuiltIn::ALL {
            marks.push(self.comparable_mark(scratch.projector(built_in)));
        }
        let mut stops: BTreeSet<_> = marks.iter().flatten().map(|mark| mark.cursor.index).collect();
        stops.extend(scratch.projectors.iter().flat_map(|it| self.snapshots.stops(it.applier())));
        for stop in stops {
            let count = as_count(stop.since(scratch.cursor().index));
            replay(&mut scratch.projectors, scan.by_ref().take(count))?;
            for (projector, mark) in scratch.projectors.iter().zip(&marks) {
                if mark.as_ref().is_some_and(|mark| mark.cursor.index == stop) {
                    self.compare(projector);
                }
                if projector.mark().cursor.index == stop {
                    self.snapshots.compare(projector)?;
                }
            }
        }
        replay(&mut scratch.projectors, scan)?;
        for &built_in in BuiltIn::ALL {
            self.report_digest(scratch.projector(built_in))?;
        }
        Ok(())
    }

    fn replay_custom(
        &mut self,
        scratch: &Scratch,
        applier: &Arc<dyn Applier>,
        invariants_table: &Table,
    ) -> Result<()> {
        let mut projector = self.start_custom(scratch, applier)?;
        let head = scratch.cursor().index;
        let name = projector.table().name().clone();
        if let Some(mark) = self.comparable_mark(&projector)
            && mark.cursor.index <= head
        {
            // The stored rows may be older than the latest change of quarantines, so they may skip
            // any entry that was ever quarantined.
            let mut skips = Vec::new();
            for &index in &mark.skipped {
                // A resumed replay has not seen the earlier quarantines.
                if index <= self.start
                    || Invariants::was_quarantined(&invariants_table.rows(), &name, index)?
                {
                    skips.push(index);
                }
            }
            let is_current = mark.honours(&projector.quarantined);
            if !is_current {
                projector = scratch.start_custom(applier)?;
            }
            let current = std::mem::replace(&mut projector.quarantined, skips);
            match self.advance(&mut projector, mark.cursor.index)? {
                None => self.compare(&projector),
                Some(index) => {
                    // An embedder's own message could quote a secret from the entry.
                    let message =
                        format!("{name} fails at index {index}, which its cursor is past");
                    let finding = Finding::new(FindingCode::ApplierFailed, message);
                    self.report.add(finding.at(index).within(&name));
                }
            }
            projector.quarantined = current;
            if !is_current {
                projector = scratch.start_custom(applier)?;
            }
        }
        // A projection that fails before the head has no digest. That is lag, which its status
        // shows, and not a finding.
        match self.advance(&mut projector, head)? {
            None => self.report_digest(&projector),
            Some(_) => Ok(()),
        }
    }

    /// Starts a custom projection from the last snapshot through the start, if that skips the entries
    /// that are quarantined now.
    fn start_custom(&self, scratch: &Scratch, applier: &Arc<dyn Applier>) -> Result<Projector> {
        let mut projector = scratch.start_custom(applier)?;
        let quarantined = projector.quarantined.clone();
        self.source.snapshots().fast_forward(&mut [&mut projector], self.start, HistoryRows::All);
        if !projector.mark().honours(&quarantined) {
            return scratch.start_custom(applier);
        }
        projector.quarantined = quarantined;
        Ok(projector)
    }

    fn check_custom_snapshots(
        &mut self,
        scratch: &Scratch,
        applier: &Arc<dyn Applier>,
    ) -> Result<()> {
        let stops = self.snapshots.stops(applier);
        if stops.is_empty() {
            return Ok(());
        }
        let mut projector = self.start_custom(scratch, applier)?;
        for stop in stops.into_iter().filter(|&stop| stop <= scratch.cursor().index) {
            if self.advance(&mut projector, stop)?.is_some() {
                break;
            }
            self.snapshots.compare(&projector)?;
        }
        Ok(())
    }

    /// Applies the entries through `index`. If the applier fails, it returns the index of that
    /// entry.
    fn advance(&self, projector: &mut Projector, index: LogIndex) -> Result<Option<LogIndex>> {
        let after = projector.mark().cursor.index;
        let records =
            self.source.tracked(Activity::Verify, after, index).take(as_count(index.since(after)));
        match replay(slice::from_mut(projector), records) {
            Err(Error::Poisoned { index, .. }) => Ok(Some(index)),
            outcome => outcome.map(|()| None),
        }
    }

    /// Returns the stored mark of a projection if its rows can be compared, and otherwise reports
    /// why they cannot.
    fn comparable_mark(&mut self, projector: &Projector) -> Option<Mark> {
        let name = projector.table().name();
        let version = projector.applier().version();
        match self.stored.and_then(|stored| stored.find(name)) {
            Some((_, mark)) if mark.version == version => return Some(mark.clone()),
            Some((_, mark)) => {
                let why = format!(
                    "version {} of its applier made it, and this is version {version}; opening the store to write rebuilds it",
                    mark.version
                );
                // No read uses the rows of an older built-in applier, so they are treated as
                // missing.
                if mark.version > version || BuiltIn::named(name.as_str()).is_none() {
                    let message = format!("{name} cannot be compared: {why}");
                    self.report.add(Finding::new(FindingCode::Unreadable, message).within(name));
                }
                self.report.add_unchecked(name, why);
            }
            None if self.source.files().is_none() => {}
            None => self.report.add_unchecked(name, "it has no stored rows to compare"),
        }
        None
    }

    fn compare(&mut self, replayed: &Projector) {
        if let Some(digest) = self.stored.and_then(|it| it.compare(replayed, self.report)) {
            self.known_digests.push((
                replayed.table().name().clone(),
                replayed.mark().clone(),
                digest,
            ));
        }
    }

    fn report_digest(&mut self, projector: &Projector) -> Result<()> {
        let table = projector.table();
        let known = self
            .known_digests
            .iter()
            .find(|(name, mark, _)| name == table.name() && mark == projector.mark());
        let digest = match known {
            Some((_, _, digest)) => *digest,
            None => digest(&table.rows())?,
        };
        self.report.digests.insert(table.name().clone(), digest);
        Ok(())
    }
}
