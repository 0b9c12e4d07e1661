//! Walks over all rows or records of a projection, in bounded memory.

use std::{cmp::Ordering, iter, ops::ControlFlow};

use streambook_model::{
    Key, KeyRange, Page, Result, TenantName, Visitor,
    internal::{PageRequest, View},
};
use streambook_projector::Projector;

use super::scratch::view_of;

const CHUNK_BYTES: usize = 256 * 1024;

pub(super) type Row = (Key, Vec<u8>);

/// How a row differs between two sets.
#[derive(Clone, Copy)]
pub(super) enum Difference {
    OnlyInFirst,
    OnlyInSecond,
    Changed,
}

/// Returns every row in `keys` that `scan` reaches, in key order. If a scan fails, its error is the
/// last item.
pub(super) fn all_rows(
    keys: KeyRange,
    scan: impl Fn(&KeyRange, &mut Visitor<'_>) -> Result<()>,
) -> impl Iterator<Item = Result<Row>> {
    let mut unread = Some(keys);
    let chunks = iter::from_fn(move || {
        let range = unread.take()?;
        let mut chunk = Vec::new();
        let mut bytes = 0;
        let scanned = scan(&range, &mut |key, value| {
            chunk.push(Ok((Key::from_bytes(key), value.to_vec())));
            bytes += size_of::<Row>() + key.len() + value.len();
            if bytes < CHUNK_BYTES {
                return Ok(ControlFlow::Continue(()));
            }
            unread = Some(range.clone().after(key));
            Ok(ControlFlow::Break(()))
        });
        if let Err(fault) = scanned {
            chunk.push(Err(fault));
        }
        Some(chunk)
    });
    chunks.flatten()
}

/// Returns the key of each row that differs between two sets, both in key order. Nothing after an
/// error is meaningful.
pub(super) fn differences(
    first: impl Iterator<Item = Result<Row>>,
    second: impl Iterator<Item = Result<Row>>,
) -> impl Iterator<Item = Result<(Key, Difference)>> {
    let (mut first, mut second) = (first.peekable(), second.peekable());
    iter::from_fn(move || {
        loop {
            let order = match (first.peek(), second.peek()) {
                (None, None) => return None,
                (Some(Ok(a)), Some(Ok(b))) => a.0.cmp(&b.0),
                (Some(Err(_)), _) | (Some(_), None) => Ordering::Less,
                (_, Some(_)) => Ordering::Greater,
            };
            let (row, difference) = match order {
                Ordering::Less => (first.next()?, Difference::OnlyInFirst),
                Ordering::Greater => (second.next()?, Difference::OnlyInSecond),
                Ordering::Equal => match (first.next()?, second.next()?) {
                    (a, b) if a == b => continue,
                    (row, _) => (row, Difference::Changed),
                },
            };
            return Some(row.map(|(key, _)| (key, difference)));
        }
    })
}

/// Visits the catalog of each tenant. `built_in` are in the order of `BuiltIn::ALL`.
pub(super) fn for_each_tenant(
    built_in: &[Projector],
    mut visit: impl FnMut(&View<'_>) -> Result<()>,
) -> Result<()> {
    view_of(built_in, &TenantName::default(), |view| {
        visit(view)?;
        for_each_item(|page| view.tenants(page), |it| view_of(built_in, &it.name, &mut visit))
    })
}

/// Visits every item of a paged query.
pub(super) fn for_each_item<T>(
    read: impl Fn(&PageRequest) -> Result<Page<T>>,
    mut visit: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    let mut request = PageRequest::first(1024);
    loop {
        let page = read(&request)?;
        for item in page.items {
            visit(item)?;
        }
        let Some(token) = page.next_page_token else { return Ok(()) };
        request = request.with_token(Some(token));
    }
}
