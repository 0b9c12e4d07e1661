//! Turns requests into entries: decide, then apply to rows that nobody else can see yet.

use crate::{
    BuiltIn, Digest, Entry, Event, LogIndex, MutationId, Reply, Request, Result, RowSource, Step,
    StepError, TenantName, UnixMs, Warning,
    applier::apply_entry,
    check::check_limit,
    codec,
    decide::{Decision, Staging},
    entry::{EntryInternals, Salt},
    event::{EventInternals, Receipt},
    limits::{ATOMIC_COMMANDS_MAX, ENTRY_BYTES_MAX, TEXT_BYTES_MAX},
    projections::PerBuiltIn,
    rows::Changes,
    secrets::is_secret,
    step::StepErrorInternals,
    view::View,
};

/// What the outside world adds to a request before it is judged.
#[derive(Clone, Copy, Debug)]
pub struct Stamp {
    /// The clock, which leases, idempotency windows and default times go by.
    pub now: UnixMs,
    /// The later of the clock and the commit time of the entry before.
    pub committed_at: UnixMs,
    /// The id of the entry, if there is to be one.
    pub mutation_id: MutationId,
    /// Stored only if the entry holds a secret.
    pub salt: Salt,
}

/// A request that was not refused.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Accepted {
    /// The entry that the replies describe: a new one, that of a first try, or else the head.
    pub index: LogIndex,
    /// One for each command.
    pub replies: Vec<Reply>,
    /// What was accepted but looks wrong.
    pub warnings: Vec<Warning>,
    /// Whether the idempotency key was known, so that these are the replies of the first try.
    pub repeated: bool,
}

/// The built-in projections, with a run of entries applied that are not yet durable.
pub struct Draft<'a> {
    base: PerBuiltIn<&'a dyn RowSource>,
    changes: PerBuiltIn<Changes>,
    /// The bytes of the entries, and of replies that no entry accounts for.
    held_bytes: usize,
    head: LogIndex,
    staging: Staging,
}

impl<'a> Draft<'a> {
    /// Starts from rows that have applied everything through `head`.
    pub fn new(base: PerBuiltIn<&'a dyn RowSource>, head: LogIndex, staging: Staging) -> Self {
        Self { base, changes: PerBuiltIn::default(), held_bytes: 0, head, staging }
    }

    /// Judges a request, seeing those before it. Gives the stored bytes of its entry, if it has one.
    ///
    /// # Errors
    /// A refusal, or a failure to read or apply. Either leaves the draft as it was.
    pub fn propose(
        &mut self,
        request: Request,
        stamp: Stamp,
    ) -> Result<(Accepted, Option<Vec<u8>>), StepError> {
        let outcome = self.try_propose(request, stamp);
        // A dry run, a retry or a step that changes nothing logs nothing, yet may reply with much.
        if let Ok((Accepted { replies, warnings, .. }, body)) = &outcome
            && (body.is_none() || replies.len() > 1)
        {
            self.held_bytes += encoded_bytes(replies) + encoded_bytes(warnings);
        }
        if let Ok((accepted, Some(body))) = &outcome {
            self.held_bytes += body.len();
            self.head = accepted.index;
            self.changes.values_mut().iter_mut().for_each(Changes::keep);
        } else {
            self.roll_back();
        }
        outcome
    }

    /// Roughly the memory that the entries, their changes and their replies hold.
    pub fn bytes(&self) -> usize {
        self.held_bytes + self.changes.iter().map(|(_, changes)| changes.bytes()).sum::<usize>()
    }

    /// The changes, to be committed once the entries are durable.
    pub fn into_changes(self) -> PerBuiltIn<Changes> {
        self.changes
    }

    fn try_propose(
        &mut self,
        request: Request,
        stamp: Stamp,
    ) -> Result<(Accepted, Option<Vec<u8>>), StepError> {
        let Request { tenant, actor, reason, idempotency_key, dry_run, steps } = request;
        check_limit("commands in one entry", steps.len(), ATOMIC_COMMANDS_MAX)?;
        check_limit("bytes in a reason", reason.as_ref().map_or(0, String::len), TEXT_BYTES_MAX)?;
        let keyed = idempotency_key.map(|key| (key, fingerprint(&steps)));
        if let Some((key, fingerprint)) = &keyed
            && let Some(first) =
                self.viewing(&tenant, |view| view.first_try(key, *fingerprint, stamp.now))?
        {
            return Ok((first, None));
        }

        let Stamp { now, committed_at, mutation_id, salt } = stamp;
        let (index, events) = (self.head.next(), Vec::new());
        let mut entry =
            Entry { index, committed_at, tenant, actor, reason, mutation_id, salt: None, events };
        let mut accepted = self.decide_all(&mut entry, steps, now)?;
        if let Some((key, fingerprint)) = keyed {
            let receipt = Receipt { fingerprint, replies: accepted.replies.clone() };
            entry.events.push(Event::ReplyRecorded { key, receipt });
        }
        if entry.events.is_empty() {
            return Ok((accepted, None));
        }
        if committed_at.is_ahead_of(now) {
            entry.events.push(Event::recording_clock(now)?);
        }
        let holds_secret = entry.events.iter().any(Event::holds_secret)
            || entry.reason.as_deref().is_some_and(|reason| is_secret("", reason));
        entry.salt = holds_secret.then_some(salt);
        let body = entry.encode();
        check_limit("bytes in one entry", body.len(), ENTRY_BYTES_MAX)?;
        if dry_run {
            return Ok((accepted, None));
        }
        self.apply(&entry)?;
        accepted.index = entry.index;
        Ok((accepted, Some(body)))
    }

    /// Fills in the entry's events, and leaves the rows as they were.
    fn decide_all(
        &mut self,
        entry: &mut Entry,
        steps: Vec<Step>,
        now: UnixMs,
    ) -> Result<Accepted, StepError> {
        let count = steps.len();
        let (mut replies, mut warnings) = (Vec::with_capacity(count), Vec::new());
        let (mut earlier_events, mut entry_bytes, mut reply_bytes) = (Vec::new(), 0, 0);
        if steps.is_empty() {
            self.viewing(&entry.tenant, |view| view.require_tenant())?;
        }
        for (position, step) in steps.into_iter().enumerate() {
            let at_step = |error| StepError::at(position, count, error);
            let reply = self.viewing(&entry.tenant, |view| {
                let decision = Decision {
                    view,
                    now,
                    committed_at: entry.committed_at,
                    entry_bytes,
                    reason: entry.reason.as_deref(),
                    staging: self.staging,
                    events: &mut entry.events,
                    warnings: &mut warnings,
                };
                decision.decide(step)
            });
            replies.push(reply.map_err(at_step)?);
            if count > 1 && entry.events.is_empty() {
                warnings.push(Warning::StepChangedNothing { step: position });
            }
            if position + 1 < count {
                // Refuses an oversized request before it fills memory. Even a no-op replies.
                entry_bytes += encoded_bytes(&entry.events);
                reply_bytes += encoded_bytes(&replies[position..]);
                check_limit("bytes in one entry", entry_bytes, ENTRY_BYTES_MAX).map_err(at_step)?;
                check_limit("bytes in the replies to one entry", reply_bytes, ENTRY_BYTES_MAX)
                    .map_err(at_step)?;
                // Only so that the next command sees this one.
                self.apply(entry)?;
                earlier_events.append(&mut entry.events);
            }
        }
        self.roll_back();
        entry.events.splice(..0, earlier_events);
        Ok(Accepted { index: self.head, replies, warnings, repeated: false })
    }

    fn apply(&mut self, entry: &Entry) -> Result<()> {
        BuiltIn::ALL.iter().try_for_each(|&it| {
            apply_entry(&it, self.head, entry, self.base[it], &mut self.changes[it]).map(drop)
        })
    }

    fn roll_back(&mut self) {
        self.changes.values_mut().iter_mut().for_each(Changes::roll_back);
    }

    fn viewing<T>(&self, tenant: &TenantName, read: impl FnOnce(View<'_>) -> T) -> T {
        let layered = PerBuiltIn::from_fn(|it| self.changes[it].over(self.base[it]));
        read(View::new(tenant, PerBuiltIn::from_fn(|it| &layered[it] as _), self.head))
    }
}

impl std::fmt::Debug for Draft<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Draft").field("head", &self.head).finish_non_exhaustive()
    }
}

fn encoded_bytes(values: &[impl codec::Stored]) -> usize {
    values.iter().map(|it| codec::encode(it).len()).sum()
}

/// Taken before any time is stamped, so that a retry a moment later is the same command.
fn fingerprint(steps: &[Step]) -> Digest {
    let mut hasher = blake3::Hasher::new_derive_key("streambook fingerprint 1");
    for step in steps {
        match step.is_pinned {
            true => hasher.update(&codec::encode(&Step::from(step.command.clone()))),
            false => hasher.update(&codec::encode(step)),
        };
    }
    Digest::from_bytes(hasher.finalize().into())
}
