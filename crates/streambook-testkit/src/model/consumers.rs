//! Leases, checkpoints, diagnostics, quarantines and forks.

use serde::Serialize;
use serde_json::{Value, json};
use streambook_model::{ErrorCode::*, internal::CursorInternals, *};

use super::{Action, DAY_MS, Model, Verdict, is_ahead, require, rules};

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
pub(crate) struct Reader {
    id: ConsumerId,
    generation: u64,
    pub(crate) subject: Option<Subject>,
    checkpoint: Option<Mark>,
    pub(crate) lease: Option<Hold>,
    held: bool,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Hold {
    owner: Owner,
    pub(crate) fence: u64,
    acquired_at: UnixMs,
    expires_at: u64,
    taken_from: Option<Owner>,
    #[serde(skip)]
    granted_at: UnixMs,
}

#[derive(Clone, Debug, Serialize)]
struct Mark {
    cursor: Cursor,
    owner: Owner,
    fence: u64,
    software_version: String,
    at: UnixMs,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Skip {
    pub(crate) follower: Follower,
    pub(crate) index: LogIndex,
    reason: String,
    actor: Actor,
    at: UnixMs,
}

impl Reader {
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
            let least = *last + 1 + (1 << 20);
            let (next, now) = (by_time.max(least.into()), u128::from(now.get()));
            let apart = if next / 2048 > now + u128::from(rules::SKEW_MS) { now * 8 } else { 0 };
            *last = least.max((next + apart).min((1 << 53) - (1 << 40)) as u64) - 1;
        }
        for reader in self.tenants.values_mut().flat_map(|it| it.consumers.values_mut()) {
            (reader.lease, reader.held) = (None, true);
        }
    }
}

impl Action<'_> {
    pub(super) fn on_consumers(&mut self, command: &Command) -> Option<Verdict> {
        Some(match command {
            Command::AcquireLease { consumer, subject, owner, duration_ms } => {
                self.acquire(consumer, subject, owner, *duration_ms)
            }
            Command::RenewLease { consumer, fence, duration_ms } => {
                self.renew(consumer, *fence, *duration_ms)
            }
            Command::ReleaseLease { consumer, fence } => (self.leased(consumer, *fence))
                .map(|(reader, _)| self.keep(Reader { lease: None, ..reader })),
            Command::Checkpoint { consumer, fence, cursor, software_version } => {
                self.checkpoint(consumer, *fence, cursor, software_version)
            }
            Command::RebuildConsumer(id) => self.reason().and(self.reader(id)).map(|reader| {
                self.catalog.last_diagnostics.remove(&(false, id.to_string()));
                self.keep(Reader::new(id, reader.generation + 1))
            }),
            Command::ResumeConsumer(id) => self.reason().and(self.reader(id)).map(|reader| {
                if reader.held { self.keep(Reader { held: false, ..reader }) } else { Value::Null }
            }),
            Command::RemoveConsumer(id) => self.remove(id),
            Command::RecordDiagnostic { follower, severity, index, message } => {
                let report = json!({
                    "follower": follower, "severity": severity, "index": index, "message": message,
                    "at": self.committed_at,
                });
                Ok(self.diagnose(key_of(follower), report))
            }
            Command::Quarantine { follower, index } => self.quarantine(follower, *index),
            Command::LiftQuarantine { follower, index } => {
                let lifted = self.catalog.quarantines.remove(&(key_of(follower), *index));
                self.found(lifted)
            }
            _ => return None,
        })
    }

    fn acquire(&mut self, id: &ConsumerId, subject: &Subject, owner: &Owner, ms: u64) -> Verdict {
        rules::subject(subject)?;
        let expires_at = self.expires_at(ms)?;
        let reader = self.reader(id).unwrap_or_else(|_| Reader::new(id, 1));
        require(!reader.held, ConsumerHeld)?;
        require(reader.subject.as_ref().is_none_or(|it| it == subject), InvalidCursor)?;
        let taken_from = reader.lease.clone().map(|it| it.owner).filter(|it| it != owner);
        require(taken_from.is_none() || !reader.is_running(self.now), LeaseHeld)?;
        self.issued.fence += 1;
        let (owner, fence) = (owner.clone(), self.issued.fence);
        let lease = Some(Hold {
            owner,
            fence,
            acquired_at: self.now,
            expires_at,
            taken_from,
            granted_at: self.now,
        });
        let reply = json!(lease);
        self.keep(Reader { subject: Some(subject.clone()), lease, ..reader });
        Ok(reply)
    }

    fn renew(&mut self, id: &ConsumerId, fence: FenceToken, ms: u64) -> Verdict {
        let expires_at = self.expires_at(ms)?;
        let (reader, lease) = self.leased(id, fence)?;
        // The log has the clock only if the commit time is ahead of it.
        let granted_at =
            if is_ahead(self.committed_at, self.now) { self.now } else { self.committed_at };
        let lease = Some(Hold { expires_at, granted_at, ..lease });
        let reply = json!(lease);
        self.keep(Reader { lease, ..reader });
        Ok(reply)
    }

    fn checkpoint(&mut self, id: &ConsumerId, fence: FenceToken, to: &Cursor, by: &str) -> Verdict {
        let (reader, Hold { owner, fence, .. }) = self.leased(id, fence)?;
        require(*to.tenant() == self.request.tenant, InvalidCursor)?;
        require(reader.subject.as_ref() == Some(to.subject()), InvalidCursor)?;
        require(to.index() <= self.head, InvalidCursor)?;
        if let Some(Mark { cursor: from, .. }) = &reader.checkpoint {
            if from == to {
                return Ok(Value::Null);
            }
            // The whole of an entry lies after any part of it.
            let order = |it: &Cursor| (it.index(), it.partial().is_none(), it.partial());
            require(order(from) <= order(to), InvalidArgument)?;
        }
        let (cursor, software_version) = (to.clone(), by.to_owned());
        let checkpoint = Some(Mark { cursor, owner, fence, software_version, at: self.now });
        Ok(self.keep(Reader { checkpoint, ..reader }))
    }

    fn remove(&mut self, id: &ConsumerId) -> Verdict {
        let removed = self.catalog.consumers.remove(id);
        if let Some(reader) = &removed {
            if reader.held {
                self.reason()?;
            }
            require(!reader.is_running(self.now), LeaseHeld)?;
            let key = (false, id.to_string());
            self.catalog.quarantines.retain(|(follower, _), _| *follower != key);
            self.catalog.last_diagnostics.remove(&key);
        }
        self.found(removed)
    }

    fn diagnose(&mut self, follower: FollowerKey, report: Value) -> Value {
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

    fn quarantine(&mut self, follower: &Follower, index: LogIndex) -> Verdict {
        let (reason, key) = (self.reason()?, key_of(follower));
        if let Follower::Consumer(id) = follower {
            self.reader(id)?;
        } else {
            let is_shared = self.request.tenant.as_str() == "default";
            require(is_shared && !BUILT_IN.contains(&key.1.as_str()), InvalidArgument)?;
        }
        require((1..=self.head.get()).contains(&index.get()), InvalidArgument)?;
        let (follower, actor) = (follower.clone(), self.request.actor.clone());
        let skip = Skip { follower, index, reason, actor, at: self.committed_at };
        if !self.catalog.quarantines.contains_key(&(key.clone(), index)) {
            self.change().quarantines.insert((key, index), skip);
        }
        Ok(Value::Null)
    }

    fn reader(&self, id: &ConsumerId) -> Verdict<Reader> {
        self.catalog.consumers.get(id).cloned().ok_or(NoSuchConsumer)
    }

    fn leased(&self, id: &ConsumerId, fence: FenceToken) -> Verdict<(Reader, Hold)> {
        let reader = self.reader(id)?;
        let lease = reader.lease.clone().filter(|it| it.fence == fence.get()).ok_or(StaleFence)?;
        Ok((reader, lease))
    }

    fn keep(&mut self, reader: Reader) -> Value {
        self.change().consumers.insert(reader.id.clone(), reader);
        Value::Null
    }

    fn expires_at(&self, duration_ms: u64) -> Verdict<u64> {
        require(duration_ms > 0, InvalidArgument)?;
        require(duration_ms <= DAY_MS, LimitExceeded)?;
        Ok(self.now.get().saturating_add(duration_ms))
    }

    fn reason(&self) -> Verdict<String> {
        self.request.reason.clone().filter(|it| !rules::is_blank(it)).ok_or(InvalidArgument)
    }
}
