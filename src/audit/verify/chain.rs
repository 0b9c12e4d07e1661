//! Walking the chain, and comparing it with positions that were noted outside it.

use std::collections::BTreeMap;

use streambook_log::Record;
use streambook_model::{ChainHash, Error, LogIndex, Position, Result, UnixMs};

use super::{Finding, FindingCode, Verification, repairs};
use crate::audit::source::{Records, Source};

/// The sound prefix of a log. It keeps the error that ends it, so that a replay sees none.
pub(super) struct Walk {
    records: Records,
    base: LogIndex,
    pub(super) last: Position,
    /// The commit time of `last`.
    pub(super) committed_at: UnixMs,
    fault: Option<Error>,
    /// The indexes that someone has a claim about, and the hashes that were met there.
    seen: BTreeMap<LogIndex, Option<ChainHash>>,
}

/// How a noted position compares with the log.
pub(super) enum Fit {
    Holds,
    OtherHash,
    PastHead,
    /// It lies past damage or before the first entry of an archive.
    Unknown,
}

impl Walk {
    pub(super) fn new(source: &Source, claims: impl Iterator<Item = Position>) -> Self {
        let mut walk = Self {
            records: source.prefix(source.head.index),
            base: source.base.index,
            last: source.base,
            committed_at: UnixMs::default(),
            fault: None,
            seen: claims.map(|claim| (claim.index, None)).collect(),
        };
        walk.pass(source.base);
        walk
    }

    fn pass(&mut self, position: Position) {
        self.last = position;
        if let Some(hash) = self.seen.get_mut(&position.index) {
            *hash = Some(position.hash);
        }
    }

    pub(super) fn fit(&self, claim: Position) -> Fit {
        match self.seen.get(&claim.index).copied().flatten() {
            Some(hash) if hash == claim.hash => Fit::Holds,
            Some(_) => Fit::OtherHash,
            None if self.fault.is_some() || claim.index < self.base => Fit::Unknown,
            None => Fit::PastHead,
        }
    }

    /// Reports on the log, once it has been walked to its end.
    pub(super) fn conclude(
        &mut self,
        source: &Source,
        witness: Result<Position>,
        anchors: &[Position],
        report: &mut Verification,
    ) {
        report.head = Some(self.last);
        // Damage at the very end shortens the log, so the walk never meets it.
        let at_end = || source.files()?.log.storage_damage().cloned();
        if let Some(fault) = self.fault.clone().or_else(at_end) {
            let finding = Finding::of_error(&fault, FindingCode::BrokenChain);
            let first_in_doubt = finding.index.unwrap_or(self.last.index.next());
            report.add(finding.at(first_in_doubt));
            self.fault = Some(fault);
        }
        match witness {
            Ok(witness) => {
                report.witnessed_through = witness.index;
                self.check(witness, "the witness", FindingCode::WitnessMismatch, report);
            }
            Err(fault) => {
                let is_lost = matches!(fault, Error::Damaged { .. });
                let finding = Finding::new(FindingCode::Unreadable, fault);
                report.add(match is_lost {
                    true => finding.repaired_by(repairs::SALVAGE_WITHOUT_WITNESS),
                    false => finding,
                });
            }
        }
        for &anchor in anchors {
            match self.check(anchor, "an anchor", FindingCode::AnchorMismatch, report) {
                Fit::Holds => {
                    report.anchored_through = report.anchored_through.max(Some(anchor.index));
                }
                Fit::Unknown => {
                    let message = format!("the anchor {anchor} lies outside the readable entries");
                    report.add(Finding::new(FindingCode::Unreadable, message).at(anchor.index));
                }
                Fit::OtherHash | Fit::PastHead => {}
            }
        }
    }

    fn check(
        &self,
        claim: Position,
        whose: &str,
        code: FindingCode,
        report: &mut Verification,
    ) -> Fit {
        let (fit, index, last) = (self.fit(claim), claim.index, self.last.index);
        match fit {
            Fit::Holds | Fit::Unknown => {}
            Fit::OtherHash => {
                let message = format!(
                    "{whose} has another chain hash at index {index}: that entry or an earlier one differs"
                );
                report.add(Finding::new(code, message).at(index));
            }
            Fit::PastHead => {
                let message = format!("the log ends at {last}, but {whose} saw it reach {index}");
                report.add(Finding::new(code, message).at(last.next()));
            }
        }
        fit
    }
}

impl Iterator for Walk {
    type Item = Result<Record>;

    fn next(&mut self) -> Option<Self::Item> {
        match self.records.next()? {
            Ok(record) => {
                self.pass(record.position());
                // A header that does not decode is the replay's to report.
                self.committed_at = record.header().map_or(self.committed_at, |it| it.committed_at);
                Some(Ok(record))
            }
            Err(fault) => {
                self.fault = Some(fault);
                None
            }
        }
    }
}
