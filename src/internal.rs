//! What Streambook's own crates need from this one, beyond its public API.
//!
//! **Unstable.** Any release may change or remove anything here, so other programs must not use it.
//! A trait whose name ends in `Internals` adds methods to a public type.

pub use streambook_log::{
    Manifest, create_private_dir, failed_to_create, from_versioned_json, persist_new,
    rename_into_place, replace_file, require_outside, scratch,
};
pub use streambook_model::internal::{
    CursorInternals, EntryHeader, EntryInternals, EventInternals, FeedSelection, JsonValueFields,
    LoggedTokens, PositionInternals, ScopeInternals, check_duration, check_limit, check_name,
    format_time, may_need_redaction, no_such_token, token_name_taken, whole_ms,
};
pub use streambook_proof::internal::EntryProofInternals;

pub use crate::{
    audit::{history::HistoryIndex, internals::AuditInternals},
    catalog::CatalogInternals,
    consumer::{ConsumerRunnerInternals, Handled, LazyBatch},
    listing::ListingInternals,
    meter::Meter,
    store::{StoreInternals, open::check_options, status::faults::Faults, tokens::TokenInternals},
    watch::WatchInternals,
};

/// The seam that `streambook-raft` plugs into.
pub mod replication {
    pub use streambook_log::offload::OffloadState;

    pub use crate::{
        logs::{PausedWrites, takeover::check_for_newcomer},
        pipeline::leases::Term,
        replication::{Replicator, replica::Replica},
        store::member::{ClusterIdentity, StoreRole, found, inspect, join},
    };
}
