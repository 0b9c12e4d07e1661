//! Finds the stream and partition that payloads belong to, which only the source log records.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};
use streambook_data::{End, Gap, IdleLogs, Offset};
use streambook_model::{Error, Event, LogId, Place, Result, StreamIdentifier, TenantName};

use super::source::Source;

/// Consecutive offsets of one partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct PayloadRange {
    /// The partition's log.
    pub log_id: LogId,
    /// Whose log that is, unless the entry that says so is damaged or lost.
    #[serde(flatten)]
    pub owner: Option<LogOwner>,
    /// The first offset.
    #[cfg_attr(feature = "utoipa", schema(value_type = u64))]
    pub offset: Offset,
    /// The offset after the last one, if that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "utoipa", schema(value_type = Option<u64>))]
    pub end: Option<Offset>,
}

/// The partition that a log was issued to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct LogOwner {
    /// The stream's tenant.
    pub tenant: TenantName,
    /// The stream, which may have been dropped since.
    pub stream: StreamIdentifier,
    /// The partition's number.
    pub partition: u32,
}

impl fmt::Display for PayloadRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.end {
            Some(end) => write!(f, "offsets {} to {}", self.offset, end.get().saturating_sub(1)),
            None => write!(f, "offsets from {}", self.offset),
        }?;
        let Some(LogOwner { tenant, stream, partition }) = &self.owner else {
            return write!(f, " of log {}", self.log_id);
        };
        write!(f, " of partition {partition} of {:?}", stream.to_string())?;
        if tenant.is_default() { Ok(()) } else { write!(f, " of tenant {:?}", tenant.as_str()) }
    }
}

/// Reads every payload of `logs`, and fails with the first range that is damaged.
pub(super) fn require_sound_payloads(source: &Source, logs: &IdleLogs) -> Result<()> {
    let mut first_damaged = None;
    logs.read_payloads(|gap| {
        if !gap.is_recorded && first_damaged.is_none() {
            first_damaged = Some(gap);
        }
    })?;
    let Some(range) = describe_gaps(source, first_damaged.as_slice()).pop() else { return Ok(()) };
    let cause = format!("{range} cannot be read; a salvage keeps what is sound");
    Err(Error::damaged(Place::Payload(range.log_id, range.offset.get()), cause))
}

/// Returns each gap with the partition that it belongs to, in the same order.
pub(super) fn describe_gaps(source: &Source, gaps: &[Gap]) -> Vec<PayloadRange> {
    if gaps.is_empty() {
        return Vec::new();
    }
    let mut owners: BTreeMap<_, _> = gaps.iter().map(|gap| (gap.log, None)).collect();
    for_each_change_of_owner(source, |log_id, owner| {
        if owner.is_some()
            && let Some(known) = owners.get_mut(&log_id)
        {
            *known = owner;
        }
    });
    let describe = |Gap { log, offsets, .. }: &Gap| PayloadRange {
        log_id: *log,
        owner: owners[log].clone(),
        offset: offsets.start,
        end: Some(offsets.end),
    };
    gaps.iter().map(describe).collect()
}

/// Returns, for each partition of a live stream whose end is not known, the offset that it issues
/// next.
pub(super) fn unknown_ends(source: &Source, ends: &BTreeMap<LogId, End>) -> Vec<PayloadRange> {
    let mut live = BTreeMap::new();
    for_each_change_of_owner(source, |log_id, owner| {
        match owner {
            Some(owner) => live.insert(log_id, owner),
            None => live.remove(&log_id),
        };
    });
    let mut ranges = Vec::new();
    for (log_id, owner) in live {
        let offset = match ends.get(&log_id) {
            Some(End::Known) => continue,
            Some(End::AtLeast(offset)) => *offset,
            None => Offset::ZERO,
        };
        ranges.push(PayloadRange { log_id, owner: Some(owner), offset, end: None });
    }
    ranges
}

/// Calls `visit` with the owner of each log that joins a stream's layout, and with `None` for each
/// log whose stream is dropped. It stops at damage in the source log, which its callers report.
fn for_each_change_of_owner(source: &Source, mut visit: impl FnMut(LogId, Option<LogOwner>)) {
    for record in source.prefix(source.head.index) {
        let Ok(entry) = record.and_then(|record| record.entry()) else { return };
        for event in &entry.events {
            if let Event::StreamCreated { stream } | Event::StreamGrown { stream } = event {
                for (&log_id, partition) in stream.layout.log_ids.iter().zip(0..) {
                    let owner = LogOwner {
                        tenant: entry.tenant.clone(),
                        stream: stream.identifier.clone(),
                        partition,
                    };
                    visit(log_id, Some(owner));
                }
            } else if let Event::StreamDropped { stream } = event {
                for &log_id in &stream.layout.log_ids {
                    visit(log_id, None);
                }
            }
        }
    }
}
