//! Events with no regard for what came before them, and with numbers at their extremes.

use std::sync::{Arc, LazyLock};

use streambook_model::{
    internal::{EntryInternals, Receipt, Salt},
    *,
};
use strum::VariantArray;

use super::{dice::Dice, policies::policy, values};
use crate::{LogBuilder, builder::LogBuilderInternals};

/// Only a decision can make a lease or a checkpoint, so these are made once and then altered.
static SPECIMENS: LazyLock<(Lease, Checkpoint)> =
    LazyLock::new(|| specimens().expect("a first lease and its checkpoint are never refused"));

fn specimens() -> Option<(Lease, Checkpoint)> {
    let (mut log, tenant, dice) = (LogBuilder::new(), TenantName::default(), &mut Dice::default());
    let (id, owner): (ConsumerId, _) = (values::name(dice), values::name(dice));
    let (consumer, subject) = (id.clone(), Subject::default());
    log.command(Command::AcquireLease { consumer, subject, owner, duration_ms: 1 }).ok()?;
    let cursor = values::cursor(dice, tenant.clone(), Subject::default(), LogIndex::ZERO);
    let (consumer, fence, software_version) = (id.clone(), FenceToken::new(1), String::new());
    log.command(Command::Checkpoint { consumer, fence, cursor, software_version }).ok()?;
    let record = log.state().view(&tenant).load_consumer(&id).ok()?;
    record.lease.zip(record.checkpoint)
}

/// It keeps what the log itself guarantees: no gap, and a commit time that never goes backwards.
pub(super) fn entry(mut dice: Dice<'_>, before: Option<&Entry>) -> Entry {
    let dice = &mut dice;
    let (index, since) =
        before.map_or((LogIndex::ZERO, LogBuilder::START), |it| (it.index, it.committed_at));
    let now = if dice.one_in(256) { UnixMs::new(u64::MAX) } else { values::later(dice, since) };
    let mut entry = Entry::new(index.next(), now.max(since), Vec::new());
    entry.tenant = values::tenant(dice);
    entry.reason = dice.maybe(4, values::remark);
    entry.set_salt(dice.maybe(4, |_| Salt::from_bytes([7; 16])));
    for _ in 0..dice.pick(&[1, 1, 1, 2, 2, 3, 4, 0]) {
        let kind = dice.pick(EventKind::VARIANTS);
        let event = (of_the_catalog(dice, kind))
            .or_else(|| of_a_stream(dice, kind))
            .or_else(|| of_a_feed(dice, kind, now))
            .or_else(|| of_a_follower(dice, kind));
        entry.events.extend(event);
    }
    entry
}

fn number(dice: &mut Dice<'_>) -> u64 {
    dice.pick(&[1, 2, 3, 0, 1 << 53, u64::MAX - 1, u64::MAX])
}

fn log_ids(dice: &mut Dice<'_>) -> Vec<LogId> {
    dice.up_to(3, |dice| LogId::new(number(dice)))
}

/// Often the same one, so that events meet on one row.
fn identifier(dice: &mut Dice<'_>) -> StreamIdentifier {
    dice.maybe(2, values::identifier).unwrap_or_else(|| StreamIdentifier::new("a", "a"))
}

fn of_the_catalog(dice: &mut Dice<'_>, kind: EventKind) -> Option<Event> {
    let namespace = |dice: &mut Dice<'_>| Arc::new(values::namespace(dice));
    Some(match kind {
        EventKind::TenantCreated => Event::TenantCreated,
        EventKind::TableCatalogRegistered => {
            Event::TableCatalogRegistered { catalog: values::table_catalog(dice) }
        }
        EventKind::TableCatalogUnregistered => {
            Event::TableCatalogUnregistered { name: values::catalog_name(dice) }
        }
        EventKind::DefaultPolicyChanged => {
            Event::DefaultPolicyChanged { policy: dice.maybe(2, policy).map(Arc::new) }
        }
        EventKind::NamespaceCreated => Event::NamespaceCreated { namespace: namespace(dice) },
        EventKind::NamespacePropertiesChanged => {
            Event::NamespacePropertiesChanged { namespace: namespace(dice) }
        }
        EventKind::NamespacePolicyChanged => {
            Event::NamespacePolicyChanged { namespace: namespace(dice) }
        }
        EventKind::NamespaceDropped => Event::NamespaceDropped { namespace: namespace(dice) },
        EventKind::ProjectionRebuilt => Event::ProjectionRebuilt {
            projection: values::name(dice),
            version: 1,
            generation: Generation::new(number(dice)),
            through: LogIndex::new(number(dice)),
            digest: Digest::default(),
        },
        EventKind::HistoryForked => Event::HistoryForked {
            cause: values::fork_cause(dice),
            next_log_id: LogId::new(number(dice)),
            next_fence: FenceToken::new(number(dice)),
        },
        EventKind::ReplyRecorded => {
            Event::ReplyRecorded { key: values::name(dice), receipt: Receipt::default() }
        }
        _ => return None,
    })
}

fn record(dice: &mut Dice<'_>) -> Arc<StreamMetadata> {
    use LifecycleState::{Active, Creating, Deleting, Sealed, Truncating};
    let id = identifier(dice);
    let mut stream = StreamMetadata::new(values::new_stream(dice, id), log_ids(dice));
    stream.state = dice.pick(&[Active, Active, Creating, Deleting, Sealed, Truncating]);
    stream.metadata_version = MetadataVersion::new(number(dice));
    Arc::new(stream)
}

fn of_a_stream(dice: &mut Dice<'_>, kind: EventKind) -> Option<Event> {
    Some(match kind {
        EventKind::StreamCreateStarted => Event::StreamCreateStarted { stream: record(dice) },
        EventKind::StreamCreated => Event::StreamCreated { stream: record(dice) },
        EventKind::StreamGrowthStarted => {
            Event::StreamGrowthStarted { added_log_ids: log_ids(dice), stream: record(dice) }
        }
        EventKind::StreamGrown => Event::StreamGrown { stream: record(dice) },
        EventKind::StreamPropertiesReplaced => Event::StreamPropertiesReplaced {
            previous_logical_name: dice.maybe(2, values::namespace_name),
            stream: record(dice),
        },
        EventKind::StreamPolicyChanged => Event::StreamPolicyChanged { stream: record(dice) },
        EventKind::StreamDropStarted => Event::StreamDropStarted {
            log_ids: log_ids(dice),
            purge: dice.flip(),
            stream: record(dice),
        },
        EventKind::StreamDropped => Event::StreamDropped { stream: record(dice) },
        EventKind::TombstoneWritten => {
            Event::TombstoneWritten { identifier: identifier(dice), retired_log_ids: log_ids(dice) }
        }
        EventKind::PurgeRequested => Event::PurgeRequested { identifier: identifier(dice) },
        EventKind::PurgeFinished => Event::PurgeFinished { identifier: identifier(dice) },
        _ => return None,
    })
}

fn of_a_feed(dice: &mut Dice<'_>, kind: EventKind, now: UnixMs) -> Option<Event> {
    let verdicts = [Presence::Present, Presence::Stale, Presence::Absent];
    let key = values::feed_key(dice);
    Some(match kind {
        EventKind::Declared => Event::Declared { declaration: values::declaration(dice, key, now) },
        EventKind::Observed => {
            let now = dice.maybe(4, number).map_or(now, UnixMs::new);
            Event::Observed { observation: values::observation(dice, key, now) }
        }
        EventKind::PresenceChanged => {
            let (from, to) = (dice.maybe_of(&verdicts), dice.maybe_of(&verdicts));
            Event::PresenceChanged { key, from, to }
        }
        _ => return None,
    })
}

fn of_a_follower(dice: &mut Dice<'_>, kind: EventKind) -> Option<Event> {
    let consumer: ConsumerId = values::name(dice);
    let follower = values::follower(dice, consumer.clone());
    let (index, expires_at) = (LogIndex::new(number(dice)), UnixMs::new(number(dice)));
    let (fence, subject) = (FenceToken::new(number(dice)), values::subject(dice));
    Some(match kind {
        EventKind::LeaseAcquired => {
            let mut lease = SPECIMENS.0.clone();
            (lease.owner, lease.fence, lease.expires_at) = (values::name(dice), fence, expires_at);
            lease.taken_from = dice.maybe(2, values::name);
            Event::LeaseAcquired { consumer, subject, lease }
        }
        EventKind::Checkpointed => {
            let (mut checkpoint, tenant) = (SPECIMENS.1.clone(), values::tenant(dice));
            checkpoint.cursor = values::cursor(dice, tenant, subject, index);
            checkpoint.fence = fence;
            Event::Checkpointed { consumer, checkpoint }
        }
        EventKind::LeaseRenewed => Event::LeaseRenewed { consumer, expires_at },
        EventKind::LeaseReleased => Event::LeaseReleased { consumer },
        EventKind::ConsumerRebuilt => Event::ConsumerRebuilt { consumer },
        EventKind::ConsumerResumed => Event::ConsumerResumed { consumer },
        EventKind::ConsumerRemoved => Event::ConsumerRemoved { consumer },
        EventKind::DiagnosticRecorded => {
            let (severity, message) = (values::severity(dice), values::remark(dice));
            Event::DiagnosticRecorded { follower, severity, index, message }
        }
        EventKind::EntryQuarantined => {
            Event::EntryQuarantined { follower, index, reason: values::remark(dice) }
        }
        EventKind::QuarantineLifted => Event::QuarantineLifted { follower, index },
        _ => return None,
    })
}
