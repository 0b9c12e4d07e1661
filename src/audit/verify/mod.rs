//! Checking one node against its own log.

mod chain;
mod databases;
mod invariants;
mod repairs;
mod report;
mod stored;

use std::{collections::BTreeSet, slice, sync::Arc};

use streambook_model::{
    Applier, BuiltIn, Digest, Error, LogIndex, Place, Position, ProjectionName, Result,
    internal::digest,
};
use streambook_projector::{Mark, Projector, Table, replay};

pub use self::report::{Finding, FindingCode, LoggedFork, Unchecked, Verdict, Verification};
use self::{
    chain::{Fit, Walk},
    databases::Depth,
    invariants::{Invariants, check_tombstones},
    stored::Stored,
};
use super::{Audit, Origin, Source, replay::Scratch, source::as_count};

impl Audit {
    /// Checks the chain, the witness and the `anchors`; replays the log in scratch space; compares
    /// every stored row with the replay, each projection at its own cursor; and checks what must
    /// hold across projections. It also checks the files of `data/` and of a member's `raft/`, but
    /// reads no payload.
    ///
    /// Whoever can write to a store can also recompute its chain and its witness. Only an anchor
    /// that was kept elsewhere shows that nothing up to it was rewritten or cut off.
    ///
    /// A failure is a finding too, so this returns no error.
    pub fn verify(&self, anchors: &[Position]) -> Verification {
        self.verify_to(Depth::Structure, anchors)
    }

    /// As [`verify`](Self::verify), and reads every payload under `data/`. A finding names each
    /// stretch that is damaged. Payloads that lie elsewhere give [`Verdict::CouldNotCheck`].
    pub fn verify_with_payloads(&self, anchors: &[Position]) -> Verification {
        self.verify_to(Depth::Payloads, anchors)
    }

    fn verify_to(&self, depth: Depth, anchors: &[Position]) -> Verification {
        let mut report = Verification::default();
        match Source::open(self) {
            Ok(mut source) => {
                self.verify_open(&mut source, anchors, &mut report);
                self.verify_databases(&source, depth, &mut report);
            }
            Err(fault) if matches!(self.origin, Origin::Archives(_)) => {
                report.add(Finding::of_error(&fault, FindingCode::BrokenChain));
            }
            Err(fault) => report.add(finding_of_open(&fault)),
        }
        self.fit_repairs(&mut report);
        report
    }

    /// The repair that loses least depends on what else was found, and on what kind of log it is.
    fn fit_repairs(&self, report: &mut Verification) {
        if report.findings.iter().any(|finding| finding.repair == repairs::SALVAGE) {
            // The rows may be all that is left of lost entries, and a salvage makes new ones anyway.
            report.replace_repair(repairs::REBUILD, repairs::SALVAGE);
            report.replace_repair(repairs::SALVAGE_WITHOUT_WITNESS, repairs::SALVAGE);
        }
        if matches!(self.origin, Origin::Archives(_)) {
            report.replace_repair(repairs::SALVAGE, repairs::EXPORT_AGAIN);
        } else if self.manifest().is_some_and(|manifest| manifest.member.is_some()) {
            for salvage in
                [repairs::SALVAGE, repairs::SALVAGE_WITHOUT_WITNESS, repairs::SALVAGE_DATA]
            {
                report.replace_repair(salvage, repairs::REFILL_MEMBER);
            }
        }
    }

    fn verify_open(&self, source: &mut Source, anchors: &[Position], report: &mut Verification) {
        let mut of_rows = Verification::default();
        let (witness, stored) = (source.witness(), Stored::open(self, source, &mut of_rows));
        // Last, so that in a running store neither the witness nor a cursor is ahead of it.
        if let Some(head) = source.files().map(|files| files.log.head()) {
            source.head = head;
        }
        let serving = stored.as_ref().map_or(&[][..], |stored| &stored.serving);
        let cursors = serving.iter().map(|(_, mark)| mark.cursor);
        let claims = anchors.iter().copied().chain(witness.clone()).chain(cursors);
        let mut walk = Walk::new(source, claims);

        let replayed = if source.base.index == LogIndex::ZERO {
            let stored = stored.as_ref();
            let (report, hashed) = (&mut of_rows, Vec::new());
            Run { audit: self, source, stored, report, hashed }.replay(&mut walk)
        } else {
            report.skip("replay", "the archive lacks the first entries of its log");
            walk.try_for_each(|record| record?.entry().map(drop))
        };
        walk.by_ref().for_each(drop);
        walk.conclude(source, witness, anchors, report);
        if let Err(fault) = replayed {
            report.add(finding_of_replay(&fault));
        }
        for (table, mark) in serving {
            check_cursor(&walk, table.name(), mark, report);
        }
        let now = self.options.clock.now();
        if walk.committed_at.is_ahead_of(now) {
            report.warnings.push(clock_skew(walk.committed_at.since(now)).at(walk.last.index));
        }
        report.digests = std::mem::take(&mut of_rows.digests);
        report.not_checked.append(&mut of_rows.not_checked);
        report.absorb(of_rows);
    }
}

fn finding_of_open(fault: &Error) -> Finding {
    let finding = Finding::new(FindingCode::Unreadable, fault);
    match fault {
        Error::Damaged { place: Place::File(path), .. } if path.ends_with("store.json") => {
            finding.repaired_by(repairs::COPY_MANIFEST)
        }
        Error::Damaged { .. } => finding.repaired_by(repairs::SALVAGE),
        _ => finding,
    }
}

fn clock_skew(ahead_ms: u64) -> Finding {
    let amount = match ahead_ms / 60_000 {
        minutes @ ..120 => format!("{minutes} minutes"),
        minutes @ ..2880 => format!("{} hours", minutes / 60),
        minutes => format!("{} days", minutes / 1440),
    };
    let message = format!("the last entry's commit time is {amount} ahead of this machine's clock");
    Finding::new(FindingCode::ClockSkew, message)
}

fn finding_of_replay(fault: &Error) -> Finding {
    match fault {
        Error::Poisoned { index, .. } => Finding::new(FindingCode::ApplierFailed, fault).at(*index),
        Error::Damaged { place: Place::Entry(_), .. } => {
            Finding::of_error(fault, FindingCode::BrokenChain)
        }
        // Any other damage is in scratch space, and says nothing of the store.
        _ => Finding::of_error(fault, FindingCode::Unreadable),
    }
}

fn check_cursor(walk: &Walk, name: &ProjectionName, mark: &Mark, report: &mut Verification) {
    let (index, last) = (mark.cursor.index, walk.last.index);
    let finding = match walk.fit(mark.cursor) {
        Fit::Holds => return,
        Fit::Unknown => return report.skip(name, "its cursor lies past the damage in the log"),
        Fit::OtherHash => {
            let message = format!("{name} applied another entry {index} than the log holds");
            Finding::new(FindingCode::CursorMismatch, message).at(index)
        }
        Fit::PastHead => {
            let message = format!(
                "{name} has applied index {index}, but the log ends at {last}: it may have lost entries"
            );
            let finding = Finding::new(FindingCode::CursorMismatch, message);
            finding.at(last.next()).repaired_by(repairs::SALVAGE)
        }
    };
    report.add(finding.within(name));
}

/// One replay, which stops at each stored cursor to compare.
struct Run<'a> {
    audit: &'a Audit,
    source: &'a Source,
    stored: Option<&'a Stored>,
    report: &'a mut Verification,
    /// What comparing has hashed already, with the mark that it was taken at.
    hashed: Vec<(ProjectionName, Mark, Digest)>,
}

impl Run<'_> {
    fn replay(&mut self, walk: &mut Walk) -> Result<()> {
        let mut scratch = Scratch::new(self.source, &self.audit.options)?;
        let invariants = Arc::new(Invariants::default());
        let noted = scratch.add(Arc::clone(&invariants) as _)?;
        let outcome = self.replay_built_in(&mut scratch, walk);
        self.report.absorb(invariants.take_findings());
        outcome?;
        check_tombstones(&scratch, self.report)?;
        for applier in &self.audit.options.projections {
            self.replay_custom(&scratch, applier, &noted)?;
        }
        let is_known =
            |name: &str| self.audit.options.plan().appliers().any(|it| it.name() == name);
        for (table, _) in self.stored.iter().flat_map(|stored| &stored.serving) {
            if !is_known(table.name().as_str()) {
                self.report.skip(table.name(), "this program does not have its applier");
            }
        }
        Ok(())
    }

    fn replay_built_in(&mut self, scratch: &mut Scratch, walk: &mut Walk) -> Result<()> {
        let marks: Vec<_> =
            BuiltIn::ALL.iter().map(|&it| self.comparable(scratch.of(it))).collect();
        let stops: BTreeSet<_> = marks.iter().flatten().map(|mark| mark.cursor.index).collect();
        for stop in stops {
            let count = as_count(stop.since(scratch.cursor().index));
            replay(&mut scratch.projectors, walk.by_ref().take(count))?;
            for (projector, mark) in scratch.projectors.iter().zip(&marks) {
                if mark.as_ref().is_some_and(|mark| mark.cursor.index == stop) {
                    self.compare(projector);
                }
            }
        }
        replay(&mut scratch.projectors, walk)?;
        BuiltIn::ALL.iter().try_for_each(|&it| self.note_digest(scratch.of(it)))
    }

    fn replay_custom(
        &mut self,
        scratch: &Scratch,
        applier: &Arc<dyn Applier>,
        noted: &Table,
    ) -> Result<()> {
        let (mut projector, head) = (scratch.start_custom(applier)?, scratch.cursor().index);
        let name = projector.table().name().clone();
        if let Some(mark) = self.comparable(&projector).filter(|mark| mark.cursor.index <= head) {
            // It may not have heard of the latest decisions yet, so any that was once logged counts.
            let mut skips = Vec::new();
            for &index in &mark.skipped {
                if Invariants::was_quarantined(&noted.rows(), &name, index)? {
                    skips.push(index);
                }
            }
            let is_current = mark.honours(&projector.quarantined);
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
        // One that is stuck has no state at the head. That is lag, which its status shows.
        match self.advance(&mut projector, head)? {
            None => self.note_digest(&projector),
            Some(_) => Ok(()),
        }
    }

    /// Applies the entries through `index`, or gives the one that the applier fails on.
    fn advance(&self, projector: &mut Projector, index: LogIndex) -> Result<Option<LogIndex>> {
        let after = projector.mark().cursor.index;
        let records = self.source.records(after, index).take(as_count(index.since(after)));
        match replay(slice::from_mut(projector), records) {
            Err(Error::Poisoned { index, .. }) => Ok(Some(index)),
            outcome => outcome.map(|()| None),
        }
    }

    /// The stored mark of a projection, if its rows can be compared. Otherwise this reports why not.
    fn comparable(&mut self, projector: &Projector) -> Option<Mark> {
        let (name, version) = (projector.table().name(), projector.applier().version());
        match self.stored.and_then(|stored| stored.find(name)) {
            Some((_, mark)) if mark.version == version => return Some(mark.clone()),
            Some((_, mark)) => {
                let why = format!(
                    "version {} of its applier made it, and this is version {version}; opening the store to write rebuilds it",
                    mark.version
                );
                // No read uses the rows of an older built-in applier, so they count as missing ones do.
                if mark.version > version || BuiltIn::named(name.as_str()).is_none() {
                    let message = format!("{name} cannot be compared: {why}");
                    self.report.add(Finding::new(FindingCode::Unreadable, message).within(name));
                }
                self.report.skip(name, why);
            }
            None if self.source.files().is_none() => {}
            None => self.report.skip(name, "it has no stored rows to compare"),
        }
        None
    }

    fn compare(&mut self, replayed: &Projector) {
        if let Some(digest) = self.stored.and_then(|it| it.compare(replayed, self.report)) {
            self.hashed.push((replayed.table().name().clone(), replayed.mark().clone(), digest));
        }
    }

    fn note_digest(&mut self, projector: &Projector) -> Result<()> {
        let table = projector.table();
        let known =
            self.hashed.iter().find(|it| (&it.0, &it.1) == (table.name(), projector.mark()));
        let digest = known.map_or_else(|| digest(&table.rows()), |it| Ok(it.2))?;
        self.report.digests.insert(table.name().clone(), digest);
        Ok(())
    }
}
