//! Computes the Merkle tree from the entries, and compares the saved tree and signed heads with it.

use streambook_log::{
    Access, Record,
    tree::{Tree, TreeScan},
};
use streambook_model::{LogIndex, Position};
use streambook_proof::{TreeHash, TreeHead};

use super::{
    chain::{ChainScan, Comparison},
    report::{Finding, FindingCode, Verification},
};
use crate::audit::{Audit, source::Source};

/// What a log's tree is to be compared with.
pub(super) struct TreeCheck {
    saved: Option<Tree>,
    heads: Vec<ExpectedHead>,
    scan: Option<TreeScan>,
    /// The findings that are known before the entries are read.
    report: Verification,
}

struct ExpectedHead {
    head: TreeHead,
    /// Whether the caller gave it. Any other lies beside the log, and so vouches for nothing.
    is_anchor: bool,
    /// The root that the entries give, once the scan has reached it.
    found: Option<TreeHash>,
}

impl TreeCheck {
    /// Reads the saved tree and the heads. In a running store, that must come before the log's head is read.
    pub(super) fn open(audit: &Audit, source: &Source) -> Self {
        let mut check =
            Self { saved: None, heads: Vec::new(), scan: None, report: Verification::default() };
        for (signed, key) in &audit.signed_heads {
            match signed.verify(key) {
                Ok(head) => check.expect(head, true),
                Err(fault) => check.report.add(Finding::new(FindingCode::BadSignature, fault)),
            }
        }
        if audit.origin.is_past() {
            return check;
        }
        match source.signed_head() {
            Ok(Some(kept)) => check.expect(kept.unverified(), false),
            Ok(None) => {}
            Err(fault) => check.report.add(Finding::of_error(&fault, FindingCode::TreeDamaged)),
        }
        if let Some(files) = source.files() {
            match Tree::open(&files.directory.tree_path(), Access::ReadOnly) {
                Ok(saved) => check.saved = saved,
                Err(fault) => check.report.add(Finding::of_error(&fault, FindingCode::TreeDamaged)),
            }
        }
        check
    }

    fn expect(&mut self, head: &TreeHead, is_anchor: bool) {
        self.heads.push(ExpectedHead { head: head.clone(), is_anchor, found: None });
    }

    /// The last entry that the saved tree has.
    pub(super) fn cursor(&self) -> Option<Position> {
        self.saved.as_ref().map(Tree::head)
    }

    /// Prepares for the entries after `start`. What lies before that is left unchecked.
    pub(super) fn start_after(&mut self, start: LogIndex) {
        self.saved.take_if(|it| it.head().index < start);
        if start > LogIndex::ZERO {
            // Only the saved tree knows the earlier entries.
            let reached = self.cursor().map(|it| it.index);
            self.heads.retain(|it| it.is_anchor || (reached.is_some() && it.head.size >= start));
            if reached.is_none() {
                return;
            }
        }
        match TreeScan::new(self.saved.clone(), start) {
            Ok(scan) => self.scan = Some(scan),
            Err(fault) => self.report.add(Finding::of_error(&fault, FindingCode::TreeDamaged)),
        }
        self.note_root(start);
    }

    pub(super) fn push(&mut self, record: &Record) {
        let index = record.position().index;
        // A log that nobody has signed or proven costs no hashing.
        if let Some(scan) = &mut self.scan
            && (scan.is_comparing() || self.heads.iter().any(|it| it.head.size >= index))
        {
            scan.push(record);
            self.note_root(index);
        }
    }

    fn note_root(&mut self, size: LogIndex) {
        for expected in self.heads.iter_mut().filter(|it| it.head.size == size) {
            expected.found = self.scan.as_ref().map(TreeScan::root);
        }
    }

    /// Reports on the tree and the heads. `chain` must have reached its end.
    pub(super) fn report_findings(
        &self,
        source: &Source,
        chain: &ChainScan,
        report: &mut Verification,
    ) {
        report.absorb(self.report.clone());
        for expected in &self.heads {
            expected.check(source, chain, report);
        }
        let Some((cursor, scan)) = self.cursor().zip(self.scan.as_ref()) else { return };
        match (chain.compare(cursor), scan.outcome()) {
            (Comparison::OtherHash | Comparison::PastHead, _) => {
                let message =
                    format!("the Merkle tree was built from {cursor}, which the log lacks");
                report.add(Finding::new(FindingCode::TreeDamaged, message).at(cursor.index));
            }
            (_, Err(fault)) => report.add(Finding::of_error(&fault, FindingCode::TreeDamaged)),
            (Comparison::Matches, Ok(())) => report.tree_through = Some(cursor.index),
            (Comparison::Unknown, Ok(())) => {
                report.add_unchecked("tree", "it ends past the damage in the log");
            }
        }
    }
}

impl ExpectedHead {
    fn check(&self, source: &Source, chain: &ChainScan, report: &mut Verification) {
        let TreeHead { origin, size, root, .. } = &self.head;
        let label =
            if self.is_anchor { "the signed head" } else { "the signed head beside the log" };
        let mismatch = |message| Finding::new(FindingCode::SignedHeadMismatch, message);
        let last = chain.last.index;
        report.add(match self.found {
            _ if !origin.is_of(source.store_id) => {
                mismatch(format!("{label} is of another store: {origin}"))
            }
            Some(found) if found == *root => {
                let anchored = Some(*size).filter(|_| self.is_anchor);
                report.anchored_through = report.anchored_through.max(anchored);
                return;
            }
            Some(_) => mismatch(format!(
                "{label} has another root at index {size}: that entry or an earlier one differs"
            ))
            .at(*size),
            None if *size > last && chain.has_reached_the_end() => {
                mismatch(format!("the log ends at {last}, but {label} saw it reach {size}"))
                    .at(last.next())
            }
            None => {
                let message = format!("{label} covers entries that could not be read");
                Finding::new(FindingCode::Unreadable, message).at(*size)
            }
        });
    }
}
