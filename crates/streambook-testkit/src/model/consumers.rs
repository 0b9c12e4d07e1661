//! Leases, checkpoints, diagnostics, quarantines and forks.

use serde::Serialize;
use serde_json::{Value, json};
use streambook_model::{ErrorCode::*, internal::CursorInternals, *};

use super::{DAY_MS, Execution, Model, Outcome, is_ahead, require, rules};

const BUILT_IN: [&str; 6] =
    ["catalog", "tombstones", "materialization", "presence", "bookkeeping", "history"];

/// Sorts consumers before projections, and each by name.
pub(super) type FollowerKey = (bool, String);

pub(super) fn key_of(follower: &Follower) -> FollowerKey {
    match follower {
        Follower::Consumer(id) => (false, id.to_string()),
        Follower::Projection(name) => (true, name.to_string()),
        other => (true, other.to_string()),
    }
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct ConsumerState {
    id: ConsumerId,
    generation: u64,
    pub(crate) subject: Option<Subject>,
    checkpoint: Option<CheckpointState>,
    pub(crate) lease: Option<LeaseState>,
    held: bool,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct LeaseState {
    owner: Owner,
    pub(crate) fence: u64,
    acquired_at: UnixMs,
    expires_at: u64,
    taken_from: Option<Owner>,
    #[serde(skip)]
    granted_at: UnixMs,
}

#[derive(Clone, Debug, Serialize)]
struct CheckpointState {
    cursor: Cursor,
    owner: Owner,
    fence: u64,
    software_version: String,
    receipt: Option<String>,
    at: UnixMs,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct QuarantineState {
    pub(crate) follower: Follower,
    pub(crate) index: LogIndex,
    reason: String,
    actor: Actor,
    at: UnixMs,
}

impl ConsumerState {
    pub(super) fn receipt(&self) -> Option<&str> {
        self.checkpoint.as_ref()?.receipt.as_deref()
    }

    fn new(id: &ConsumerId, generation: u64) -> Self {
        let id = id.clone();
        Self { id, generation, subject: None, checkpoint: None, lease: None, held: false }
    }

    fn is_running(&self, now: UnixMs) -> bool {
        self.lease
            .as_ref()
            .is_some_and(|it| it.expires_at > now.get() && !is_ahead(it.granted_at, now))
    }
}

impl Model {
    pub(super) fn fork(&mut self, now: UnixMs) {
        let by_time = u128::from(now.max(self.committed_at).get()) * 2048;
        for last in [&mut self.issued.log_id, &mut self.issued.fence] {
            let minimum = *last + 1 + (1 << 20);
            let next = by_time.max(minimum.into());
            let now = u128::from(now.get());
            let restore_offset =
                if next / 2048 > now + u128::from(rules::SKEW_MS) { now * 8 } else { 0 };
            *last = minimum.max((next + restore_offset).min((1 << 53) - (1 << 40)) as u64) - 1;
        }
        for record in self.tenants.values_mut().flat_map(|it| it.consumers.values_mut()) {
            record.lease = None;
            record.held = true;
        }
        for lease in self.tenants.values_mut().flat_map(|it| it.key_leases.values_mut()) {
            lease.is_void = true;
        }
    }
}

impl Execution<'_> {
    pub(super) fn consumer_command(&mut self, command: &Command) -> Option<Outcome> {
        Some(match command {
            Command::AcquireLease { consumer, subject, owner, duration_ms } => {
                self.acquire(consumer, subject, owner, *duration_ms)
            }
            Command::RenewLease { consumer, fence, duration_ms } => {
                self.renew(consumer, *fence, *duration_ms)
            }
            Command::ReleaseLease { consumer, fence } => (self.check_lease(consumer, *fence))
                .map(|(record, _)| self.put_consumer(ConsumerState { lease: None, ..record })),
            Command::Checkpoint { consumer, fence, cursor, software_version } => {
                self.checkpoint(consumer, *fence, cursor, software_version, None)
            }
            Command::CheckpointWithReceipt {
                consumer,
                fence,
                cursor,
                software_version,
                receipt,
            } => self.checkpoint(consumer, *fence, cursor, software_version, Some(receipt)),
            Command::RebuildConsumer(id) => {
                self.reason().and(self.load_consumer(id)).map(|record| {
                    self.catalog.last_diagnostics.remove(&(false, id.to_string()));
                    self.put_consumer(ConsumerState::new(id, record.generation + 1))
                })
            }
            Command::ResumeConsumer(id) => {
                self.reason().and(self.load_consumer(id)).map(|record| {
                    if record.held {
                        self.put_consumer(ConsumerState { held: false, ..record })
                    } else {
                        Value::Null
                    }
                })
            }
            Command::RemoveConsumer(id) => self.remove(id),
            Command::RecordDiagnostic { follower, severity, index, message } => {
                let report = json!({
                    "follower": follower, "severity": severity, "index": index, "message": message,
                    "at": self.committed_at,
                });
                Ok(self.record_diagnostic(key_of(follower), report))
            }
            Command::Quarantine { follower, index } => self.quarantine(follower, *index),
            Command::LiftQuarantine { follower, index } => {
                let lifted = self.catalog.quarantines.remove(&(key_of(follower), *index));
                self.found(lifted)
            }
            _ => return None,
        })
    }

    fn acquire(&mut self, id: &ConsumerId, subject: &Subject, owner: &Owner, ms: u64) -> Outcome {
        rules::subject(subject)?;
        let expires_at = self.expires_at(ms)?;
        let record = self.load_consumer(id).unwrap_or_else(|_| ConsumerState::new(id, 1));
        require(!record.held, ConsumerHeld)?;
        require(record.subject.as_ref().is_none_or(|it| it == subject), InvalidCursor)?;
        let taken_from = record.lease.clone().map(|it| it.owner).filter(|it| it != owner);
        require(taken_from.is_none() || !record.is_running(self.now), LeaseHeld)?;
        if subject.family == Family::Kv {
            self.require_format_2()?;
        }
        self.issued.fence += 1;
        let lease = Some(LeaseState {
            owner: owner.clone(),
            fence: self.issued.fence,
            acquired_at: self.now,
            expires_at,
            taken_from,
            granted_at: self.now,
        });
        let reply = json!(lease);
        self.put_consumer(ConsumerState { subject: Some(subject.clone()), lease, ..record });
        Ok(reply)
    }

    fn renew(&mut self, id: &ConsumerId, fence: FenceToken, ms: u64) -> Outcome {
        let expires_at = self.expires_at(ms)?;
        let (record, lease) = self.check_lease(id, fence)?;
        // The log has the clock only if the commit time is ahead of it.
        let granted_at =
            if is_ahead(self.committed_at, self.now) { self.now } else { self.committed_at };
        let lease = Some(LeaseState { expires_at, granted_at, ..lease });
        let reply = json!(lease);
        self.put_consumer(ConsumerState { lease, ..record });
        Ok(reply)
    }

    fn checkpoint(
        &mut self,
        id: &ConsumerId,
        fence: FenceToken,
        to: &Cursor,
        software_version: &str,
        receipt: Option<&str>,
    ) -> Outcome {
        receipt.map_or(Ok(()), rules::name)?;
        let (record, LeaseState { owner, fence, .. }) = self.check_lease(id, fence)?;
        require(*to.tenant() == self.request.tenant, InvalidCursor)?;
        require(record.subject.as_ref() == Some(to.subject()), InvalidCursor)?;
        require(to.index() <= self.head, InvalidCursor)?;
        let last_receipt = record.receipt();
        let receipt = receipt.or(last_receipt);
        if let Some(CheckpointState { cursor: from, .. }) = &record.checkpoint {
            if from == to && receipt == last_receipt {
                return Ok(Value::Null);
            }
            // The whole of an entry lies after any part of it.
            let order = |it: &Cursor| (it.index(), it.partial().is_none(), it.partial());
            require(order(from) <= order(to), InvalidArgument)?;
        }
        if receipt.is_some() {
            self.require_format_2()?;
        }
        let checkpoint = Some(CheckpointState {
            cursor: to.clone(),
            owner,
            fence,
            software_version: software_version.to_owned(),
            receipt: receipt.map(str::to_owned),
            at: self.now,
        });
        Ok(self.put_consumer(ConsumerState { checkpoint, ..record }))
    }

    fn remove(&mut self, id: &ConsumerId) -> Outcome {
        let removed = self.catalog.consumers.remove(id);
        if let Some(record) = &removed {
            if record.held {
                self.reason()?;
            }
            require(!record.is_running(self.now), LeaseHeld)?;
            let key = (false, id.to_string());
            self.catalog.quarantines.retain(|(follower, _), _| *follower != key);
            self.catalog.last_diagnostics.remove(&key);
        }
        self.found(removed)
    }

    fn record_diagnostic(&mut self, follower: FollowerKey, report: Value) -> Value {
        let is_repeat = self.catalog.last_diagnostics.get(&follower).is_some_and(|last| {
            ["severity", "index", "message"].iter().all(|field| last[field] == report[field])
        });
        if !is_repeat {
            let place = (self.head.next(), follower.clone());
            self.change().diagnostics.entry(place).or_default().push(report.clone());
            self.catalog.last_diagnostics.insert(follower, report);
        }
        Value::Null
    }

    fn quarantine(&mut self, follower: &Follower, index: LogIndex) -> Outcome {
        let reason = self.reason()?;
        let key = key_of(follower);
        if let Follower::Consumer(id) = follower {
            self.load_consumer(id)?;
        } else {
            let is_shared = self.request.tenant.as_str() == "default";
            require(is_shared && !BUILT_IN.contains(&key.1.as_str()), InvalidArgument)?;
        }
        require((1..=self.head.get()).contains(&index.get()), InvalidArgument)?;
        let quarantine = QuarantineState {
            follower: follower.clone(),
            index,
            reason,
            actor: self.request.actor.clone(),
            at: self.committed_at,
        };
        if !self.catalog.quarantines.contains_key(&(key.clone(), index)) {
            self.change().quarantines.insert((key, index), quarantine);
        }
        Ok(Value::Null)
    }

    fn load_consumer(&self, id: &ConsumerId) -> Outcome<ConsumerState> {
        self.catalog.consumers.get(id).cloned().ok_or(NoSuchConsumer)
    }

    fn check_lease(
        &self,
        id: &ConsumerId,
        fence: FenceToken,
    ) -> Outcome<(ConsumerState, LeaseState)> {
        let record = self.load_consumer(id)?;
        let lease = record.lease.clone().filter(|it| it.fence == fence.get()).ok_or(StaleFence)?;
        Ok((record, lease))
    }

    fn put_consumer(&mut self, record: ConsumerState) -> Value {
        self.change().consumers.insert(record.id.clone(), record);
        Value::Null
    }

    fn expires_at(&self, duration_ms: u64) -> Outcome<u64> {
        require(duration_ms > 0, InvalidArgument)?;
        require(duration_ms <= DAY_MS, LimitExceeded)?;
        Ok(self.now.get().saturating_add(duration_ms))
    }

    pub(super) fn reason(&self) -> Outcome<String> {
        self.request.reason.clone().filter(|it| !rules::is_blank(it)).ok_or(InvalidArgument)
    }
}
