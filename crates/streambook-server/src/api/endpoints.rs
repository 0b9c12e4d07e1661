//! Every operation that the server offers. Listing one here adds its route and its OpenAPI entry.

use streambook_operations as operations;

use super::endpoint::Endpoint;

pub(super) fn all() -> Vec<Endpoint> {
    vec![
        // The log.
        Endpoint::operation::<operations::GetHead>(),
        Endpoint::server_stream::<operations::DumpLog>(),
        Endpoint::operation::<operations::ListEntries>(),
        Endpoint::server_stream::<operations::Diff>(),
        Endpoint::operation::<operations::Verify>(),
        Endpoint::operation::<operations::Replay>(),
        Endpoint::operation::<operations::Backup>(),
        Endpoint::operation::<operations::OffloadLog>(),
        Endpoint::operation::<operations::GetProgress>(),
        // Signed heads and proofs.
        Endpoint::operation::<operations::GetTreeHead>(),
        Endpoint::operation::<operations::GetConsistencyPath>(),
        Endpoint::operation::<operations::GetSignedHead>(),
        Endpoint::operation::<operations::KeepSignedHead>(),
        Endpoint::operation::<operations::ProveEntry>(),
        Endpoint::operation::<operations::ProveConsistency>(),
        // Batches.
        #[cfg(feature = "batch")]
        Endpoint::bidi_stream::<operations::Batch>(),
        #[cfg(feature = "batch")]
        Endpoint::operation::<operations::CommitAtomically>(),
        // Records by path.
        Endpoint::server_stream::<operations::ListPaths>(),
        Endpoint::operation::<operations::GetRecord>(),
        // Search.
        Endpoint::operation::<operations::Search>(),
        // The cluster.
        #[cfg(feature = "cluster")]
        Endpoint::operation::<operations::GetCluster>(),
        #[cfg(feature = "cluster")]
        Endpoint::operation::<operations::AddMember>(),
        #[cfg(feature = "cluster")]
        Endpoint::operation::<operations::RemoveMember>(),
        #[cfg(feature = "cluster")]
        Endpoint::operation::<operations::HandOver>(),
        #[cfg(feature = "cluster")]
        Endpoint::operation::<operations::VerifyCluster>(),
        // Running a consumer.
        Endpoint::bidi_stream::<operations::Consume>(),
        // Archives.
        Endpoint::export(),
        // Consumers.
        Endpoint::operation::<operations::ListConsumers>(),
        Endpoint::operation::<operations::GetConsumer>(),
        Endpoint::async_operation::<operations::RemoveConsumer>(),
        Endpoint::async_operation::<operations::RebuildConsumer>(),
        Endpoint::async_operation::<operations::ResumeConsumer>(),
        Endpoint::async_operation::<operations::AcquireLease>(),
        Endpoint::async_operation::<operations::RenewLease>(),
        Endpoint::async_operation::<operations::ReleaseLease>(),
        Endpoint::async_operation::<operations::SaveCheckpoint>(),
        // Diagnostics and quarantines.
        Endpoint::async_operation::<operations::RecordDiagnostic>(),
        Endpoint::operation::<operations::ListDiagnostics>(),
        Endpoint::operation::<operations::ListQuarantines>(),
        Endpoint::async_operation::<operations::QuarantineEntry>(),
        Endpoint::async_operation::<operations::LiftQuarantine>(),
        // The catalog as code.
        Endpoint::operation::<operations::ExportDocument>(),
        Endpoint::operation::<operations::PlanDocument>(),
        Endpoint::operation::<operations::ApplyDocument>(),
        // The history of a stream.
        Endpoint::operation::<operations::ListHistory>(),
        // Keys and their leases.
        Endpoint::operation::<operations::KvList>(),
        Endpoint::async_operation::<operations::KvGet>(),
        Endpoint::async_operation::<operations::KvPut>(),
        Endpoint::async_operation::<operations::KvDelete>(),
        Endpoint::async_operation::<operations::KvAcquire>(),
        Endpoint::operation::<operations::KvListLeases>(),
        Endpoint::async_operation::<operations::KvGrantLease>(),
        Endpoint::async_operation::<operations::KvKeepAlive>(),
        Endpoint::async_operation::<operations::KvRevokeLease>(),
        // Namespaces.
        Endpoint::operation::<operations::ListNamespaces>(),
        Endpoint::operation::<operations::ListUnrecordedNamespaces>(),
        Endpoint::async_operation::<operations::CreateNamespace>(),
        Endpoint::operation::<operations::GetNamespace>(),
        Endpoint::async_operation::<operations::DropNamespace>(),
        Endpoint::async_operation::<operations::SetNamespaceProperties>(),
        Endpoint::async_operation::<operations::RemoveNamespaceProperties>(),
        // Partitions.
        Endpoint::operation::<operations::Append>(),
        Endpoint::operation::<operations::ReadEntries>(),
        Endpoint::server_stream::<operations::Tail>(),
        Endpoint::operation::<operations::Trim>(),
        // Table catalogs and policies.
        Endpoint::operation::<operations::ListTableCatalogs>(),
        Endpoint::async_operation::<operations::RegisterTableCatalog>(),
        Endpoint::operation::<operations::GetTableCatalog>(),
        Endpoint::async_operation::<operations::UpdateTableCatalog>(),
        Endpoint::async_operation::<operations::UnregisterTableCatalog>(),
        Endpoint::operation::<operations::ListReferrers>(),
        Endpoint::operation::<operations::GetDefaultPolicy>(),
        Endpoint::async_operation::<operations::SetDefaultPolicy>(),
        Endpoint::async_operation::<operations::ClearDefaultPolicy>(),
        Endpoint::async_operation::<operations::SetNamespacePolicy>(),
        Endpoint::async_operation::<operations::ClearNamespacePolicy>(),
        Endpoint::async_operation::<operations::SetStreamPolicy>(),
        Endpoint::async_operation::<operations::ClearStreamPolicy>(),
        Endpoint::async_operation::<operations::ResolveMaterialization>(),
        Endpoint::operation::<operations::ExplainMaterialization>(),
        Endpoint::server_stream::<operations::ListTables>(),
        // Feeds.
        Endpoint::operation::<operations::ListPresence>(),
        Endpoint::operation::<operations::SummarisePresence>(),
        Endpoint::operation::<operations::CheckPresence>(),
        Endpoint::operation::<operations::GetAbsence>(),
        Endpoint::operation::<operations::ListUndeclared>(),
        Endpoint::operation::<operations::LookUpFeeds>(),
        Endpoint::async_operation::<operations::Declare>(),
        Endpoint::async_operation::<operations::Release>(),
        Endpoint::async_operation::<operations::Observe>(),
        Endpoint::operation::<operations::RefreshObservations>(),
        Endpoint::async_operation::<operations::Amend>(),
        Endpoint::operation::<operations::ListUptime>(),
        // Calendars and silences.
        Endpoint::operation::<operations::ListCalendars>(),
        Endpoint::operation::<operations::GetCalendar>(),
        Endpoint::async_operation::<operations::SetCalendar>(),
        Endpoint::async_operation::<operations::AddClosures>(),
        Endpoint::async_operation::<operations::RemoveCalendar>(),
        Endpoint::operation::<operations::ListSilences>(),
        Endpoint::async_operation::<operations::AddSilence>(),
        Endpoint::async_operation::<operations::EndSilence>(),
        // Status.
        Endpoint::operation::<operations::GetStatus>(),
        Endpoint::operation::<operations::Rebuild>(),
        Endpoint::async_operation::<operations::Upgrade>(),
        Endpoint::async_operation::<operations::SetInlineSecrets>(),
        // Streams and tombstones.
        Endpoint::operation::<operations::ListStreams>(),
        Endpoint::operation::<operations::ListStreamRecords>(),
        Endpoint::operation::<operations::FindStreams>(),
        Endpoint::async_operation::<operations::CreateStream>(),
        Endpoint::async_operation::<operations::GetStream>(),
        Endpoint::operation::<operations::GetLayout>(),
        Endpoint::async_operation::<operations::GrowStream>(),
        Endpoint::async_operation::<operations::ReplaceStreamProperties>(),
        Endpoint::async_operation::<operations::SetStreamProtection>(),
        Endpoint::async_operation::<operations::DropStream>(),
        Endpoint::operation::<operations::ListTombstones>(),
        Endpoint::operation::<operations::GetTombstone>(),
        // Tenants.
        Endpoint::operation::<operations::ListTenants>(),
        Endpoint::async_operation::<operations::CreateTenant>(),
        // Tokens.
        Endpoint::operation::<operations::ListTokens>(),
        Endpoint::operation::<operations::CreateToken>(),
        Endpoint::operation::<operations::RotateToken>(),
        Endpoint::operation::<operations::RevokeToken>(),
        // Watches.
        Endpoint::server_stream::<operations::Watch>(),
    ]
}
