//! Every operation that the server offers. Listing one here adds its route and its OpenAPI entry.

use streambook_operations as operations;

use super::endpoint::Endpoint;

/// The operations for one job. A generated client has a module for each tag, so an operation that has
/// been released keeps its tag.
pub(super) struct Tag {
    pub(super) name: &'static str,
    pub(super) description: &'static str,
    pub(super) endpoints: Vec<Endpoint>,
}

pub(super) fn all() -> impl Iterator<Item = Endpoint> {
    by_tag().into_iter().flat_map(|tag| tag.endpoints)
}

pub(super) fn by_tag() -> Vec<Tag> {
    vec![
        Tag {
            name: "streams",
            description: "Create, change, list and drop streams, and see what remains of dropped ones.",
            endpoints: vec![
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
                Endpoint::operation::<operations::ListHistory>(),
            ],
        },
        Tag {
            name: "namespaces",
            description: "Group streams, and give them shared properties.",
            endpoints: vec![
                Endpoint::operation::<operations::ListNamespaces>(),
                Endpoint::operation::<operations::ListUnrecordedNamespaces>(),
                Endpoint::async_operation::<operations::CreateNamespace>(),
                Endpoint::operation::<operations::GetNamespace>(),
                Endpoint::async_operation::<operations::DropNamespace>(),
                Endpoint::async_operation::<operations::SetNamespaceProperties>(),
                Endpoint::async_operation::<operations::RemoveNamespaceProperties>(),
            ],
        },
        Tag {
            name: "partitions",
            description: "Append to, read, follow and trim the logs behind a stream.",
            endpoints: vec![
                Endpoint::operation::<operations::Append>(),
                Endpoint::operation::<operations::ReadEntries>(),
                Endpoint::server_stream::<operations::Tail>(),
                Endpoint::operation::<operations::Trim>(),
            ],
        },
        Tag {
            name: "tables",
            description: "Decide which table each stream goes to, with table catalogs and policies.",
            endpoints: vec![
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
            ],
        },
        Tag {
            name: "documents",
            description: "Export, plan and apply the catalog as code.",
            endpoints: vec![
                Endpoint::operation::<operations::ExportDocument>(),
                Endpoint::operation::<operations::PlanDocument>(),
                Endpoint::operation::<operations::ApplyDocument>(),
            ],
        },
        #[cfg(feature = "batch")]
        Tag {
            name: "batches",
            description: "Run many operations in one request, either pipelined or as one entry.",
            endpoints: vec![
                Endpoint::bidi_stream::<operations::Batch>(),
                Endpoint::operation::<operations::CommitAtomically>(),
            ],
        },
        Tag {
            name: "browse",
            description: "Find records by their path, or by part of their name.",
            endpoints: vec![
                Endpoint::server_stream::<operations::ListPaths>(),
                Endpoint::operation::<operations::GetRecord>(),
                Endpoint::operation::<operations::Search>(),
            ],
        },
        Tag {
            name: "keys",
            description: "Keep keys, with compare-and-swap and leases.",
            endpoints: vec![
                Endpoint::operation::<operations::KvList>(),
                Endpoint::async_operation::<operations::KvGet>(),
                Endpoint::async_operation::<operations::KvPut>(),
                Endpoint::async_operation::<operations::KvDelete>(),
                Endpoint::async_operation::<operations::KvAcquire>(),
                Endpoint::operation::<operations::KvListLeases>(),
                Endpoint::async_operation::<operations::KvGrantLease>(),
                Endpoint::async_operation::<operations::KvKeepAlive>(),
                Endpoint::async_operation::<operations::KvRevokeLease>(),
            ],
        },
        Tag {
            name: "feeds",
            description: "Declare and observe feeds, and find those that have gone quiet.",
            endpoints: vec![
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
            ],
        },
        Tag {
            name: "calendars",
            description: "Say when a quiet feed is no fault, with calendars and silences.",
            endpoints: vec![
                Endpoint::operation::<operations::ListCalendars>(),
                Endpoint::operation::<operations::GetCalendar>(),
                Endpoint::async_operation::<operations::SetCalendar>(),
                Endpoint::async_operation::<operations::AddClosures>(),
                Endpoint::async_operation::<operations::RemoveCalendar>(),
                Endpoint::operation::<operations::ListSilences>(),
                Endpoint::async_operation::<operations::AddSilence>(),
                Endpoint::async_operation::<operations::EndSilence>(),
            ],
        },
        Tag {
            name: "watches",
            description: "Replay the log's events, and follow them.",
            endpoints: vec![Endpoint::server_stream::<operations::Watch>()],
        },
        Tag {
            name: "consumers",
            description: "Follow the log with a lease and a checkpoint, and deal with entries that fail.",
            endpoints: vec![
                Endpoint::operation::<operations::ListConsumers>(),
                Endpoint::operation::<operations::GetConsumer>(),
                Endpoint::async_operation::<operations::RemoveConsumer>(),
                Endpoint::async_operation::<operations::RebuildConsumer>(),
                Endpoint::async_operation::<operations::ResumeConsumer>(),
                Endpoint::async_operation::<operations::AcquireLease>(),
                Endpoint::async_operation::<operations::RenewLease>(),
                Endpoint::async_operation::<operations::ReleaseLease>(),
                Endpoint::async_operation::<operations::SaveCheckpoint>(),
                Endpoint::bidi_stream::<operations::Consume>(),
                Endpoint::async_operation::<operations::RecordDiagnostic>(),
                Endpoint::operation::<operations::ListDiagnostics>(),
                Endpoint::operation::<operations::ListQuarantines>(),
                Endpoint::async_operation::<operations::QuarantineEntry>(),
                Endpoint::async_operation::<operations::LiftQuarantine>(),
            ],
        },
        Tag {
            name: "log",
            description: "Read, compare, verify and export the log.",
            endpoints: vec![
                Endpoint::operation::<operations::GetHead>(),
                Endpoint::server_stream::<operations::DumpLog>(),
                Endpoint::operation::<operations::ListEntries>(),
                Endpoint::server_stream::<operations::Diff>(),
                Endpoint::operation::<operations::Verify>(),
                Endpoint::operation::<operations::Replay>(),
                Endpoint::operation::<operations::Backup>(),
                Endpoint::operation::<operations::OffloadLog>(),
                Endpoint::operation::<operations::GetProgress>(),
                Endpoint::export(),
            ],
        },
        Tag {
            name: "proofs",
            description: "Get signed heads of the log, and proofs against them.",
            endpoints: vec![
                Endpoint::operation::<operations::GetTreeHead>(),
                Endpoint::operation::<operations::GetConsistencyPath>(),
                Endpoint::operation::<operations::GetSignedHead>(),
                Endpoint::operation::<operations::KeepSignedHead>(),
                Endpoint::operation::<operations::ProveEntry>(),
                Endpoint::operation::<operations::ProveConsistency>(),
            ],
        },
        Tag {
            name: "access",
            description: "Manage tenants and tokens.",
            endpoints: vec![
                Endpoint::operation::<operations::ListTenants>(),
                Endpoint::async_operation::<operations::CreateTenant>(),
                Endpoint::operation::<operations::ListTokens>(),
                Endpoint::operation::<operations::CreateToken>(),
                Endpoint::operation::<operations::RotateToken>(),
                Endpoint::operation::<operations::RevokeToken>(),
            ],
        },
        Tag {
            name: "store",
            description: "See the store's status, rebuild its projections, and change its settings.",
            endpoints: vec![
                Endpoint::operation::<operations::GetStatus>(),
                Endpoint::operation::<operations::Rebuild>(),
                Endpoint::async_operation::<operations::Upgrade>(),
                Endpoint::async_operation::<operations::SetInlineSecrets>(),
            ],
        },
        #[cfg(feature = "cluster")]
        Tag {
            name: "cluster",
            description: "See and change the members of a cluster.",
            endpoints: vec![
                Endpoint::operation::<operations::GetCluster>(),
                Endpoint::operation::<operations::AddMember>(),
                Endpoint::operation::<operations::RemoveMember>(),
                Endpoint::operation::<operations::HandOver>(),
                Endpoint::operation::<operations::VerifyCluster>(),
            ],
        },
    ]
}
