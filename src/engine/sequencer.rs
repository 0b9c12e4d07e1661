//! The write path: decide a group, append it with one sync, and only then publish and reply.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use streambook_derive::{Mark, Projector, replay};
use streambook_log::Record;
use streambook_model::{
    Accepted, Applier, BuiltIn, Changes, Draft, Error, MutationId, PerBuiltIn, Position, Request,
    Result, Salt, Stamp, Step, TenantName, UnixMs,
};

use super::{Engine, Published, Responder, queue::Submission, reached};
use crate::{Mutation, OpenMode, mutation::Extract, upkeep::FollowUp};

/// A group ends at either bound, which caps both its memory and how long its first caller waits.
const GROUP_REQUESTS_MAX: usize = 4096;
const GROUP_BYTES_MAX: usize = 8 * 1024 * 1024;
const WITNESS_INTERVAL: Duration = Duration::from_secs(1);

/// What only the holder of the right to write needs.
pub(crate) struct Writer {
    /// Random for each open. The first half makes mutation ids unique; the second, never shown,
    /// makes salts unpredictable.
    seed: [[u8; 32]; 2],
    witnessed: Position,
    witnessed_at: Instant,
    /// Whether the last group was of one request, so that there is no crowd to share a sync with.
    is_alone: bool,
}

/// A request that has been judged, and whose caller hears nothing until its group is durable.
struct Judged {
    outcome: Result<Accepted>,
    wrote: bool,
    follow_up: Option<FollowUp>,
    responder: Responder,
}

struct Group {
    judged: Vec<Judged>,
    records: Vec<Record>,
    changes: PerBuiltIn<Changes>,
    committed_at: UnixMs,
}

pub(crate) fn run_sequencer(engine: &Arc<Engine>) {
    while engine.queue.wait(WITNESS_INTERVAL) {
        // Lock before taking, so that a request on its way is always in the queue or under the lock.
        let mut guard = engine.writer.lock();
        let Some(writer) = guard.as_mut() else { return };
        let mut submissions = engine.queue.take(GROUP_REQUESTS_MAX);
        while !submissions.is_empty() {
            writer.commit_group(engine, &mut submissions);
        }
        if writer.witnessed_at.elapsed() >= WITNESS_INTERVAL
            && let Err(error) = writer.witness(engine)
        {
            tracing::warn!(%error, "the witness of the log's head is out of date");
        }
    }
}

impl Engine {
    /// For a caller that will block anyway. A lone one commits on its own thread, which saves two
    /// hand-offs; in a crowd it queues, to share a sync.
    pub(crate) fn commit_or_queue(self: &Arc<Self>, request: Request, responder: Responder) {
        if let Some(mut guard) = self.writer.try_lock()
            && let Some(writer) = guard.as_mut().filter(|it| it.is_alone && self.queue.is_clear())
        {
            return writer
                .commit_group(self, &mut [Submission::unqueued(request, responder)].into());
        }
        self.queue.push(request, responder);
    }

    /// A write by the store's own actor.
    pub(crate) fn mutate<T>(
        self: &Arc<Self>,
        tenant: &TenantName,
        step: impl Into<Step>,
        extract: Extract<T>,
    ) -> Mutation<T> {
        let mut request = Request::new(tenant.clone(), [step]);
        request.actor = self.options.actor.clone();
        Mutation::new(Arc::clone(self), Ok(request), extract)
    }

    pub(crate) fn is_read_only(&self) -> bool {
        self.options.mode == OpenMode::ReadOnly
    }

    /// Judges a dry run where there is no sequencer to do it.
    pub(crate) fn rehearse(&self, request: Request) -> Result<Accepted> {
        let current = self.published()?;
        let now = self.options.clock.now().max(current.committed_at());
        let stamp =
            Stamp { now, mutation_id: MutationId::default(), salt: Salt::from_bytes([0; 16]) };
        current.with_sources(|rows| {
            let mut draft = Draft::new(rows, current.head().index, self.plane.staging());
            draft.propose(request, stamp).map(|(accepted, _)| accepted)
        })
    }
}

impl Writer {
    pub(crate) fn new(witnessed: Position) -> Result<Self> {
        let mut seed = [[0; 32]; 2];
        getrandom::fill(seed.as_flattened_mut())
            .map_err(|cause| Error::io("get random bytes", cause))?;
        Ok(Self { seed, witnessed, witnessed_at: Instant::now(), is_alone: true })
    }

    pub(crate) fn witness(&mut self, engine: &Engine) -> Result<()> {
        let files = Arc::clone(&engine.published()?.files);
        let head = files.log.head();
        if head != self.witnessed {
            self.witnessed_at = Instant::now();
            files.directory.write_witness(head)?;
            self.witnessed = head;
        }
        Ok(())
    }

    /// Catches a rebuilt projection up to the head, and serves it from then on. Gives the state
    /// that it replaced.
    pub(crate) fn switch(
        &mut self,
        engine: &Engine,
        built_in: BuiltIn,
        rebuilt: &mut Projector,
    ) -> Result<Arc<Published>> {
        let current = engine.published()?;
        let rest = current.log().records(rebuilt.mark().cursor, current.head().index);
        replay(std::slice::from_mut(rebuilt), rest)?;
        rebuilt.serve()?;
        let mut tables = current.tables.clone();
        tables[built_in] = rebuilt.table().clone();
        engine.publish(
            Published::freeze(Arc::clone(&current.files), tables, current.mark.clone()),
            None,
        );
        Ok(current)
    }

    /// Commits the front of `submissions` as one group, and answers each of them.
    fn commit_group(&mut self, engine: &Arc<Engine>, submissions: &mut VecDeque<Submission>) {
        let current =
            match engine.stopped.get().map_or_else(|| engine.published(), |it| Err(stopped_by(it)))
            {
                Ok(current) => current,
                Err(refusal) => {
                    return submissions
                        .drain(..)
                        .for_each(|it| drop(it.responder.send(Err(refusal.clone()))));
                }
            };
        let group = self.decide(engine, &current, submissions);
        let failure = make_durable(engine, &current, &group).err();
        let failure = failure.map(|fault| engine.stopped.get_or_init(|| fault));
        // A caller that hears its reply may close the store, and expects the files to be free.
        drop(current);

        self.is_alone = group.judged.len() == 1;
        for Judged { outcome, wrote, follow_up, responder } in group.judged {
            let outcome = match failure {
                None => outcome,
                Some(fault) if wrote => Err(fault.clone()),
                // Even a refusal may rest on an entry of this group, which may not be durable.
                Some(fault) => Err(stopped_by(fault)),
            };
            match (outcome, follow_up) {
                (Ok(accepted), Some(follow_up)) => follow_up.start(accepted, responder),
                (outcome, follow_up) => {
                    // First, or recovery that the caller starts next would find the stream claimed.
                    drop(follow_up);
                    drop(responder.send(outcome));
                }
            }
        }
    }

    fn decide(
        &self,
        engine: &Arc<Engine>,
        current: &Published,
        submissions: &mut VecDeque<Submission>,
    ) -> Group {
        let committed_at = engine.options.clock.now().max(current.committed_at());
        let (mut judged, mut records) = (Vec::with_capacity(submissions.len()), Vec::new());
        let changes = current.with_sources(|rows| {
            let mut head = current.head();
            let mut draft = Draft::new(rows, head.index, engine.plane.staging());
            while draft.bytes() < GROUP_BYTES_MAX
                && let Some(Submission { request, responder, .. }) = submissions.pop_front()
            {
                let follow_up = FollowUp::of(engine, &request);
                let mut wrote = false;
                let outcome = draft.propose(request, self.stamp(head, committed_at)).map(
                    |(accepted, body)| {
                        if let Some(record) = body.map(|body| Record::chained(head, body)) {
                            (head, wrote) = (record.position(), true);
                            records.push(record);
                        }
                        accepted
                    },
                );
                judged.push(Judged { outcome, wrote, follow_up, responder });
            }
            draft.into_changes()
        });
        Group { judged, records, changes, committed_at }
    }

    fn stamp(&self, after: Position, now: UnixMs) -> Stamp {
        let index = after.index.next().get().to_be_bytes();
        let (mut mutation_id, mut salt) = ([0; 16], [0; 16]);
        mutation_id[..8].copy_from_slice(&self.seed[0][..8]);
        mutation_id[8..].copy_from_slice(&index);
        salt.copy_from_slice(&blake3::keyed_hash(&self.seed[1], &index).as_bytes()[..16]);
        Stamp {
            now,
            mutation_id: MutationId::from_bytes(mutation_id),
            salt: Salt::from_bytes(salt),
        }
    }
}

/// The sync comes first: no row, cache or watcher may reveal an entry that could still be lost.
fn make_durable(engine: &Engine, current: &Published, group: &Group) -> Result<()> {
    let Some(last) = group.records.last() else { return Ok(()) };
    reached("commit.decided");
    current.log().append(current.head(), &group.records)?;
    reached("commit.synced");

    let mark =
        Mark { cursor: last.position(), committed_at: group.committed_at, ..current.mark.clone() };
    let marks = PerBuiltIn::from_fn(|it| Mark { version: it.version(), ..mark.clone() });
    let parts = current.tables.iter().map(|(it, table)| (table, &group.changes[it], &marks[it]));
    current.derived().commit(parts).map_err(|fault| {
        Error::OutcomeUnknown(format!(
            "the entry is in the log, but could not be applied ({fault})"
        ))
    })?;
    reached("commit.applied");
    let next = Published::freeze(Arc::clone(&current.files), current.tables.clone(), mark);
    engine.publish(next, Some(&group.changes));
    reached("commit.published");
    Ok(())
}

fn stopped_by(fault: &Error) -> Error {
    Error::WritesStopped(match fault {
        Error::OutcomeUnknown(cause) | Error::WritesStopped(cause) => cause.clone(),
        other => other.to_string(),
    })
}
