//! What Streambook's own crates need from this one, beyond its public API.
//!
//! **Unstable.** Any release may change or remove anything here, so other programs must not use it.
//! A trait whose name ends in `Internals` adds methods to a public type.

pub use crate::{
    applier::{ApplyOutcome, apply_entry, catch_panic, digest},
    caching::{
        active_record, is_shared_by_resolutions, kv_key, kv_record, record_bytes, record_key,
        resolution_bytes, resolution_key, token_count_key,
    },
    check::{check_duration, check_limit, check_name, require_format, whole_ms},
    codec::wire,
    command::{CommandInternals, UpkeepCommand},
    decide::{Fencing, StorageRequirements},
    document::{
        check::check_document,
        diff::Diff,
        mistake::{FieldPath, MistakeInternals, Segment},
    },
    draft::{Draft, KnownFacts, Stamp},
    entry::{EntryHeader, EntryInternals, Salt},
    event::{EventInternals, Receipt},
    ids::{PositionInternals, format_time},
    memory::MemoryState,
    progress::Task,
    projections::{PerBuiltIn, kv::GrantedLease},
    resolve::{Layers, Placement, Reach},
    rows::{Changes, KeyInternals, Overlay, RowDecoder, RowsInternals, Run, SharedRow},
    schedule::Schedules,
    secrets::{
        json::{MAP_FIELDS, may_need_redaction},
        messages::{printable, safe_excerpt, without_value},
        reference::Reference,
    },
    step::{StepErrorInternals, StepInternals, StepOrigin},
    types::{
        CursorInternals, Families, JsonValueFields, RESERVED_SEGMENTS, ScopeInternals,
        UnfinishedWork, WorkKind, fold_case, no_such_token, token_name_taken,
    },
    view::{
        FeedSelection, LoggedTokens, MatchVisitor, PageRequest, RecordName, RecordRows, StreamRows,
        View,
    },
};
