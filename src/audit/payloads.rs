//! Saying which stream and partition some payloads belong to, which only the log knows.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};
use streambook_data::{End, Gap, IdleLogs, Offset};
use streambook_model::{Error, Event, LogId, Place, Result, StreamIdentifier, TenantName};

use super::Source;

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

impl Source {
    /// Reads every payload of `logs`, and fails with the first stretch that is damaged.
    pub(super) fn require_sound_payloads(&self, logs: &IdleLogs) -> Result<()> {
        let mut first = None;
        logs.read_payloads(|gap| {
            if !gap.is_recorded {
                first.get_or_insert(gap);
            }
        })?;
        let Some(range) = self.ranges_of(first.as_slice()).pop() else { return Ok(()) };
        let cause = format!("{range} cannot be read; a salvage keeps what is sound");
        Err(Error::damaged(Place::Payload(range.log_id, range.offset.get()), cause))
    }

    /// The gaps with their owners, in the same order.
    pub(super) fn ranges_of(&self, gaps: &[Gap]) -> Vec<PayloadRange> {
        let mut owners: BTreeMap<_, _> = gaps.iter().map(|gap| (gap.log, None)).collect();
        if !gaps.is_empty() {
            self.for_each_change_of_owner(|log_id, owner| {
                if let Some((known, owner)) = owners.get_mut(&log_id).zip(owner) {
                    *known = Some(owner);
                }
            });
        }
        let range = |Gap { log, offsets, .. }: &Gap| PayloadRange {
            log_id: *log,
            owner: owners[log].clone(),
            offset: offsets.start,
            end: Some(offsets.end),
        };
        gaps.iter().map(range).collect()
    }

    /// For each partition of a live stream whose end is not known, the offsets that it issues next.
    pub(super) fn unknown_ends(&self, ends: &BTreeMap<LogId, End>) -> Vec<PayloadRange> {
        let mut live = BTreeMap::new();
        self.for_each_change_of_owner(|log_id, owner| match owner {
            Some(owner) => drop(live.insert(log_id, owner)),
            None => drop(live.remove(&log_id)),
        });
        let unknown =
            |(log_id, owner)| match ends.get(&log_id).unwrap_or(&End::AtLeast(Offset::ZERO)) {
                End::Known => None,
                &End::AtLeast(offset) => {
                    Some(PayloadRange { log_id, owner: Some(owner), offset, end: None })
                }
            };
        live.into_iter().filter_map(unknown).collect()
    }

    /// Tells of each log that joins a stream's layout or, with `None`, whose stream is dropped. It
    /// stops at damage in the log, which its callers report.
    fn for_each_change_of_owner(&self, mut visit: impl FnMut(LogId, Option<LogOwner>)) {
        for entry in self.prefix(self.head.index).map_while(|record| record.ok()?.entry().ok()) {
            for event in &entry.events {
                if let Event::StreamCreated { stream } | Event::StreamGrown { stream } = event {
                    for (&log_id, partition) in stream.layout.log_ids.iter().zip(0..) {
                        let (tenant, stream) = (entry.tenant.clone(), stream.identifier.clone());
                        visit(log_id, Some(LogOwner { tenant, stream, partition }));
                    }
                } else if let Event::StreamDropped { stream } = event {
                    stream.layout.log_ids.iter().for_each(|&log_id| visit(log_id, None));
                }
            }
        }
    }
}
