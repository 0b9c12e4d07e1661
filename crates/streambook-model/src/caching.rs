//! What a cache in front of the rows must know of their layout.

use std::sync::Arc;

use crate::{
    codec,
    ids::TenantName,
    projections::{catalog, kv, materialization, tokens},
    resolve::ResolvedMaterialization,
    rows::Key,
    types::{KvRecord, LifecycleState, StreamIdentifier, StreamMetadata},
};

/// The `catalog` row that holds a stream's [`StreamMetadata`].
pub fn record_key(tenant: &TenantName, id: &StreamIdentifier) -> Key {
    catalog::stream(tenant, id).key
}

/// Decodes the row under a [`record_key`], if it is whole and its stream is active.
pub fn active_record(bytes: &[u8]) -> Option<Arc<StreamMetadata>> {
    let stream: Arc<StreamMetadata> = codec::decode(bytes).ok()?;
    (stream.state == LifecycleState::Active).then_some(stream)
}

/// The `catalog` row that holds a key's [`KvRecord`].
pub fn kv_key(tenant: &TenantName, key: &str) -> Key {
    kv::record(tenant, key).key
}

/// Decodes the row under a [`kv_key`], if it is whole.
pub fn kv_record(bytes: &[u8]) -> Option<KvRecord> {
    codec::decode(bytes).ok()
}

/// The one `materialization` row that belongs to a stream and that its resolution depends on.
pub fn resolution_key(tenant: &TenantName, id: &StreamIdentifier) -> Key {
    materialization::stream_inputs(tenant, id).key
}

/// Whether a change to this `materialization` row can change how other streams resolve.
pub fn is_shared_by_resolutions(key: &[u8]) -> bool {
    !matches!(key.first(), Some(&(materialization::STREAMS | materialization::REFERRERS)))
}

/// The size of a record as it is stored.
pub fn record_bytes(stream: &StreamMetadata) -> usize {
    codec::encode(stream).len()
}

/// The encoded size of the part of a resolution that is not shared with other streams.
pub fn resolution_bytes(resolved: &ResolvedMaterialization) -> usize {
    codec::encode(&resolved.effective_policy).len()
}

/// The key of a row of `bookkeeping` that every change to the store's tokens writes.
pub fn token_count_key() -> Key {
    tokens::count(&TenantName::default()).key
}
