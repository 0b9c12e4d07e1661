//! The checks of values that need no state.

use streambook_model::{ErrorCode::*, *};

use super::Outcome;

pub(super) const DAY_MS: u64 = 24 * 60 * 60 * 1000;
pub(super) const SKEW_MS: u64 = 5 * 60 * 1000;

pub(super) fn is_ahead(time: UnixMs, now: UnixMs) -> bool {
    time.get().saturating_sub(now.get()) > SKEW_MS
}

pub(super) fn require(holds: bool, otherwise: ErrorCode) -> Outcome<()> {
    if holds { Ok(()) } else { Err(otherwise) }
}

fn check_length(text: &str) -> Outcome<()> {
    require(text.len() <= 1024, LimitExceeded)
}

pub(super) fn name(text: &str) -> Outcome<()> {
    require(!text.is_empty(), InvalidArgument)?;
    check_length(text)
}

pub(super) fn namespace(text: &str) -> Outcome<()> {
    name(text)?;
    let is_under = |segment| format!("{text}/").starts_with(&format!("{segment}/"));
    let is_reserved = ["_tombstones", "_namespaces", "_tablecatalogs"].into_iter().any(is_under);
    require(!is_reserved, InvalidArgument)
}

pub(super) fn identifier(id: &StreamIdentifier) -> Outcome<()> {
    namespace(&id.namespace)?;
    name(&id.name)?;
    require(!id.name.contains('/'), InvalidArgument)
}

pub(super) fn partitions(count: i64) -> Outcome<usize> {
    require(count >= 1, InvalidArgument)?;
    require(count <= 100_000, LimitExceeded)?;
    Ok(count as usize)
}

pub(super) fn feed(key: &FeedKey) -> Outcome<()> {
    key.fields().into_iter().try_for_each(name)
}

pub(super) fn feed_filter(filter: &FeedFilter) -> Outcome<()> {
    filter.fields().into_iter().flatten().try_for_each(name)
}

pub(super) fn lets_through(filter: &FeedFilter, key: &FeedKey) -> bool {
    (0..4).all(|field| filter.fields()[field].iter().all(|it| *it == key.fields()[field]))
}

pub(super) fn policy(policy: Option<&Policy>) -> Outcome<()> {
    let Some(policy) = policy else { return Ok(()) };
    policy.catalog_ref.as_deref().map_or(Ok(()), check_length)?;
    let naming = policy.table_naming.as_ref();
    require(naming.is_none_or(|it| !it.table_name_template.is_empty()), InvalidArgument)?;
    let replace = naming.and_then(|it| it.replace.as_ref());
    require(replace.is_none_or(|it| !it.characters.is_empty()), InvalidArgument)?;
    let mut names = Vec::new();
    names.extend(policy.table_identifier.iter().flat_map(|it| [&it.namespace, &it.name]));
    if let Some(table) = &policy.table {
        names.extend(table.partition_by.iter().flatten().map(|it| &it.column));
        names.extend(table.sort_by.iter().flatten().map(|it| &it.column));
    }
    names.into_iter().try_for_each(|it| name(it))
}

pub(super) fn subject(subject: &Subject) -> Outcome<()> {
    use Family::{All, Namespaces, Policies, Streams, Tombstones};
    let (Scope::Namespace(text) | Scope::Prefix(text)) = &subject.scope else { return Ok(()) };
    let has_namespaces = [All, Namespaces, Streams, Tombstones, Policies].contains(&subject.family);
    let is_key_prefix = subject.family == Family::Kv && matches!(subject.scope, Scope::Prefix(_));
    require(has_namespaces || is_key_prefix, InvalidArgument)?;
    name(text)
}

pub(super) fn is_blank(text: &str) -> bool {
    text.chars().all(char::is_whitespace)
}
