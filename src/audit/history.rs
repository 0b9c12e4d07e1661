//! Finds everything that happened to one stream, through the `history` projection.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, HashSet},
    fmt, iter,
    sync::Arc,
};

use streambook_model::{Error, LogIndex, Object, Result, StreamIdentifier, TenantName};
use streambook_projector::snapshot::HistoryRows;

use super::{
    Audit,
    entries::{Entries, LoggedEntry},
    lineage::{HistoryEvent, HistoryScope, Lineage},
    origin::Origin,
};
use crate::{
    engine::StoreKind,
    listing::Listing,
    options::OpenMode,
    store::{Store, open::assemble},
};

impl Audit {
    /// Returns the events of every stream in a namespace that ever had this name or logical name,
    /// including dropped streams. It reads only their entries.
    ///
    /// # Errors
    /// The log cannot be opened, `no_such_tenant`, or `no_such_stream` if none ever had the name.
    pub fn history(&self, tenant: &TenantName, name: &StreamIdentifier) -> Result<Entries> {
        self.open_history_index()?.entries(tenant, name, HistoryScope::Own, LogIndex::ZERO)
    }

    /// Like [`history`](Self::history), but event by event, each with what it changed from and to.
    ///
    /// # Errors
    /// As [`history`](Self::history).
    pub fn stream_history(
        &self,
        tenant: &TenantName,
        name: &StreamIdentifier,
        scope: HistoryScope,
    ) -> Result<StreamHistory> {
        self.open_history_index()?.events_after(tenant, name, scope, LogIndex::ZERO)
    }

    pub(super) fn open_history_index(&self) -> Result<HistoryIndex> {
        if let Origin::Running(store) = &self.origin {
            store.read_barrier()?;
            return Ok(HistoryIndex { store: store.with_history()?, damage: None });
        }
        let source = self.open()?;
        if let Some(files) = source.files()
            && let Ok(recovered) = files.recover(&self.options)
        {
            let options = self.options.clone().with_mode(OpenMode::ReadOnly);
            let damage = recovered.stopped.clone();
            let store = assemble(Arc::clone(files), recovered, StoreKind::Single, options, None)?;
            return Ok(HistoryIndex { store, damage });
        }
        let through = |index| self.past_store(&source, index, None, HistoryRows::All);
        if matches!(self.origin, Origin::Bucket(_)) {
            match through(source.head.index) {
                Err(Error::Damaged { .. }) => {}
                store => return Ok(HistoryIndex { store: store?, damage: None }),
            }
        }
        let (last, damage) = source.sound_after(source.base, source.head.index)?;
        Ok(HistoryIndex { store: through(last.index)?, damage })
    }
}

/// Looks up the histories of streams. On a damaged log it covers the entries before the damage.
#[derive(Clone, Debug)]
pub struct HistoryIndex {
    store: Store,
    damage: Option<Error>,
}

impl HistoryIndex {
    /// Returns the index of the last entry that is covered.
    ///
    /// # Errors
    /// The store is closed.
    pub fn head(&self) -> Result<LogIndex> {
        Ok(self.store.engine().state.image()?.head().index)
    }

    /// Returns the part of [`stream_history`](Audit::stream_history) after an index.
    ///
    /// # Errors
    /// `no_such_tenant`, or `no_such_stream` if none ever had the name.
    pub fn events_after(
        &self,
        tenant: &TenantName,
        name: &StreamIdentifier,
        scope: HistoryScope,
        after: LogIndex,
    ) -> Result<StreamHistory> {
        let mut lineage = Lineage::new(scope);
        let entries = self.entries(tenant, name, scope, after)?;
        let described = entries.map(move |logged| lineage.follow(&logged?.entry));
        let events = described.flat_map(move |events| match events {
            Ok(events) => events.into_iter().filter(|it| it.index > after).map(Ok).collect(),
            Err(fault) => vec![Err(fault)],
        });
        Ok(StreamHistory(Box::new(events)))
    }

    /// Returns a history's entries after an index, preceded by those that give the state at that index:
    /// the last of each stream, and all of the layers.
    fn entries(
        &self,
        tenant: &TenantName,
        name: &StreamIdentifier,
        scope: HistoryScope,
        after: LogIndex,
    ) -> Result<Entries> {
        let Self { store, damage } = self.clone();
        let image = store.engine().state.image()?;
        let streams = image.view(tenant, |view| {
            view.require_tenant()?;
            let streams = view.ever_named(&name.namespace, &name.name)?;
            if streams.is_empty() { Err(Error::NoSuchStream(name.clone())) } else { Ok(streams) }
        });
        // The name may lie in the part of the log that is lost.
        let streams = streams.map_err(|refusal| damage.clone().unwrap_or(refusal))?;

        let mut listings = Vec::new();
        for id in &streams {
            let history = || {
                let id = id.clone();
                Listing::new(Arc::clone(&image), tenant.clone(), move |view, page| {
                    view.history(&id, page)
                })
            };
            let first = last_through(history(), after)?.previous();
            listings.push(history().after(image.view(tenant, |it| it.history_after(id, first))));
        }
        if scope == HistoryScope::Inherited {
            for namespace in [None, Some(name.namespace.clone())] {
                listings.push(Listing::new(
                    Arc::clone(&image),
                    tenant.clone(),
                    move |view, page| view.layer_history(namespace.as_deref(), page),
                ));
            }
        }
        let streams: HashSet<_> = streams.into_iter().collect();
        let namespace = name.namespace.clone();
        let entries = merge_sorted(listings).map(move |index| {
            let record = store.engine().state.image()?.log().record(index?)?;
            LoggedEntry::of(&record, |event| match event.object() {
                Object::Stream(id) | Object::Tombstone(id) => streams.contains(id),
                Object::Namespace(name) => scope == HistoryScope::Inherited && name == namespace,
                Object::DefaultPolicy | Object::TableCatalog(_) => scope == HistoryScope::Inherited,
                _ => false,
            })
        });
        Ok(Entries::new(entries.chain(damage.map(Err))))
    }
}

/// The events of a stream in log order, read as they are asked for. Damage ends them with an error.
#[must_use = "events are read only as they are iterated"]
pub struct StreamHistory(Box<dyn Iterator<Item = Result<HistoryEvent>> + Send>);

impl Iterator for StreamHistory {
    type Item = Result<HistoryEvent>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.next()
    }
}

impl fmt::Debug for StreamHistory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StreamHistory").finish_non_exhaustive()
    }
}

/// Returns the last index of an ascending listing that is not above `limit`, or zero.
fn last_through(indexes: Listing<LogIndex>, limit: LogIndex) -> Result<LogIndex> {
    let mut last = LogIndex::ZERO;
    for index in indexes {
        match index? {
            index if index <= limit => last = index,
            _ => break,
        }
    }
    Ok(last)
}

/// Merges ascending listings into one ascending sequence without duplicates.
fn merge_sorted(mut listings: Vec<Listing<LogIndex>>) -> impl Iterator<Item = Result<LogIndex>> {
    let mut heap = BinaryHeap::new();
    // These listings have no index in the heap, and are read before the next one is chosen.
    let mut to_refill: Vec<_> = (0..listings.len()).collect();
    iter::from_fn(move || {
        for listing in to_refill.drain(..) {
            match listings[listing].next() {
                Some(Ok(index)) => heap.push(Reverse((index, listing))),
                Some(Err(fault)) => return Some(Err(fault)),
                None => {}
            }
        }
        let Reverse((least, _)) = *heap.peek()?;
        while let Some(&Reverse((index, listing))) = heap.peek()
            && index == least
        {
            heap.pop();
            to_refill.push(listing);
        }
        Some(Ok(least))
    })
}
