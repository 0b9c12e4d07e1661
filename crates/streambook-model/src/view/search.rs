//! Reads the names that a search goes through.

use std::ops::ControlFlow;

use super::{PageRequest, View};
use crate::{
    error::Result,
    ids::TenantName,
    projections::{BuiltIn, catalog, presence, tombstones},
    rows::{Key, KeyRange, decode_row},
    secrets::is_secret,
    types::{Feed, LOGICAL_NAME_PROPERTY, Match, SearchText, StreamMetadata, Tombstone},
};

/// Gets each match in turn, and says whether to go on.
pub type MatchVisitor<'a> = dyn FnMut(Match) -> ControlFlow<()> + 'a;

/// The rows that name streams. There may be millions, so a store caches their names.
#[derive(Clone, Copy, Debug)]
pub enum StreamRows {
    /// The records of streams.
    Records,
    /// The tombstones. Their keys differ from those of records in the first byte.
    Tombstones,
}

impl StreamRows {
    /// The projection that holds these rows.
    pub fn projection(self) -> BuiltIn {
        match self {
            Self::Records => BuiltIn::Catalog,
            Self::Tombstones => BuiltIn::Tombstones,
        }
    }

    /// The start of every key of these rows in one tenant. Its first byte is that of all tenants.
    pub fn prefix(self, tenant: &TenantName) -> Key {
        match self {
            Self::Records => catalog::streams(tenant),
            Self::Tombstones => tombstones::tombstones(tenant),
        }
    }

    /// Decodes one of these rows.
    ///
    /// # Errors
    /// The row is damaged.
    pub fn decode(self, key: &[u8], bytes: &[u8]) -> Result<Match> {
        if let Self::Tombstones = self {
            let Tombstone { identifier, .. } = decode_row(key, bytes)?;
            return Ok(Match::Tombstone { identifier });
        }
        let stream: StreamMetadata = decode_row(key, bytes)?;
        // If a secret could match, a reader could guess it one character at a time.
        let logical_name = Some(stream.logical_name())
            .filter(|&it| it != stream.identifier.name && !is_secret(LOGICAL_NAME_PROPERTY, it))
            .map(str::to_owned);
        Ok(Match::Stream { identifier: stream.identifier, logical_name, state: stream.state })
    }
}

impl View<'_> {
    /// Visits the rows from the key `start` on, up to but not including `end`.
    pub fn scan_stream_rows(
        &self,
        rows: StreamRows,
        start: &Key,
        end: &Key,
        mut visit: impl FnMut(&[u8], Match) -> ControlFlow<()>,
    ) -> Result<()> {
        let range = KeyRange::all().from(start.clone()).before(end.clone());
        self.rows[rows.projection()]
            .scan(&range, &mut |key, bytes| Ok(visit(key, rows.decode(key, bytes)?)))
    }

    /// The first `limit` namespaces whose names contain `text`, whether or not they have a record.
    pub fn search_namespaces(&self, text: &SearchText, limit: usize) -> Result<Vec<Match>> {
        let request = PageRequest::first(limit).with_bytes_max(usize::MAX);
        let name_in = |key: &[u8], _: &[u8]| {
            let key = Key::from_bytes(key);
            let mut parts = key.parts();
            parts.text().and_then(|_tenant| parts.text())
        };
        let mut names = Vec::new();
        for table in [catalog::namespaces(self.tenant), catalog::streams(self.tenant)] {
            let is_wanted = |name: &str| Ok(text.is_in(name));
            let page =
                self.page_of_groups(BuiltIn::Catalog, table, &request, name_in, is_wanted)?;
            names.extend(page.items);
        }
        names.sort();
        names.dedup();
        Ok(names.into_iter().take(limit).map(|name| Match::Namespace { name }).collect())
    }

    /// Visits the feeds whose names contain `text`, also undeclared, inactive and released ones.
    pub fn search_feeds(&self, text: &SearchText, visit: &mut MatchVisitor<'_>) -> Result<()> {
        let range = KeyRange::under(&presence::feeds(self.tenant));
        self.rows[BuiltIn::Presence].scan(&range, &mut |key, bytes| {
            let feed: Feed = decode_row(key, bytes)?;
            Ok(match feed.key().filter(|key| text.is_in(&key.to_string())) {
                Some(key) => visit(Match::Feed { key: key.clone(), presence: feed.presence() }),
                None => ControlFlow::Continue(()),
            })
        })
    }
}
