//! What the five kinds of object in a document have in common.

use std::{iter, sync::Arc};

use itertools::Itertools;
use serde::Serialize;

use super::{NamespaceSpec, SpecKind, StreamSpec};
use crate::{
    error::Result,
    types::{Calendar, Policy, Properties, TableCatalog},
    view::{Page, PageRequest, View},
};

const ITEMS_PER_READ: usize = 1024;

/// A property map, and the dotted path to it within its object.
pub(super) type MapField<'a> = (&'static str, &'a mut Properties);

pub(super) trait Spec: Clone + PartialEq + Serialize {
    const KIND: SpecKind;

    /// The name that is unique among its kind. The default policy has none.
    fn name(&self) -> Option<String>;

    /// Every place that may hold a secret.
    fn maps_mut(&mut self) -> Vec<MapField<'_>>;

    /// All that the catalog holds of this kind, in name order.
    fn stored(view: &View<'_>) -> impl Iterator<Item = Result<Self>>;
}

impl Spec for TableCatalog {
    const KIND: SpecKind = SpecKind::TableCatalog;

    fn name(&self) -> Option<String> {
        Some(self.name.clone())
    }

    fn maps_mut(&mut self) -> Vec<MapField<'_>> {
        vec![("connection", &mut self.connection), ("properties", &mut self.properties)]
    }

    fn stored(view: &View<'_>) -> impl Iterator<Item = Result<Self>> {
        all(|page| view.table_catalogs(page))
    }
}

impl Spec for Policy {
    const KIND: SpecKind = SpecKind::DefaultPolicy;

    fn name(&self) -> Option<String> {
        None
    }

    fn maps_mut(&mut self) -> Vec<MapField<'_>> {
        vec![("connection_overrides", &mut self.connection_overrides)]
    }

    fn stored(view: &View<'_>) -> impl Iterator<Item = Result<Self>> {
        view.default_policy().transpose().into_iter().map_ok(Arc::unwrap_or_clone)
    }
}

impl Spec for NamespaceSpec {
    const KIND: SpecKind = SpecKind::Namespace;

    fn name(&self) -> Option<String> {
        Some(self.name.clone())
    }

    fn maps_mut(&mut self) -> Vec<MapField<'_>> {
        iter::once(("properties", &mut self.properties))
            .chain(overrides(&mut self.policy))
            .collect()
    }

    fn stored(view: &View<'_>) -> impl Iterator<Item = Result<Self>> {
        all(|page| view.namespaces(page)).map_ok(Self::from)
    }
}

impl Spec for StreamSpec {
    const KIND: SpecKind = SpecKind::Stream;

    fn name(&self) -> Option<String> {
        Some([self.namespace.as_str(), &self.name].join("/"))
    }

    fn maps_mut(&mut self) -> Vec<MapField<'_>> {
        let maps = [
            ("config.properties", &mut self.config.properties),
            ("partitioning.config", &mut self.partitioning.config),
            ("schema.properties", &mut self.schema.properties),
            ("properties", &mut self.properties),
        ];
        maps.into_iter().chain(overrides(&mut self.policy)).collect()
    }

    fn stored(view: &View<'_>) -> impl Iterator<Item = Result<Self>> {
        all(|page| view.stream_records(None, page)).map_ok(|it| Arc::unwrap_or_clone(it).into())
    }
}

impl Spec for Calendar {
    const KIND: SpecKind = SpecKind::Calendar;

    fn name(&self) -> Option<String> {
        Some(self.name.to_string())
    }

    fn maps_mut(&mut self) -> Vec<MapField<'_>> {
        Vec::new()
    }

    fn stored(view: &View<'_>) -> impl Iterator<Item = Result<Self>> {
        all(|page| view.calendars(page))
    }
}

fn overrides(policy: &mut Option<Box<Policy>>) -> Option<MapField<'_>> {
    Some(("policy.connection_overrides", &mut policy.as_mut()?.connection_overrides))
}

/// Reads a listing one page at a time.
fn all<T>(query: impl Fn(&PageRequest) -> Result<Page<T>>) -> impl Iterator<Item = Result<T>> {
    let mut next = Some(PageRequest::first(ITEMS_PER_READ));
    let pages = iter::from_fn(move || {
        let request = next.take()?;
        Some(query(&request).map(|page| {
            next = page.next_page_token.map(|token| request.with_token(Some(token)));
            page.items
        }))
    });
    pages.flatten_ok()
}
