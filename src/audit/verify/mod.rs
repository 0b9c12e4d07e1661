//! Checks one node against its own log.

mod abandoned;
mod bucket;
mod chain;
mod databases;
mod invariants;
mod keys;
mod projections;
mod records;
mod repairs;
mod report;
mod snapshots;
mod stored;
mod tree;

use streambook_model::{Error, LogIndex, Place, Position, ProjectionName, Result};
use streambook_projector::{Mark, snapshot::HistoryRows};

pub use self::report::{
    AbandonedEntries, Finding, FindingCode, LoggedFork, Unchecked, Verdict, Verification,
};
use self::{
    abandoned::list_abandoned,
    bucket::verify_bucket,
    chain::{ChainScan, Comparison},
    databases::{Depth, verify_databases},
    projections::ProjectionCheck,
    stored::StoredProjections,
    tree::TreeCheck,
};
use super::{Audit, origin::Origin, scratch::Scratch, source::Source};

impl Audit {
    /// Checks the chain, the witness and the `anchors`; replays the log in scratch space; compares
    /// every stored row with the replay, each projection at its own cursor; and checks what must
    /// hold across projections. It also checks the Merkle tree, the snapshots, what the bucket holds, and
    /// the files of `data/` and of a member's `raft/`, but reads no payload.
    ///
    /// Whoever can write to a store can also recompute its chain and its witness. Only an anchor or a
    /// [signed head](Self::with_signed_head) that was kept elsewhere shows that nothing up to it was
    /// rewritten or cut off.
    ///
    /// A failure is a finding too, so this returns no error.
    pub fn verify(&self, anchors: &[Position]) -> Verification {
        self.verify_to_depth(Depth::Structure, anchors, None)
    }

    /// Runs [`verify`](Self::verify), and reads every payload under `data/`. A finding names each
    /// range that is damaged. Payloads that lie elsewhere give [`Verdict::CouldNotCheck`].
    pub fn verify_with_payloads(&self, anchors: &[Position]) -> Verification {
        self.verify_to_depth(Depth::Payloads, anchors, None)
    }

    /// Goes on from `verified`, the head of an earlier verification that was `ok`, and checks it as an
    /// anchor.
    ///
    /// It starts at the last snapshot before that and before the other `anchors`, and takes what lies
    /// before on trust. [`Verification::resumed_after`] says where. Without such a snapshot, or with a
    /// signed head, it is a full verification.
    pub fn verify_from(&self, verified: Position, anchors: &[Position]) -> Verification {
        self.verify_to_depth(
            Depth::Structure,
            &[anchors, &[verified]].concat(),
            Some(verified.index),
        )
    }

    fn verify_to_depth(
        &self,
        depth: Depth,
        anchors: &[Position],
        verified: Option<LogIndex>,
    ) -> Verification {
        let mut report = Verification::default();
        if let Origin::Running(past) = &self.origin
            && past.lacks_history()
        {
            match past.with_history() {
                Ok(whole) => {
                    let audit = Self { origin: Origin::Running(whole), ..self.clone() };
                    return audit.verify_to_depth(depth, anchors, verified);
                }
                Err(fault) => report.add(replay_failure(&fault)),
            }
            return report;
        }
        match Source::open(&self.origin, &self.options) {
            Ok(mut source) => {
                if let Some(bucket) = source.files().and_then(|files| files.log.offloaded()) {
                    bucket.clear_cache();
                }
                self.verify_log_and_rows(&mut source, anchors, verified, &mut report);
                if let Some(files) = source.files().filter(|_| !self.origin.is_past()) {
                    verify_bucket(files, report.resumed_after.unwrap_or_default(), &mut report);
                }
                list_abandoned(&source, &self.options.buckets, &mut report);
                verify_databases(&self.origin, &source, depth, &mut report);
            }
            Err(fault) if matches!(self.origin, Origin::Archives(_) | Origin::Bucket(_)) => {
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
        verified: Option<LogIndex>,
        report: &mut Verification,
    ) {
        // Findings about rows are collected apart, so that those about the log are listed first.
        let mut row_report = Verification::default();
        let witness = source.witness();
        let stored = StoredProjections::open(&self.origin, &self.options, source, &mut row_report);
        let tree = TreeCheck::open(self, source);
        // The head is read last, so that in a running store no witness or cursor is ahead of it.
        if let Some(head) = source.files().map(|files| files.log.head()) {
            source.head = head;
        }
        let serving = stored.as_ref().map_or(&[][..], |stored| &stored.serving);
        let cursors = serving.iter().map(|(_, mark)| mark.cursor);
        let expected: Vec<_> =
            anchors.iter().copied().chain(witness.clone().ok()).chain(cursors).collect();
        // Every position that is to be compared must lie at or after the start, and the root of a
        // signed head depends on every entry.
        let verified = verified.filter(|_| self.signed_heads.is_empty());
        let latest_start =
            expected.iter().map(|it| it.index).fold(verified.unwrap_or_default(), Ord::min);
        let scratch = (source.base.index == LogIndex::ZERO)
            .then(|| self.scratch_before(source, latest_start));
        let start = scratch.iter().flatten().next().map_or(source.base, Scratch::cursor);
        if start != source.base {
            report.resumed_after = Some(start.index);
            let why = format!(
                "it went on from an earlier verification, so it took the entries and snapshots \
                 through index {} on trust, and did not check keys against their leases",
                start.index
            );
            report.add_unchecked("earlier entries", why);
        }
        let mut scan = ChainScan::new(source, start, &expected, tree);

        let replayed = match scratch {
            Some(scratch) => scratch.and_then(|scratch| {
                ProjectionCheck::new(
                    &self.options,
                    source,
                    stored.as_ref(),
                    &mut row_report,
                    start.index,
                )
                .run(scratch, &mut scan)
            }),
            None => {
                report.add_unchecked("replay", "the archive lacks the first entries of its log");
                scan.try_for_each(|record| record?.entry().map(drop))
            }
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

    /// Returns the rows of the last snapshot through `index` that serves every built-in projection, or
    /// else empty ones.
    fn scratch_before(&self, source: &Source, index: LogIndex) -> Result<Scratch> {
        let mut scratch = Scratch::new(source, &self.options)?;
        scratch.fast_forward(source, index, HistoryRows::All);
        let is_even = scratch.projectors.iter().all(|it| it.mark().cursor == scratch.cursor());
        if is_even { Ok(scratch) } else { Scratch::new(source, &self.options) }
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
