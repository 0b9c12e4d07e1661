//! Picks the result of a typed method out of the replies to its request.

use std::sync::Arc;

use streambook_model::{
    KvLease, Lease, LogIndex, Reply, Silence, StreamMetadata, Tally, TokenRecord,
};

/// Picks a command's result out of the replies to its request.
pub(crate) type Extract<T> = fn(Vec<Reply>) -> Option<T>;

pub(crate) fn done(_: Vec<Reply>) -> Option<()> {
    Some(())
}

pub(crate) fn any(mut replies: Vec<Reply>) -> Option<Reply> {
    replies.pop()
}

pub(crate) fn found(replies: Vec<Reply>) -> Option<bool> {
    if let Reply::Found(found) = any(replies)? { Some(found) } else { None }
}

pub(crate) fn stream(replies: Vec<Reply>) -> Option<Arc<StreamMetadata>> {
    if let Reply::Stream(stream) = any(replies)? { Some(stream) } else { None }
}

pub(crate) fn tally(replies: Vec<Reply>) -> Option<Tally> {
    if let Reply::Tally(tally) = any(replies)? { Some(tally) } else { None }
}

pub(crate) fn lease(replies: Vec<Reply>) -> Option<Lease> {
    if let Reply::Lease(lease) = any(replies)? { Some(lease) } else { None }
}

pub(crate) fn version(replies: Vec<Reply>) -> Option<LogIndex> {
    if let Reply::Version { version } = any(replies)? { Some(version) } else { None }
}

pub(crate) fn kv_lease(replies: Vec<Reply>) -> Option<KvLease> {
    if let Reply::KvLease(lease) = any(replies)? { Some(lease) } else { None }
}

pub(crate) fn silence(replies: Vec<Reply>) -> Option<Silence> {
    if let Reply::Silence(silence) = any(replies)? { Some(*silence) } else { None }
}

pub(crate) fn token(replies: Vec<Reply>) -> Option<Arc<TokenRecord>> {
    if let Reply::Token(token) = any(replies)? { Some(token) } else { None }
}
