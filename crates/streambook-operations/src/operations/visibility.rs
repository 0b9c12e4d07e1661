//! Decides which of a tenant's records and events only the operator may see.

use streambook::{
    Event, Follower,
    audit::{Change, RecordState},
};

/// Returns whether a caller may see the records of `follower`. Those of a projection are stored in
/// the tenant `default`, but are about the entries of every tenant.
pub fn is_follower_visible(follower: &Follower, is_operator: bool) -> bool {
    is_operator || matches!(follower, Follower::Consumer(_))
}

/// Returns whether a caller may see `change`. Tokens are records of the tenant `default`, but belong
/// to the whole store.
pub(super) fn is_change_visible(change: &Change, is_operator: bool) -> bool {
    let record = change.after.as_ref().or(change.before.as_ref());
    is_operator || !matches!(record, Some(RecordState::Token(_)))
}

/// Returns whether a caller may see `event`. Projections and tokens span all tenants, so their events
/// are only for the operator.
#[deny(clippy::wildcard_enum_match_arm, reason = "a new kind of event must be judged here")]
pub(super) fn is_event_visible(event: &Event, is_operator: bool) -> bool {
    match event {
        Event::DiagnosticRecorded { follower, .. }
        | Event::EntryQuarantined { follower, .. }
        | Event::QuarantineLifted { follower, .. } => is_follower_visible(follower, is_operator),
        Event::ProjectionRebuilt { .. }
        | Event::TokenCreated { .. }
        | Event::TokenRotated { .. }
        | Event::TokenRevoked { .. }
        | Event::FileTokenRevoked { .. } => is_operator,
        Event::TenantCreated
        | Event::TableCatalogRegistered { .. }
        | Event::TableCatalogUnregistered { .. }
        | Event::DefaultPolicyChanged { .. }
        | Event::NamespaceCreated { .. }
        | Event::NamespacePropertiesChanged { .. }
        | Event::NamespacePolicyChanged { .. }
        | Event::NamespaceDropped { .. }
        | Event::StreamCreateStarted { .. }
        | Event::StreamCreated { .. }
        | Event::StreamGrowthStarted { .. }
        | Event::StreamGrown { .. }
        | Event::StreamPropertiesReplaced { .. }
        | Event::StreamPolicyChanged { .. }
        | Event::StreamProtectionChanged { .. }
        | Event::StreamDropStarted { .. }
        | Event::StreamDropped { .. }
        | Event::TombstoneWritten { .. }
        | Event::PurgeRequested { .. }
        | Event::PurgeFinished { .. }
        | Event::Declared { .. }
        | Event::Observed { .. }
        | Event::PresenceChanged { .. }
        | Event::DeclarationConfirmed { .. }
        | Event::FeedAhead { .. }
        | Event::PresenceExplained { .. }
        | Event::CalendarSet { .. }
        | Event::CalendarRemoved { .. }
        | Event::SilenceAdded { .. }
        | Event::SilenceEnded { .. }
        | Event::ObserverLost { .. }
        | Event::ObserverReturned { .. }
        | Event::LeaseAcquired { .. }
        | Event::LeaseRenewed { .. }
        | Event::LeaseReleased { .. }
        | Event::Checkpointed { .. }
        | Event::ConsumerRebuilt { .. }
        | Event::ConsumerResumed { .. }
        | Event::ConsumerRemoved { .. }
        | Event::HistoryForked { .. }
        | Event::FormatRaised { .. }
        | Event::ClockRead { .. }
        | Event::InlineSecretsSet { .. }
        | Event::KvPut { .. }
        | Event::KvDeleted { .. }
        | Event::KvLeaseGranted { .. }
        | Event::KvLeaseEnded { .. }
        | Event::ReplyRecorded { .. } => true,
        // `Event` is non-exhaustive, so this arm is required. The lint still demands every known kind.
        _ => is_operator,
    }
}
