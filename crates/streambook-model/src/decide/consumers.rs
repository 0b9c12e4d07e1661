//! Commands on leases, checkpoints, diagnostics and quarantines, and forks of history.

use std::time::Duration;

use super::Decision;
use crate::{
    check::{check_duration, check_limit, check_name},
    command::Reply,
    error::{CursorFault, Error, Result},
    event::Event,
    ids::{ConsumerId, FenceToken, LogId, LogIndex, Owner, UnixMs},
    limits::{NAME_BYTES_MAX, TEXT_BYTES_MAX, WAIT_MAX},
    projections::BuiltIn,
    secrets::redact_text,
    types::{Checkpoint, Consumer, Cursor, Follower, ForkCause, Lease, Severity, Subject},
};

/// After a fork, the counters restart at the commit time multiplied by this. No store issues ids
/// that fast, so they pass every id that lost entries issued, even after two restores of one
/// backup.
const IDS_PER_MS: u64 = 2048;
/// While the commit time or a counter is ahead of the clock, every restore of a backup would get
/// the same value. The clock multiplied by this is then added, which sets the restores apart and
/// leaves room for 300 forks.
const IDS_PER_MS_WHILE_AHEAD: u64 = 8;
/// A fork raises a counter by at least this much, even if the clock is far behind.
const FORK_JUMP_MIN: u64 = 1 << 20;
/// This cap leaves 2^40 ids below 2^53, the largest integer that every JSON reader keeps exact.
const FORK_FLOOR_MAX: u64 = (1 << 53) - (1 << 40);

impl Decision<'_> {
    pub(super) fn acquire_lease(
        &mut self,
        consumer: ConsumerId,
        subject: Subject,
        owner: Owner,
        duration_ms: u64,
    ) -> Result<Reply> {
        subject.validate()?;
        let expires_at = self.expiry(duration_ms)?;
        let mut taken_from = None;
        if let Some(record) = self.view.consumer(&consumer)? {
            if record.held {
                return Err(Error::ConsumerHeld(consumer));
            }
            if record.subject.as_ref().is_some_and(|followed| *followed != subject) {
                return Err(Error::InvalidCursor(CursorFault::OtherScope));
            }
            // An owner that restarts need not wait out its own lease: the new token fences the old.
            taken_from = record.lease.as_ref().map(|it| it.owner.clone()).filter(|it| *it != owner);
            if taken_from.is_some() {
                self.refuse_if_running(record)?;
            }
        }
        let fence = self.new_fence()?;
        let lease = Lease { owner, fence, acquired_at: self.now, expires_at, taken_from };
        self.events.push(Event::LeaseAcquired { consumer, subject, lease: lease.clone() });
        Ok(Reply::Lease(lease))
    }

    pub(super) fn renew_lease(
        &mut self,
        consumer: ConsumerId,
        fence: FenceToken,
        duration_ms: u64,
    ) -> Result<Reply> {
        let expires_at = self.expiry(duration_ms)?;
        let (_, lease) = self.check_lease(&consumer, fence)?;
        self.events.push(Event::LeaseRenewed { consumer, expires_at });
        Ok(Reply::Lease(Lease { expires_at, ..lease }))
    }

    pub(super) fn release_lease(
        &mut self,
        consumer: ConsumerId,
        fence: FenceToken,
    ) -> Result<Reply> {
        self.check_lease(&consumer, fence)?;
        self.emit(Event::LeaseReleased { consumer })
    }

    pub(super) fn checkpoint(
        &mut self,
        consumer: ConsumerId,
        fence: FenceToken,
        cursor: Cursor,
        software_version: String,
        receipt: Option<String>,
    ) -> Result<Reply> {
        if let Some(receipt) = &receipt {
            check_name("receipt", receipt)?;
        }
        check_limit("bytes in a software version", software_version.len(), NAME_BYTES_MAX)?;
        let (record, Lease { owner, .. }) = self.check_lease(&consumer, fence)?;
        if cursor.tenant != *self.view.tenant() || record.subject.as_ref() != Some(&cursor.subject)
        {
            return Err(Error::InvalidCursor(CursorFault::OtherScope));
        }
        if cursor.index() > self.view.index() {
            return Err(Error::InvalidCursor(CursorFault::Future));
        }
        let (last, last_receipt) = record.checkpoint.map(|it| (it.cursor, it.receipt)).unzip();
        let last_receipt = last_receipt.flatten();
        let receipt = receipt.or_else(|| last_receipt.clone());
        match last {
            Some(last) if last == cursor && receipt == last_receipt => Ok(Reply::Done),
            Some(last) if last != cursor && last.covers(&cursor) => Err(Error::invalid(format!(
                "a checkpoint only moves forward, and consumer {:?} is already at index {}",
                consumer.as_str(),
                last.index()
            ))),
            _ => {
                let checkpoint =
                    Checkpoint { cursor, owner, fence, software_version, receipt, at: self.now };
                self.emit(Event::Checkpointed { consumer, checkpoint })
            }
        }
    }

    pub(super) fn rebuild_consumer(&mut self, consumer: ConsumerId) -> Result<Reply> {
        self.required_reason("rebuilding a consumer")?;
        self.view.load_consumer(&consumer)?;
        self.emit(Event::ConsumerRebuilt { consumer })
    }

    pub(super) fn resume_consumer(&mut self, consumer: ConsumerId) -> Result<Reply> {
        self.required_reason("resuming a consumer")?;
        if !self.view.load_consumer(&consumer)?.held {
            return Ok(Reply::Done);
        }
        self.emit(Event::ConsumerResumed { consumer })
    }

    pub(super) fn remove_consumer(&mut self, consumer: ConsumerId) -> Result<Reply> {
        let record = self.view.consumer(&consumer)?;
        if record.as_ref().is_some_and(|it| it.held) {
            self.required_reason("removing a consumer that a fork holds")?;
        }
        let Some(record) = record else { return Ok(Reply::Found(false)) };
        self.refuse_if_running(record)?;
        self.events.push(Event::ConsumerRemoved { consumer });
        Ok(Reply::Found(true))
    }

    pub(super) fn record_diagnostic(
        &mut self,
        follower: Follower,
        severity: Severity,
        index: LogIndex,
        mut message: String,
    ) -> Result<Reply> {
        // A follower does not choose what its failure says, and a refusal would hide that failure.
        if self.view.refuses_inline_secrets()? {
            message = redact_text(&message).into_owned();
        }
        // A long message is truncated instead of refused, and a repeated one is logged only once.
        message.truncate(message.floor_char_boundary(TEXT_BYTES_MAX));
        let last = self.view.last_diagnostic(&follower)?;
        if last
            .is_some_and(|it| (it.severity, it.index, &it.message) == (severity, index, &message))
        {
            return Ok(Reply::Done);
        }
        self.emit(Event::DiagnosticRecorded { follower, severity, index, message })
    }

    pub(super) fn quarantine(&mut self, follower: Follower, index: LogIndex) -> Result<Reply> {
        let reason = self.required_reason("quarantining an entry")?;
        match &follower {
            Follower::Consumer(id) => {
                self.view.load_consumer(id)?;
            }
            Follower::Projection(name) if BuiltIn::named(name.as_str()).is_some() => {
                return Err(Error::invalid(format!(
                    "the built-in {follower} never skips an entry"
                )));
            }
            Follower::Projection(_) if !self.view.tenant().is_default() => {
                return Err(Error::invalid(
                    "projections span all tenants: use the tenant \"default\"",
                ));
            }
            Follower::Projection(_) => {}
        }
        if index == LogIndex::ZERO || index > self.view.index() {
            return Err(Error::invalid(format!("the log has no entry {index}")));
        }
        if self.view.is_quarantined(&follower, index)? {
            return Ok(Reply::Done);
        }
        self.emit(Event::EntryQuarantined { follower, index, reason })
    }

    pub(super) fn lift_quarantine(&mut self, follower: Follower, index: LogIndex) -> Result<Reply> {
        let is_quarantined = self.view.is_quarantined(&follower, index)?;
        self.emit_if_found(is_quarantined.then_some(Event::QuarantineLifted { follower, index }))
    }

    pub(super) fn fork(&mut self, cause: ForkCause) -> Result<Reply> {
        let next_log_id = LogId::new(self.counter_after_fork(self.view.next_log_id()?.get()));
        let next_fence = FenceToken::new(self.counter_after_fork(self.view.next_fence()?.get()));
        self.emit(Event::HistoryForked { cause, next_log_id, next_fence })
    }

    fn counter_after_fork(&self, counter: u64) -> u64 {
        let minimum = counter.saturating_add(FORK_JUMP_MIN);
        let mut floor = self.committed_at.get().saturating_mul(IDS_PER_MS).max(minimum);
        if UnixMs::new(floor / IDS_PER_MS).is_ahead_of(self.now) {
            floor = floor.saturating_add(self.now.get().saturating_mul(IDS_PER_MS_WHILE_AHEAD));
        }
        floor.min(FORK_FLOOR_MAX).max(minimum)
    }

    /// Returns the consumer and its lease, if `fence` is that lease's token. An expired lease
    /// counts until someone takes it over, since only then can two owners clash.
    fn check_lease(&self, id: &ConsumerId, fence: FenceToken) -> Result<(Consumer, Lease)> {
        let mut record = self.view.load_consumer(id)?;
        match record.lease.take() {
            Some(lease) if lease.fence == fence => Ok((record, lease)),
            _ => Err(Error::StaleFence { consumer: record.id, presented: fence }),
        }
    }

    fn refuse_if_running(&self, record: Consumer) -> Result<()> {
        let is_running = self.view.is_lease_running(&record, self.now)?;
        match record.lease {
            Some(Lease { owner, expires_at, .. }) if is_running => {
                Err(Error::LeaseHeld { consumer: record.id, owner, expires_at })
            }
            _ => Ok(()),
        }
    }

    fn expiry(&self, duration_ms: u64) -> Result<UnixMs> {
        if duration_ms == 0 {
            return Err(Error::invalid("a lease must last 1 ms at least"));
        }
        let duration = Duration::from_millis(duration_ms);
        check_duration("a lease", duration, WAIT_MAX)?;
        Ok(self.now.plus(duration))
    }

    pub(super) fn required_reason(&self, action: &str) -> Result<String> {
        let reason = self.reason.filter(|reason| !reason.trim().is_empty());
        reason.map(str::to_owned).ok_or_else(|| Error::invalid(format!("{action} needs a reason")))
    }
}
