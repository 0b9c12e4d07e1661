//! The built-in projections. Each file holds one projection's keys and its applier.

// A new kind of event must not compile until each applier says what it does with it.
#![deny(clippy::wildcard_enum_match_arm)]

pub(crate) mod bookkeeping;
pub(crate) mod catalog;
pub(crate) mod history;
pub(crate) mod kv;
pub(crate) mod materialization;
pub(crate) mod presence;
pub(crate) mod receipts;
pub(crate) mod tokens;
pub(crate) mod tombstones;

use std::ops::{Index, IndexMut};

use crate::{
    applier::{Applier, BoxError},
    entry::Entry,
    error::Result,
    event::Event,
    ids::ProjectionName,
    rows::{Key, Rows},
    types::keyword_enum,
};

keyword_enum! {
    /// A projection that every store has. All of them are applied on the write path.
    pub enum BuiltIn {
        /// Tenants, namespaces, streams, table catalogs, and the node's own keys.
        Catalog,
        /// Permanently deleted identifiers.
        Tombstones,
        /// Everything that resolution reads.
        Materialization,
        /// Declarations, observations and the verdicts on them, with calendars and silences.
        Presence,
        /// Counters, idempotency keys, consumers, diagnostics and quarantines.
        Bookkeeping,
        /// Which entries touched which stream, and what uptime is worked out from.
        History,
    }
}

const COUNT: usize = 6;

impl BuiltIn {
    /// All of them.
    pub const ALL: &[Self] = &Self::IN_ORDER;
    const IN_ORDER: [Self; COUNT] = [
        Self::Catalog,
        Self::Tombstones,
        Self::Materialization,
        Self::Presence,
        Self::Bookkeeping,
        Self::History,
    ];

    /// The built-in projection with exactly this name.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|built_in| built_in.name() == name)
    }
}

impl From<BuiltIn> for ProjectionName {
    fn from(built_in: BuiltIn) -> Self {
        Self::of_built_in(built_in.into())
    }
}

impl AsRef<str> for BuiltIn {
    fn as_ref(&self) -> &str {
        self.name()
    }
}

impl Applier for BuiltIn {
    fn name(&self) -> &str {
        self.into()
    }

    fn version(&self) -> u32 {
        match self {
            Self::Tombstones | Self::Materialization => 1,
            Self::Bookkeeping => 2,
            Self::Catalog | Self::History => 3,
            Self::Presence => 4,
        }
    }

    fn apply(&self, entry: &Entry, rows: &mut Rows<'_>) -> Result<(), BoxError> {
        match self {
            Self::Catalog => {
                catalog::record_revision(entry, rows);
                apply_each(entry, rows, catalog::apply)
            }
            Self::Tombstones => apply_each(entry, rows, tombstones::apply),
            Self::Materialization => apply_each(entry, rows, materialization::apply),
            Self::Presence => presence::apply(entry, rows),
            Self::Bookkeeping => {
                bookkeeping::record_first_format(entry, rows);
                apply_each(entry, rows, bookkeeping::apply)
            }
            Self::History => {
                history::apply(entry, rows);
                Ok(())
            }
        }?;
        // These projections hold the entry's secrets, so the salt goes into their rows too.
        // Otherwise their digest would allow guessing a secret.
        if let (Some(salt), Self::Catalog | Self::Materialization | Self::Bookkeeping) =
            (entry.salt, self)
        {
            rows.write(Key::new(b'$').typed(), &salt);
        }
        Ok(())
    }
}

fn apply_each(
    entry: &Entry,
    rows: &mut Rows<'_>,
    apply: impl Fn(&Entry, &Event, &mut Rows<'_>) -> Result<()>,
) -> Result<()> {
    entry.events.iter().try_for_each(|event| apply(entry, event, rows))
}

/// One value for each built-in projection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PerBuiltIn<T>([T; COUNT]);

impl<T> PerBuiltIn<T> {
    /// Makes each value.
    pub fn from_fn(make: impl FnMut(BuiltIn) -> T) -> Self {
        Self(BuiltIn::IN_ORDER.map(make))
    }

    /// Converts each value.
    pub fn map<U>(self, convert: impl FnMut(T) -> U) -> PerBuiltIn<U> {
        PerBuiltIn(self.0.map(convert))
    }

    /// Each projection with its value.
    pub fn iter(&self) -> impl Iterator<Item = (BuiltIn, &T)> {
        BuiltIn::IN_ORDER.into_iter().zip(&self.0)
    }

    /// The values, in the order of [`BuiltIn::ALL`].
    pub fn values_mut(&mut self) -> &mut [T] {
        &mut self.0
    }
}

impl<T> Index<BuiltIn> for PerBuiltIn<T> {
    type Output = T;

    fn index(&self, built_in: BuiltIn) -> &T {
        &self.0[built_in as usize]
    }
}

impl<T> IndexMut<BuiltIn> for PerBuiltIn<T> {
    fn index_mut(&mut self, built_in: BuiltIn) -> &mut T {
        &mut self.0[built_in as usize]
    }
}
