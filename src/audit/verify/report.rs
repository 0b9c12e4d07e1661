//! The result of a verification: its verdict and its findings.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use streambook_model::{Digest, Error, ForkCause, LogIndex, Place, Position, ProjectionName};

use super::repairs;
use crate::audit::payloads::PayloadRange;

/// At most this many findings with the same code and projection are listed. The rest are counted.
const SIMILAR_FINDINGS_MAX: usize = 20;
/// Ranges of payloads have a higher limit, because an operator may have to replace each of them.
pub(super) const PAYLOAD_RANGES_MAX: usize = 10_000;

/// The outcome of a verification. A later one is graver.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Verdict {
    /// Every check ran, and passed.
    #[default]
    Ok,
    /// Nothing was found wrong, but a check could not run.
    CouldNotCheck,
    /// Something is wrong.
    Mismatch,
}

/// What was checked, and what was found.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Verification {
    /// The gravest that any finding calls for.
    pub verdict: Verdict,
    /// The end of the log's sound prefix, unless the log could not be opened.
    pub head: Option<Position>,
    /// The hash of each projection's rows, as a replay to that head gives them.
    pub digests: BTreeMap<ProjectionName, Digest>,
    /// What is wrong: the log first, then the rows, then the other databases.
    pub findings: Vec<Finding>,
    /// How many more there were of kinds that are already listed.
    pub findings_omitted: u64,
    /// What the verdict does not cover.
    #[cfg_attr(feature = "utoipa", schema(value_type = Vec<String>))]
    pub not_checked: Vec<Unchecked>,
    /// How far the store's witness, or an archive's header, says that the log reached. Had entries
    /// after this been cut off, only an anchor would show it.
    pub witnessed_through: LogIndex,
    /// The highest anchor or signed head that the log was found to hold.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub anchored_through: Option<LogIndex>,
    /// The last entry of the saved Merkle tree, if there is one and it is sound.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tree_through: Option<LogIndex>,
    /// If the verification went on from an earlier one, the entry after which it began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resumed_after: Option<LogIndex>,
    /// How many entries under `data/` were read and found sound, if payloads were read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub payloads_read: Option<u64>,
    /// Each place where the log went on from a copy of the store, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub forks: Vec<LoggedFork>,
    /// The entries that those forks left behind, as far as the log's bucket has them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub abandoned: Vec<AbandonedEntries>,
    /// What an operator should know, although it is no fault and does not change the verdict.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<Finding>,
}

/// A fork of history. The store that was copied may have other entries from this index on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct LoggedFork {
    /// The `history_forked` entry.
    pub index: LogIndex,
    /// How the copy came to be.
    pub cause: ForkCause,
}

/// Consecutive entries of an earlier fork of history, which the verified log does not have.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct AbandonedEntries {
    /// The first of them.
    pub from: LogIndex,
    /// The last that the bucket has.
    pub through: LogIndex,
    /// Where to read them, as `URL#FORK`.
    pub url: String,
}

/// One thing that is wrong, or that kept a check from running. It never shows a row's value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Finding {
    /// Its kind.
    pub code: FindingCode,
    /// What was found.
    pub message: String,
    /// The first entry in doubt or, for a row, the cursor that it was compared at.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub index: Option<LogIndex>,
    /// The projection that it is in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub projection: Option<ProjectionName>,
    /// The row's key, with unprintable bytes escaped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// The payloads that it is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub payloads: Option<PayloadRange>,
    /// What to do about it.
    pub repair: String,
}

/// The kind of a [`Finding`]. Its snake-case name is the code that scripts see.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum FindingCode {
    /// An entry is missing, changed or unreadable, or the file around it is damaged.
    BrokenChain,
    /// The log ends before its witness, or has another hash there.
    WitnessMismatch,
    /// The log ends before an anchor, or has another hash there.
    AnchorMismatch,
    /// A stored row has another value than the replay gives.
    RowChanged,
    /// A row of the replay is not stored.
    RowMissing,
    /// A stored row is not in the replay.
    RowUnexpected,
    /// A projection's cursor is not in the log, or is not the one that a replay gives.
    CursorMismatch,
    /// Files under `derived/` are damaged.
    DerivedDamaged,
    /// An applier fails on an entry that it must be able to apply.
    ApplierFailed,
    /// A stream has both a record and a tombstone.
    TombstonedStreamLives,
    /// Two partitions were given one log id.
    LogIdReused,
    /// A fence token is not above all before it.
    FenceReused,
    /// A checkpoint points at an entry that had not been written.
    CheckpointPastHead,
    /// An entry was committed earlier than the one before it.
    TimeReversed,
    /// A check could not run.
    Unreadable,
    /// A warning: the last entry's commit time is ahead of the clock.
    ClockSkew,
    /// `data/` is missing, or files in it are missing or damaged.
    DataDamaged,
    /// Consecutive payloads of one partition cannot be read.
    PayloadsDamaged,
    /// A warning: a salvage has recorded that these payloads are lost.
    PayloadsLost,
    /// Files under a member's `raft/` are missing or damaged.
    RaftDamaged,
    /// An entry has another format than the log had reached, or an event that its format lacks.
    FormatMismatch,
    /// A key's version is not its entry's index, or a key and its lease disagree.
    KeyInconsistent,
    /// An entry renames a stream whose logical name is exclusive, or at the head another stream has
    /// that name too.
    ExclusiveNameViolated,
    /// A snapshot has lost a file, or has other rows than the replay gives.
    SnapshotDamaged,
    /// The bucket has lost entries that `log/` still has.
    SegmentDamaged,
    /// The saved Merkle tree is not that of the log, or the signed head beside the log is unreadable.
    TreeDamaged,
    /// The log ends before a signed head, or has another root there.
    SignedHeadMismatch,
    /// A head that was given has no valid signature by the key that was given.
    BadSignature,
}

/// Something that a verdict does not cover. Its JSON form is just `what`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unchecked {
    /// A projection's name, `replay`, `tree`, `earlier entries` or `earlier forks`.
    pub what: String,
    /// The reason.
    pub why: String,
}

impl Serialize for Unchecked {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.what)
    }
}

impl<'de> Deserialize<'de> for Unchecked {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self { what: String::deserialize(deserializer)?, why: String::new() })
    }
}

impl Verification {
    pub(super) fn add(&mut self, finding: Finding) {
        let is_fault = finding.code != FindingCode::Unreadable;
        let verdict = if is_fault { Verdict::Mismatch } else { Verdict::CouldNotCheck };
        self.verdict = self.verdict.max(verdict);
        let is_similar =
            |it: &&Finding| it.code == finding.code && it.projection == finding.projection;
        if finding.payloads.is_some()
            || self.findings.iter().filter(is_similar).count() < SIMILAR_FINDINGS_MAX
        {
            self.findings.push(finding);
        } else {
            self.findings_omitted += 1;
        }
    }

    /// Adds the findings, forks and warnings of a part that was checked separately.
    pub(super) fn absorb(&mut self, part: Self) {
        for finding in part.findings {
            self.add(finding);
        }
        self.findings_omitted += part.findings_omitted;
        self.forks.extend(part.forks);
        self.warnings.extend(part.warnings);
    }

    pub(super) fn replace_repair(&mut self, old: &str, new: &str) {
        for finding in self.findings.iter_mut().filter(|finding| finding.repair == old) {
            new.clone_into(&mut finding.repair);
        }
    }

    /// Records that the verdict does not cover `what`.
    pub(super) fn add_unchecked(&mut self, what: impl fmt::Display, why: impl fmt::Display) {
        self.not_checked.push(Unchecked { what: what.to_string(), why: why.to_string() });
    }
}

impl FindingCode {
    /// Returns the advice for a finding of which only the code is known.
    fn default_repair(self) -> &'static str {
        match self {
            Self::BrokenChain | Self::WitnessMismatch => repairs::SALVAGE,
            Self::DataDamaged | Self::PayloadsDamaged => repairs::SALVAGE_DATA,
            Self::PayloadsLost => repairs::TRIM,
            Self::RaftDamaged => repairs::REFILL_MEMBER,
            Self::AnchorMismatch => repairs::CHECK_ANCHOR,
            Self::SignedHeadMismatch => repairs::CHECK_SIGNED_HEAD,
            Self::BadSignature => repairs::CHECK_KEY,
            Self::TreeDamaged => repairs::DELETE_TREE,
            Self::RowChanged
            | Self::RowMissing
            | Self::RowUnexpected
            | Self::CursorMismatch
            | Self::DerivedDamaged => repairs::REBUILD,
            Self::ApplierFailed
            | Self::TombstonedStreamLives
            | Self::LogIdReused
            | Self::FenceReused
            | Self::CheckpointPastHead
            | Self::FormatMismatch
            | Self::KeyInconsistent
            | Self::ExclusiveNameViolated
            | Self::TimeReversed => repairs::REPORT_BUG,
            Self::SnapshotDamaged => repairs::DELETE_SNAPSHOT,
            Self::SegmentDamaged => repairs::OFFLOAD_AGAIN,
            Self::ClockSkew => repairs::CORRECT_CLOCK,
            Self::Unreadable => repairs::RETRY,
        }
    }
}

impl Finding {
    pub(super) fn new(code: FindingCode, message: impl fmt::Display) -> Self {
        Self {
            code,
            message: message.to_string(),
            index: None,
            projection: None,
            key: None,
            payloads: None,
            repair: code.default_repair().to_owned(),
        }
    }

    /// Turns an error into a finding. Damage gets the code `if_damaged`. Any other error
    /// shows only that a check could not run.
    pub(super) fn of_error(error: &Error, if_damaged: FindingCode) -> Self {
        match error {
            Error::Damaged { place: Place::Entry(index), .. } => {
                Self::new(if_damaged, error).at(*index)
            }
            Error::Damaged { .. } => Self::new(if_damaged, error),
            Error::NewerFormat { place: Place::Entry(index), .. } => {
                Self::new(FindingCode::Unreadable, error).at(*index)
            }
            _ => Self::new(FindingCode::Unreadable, error),
        }
    }

    pub(super) fn at(self, index: LogIndex) -> Self {
        Self { index: Some(index), ..self }
    }

    pub(super) fn within(self, projection: &ProjectionName) -> Self {
        Self { projection: Some(projection.clone()), ..self }
    }

    pub(super) fn keyed(self, key: impl fmt::Display) -> Self {
        Self { key: Some(key.to_string()), ..self }
    }

    pub(super) fn repaired_by(self, repair: &str) -> Self {
        Self { repair: repair.to_owned(), ..self }
    }
}
