//! Generates events with no regard for what came before them, and with numbers at their extremes.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use streambook_model::{
    internal::{EntryInternals, Receipt, Salt},
    *,
};
use strum::VariantArray;

use super::{choices::Choices, policies::policy, values};
use crate::builder::{LogBuilder, LogBuilderInternals};

/// Only a decision can make a lease or a checkpoint, so these are made once and then altered.
static SAMPLES: LazyLock<(Lease, Checkpoint)> =
    LazyLock::new(|| samples().expect("a first lease and its checkpoint are never refused"));

fn samples() -> Option<(Lease, Checkpoint)> {
    let mut log = LogBuilder::new();
    let tenant = TenantName::default();
    let choices = &mut Choices::default();
    let id: ConsumerId = values::name(choices);
    log.command(Command::AcquireLease {
        consumer: id.clone(),
        subject: Subject::default(),
        owner: values::name(choices),
        duration_ms: 1,
    })
    .ok()?;
    log.command(Command::Checkpoint {
        consumer: id.clone(),
        fence: FenceToken::new(1),
        cursor: values::cursor(choices, tenant.clone(), Subject::default(), LogIndex::ZERO),
        software_version: String::new(),
    })
    .ok()?;
    let record = log.state().view(&tenant).load_consumer(&id).ok()?;
    record.lease.zip(record.checkpoint)
}

/// Returns an entry that keeps only what the log itself guarantees: no gap, and a commit time that
/// never goes backwards.
pub(super) fn entry(mut choices: Choices<'_>, before: Option<&Entry>) -> Entry {
    let choices = &mut choices;
    let (index, since) =
        before.map_or((LogIndex::ZERO, LogBuilder::START), |it| (it.index, it.committed_at));
    let now =
        if choices.one_in(256) { UnixMs::new(u64::MAX) } else { values::later(choices, since) };
    let mut entry = Entry::new(index.next(), now.max(since), Vec::new());
    entry.tenant = values::tenant(choices);
    entry.reason = choices.maybe(4, values::free_text);
    entry.set_salt(choices.maybe(4, |_| Salt::from_bytes([7; 16])));
    for _ in 0..choices.pick(&[1, 1, 1, 2, 2, 3, 4, 0]) {
        let kind = choices.pick(EventKind::VARIANTS);
        let event = (catalog_event(choices, kind))
            .or_else(|| stream_event(choices, kind))
            .or_else(|| feed_event(choices, kind, now))
            .or_else(|| on_call_event(choices, kind))
            .or_else(|| kv_event(choices, kind))
            .or_else(|| follower_event(choices, kind));
        entry.events.extend(event);
    }
    entry
}

fn number(choices: &mut Choices<'_>) -> u64 {
    choices.pick(&[1, 2, 3, 0, 1 << 53, u64::MAX - 1, u64::MAX])
}

fn log_ids(choices: &mut Choices<'_>) -> Vec<LogId> {
    let mut ids = choices.up_to(3, number);
    // Enough large ids for format 2 to write them as runs.
    if choices.one_in(16) {
        ids.extend(u64::MAX - 63..=u64::MAX);
    }
    ids.into_iter().map(LogId::new).collect()
}

/// Often returns the same identifier, so that several events affect one row.
fn identifier(choices: &mut Choices<'_>) -> StreamIdentifier {
    choices.maybe(2, values::identifier).unwrap_or_else(|| StreamIdentifier::new("a", "a"))
}

fn catalog_event(choices: &mut Choices<'_>, kind: EventKind) -> Option<Event> {
    let namespace = |choices: &mut Choices<'_>| Arc::new(values::namespace(choices));
    Some(match kind {
        EventKind::TenantCreated => Event::TenantCreated,
        EventKind::TableCatalogRegistered => {
            Event::TableCatalogRegistered { catalog: values::table_catalog(choices) }
        }
        EventKind::TableCatalogUnregistered => {
            Event::TableCatalogUnregistered { name: values::catalog_name(choices) }
        }
        EventKind::DefaultPolicyChanged => {
            Event::DefaultPolicyChanged { policy: choices.maybe(2, policy).map(Arc::new) }
        }
        EventKind::NamespaceCreated => Event::NamespaceCreated { namespace: namespace(choices) },
        EventKind::NamespacePropertiesChanged => {
            Event::NamespacePropertiesChanged { namespace: namespace(choices) }
        }
        EventKind::NamespacePolicyChanged => {
            Event::NamespacePolicyChanged { namespace: namespace(choices) }
        }
        EventKind::NamespaceDropped => Event::NamespaceDropped { namespace: namespace(choices) },
        EventKind::ProjectionRebuilt => Event::ProjectionRebuilt {
            projection: values::name(choices),
            version: 1,
            generation: Generation::new(number(choices)),
            through: LogIndex::new(number(choices)),
            digest: Digest::default(),
        },
        EventKind::HistoryForked => Event::HistoryForked {
            cause: values::fork_cause(choices),
            next_log_id: LogId::new(number(choices)),
            next_fence: FenceToken::new(number(choices)),
        },
        EventKind::FormatRaised => Event::FormatRaised { format: choices.pick(Format::ALL) },
        EventKind::InlineSecretsSet => Event::InlineSecretsSet { refused: choices.flip() },
        EventKind::TokenCreated => {
            Event::TokenCreated { token: Arc::new(values::token(choices, LogBuilder::START)) }
        }
        EventKind::TokenRotated => {
            let (now, overlap) = (LogBuilder::START, Duration::from_hours(1));
            let token =
                values::token(choices, now).rotated(values::token_hash(choices), now, overlap);
            Event::TokenRotated { token: Arc::new(token.ok()?) }
        }
        EventKind::TokenRevoked => Event::TokenRevoked { name: values::name(choices) },
        EventKind::FileTokenRevoked => Event::FileTokenRevoked {
            name: values::name(choices),
            hashes: vec![values::token_hash(choices)],
        },
        EventKind::ClockRead => Event::ClockRead { now: UnixMs::new(number(choices)) },
        EventKind::ReplyRecorded => {
            Event::ReplyRecorded { key: values::name(choices), receipt: Receipt::default() }
        }
        _ => return None,
    })
}

fn record(choices: &mut Choices<'_>) -> Arc<StreamMetadata> {
    use LifecycleState::{Active, Creating, Deleting, Sealed, Truncating};
    let id = identifier(choices);
    let mut stream = StreamMetadata::new(values::new_stream(choices, id), log_ids(choices));
    stream.state = choices.pick(&[Active, Active, Creating, Deleting, Sealed, Truncating]);
    stream.metadata_version = MetadataVersion::new(number(choices));
    Arc::new(stream)
}

fn stream_event(choices: &mut Choices<'_>, kind: EventKind) -> Option<Event> {
    Some(match kind {
        EventKind::StreamCreateStarted => Event::StreamCreateStarted { stream: record(choices) },
        EventKind::StreamCreated => Event::StreamCreated { stream: record(choices) },
        EventKind::StreamGrowthStarted => {
            Event::StreamGrowthStarted { added_log_ids: log_ids(choices), stream: record(choices) }
        }
        EventKind::StreamGrown => Event::StreamGrown { stream: record(choices) },
        EventKind::StreamPropertiesReplaced => Event::StreamPropertiesReplaced {
            previous_logical_name: choices.maybe(2, values::namespace_name),
            stream: record(choices),
        },
        EventKind::StreamProtectionChanged => {
            Event::StreamProtectionChanged { stream: record(choices) }
        }
        EventKind::StreamPolicyChanged => Event::StreamPolicyChanged { stream: record(choices) },
        EventKind::StreamDropStarted => Event::StreamDropStarted {
            log_ids: log_ids(choices),
            purge: choices.flip(),
            stream: record(choices),
        },
        EventKind::StreamDropped => Event::StreamDropped { stream: record(choices) },
        EventKind::TombstoneWritten => Event::TombstoneWritten {
            identifier: identifier(choices),
            retired_log_ids: log_ids(choices),
        },
        EventKind::PurgeRequested => Event::PurgeRequested { identifier: identifier(choices) },
        EventKind::PurgeFinished => Event::PurgeFinished { identifier: identifier(choices) },
        _ => return None,
    })
}

fn feed_event(choices: &mut Choices<'_>, kind: EventKind, now: UnixMs) -> Option<Event> {
    let verdicts = [Presence::Present, Presence::Stale, Presence::Absent];
    let key = values::feed_key(choices);
    Some(match kind {
        EventKind::Declared => {
            let mut declaration = values::declaration(choices, key, now);
            declaration.calendar = choices.maybe(3, values::name);
            Event::Declared { declaration }
        }
        EventKind::Observed => {
            let now = choices.maybe(4, number).map_or(now, UnixMs::new);
            let mut observation = values::observation(choices, key, now);
            observation.open_time = choices.maybe(3, |choices| {
                let mut open_time = OpenTime::default();
                (open_time.age_ms, open_time.open) = (number(choices), choices.flip());
                open_time
            });
            Event::Observed { observation }
        }
        EventKind::DeclarationConfirmed => {
            Event::DeclarationConfirmed { key, updated_at: UnixMs::new(number(choices)) }
        }
        EventKind::FeedAhead => Event::FeedAhead { key },
        EventKind::PresenceChanged => {
            let from = choices.maybe_of(&verdicts);
            let to = choices.maybe_of(&verdicts);
            Event::PresenceChanged { key, from, to }
        }
        _ => return None,
    })
}

fn on_call_event(choices: &mut Choices<'_>, kind: EventKind) -> Option<Event> {
    let time = |choices: &mut Choices<'_>| UnixMs::new(number(choices));
    let silence = |choices: &mut Choices<'_>| {
        let mut silence = Silence::default();
        silence.id = SilenceId::new(number(choices));
        silence.feeds = values::feed_filter(choices);
        (silence.from, silence.until) = (time(choices), time(choices));
        silence.reason = values::free_text(choices);
        silence
    };
    let change = |choices: &mut Choices<'_>| {
        let mut change = ObserverChange::default();
        change.observer = values::name(choices);
        change.last_observed_at = time(choices);
        change.silenced = choices.flip();
        change.feeds = choices.up_to(3, values::feed_key);
        change
    };
    Some(match kind {
        EventKind::PresenceExplained => {
            let mut evidence = Evidence::default();
            evidence.age_ms = choices.maybe(2, number);
            evidence.stale_after_ms = number(choices);
            evidence.last_seen_ms = choices.maybe(2, time);
            evidence.silenced = choices.flip();
            Event::PresenceExplained { evidence }
        }
        EventKind::CalendarSet => Event::CalendarSet { calendar: values::calendar(choices) },
        EventKind::CalendarRemoved => Event::CalendarRemoved { name: values::name(choices) },
        EventKind::SilenceAdded => Event::SilenceAdded { silence: silence(choices) },
        EventKind::SilenceEnded => {
            let mut end = SilenceEnd::default();
            end.silence = silence(choices);
            end.unhealthy_count = number(choices);
            end.unhealthy = choices.up_to(2, values::feed_key);
            Event::SilenceEnded { end }
        }
        EventKind::ObserverLost => Event::ObserverLost { change: change(choices) },
        EventKind::ObserverReturned => Event::ObserverReturned { change: change(choices) },
        _ => return None,
    })
}

fn kv_event(choices: &mut Choices<'_>, kind: EventKind) -> Option<Event> {
    let fence = |choices: &mut Choices<'_>| FenceToken::new(number(choices));
    Some(match kind {
        EventKind::KvPut => {
            let (key, value) = values::kv_pair(choices);
            let mut record = KvRecord::new(key, value, LogIndex::new(number(choices)));
            record.lease = choices.maybe(3, fence);
            Event::KvPut { record: Arc::new(record), previous_lease: choices.maybe(3, fence) }
        }
        EventKind::KvDeleted => {
            Event::KvDeleted { key: values::kv_pair(choices).0, lease: choices.maybe(3, fence) }
        }
        EventKind::KvLeaseGranted => {
            let lease = KvLease::new(fence(choices), number(choices));
            Event::KvLeaseGranted { lease, key: choices.maybe(2, |it| values::kv_pair(it).0) }
        }
        EventKind::KvLeaseEnded => {
            let cause = choices.pick(&[LeaseEnd::Lapsed, LeaseEnd::Revoked]);
            Event::KvLeaseEnded { fence: fence(choices), cause }
        }
        _ => return None,
    })
}

fn follower_event(choices: &mut Choices<'_>, kind: EventKind) -> Option<Event> {
    let consumer: ConsumerId = values::name(choices);
    let follower = values::follower(choices, consumer.clone());
    let index = LogIndex::new(number(choices));
    let expires_at = UnixMs::new(number(choices));
    let fence = FenceToken::new(number(choices));
    let subject = values::subject(choices);
    Some(match kind {
        EventKind::LeaseAcquired => {
            let mut lease = SAMPLES.0.clone();
            lease.owner = values::name(choices);
            lease.fence = fence;
            lease.expires_at = expires_at;
            lease.taken_from = choices.maybe(2, values::name);
            Event::LeaseAcquired { consumer, subject, lease }
        }
        EventKind::Checkpointed => {
            let mut checkpoint = SAMPLES.1.clone();
            let tenant = values::tenant(choices);
            checkpoint.cursor = values::cursor(choices, tenant, subject, index);
            checkpoint.fence = fence;
            checkpoint.receipt = choices.maybe(2, values::receipt);
            Event::Checkpointed { consumer, checkpoint }
        }
        EventKind::LeaseRenewed => Event::LeaseRenewed { consumer, expires_at },
        EventKind::LeaseReleased => Event::LeaseReleased { consumer },
        EventKind::ConsumerRebuilt => Event::ConsumerRebuilt { consumer },
        EventKind::ConsumerResumed => Event::ConsumerResumed { consumer },
        EventKind::ConsumerRemoved => Event::ConsumerRemoved { consumer },
        EventKind::DiagnosticRecorded => {
            let severity = values::severity(choices);
            let message = values::free_text(choices);
            Event::DiagnosticRecorded { follower, severity, index, message }
        }
        EventKind::EntryQuarantined => {
            Event::EntryQuarantined { follower, index, reason: values::free_text(choices) }
        }
        EventKind::QuarantineLifted => Event::QuarantineLifted { follower, index },
        _ => return None,
    })
}
