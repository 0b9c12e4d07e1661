//! Every operation that the server offers. Listing one here adds its route and its OpenAPI entry.

use streambook_operations as operations;

use super::endpoint::Endpoint;

pub(super) fn all() -> Vec<Endpoint> {
    vec![
        // The log.
        Endpoint::operation::<operations::GetHead>(),
        Endpoint::server_stream::<operations::DumpLog>(),
        Endpoint::server_stream::<operations::Diff>(),
        Endpoint::operation::<operations::Verify>(),
        Endpoint::operation::<operations::Replay>(),
        Endpoint::operation::<operations::Backup>(),
        // Batches.
        #[cfg(feature = "batch")]
        Endpoint::bidi_stream::<operations::Batch>(),
        #[cfg(feature = "batch")]
        Endpoint::operation::<operations::CommitAtomically>(),
        // Records by path.
        Endpoint::server_stream::<operations::ListPaths>(),
        Endpoint::operation::<operations::GetRecord>(),
        // The cluster.
        #[cfg(feature = "cluster")]
        Endpoint::operation::<operations::GetCluster>(),
        #[cfg(feature = "cluster")]
        Endpoint::operation::<operations::AddMember>(),
        #[cfg(feature = "cluster")]
        Endpoint::operation::<operations::RemoveMember>(),
        #[cfg(feature = "cluster")]
        Endpoint::operation::<operations::VerifyCluster>(),
        // Running a consumer.
        Endpoint::bidi_stream::<operations::Consume>(),
        // Archives.
        Endpoint::export(),
        // Consumers.
        Endpoint::operation::<operations::ListConsumers>(),
        Endpoint::operation::<operations::GetConsumer>(),
        Endpoint::operation::<operations::RemoveConsumer>(),
        Endpoint::operation::<operations::RebuildConsumer>(),
        Endpoint::operation::<operations::ResumeConsumer>(),
        Endpoint::operation::<operations::AcquireLease>(),
        Endpoint::operation::<operations::RenewLease>(),
        Endpoint::operation::<operations::ReleaseLease>(),
        Endpoint::operation::<operations::SaveCheckpoint>(),
        // Diagnostics and quarantines.
        Endpoint::operation::<operations::RecordDiagnostic>(),
        Endpoint::operation::<operations::ListDiagnostics>(),
        Endpoint::operation::<operations::ListQuarantines>(),
        Endpoint::operation::<operations::QuarantineEntry>(),
        Endpoint::operation::<operations::LiftQuarantine>(),
        // The history of a stream.
        Endpoint::operation::<operations::ListHistory>(),
        // Namespaces.
        Endpoint::operation::<operations::ListNamespaces>(),
        Endpoint::operation::<operations::ListUnrecordedNamespaces>(),
        Endpoint::operation::<operations::CreateNamespace>(),
        Endpoint::operation::<operations::GetNamespace>(),
        Endpoint::operation::<operations::DropNamespace>(),
        Endpoint::operation::<operations::SetNamespaceProperties>(),
        Endpoint::operation::<operations::RemoveNamespaceProperties>(),
        // Partitions.
        Endpoint::operation::<operations::Append>(),
        Endpoint::operation::<operations::ReadEntries>(),
        Endpoint::server_stream::<operations::Tail>(),
        Endpoint::operation::<operations::Trim>(),
        // Table catalogs and policies.
        Endpoint::operation::<operations::ListTableCatalogs>(),
        Endpoint::operation::<operations::RegisterTableCatalog>(),
        Endpoint::operation::<operations::GetTableCatalog>(),
        Endpoint::operation::<operations::UnregisterTableCatalog>(),
        Endpoint::operation::<operations::ListReferrers>(),
        Endpoint::operation::<operations::GetDefaultPolicy>(),
        Endpoint::operation::<operations::SetDefaultPolicy>(),
        Endpoint::operation::<operations::ClearDefaultPolicy>(),
        Endpoint::operation::<operations::SetNamespacePolicy>(),
        Endpoint::operation::<operations::ClearNamespacePolicy>(),
        Endpoint::operation::<operations::SetStreamPolicy>(),
        Endpoint::operation::<operations::ClearStreamPolicy>(),
        Endpoint::operation::<operations::ResolveMaterialization>(),
        Endpoint::operation::<operations::ExplainMaterialization>(),
        // Feeds.
        Endpoint::operation::<operations::ListPresence>(),
        Endpoint::operation::<operations::SummarisePresence>(),
        Endpoint::operation::<operations::ListUndeclared>(),
        Endpoint::operation::<operations::LookUpFeeds>(),
        Endpoint::operation::<operations::Declare>(),
        Endpoint::operation::<operations::Release>(),
        Endpoint::operation::<operations::Observe>(),
        Endpoint::operation::<operations::RefreshObservations>(),
        // Status.
        Endpoint::operation::<operations::GetStatus>(),
        Endpoint::operation::<operations::Rebuild>(),
        // Streams and tombstones.
        Endpoint::operation::<operations::ListStreams>(),
        Endpoint::operation::<operations::FindStreams>(),
        Endpoint::operation::<operations::CreateStream>(),
        Endpoint::operation::<operations::GetStream>(),
        Endpoint::operation::<operations::GetLayout>(),
        Endpoint::operation::<operations::GrowStream>(),
        Endpoint::operation::<operations::ReplaceStreamProperties>(),
        Endpoint::operation::<operations::DropStream>(),
        Endpoint::operation::<operations::ListTombstones>(),
        Endpoint::operation::<operations::GetTombstone>(),
        // Tenants.
        Endpoint::operation::<operations::ListTenants>(),
        Endpoint::operation::<operations::CreateTenant>(),
        // Watches.
        Endpoint::server_stream::<operations::Watch>(),
    ]
}
