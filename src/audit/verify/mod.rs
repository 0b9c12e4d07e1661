//! Checks one node against its own log.

mod chain;
mod databases;
mod invariants;
mod keys;
mod projections;
mod records;
mod repairs;
mod report;
mod stored;

use streambook_model::{Error, LogIndex, Place, Position, ProjectionName};
use streambook_projector::Mark;

pub use self::report::{Finding, FindingCode, LoggedFork, Unchecked, Verdict, Verification};
use self::{
    chain::{ChainScan, Comparison},
    databases::{Depth, verify_databases},
    projections::ProjectionCheck,
    stored::StoredProjections,
};
use super::{Audit, origin::Origin, source::Source};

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
        self.verify_to_depth(Depth::Structure, anchors)
    }

    /// Runs [`verify`](Self::verify), and reads every payload under `data/`. A finding names each
    /// range that is damaged. Payloads that lie elsewhere give [`Verdict::CouldNotCheck`].
    pub fn verify_with_payloads(&self, anchors: &[Position]) -> Verification {
        self.verify_to_depth(Depth::Payloads, anchors)
    }

    fn verify_to_depth(&self, depth: Depth, anchors: &[Position]) -> Verification {
        let mut report = Verification::default();
        match Source::open(&self.origin, &self.options) {
            Ok(mut source) => {
                self.verify_log_and_rows(&mut source, anchors, &mut report);
                verify_databases(&self.origin, &source, depth, &mut report);
            }
            Err(fault) if matches!(self.origin, Origin::Archives(_)) => {
                report.add(Finding::of_error(&fault, FindingCode::BrokenChain));
            }
            Err(fault) => report.add(open_failure(&fault)),
        }
        self.adjust_repairs(&mut report);
        report
    }

    /// Adjusts the advice of the findings. The repair that loses least depends on what else was
    /// found, and on the kind of log.
    fn adjust_repairs(&self, report: &mut Verification) {
        if report.findings.iter().any(|finding| finding.repair == repairs::SALVAGE) {
            // The rows may be all that is left of lost entries, and a salvage makes new ones
            // anyway.
            report.replace_repair(repairs::REBUILD, repairs::SALVAGE);
            report.replace_repair(repairs::SALVAGE_WITHOUT_WITNESS, repairs::SALVAGE);
        }
        if matches!(self.origin, Origin::Archives(_)) {
            report.replace_repair(repairs::SALVAGE, repairs::EXPORT_AGAIN);
        } else if self.origin.manifest().is_some_and(|manifest| manifest.member.is_some()) {
            for salvage in
                [repairs::SALVAGE, repairs::SALVAGE_WITHOUT_WITNESS, repairs::SALVAGE_DATA]
            {
                report.replace_repair(salvage, repairs::REFILL_MEMBER);
            }
        }
    }

    fn verify_log_and_rows(
        &self,
        source: &mut Source,
        anchors: &[Position],
        report: &mut Verification,
    ) {
        // Findings about rows are collected apart, so that those about the log are listed first.
        let mut row_report = Verification::default();
        let witness = source.witness();
        let stored = StoredProjections::open(&self.origin, &self.options, source, &mut row_report);
        // The head is read last, so that in a running store no witness or cursor is ahead of it.
        if let Some(head) = source.files().map(|files| files.log.head()) {
            source.head = head;
        }
        let serving = stored.as_ref().map_or(&[][..], |stored| &stored.serving);
        let cursors = serving.iter().map(|(_, mark)| mark.cursor);
        let expected = anchors.iter().copied().chain(witness.clone().ok()).chain(cursors);
        let mut scan = ChainScan::new(source, expected);

        let replayed = if source.base.index == LogIndex::ZERO {
            ProjectionCheck::new(&self.options, source, stored.as_ref(), &mut row_report)
                .run(&mut scan)
        } else {
            report.add_unchecked("replay", "the archive lacks the first entries of its log");
            scan.try_for_each(|record| record?.entry().map(drop))
        };
        // The rest of the chain is checked even if the replay stopped early.
        for _ in &mut scan {}
        scan.report_findings(source, witness, anchors, report);
        if let Err(fault) = replayed {
            report.add(replay_failure(&fault));
        }
        for (table, mark) in serving {
            check_cursor(&scan, table.name(), mark, report);
        }
        let now = self.options.clock.now();
        if scan.committed_at.is_ahead_of(now) {
            report.warnings.push(clock_skew(scan.committed_at.since(now)).at(scan.last.index));
        }
        report.digests = std::mem::take(&mut row_report.digests);
        report.not_checked.append(&mut row_report.not_checked);
        report.absorb(row_report);
    }
}

fn open_failure(fault: &Error) -> Finding {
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

fn replay_failure(fault: &Error) -> Finding {
    match fault {
        Error::Poisoned { index, .. } => Finding::new(FindingCode::ApplierFailed, fault).at(*index),
        Error::Damaged { place: Place::Entry(_), .. } => {
            Finding::of_error(fault, FindingCode::BrokenChain)
        }
        // Any other damage is in scratch space, and says nothing of the store.
        _ => Finding::of_error(fault, FindingCode::Unreadable),
    }
}

fn check_cursor(scan: &ChainScan, name: &ProjectionName, mark: &Mark, report: &mut Verification) {
    let index = mark.cursor.index;
    let last = scan.last.index;
    let finding = match scan.compare(mark.cursor) {
        Comparison::Matches => return,
        Comparison::Unknown => {
            return report.add_unchecked(name, "its cursor lies past the damage in the log");
        }
        Comparison::OtherHash => {
            let message = format!("{name} applied another entry {index} than the log holds");
            Finding::new(FindingCode::CursorMismatch, message).at(index)
        }
        Comparison::PastHead => {
            let message = format!(
                "{name} has applied index {index}, but the log ends at {last}: it may have lost entries"
            );
            let finding = Finding::new(FindingCode::CursorMismatch, message);
            finding.at(last.next()).repaired_by(repairs::SALVAGE)
        }
    };
    report.add(finding.within(name));
}
