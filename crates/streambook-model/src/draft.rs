//! Turns requests into entries: decide, then apply to rows that nobody else can see yet.

use crate::{
    BuiltIn, Changes, Digest, Entry, Event, LogIndex, MutationId, PerBuiltIn, Receipt, Reply,
    Request, Result, RowSource, Salt, Staging, Step, TenantName, UnixMs, View, Warning,
    apply_entry, codec,
    decide::Decision,
    limits::{self, ATOMIC_COMMANDS_MAX, ENTRY_BYTES_MAX, TEXT_BYTES_MAX},
};

/// What the outside world adds to a request before it is judged.
#[derive(Clone, Copy, Debug)]
pub struct Stamp {
    /// The commit time, which the caller keeps from going backwards.
    pub now: UnixMs,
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
    entry_bytes: usize,
    head: LogIndex,
    staging: Staging,
}

impl<'a> Draft<'a> {
    /// Starts from rows that have applied everything through `head`.
    pub fn new(base: PerBuiltIn<&'a dyn RowSource>, head: LogIndex, staging: Staging) -> Self {
        Self { base, changes: PerBuiltIn::default(), entry_bytes: 0, head, staging }
    }

    /// Judges a request, seeing those before it. Gives the stored bytes of its entry, if it has one.
    ///
    /// # Errors
    /// A refusal, or a failure to read or apply. Either leaves the draft as it was.
    pub fn propose(
        &mut self,
        request: Request,
        stamp: Stamp,
    ) -> Result<(Accepted, Option<Vec<u8>>)> {
        let outcome = self.try_propose(request, stamp);
        if let Ok((accepted, Some(body))) = &outcome {
            self.entry_bytes += body.len();
            self.head = accepted.index;
            self.changes.values_mut().iter_mut().for_each(Changes::keep);
        } else {
            self.roll_back();
        }
        outcome
    }

    /// Roughly the memory that the entries and their changes hold.
    pub fn bytes(&self) -> usize {
        self.entry_bytes + self.changes.iter().map(|(_, changes)| changes.bytes()).sum::<usize>()
    }

    /// The changes, to be committed once the entries are durable.
    pub fn into_changes(self) -> PerBuiltIn<Changes> {
        self.changes
    }

    fn try_propose(
        &mut self,
        request: Request,
        stamp: Stamp,
    ) -> Result<(Accepted, Option<Vec<u8>>)> {
        let Request { tenant, actor, reason, idempotency_key, dry_run, steps } = request;
        limits::check("commands in one entry", steps.len(), ATOMIC_COMMANDS_MAX)?;
        limits::check("bytes in a reason", reason.as_ref().map_or(0, String::len), TEXT_BYTES_MAX)?;
        let keyed = idempotency_key.map(|key| (key, fingerprint(&steps)));
        if let Some((key, fingerprint)) = &keyed
            && let Some(first) =
                self.viewing(&tenant, |view| view.first_try(key, *fingerprint, stamp.now))?
        {
            return Ok((first, None));
        }

        let Stamp { now: committed_at, mutation_id, salt } = stamp;
        let (index, events) = (self.head.next(), Vec::new());
        let mut entry =
            Entry { index, committed_at, tenant, actor, reason, mutation_id, salt: None, events };
        let mut accepted = self.decide_all(&mut entry, steps)?;
        if let Some((key, fingerprint)) = keyed {
            let receipt = Receipt { fingerprint, replies: accepted.replies.clone() };
            entry.events.push(Event::ReplyRecorded { key, receipt });
        }
        if entry.events.is_empty() {
            return Ok((accepted, None));
        }
        entry.salt = entry.events.iter().any(Event::holds_secret).then_some(salt);
        let body = entry.encode();
        limits::check("bytes in one entry", body.len(), ENTRY_BYTES_MAX)?;
        if dry_run {
            return Ok((accepted, None));
        }
        self.apply(&entry)?;
        accepted.index = entry.index;
        Ok((accepted, Some(body)))
    }

    /// Fills in the entry's events, and leaves the rows as they were.
    fn decide_all(&mut self, entry: &mut Entry, steps: Vec<Step>) -> Result<Accepted> {
        let (mut replies, mut warnings) = (Vec::with_capacity(steps.len()), Vec::new());
        let (mut earlier_events, mut event_bytes, mut reply_bytes) = (Vec::new(), 0, 0);
        if steps.is_empty() {
            self.viewing(&entry.tenant, |view| view.require_tenant())?;
        }
        let mut steps = steps.into_iter().peekable();
        while let Some(step) = steps.next() {
            let Entry { tenant, committed_at, reason, events, .. } = entry;
            let (now, reason, staging) = (*committed_at, reason.as_deref(), self.staging);
            replies.push(self.viewing(tenant, |view| {
                Decision { view, now, reason, staging, events, warnings: &mut warnings }
                    .decide(step)
            })?);
            if steps.peek().is_some() {
                // Refuses an oversized request before it fills memory. Even a no-op replies.
                event_bytes += entry.events.iter().map(|it| codec::encode(it).len()).sum::<usize>();
                reply_bytes += replies.last().map_or(0, |it| codec::encode(it).len());
                limits::check("bytes in one entry", event_bytes, ENTRY_BYTES_MAX)?;
                limits::check("bytes in the replies to one entry", reply_bytes, ENTRY_BYTES_MAX)?;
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

/// Taken before any time is stamped, so that a retry a moment later is the same command.
fn fingerprint(steps: &[Step]) -> Digest {
    let mut hasher = blake3::Hasher::new_derive_key("streambook fingerprint 1");
    for step in steps {
        hasher.update(&codec::encode(step));
    }
    Digest::from_bytes(hasher.finalize().into())
}
