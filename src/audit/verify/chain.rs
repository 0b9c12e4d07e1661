//! Scans the hash chain, and compares it with positions that were recorded outside the log: the
//! witness, anchors and the cursors of projections.

use std::collections::BTreeMap;

use streambook_log::Record;
use streambook_model::{Activity, ChainHash, Error, LogIndex, Position, Result, UnixMs};

use super::{
    repairs,
    report::{Finding, FindingCode, Verification},
    tree::TreeCheck,
};
use crate::audit::source::{Records, Source};

/// An iterator over the sound prefix of a log. It keeps the error that ends the prefix instead of
/// yielding it, so that a replay does not fail on it.
pub(super) struct ChainScan {
    records: Records,
    base: LogIndex,
    /// The position of the last entry that was read.
    pub(super) last: Position,
    /// The commit time of `last`.
    pub(super) committed_at: UnixMs,
    fault: Option<Error>,
    /// The indexes of the positions to compare, each with its hash once the scan has reached it.
    hashes: BTreeMap<LogIndex, Option<ChainHash>>,
    tree: TreeCheck,
}

/// How a recorded position compares with the log.
pub(super) enum Comparison {
    Matches,
    OtherHash,
    PastHead,
    /// The position lies past damage or before the first entry of an archive.
    Unknown,
}

impl ChainScan {
    /// Starts a scan after `start`. Only the positions in `expected` can be [compared](Self::compare)
    /// afterwards.
    pub(super) fn new(
        source: &Source,
        start: Position,
        expected: &[Position],
        mut tree: TreeCheck,
    ) -> Self {
        let expected = expected.iter().copied().chain(tree.cursor());
        tree.start_after(start.index);
        let mut scan = Self {
            records: source.tracked(Activity::Verify, start.index, source.head.index),
            base: start.index,
            last: start,
            committed_at: UnixMs::default(),
            fault: None,
            hashes: expected.map(|position| (position.index, None)).collect(),
            tree,
        };
        scan.advance_to(start);
        scan
    }

    fn advance_to(&mut self, position: Position) {
        self.last = position;
        if let Some(hash) = self.hashes.get_mut(&position.index) {
            *hash = Some(position.hash);
        }
    }

    /// Returns whether the scan ended at the log's last entry, and not at damage.
    pub(super) fn has_reached_the_end(&self) -> bool {
        self.fault.is_none()
    }

    pub(super) fn compare(&self, position: Position) -> Comparison {
        match self.hashes.get(&position.index).copied().flatten() {
            Some(hash) if hash == position.hash => Comparison::Matches,
            Some(_) => Comparison::OtherHash,
            None if self.fault.is_some() || position.index < self.base => Comparison::Unknown,
            None => Comparison::PastHead,
        }
    }

    /// Reports on the chain, the witness, the anchors and the tree. The scan must have reached its end.
    pub(super) fn report_findings(
        &mut self,
        source: &Source,
        witness: Result<Position>,
        anchors: &[Position],
        report: &mut Verification,
    ) {
        report.head = Some(self.last);
        // Damage at the very end shortens the log, so the scan never reaches it.
        let damage_at_end = || source.files()?.log.storage_damage().cloned();
        if let Some(fault) = self.fault.clone().or_else(damage_at_end) {
            let mut finding = Finding::of_error(&fault, FindingCode::BrokenChain);
            let first_in_doubt = finding.index.unwrap_or(self.last.index.next());
            if finding.code == FindingCode::BrokenChain && source.is_in_bucket(first_in_doubt) {
                finding = finding.repaired_by(repairs::REPLACE_SEGMENT);
            }
            report.add(finding.at(first_in_doubt));
            self.fault = Some(fault);
        }
        match witness {
            Ok(witness) => {
                report.witnessed_through = witness.index;
                self.check(witness, "the witness", FindingCode::WitnessMismatch, report);
            }
            Err(fault) => {
                let mut finding = Finding::new(FindingCode::Unreadable, &fault);
                if matches!(fault, Error::Damaged { .. }) {
                    finding = finding.repaired_by(repairs::SALVAGE_WITHOUT_WITNESS);
                }
                report.add(finding);
            }
        }
        for &anchor in anchors {
            match self.check(anchor, "an anchor", FindingCode::AnchorMismatch, report) {
                Comparison::Matches => {
                    report.anchored_through = report.anchored_through.max(Some(anchor.index));
                }
                Comparison::Unknown => {
                    let message = format!("the anchor {anchor} lies outside the readable entries");
                    report.add(Finding::new(FindingCode::Unreadable, message).at(anchor.index));
                }
                Comparison::OtherHash | Comparison::PastHead => {}
            }
        }
        self.tree.report_findings(source, self, report);
    }

    /// Compares a position with the log, and reports a mismatch under `code`.
    fn check(
        &self,
        position: Position,
        label: &str,
        code: FindingCode,
        report: &mut Verification,
    ) -> Comparison {
        let comparison = self.compare(position);
        let index = position.index;
        let last = self.last.index;
        match comparison {
            Comparison::Matches | Comparison::Unknown => {}
            Comparison::OtherHash => {
                let message = format!(
                    "{label} has another chain hash at index {index}: that entry or an earlier one differs"
                );
                report.add(Finding::new(code, message).at(index));
            }
            Comparison::PastHead => {
                let message = format!("the log ends at {last}, but {label} saw it reach {index}");
                report.add(Finding::new(code, message).at(last.next()));
            }
        }
        comparison
    }
}

impl Iterator for ChainScan {
    type Item = Result<Record>;

    fn next(&mut self) -> Option<Self::Item> {
        match self.records.next()? {
            Ok(record) => {
                self.advance_to(record.position());
                self.tree.push(&record);
                // The replay reports a header that does not decode.
                if let Ok(header) = record.header() {
                    self.committed_at = header.committed_at;
                }
                Some(Ok(record))
            }
            Err(fault) => {
                self.fault = Some(fault);
                None
            }
        }
    }
}
