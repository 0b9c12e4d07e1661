//! Turns requests into entries: decide, then apply to rows that nobody else can see yet.

use std::{collections::BTreeSet, mem};

use crate::{
    applier::apply_entry,
    check::check_limit,
    codec,
    command::{Command, Reply, Request, UpkeepCommand, Warning},
    decide::{
        Decision, StorageRequirements,
        secrets::{refuse_new_secret, refuse_secret_in_text, warnings_of_puts},
    },
    entry::{Entry, EntryHeader, EntryInternals, Salt},
    error::Result,
    event::{Event, EventInternals, Receipt},
    format::Format,
    ids::{Digest, FenceToken, LogIndex, MutationId, TenantName, UnixMs},
    limits::{ATOMIC_COMMANDS_MAX, ENTRY_BYTES_MAX, TEXT_BYTES_MAX},
    projections::{BuiltIn, PerBuiltIn},
    rows::{Changes, RowSource},
    secrets::is_secret,
    step::{Step, StepError, StepErrorInternals},
    view::View,
};

/// Past this many known tenants, a draft forgets them all.
const KNOWN_TENANTS_MAX: usize = 1024;

/// The time and the random values that a request is decided with. Passing them in keeps deciding
/// deterministic.
#[derive(Clone, Copy, Debug)]
pub struct Stamp {
    /// The clock reading, which is used for leases, idempotency windows and default times.
    pub now: UnixMs,
    /// The later of the clock and the commit time of the entry before.
    pub committed_at: UnixMs,
    /// The id of the entry, if there is to be one.
    pub mutation_id: MutationId,
    /// The entry's salt, which is stored only if the entry holds a secret.
    pub salt: Salt,
}

/// A request that was not refused.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Accepted {
    /// The entry that the replies describe: the new entry, the original entry of a retried request,
    /// or the head if nothing was written.
    pub index: LogIndex,
    /// One reply for each command.
    pub replies: Vec<Reply>,
    /// What was accepted but looks wrong.
    pub warnings: Vec<Warning>,
    /// Whether the idempotency key was known, so that these are the replies of the first try.
    pub repeated: bool,
}

/// What a draft knows about the rows at its head. Every request needs these facts, and their rows
/// are so old that each lookup would search RocksDB.
#[derive(Debug, Default)]
pub struct KnownFacts {
    format: Option<Format>,
    /// Some of the tenants that have an entry. A tenant is never removed.
    tenants: BTreeSet<TenantName>,
}

impl KnownFacts {
    fn learn_from(&mut self, applied: &Entry) {
        self.format = Some(applied.format);
        if !self.tenants.contains(&applied.tenant) {
            if self.tenants.len() >= KNOWN_TENANTS_MAX {
                self.tenants.clear();
            }
            self.tenants.insert(applied.tenant.clone());
        }
    }
}

/// The built-in projections, with a run of entries applied that are not yet durable.
pub struct Draft<'a> {
    base: PerBuiltIn<&'a dyn RowSource>,
    changes: PerBuiltIn<Changes>,
    /// The bytes of the entries, and of the replies whose size no entry reflects.
    held_bytes: usize,
    head: LogIndex,
    requirements: StorageRequirements,
    /// The format that the store has while it has no entry.
    initial_format: Format,
    known: KnownFacts,
    /// The leases on keys that the entries have ended, until they are taken.
    ended_leases: Vec<(TenantName, FenceToken)>,
}

impl<'a> Draft<'a> {
    /// Starts from rows that have applied everything through `head`.
    pub fn new(
        base: PerBuiltIn<&'a dyn RowSource>,
        head: LogIndex,
        requirements: StorageRequirements,
        initial_format: Format,
    ) -> Self {
        let changes = PerBuiltIn::default();
        Self {
            base,
            changes,
            held_bytes: 0,
            head,
            requirements,
            initial_format,
            known: KnownFacts::default(),
            ended_leases: Vec::new(),
        }
    }

    /// Starts with what an earlier draft knew. That draft must have ended at this one's head.
    #[must_use]
    pub fn knowing(self, known: KnownFacts) -> Self {
        Self { known, ..self }
    }

    /// Returns what it knows, for the draft that follows it.
    pub fn take_known(&mut self) -> KnownFacts {
        mem::take(&mut self.known)
    }

    /// Decides a request against the state that earlier requests left. Returns the stored bytes of
    /// its entry, if it has one.
    ///
    /// # Errors
    /// A refusal, or a failure to read or apply. Either leaves the draft as it was.
    pub fn propose(
        &mut self,
        request: Request,
        stamp: Stamp,
    ) -> Result<(Accepted, Option<Vec<u8>>), StepError> {
        let outcome = self.try_propose(request, stamp);
        // A dry run, a retry or a step that changes nothing logs nothing, but its reply may be
        // large.
        if let Ok((Accepted { replies, warnings, .. }, body)) = &outcome
            && (body.is_none() || replies.len() > 1)
        {
            self.held_bytes += encoded_bytes(replies) + encoded_bytes(warnings);
        }
        if let Ok((accepted, Some(body))) = &outcome {
            self.held_bytes += EntryHeader::expanded_bytes(body);
            self.head = accepted.index;
            for changes in self.changes.values_mut() {
                changes.set_savepoint();
            }
        } else {
            self.roll_back();
        }
        outcome
    }

    /// Estimates the memory that the entries, their changes and their replies hold.
    pub fn bytes(&self) -> usize {
        self.held_bytes + self.changes.iter().map(|(_, changes)| changes.bytes()).sum::<usize>()
    }

    /// Returns the leases on keys that have ended since the last call.
    pub fn take_ended_leases(&mut self) -> Vec<(TenantName, FenceToken)> {
        mem::take(&mut self.ended_leases)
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
                self.with_view(&tenant, |view| view.remembered_reply(key, *fingerprint, stamp.now))?
        {
            // The first reply would tell its caller that it holds the lease now.
            if let [Reply::KvLease(lease)] = first.replies[..] {
                self.with_view(&tenant, |view| view.live_kv_lease(lease.fence))?;
            }
            return Ok((first, None));
        }

        let secret_reason = reason.as_deref().filter(|reason| is_secret("", reason));
        let has_secret_reason = secret_reason.is_some();
        if let Some(reason) = secret_reason {
            self.check_secret_reason(&tenant, reason, &steps)?;
        }

        let Stamp { now, committed_at, mutation_id, salt } = stamp;
        let format = self.format(&tenant)?;
        let mut entry = Entry {
            index: self.head.next(),
            committed_at,
            tenant,
            actor,
            reason,
            mutation_id,
            salt: None,
            format,
            events: Vec::new(),
        };
        let (mut accepted, step_ends) = self.decide_all(&mut entry, steps, now)?;
        // The setting is read only for an entry with a secret, so it costs other writes nothing.
        let has_secret_event = entry.events.iter().any(Event::holds_secret);
        if has_secret_event {
            self.check_secret_events(&entry, &step_ends)?;
            accepted.warnings.extend(warnings_of_puts(&entry.events));
        }
        // A fingerprint covers the whole command, which may have held a secret that no event kept.
        let needs_salt = has_secret_event || has_secret_reason || keyed.is_some();
        if let Some((key, fingerprint)) = keyed {
            let receipt = Receipt { fingerprint, replies: accepted.replies.clone() };
            entry.events.push(Event::ReplyRecorded { key, receipt });
        }
        if entry.events.is_empty() {
            return Ok((accepted, None));
        }
        record_clock(&mut entry, now)?;
        entry.salt = needs_salt.then_some(salt);
        let body = entry.encode();
        check_limit("bytes in one entry", EntryHeader::expanded_bytes(&body), ENTRY_BYTES_MAX)?;
        if dry_run {
            return Ok((accepted, None));
        }
        self.apply(&entry)?;
        self.known.learn_from(&entry);
        for event in &entry.events {
            if let Event::KvLeaseEnded { fence, .. } = *event {
                self.ended_leases.push((entry.tenant.clone(), fence));
            }
        }
        accepted.index = entry.index;
        Ok((accepted, Some(body)))
    }

    /// Refuses a reason with a secret, if the store refuses inline secrets.
    fn check_secret_reason(&self, tenant: &TenantName, reason: &str, steps: &[Step]) -> Result<()> {
        // The end of lifecycle work repeats the reason that its start has logged already.
        let is_repeated =
            matches!(steps, [Step { command: Command::Upkeep(UpkeepCommand::Finish { .. }), .. }]);
        if is_repeated || !self.with_view(tenant, |view| view.refuses_inline_secrets())? {
            return Ok(());
        }
        refuse_secret_in_text("reason", reason)
    }

    /// Refuses an entry whose events bring a new secret, if the store refuses inline secrets.
    fn check_secret_events(&self, entry: &Entry, step_ends: &[usize]) -> Result<(), StepError> {
        self.with_view(&entry.tenant, |before| {
            if !before.refuses_inline_secrets()? {
                return Ok(());
            }
            entry.events.iter().enumerate().try_for_each(|(at, event)| {
                refuse_new_secret(before, event).map_err(|error| {
                    let position = step_ends.partition_point(|&end| end <= at);
                    StepError::at(position, step_ends.len() + 1, error)
                })
            })
        })
    }

    /// Fills in the entry's events, and leaves the rows as they were. Also returns where the events
    /// of each step but the last end.
    fn decide_all(
        &mut self,
        entry: &mut Entry,
        steps: Vec<Step>,
        now: UnixMs,
    ) -> Result<(Accepted, Vec<usize>), StepError> {
        let count = steps.len();
        let mut replies = Vec::with_capacity(count);
        let mut warnings = Vec::new();
        let mut earlier_events = Vec::new();
        let mut step_ends = Vec::new();
        let mut entry_bytes = 0;
        let mut reply_bytes = 0;
        if steps.is_empty() {
            self.require_tenant(&entry.tenant)?;
        }
        for (position, step) in steps.into_iter().enumerate() {
            let at_step = |error| StepError::at(position, count, error);
            let is_guard = step.command.is_guard();
            if step.command != Command::CreateTenant {
                self.require_tenant(&entry.tenant).map_err(at_step)?;
            }
            let reply = self.with_view(&entry.tenant, |view| {
                let decision = Decision {
                    view,
                    now,
                    committed_at: entry.committed_at,
                    entry_bytes,
                    format: entry.format,
                    reason: entry.reason.as_deref(),
                    requirements: self.requirements,
                    events: &mut entry.events,
                    warnings: &mut warnings,
                };
                decision.decide(step)
            });
            replies.push(reply.map_err(at_step)?);
            if let [Event::FormatRaised { format }] = entry.events[..] {
                entry.format = format;
            }
            if count > 1 && entry.events.is_empty() && !is_guard {
                warnings.push(Warning::StepChangedNothing { step: position });
            }
            if position + 1 < count {
                // An oversized request is refused before it fills memory. Replies count too, since
                // even a command that changes nothing has one.
                entry_bytes += encoded_bytes(&entry.events);
                reply_bytes += encoded_bytes(&replies[position..]);
                check_limit("bytes in one entry", entry_bytes, ENTRY_BYTES_MAX).map_err(at_step)?;
                check_limit("bytes in the replies to one entry", reply_bytes, ENTRY_BYTES_MAX)
                    .map_err(at_step)?;
                // The events are applied only so that the next command sees them, and are rolled
                // back below. They need the clock, as they will have it in the whole entry.
                let own_events = entry.events.len();
                record_clock(entry, now)?;
                self.apply(entry)?;
                entry.events.truncate(own_events);
                earlier_events.append(&mut entry.events);
                step_ends.push(earlier_events.len());
            }
        }
        self.roll_back();
        entry.events.splice(..0, earlier_events);
        Ok((Accepted { index: self.head, replies, warnings, repeated: false }, step_ends))
    }

    fn format(&mut self, tenant: &TenantName) -> Result<Format> {
        let format = match self.known.format {
            Some(format) => format,
            None => self.with_view(tenant, |view| view.format(self.initial_format))?,
        };
        Ok(*self.known.format.insert(format))
    }

    fn require_tenant(&self, tenant: &TenantName) -> Result<()> {
        if self.known.tenants.contains(tenant) {
            return Ok(());
        }
        self.with_view(tenant, |view| view.require_tenant())
    }

    fn apply(&mut self, entry: &Entry) -> Result<()> {
        for &projection in BuiltIn::ALL {
            apply_entry(
                &projection,
                self.head,
                entry,
                self.base[projection],
                &mut self.changes[projection],
            )?;
        }
        Ok(())
    }

    fn roll_back(&mut self) {
        for changes in self.changes.values_mut() {
            changes.roll_back();
        }
    }

    /// Reads the rows as the entries so far have left them.
    pub fn with_view<T>(&self, tenant: &TenantName, read: impl FnOnce(View<'_>) -> T) -> T {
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

/// Ends the entry with the clock's reading, if its commit time is too far ahead to stand for that.
fn record_clock(entry: &mut Entry, now: UnixMs) -> Result<()> {
    if entry.committed_at.is_ahead_of(now) {
        entry.events.push(Event::clock_record(now, entry.format)?);
    }
    Ok(())
}

/// Hashes the steps, to recognise a retry. It is taken before any time is stamped, so that a retry
/// a moment later has the same fingerprint.
fn fingerprint(steps: &[Step]) -> Digest {
    let mut hasher = blake3::Hasher::new_derive_key("streambook fingerprint 1");
    for step in steps {
        if step.is_pinned {
            // A server may pin a retry to another version, so that version is left out.
            hasher.update(&codec::encode(&Step::from(step.command.clone())));
        } else {
            hasher.update(&codec::encode(step));
        }
    }
    Digest::from_bytes(hasher.finalize().into())
}
