//! Finds everything that happened to one stream, through the `history` projection.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, HashSet},
    iter,
    sync::Arc,
};

use streambook_model::{
    Error, LogIndex, Result, Scope, StreamIdentifier, TenantName, internal::ScopeInternals,
};
use streambook_projector::snapshot::HistoryRows;

use super::{
    Audit,
    entries::{Entries, LoggedEntry},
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
        self.open_history_index()?.history_after(tenant, name, LogIndex::ZERO)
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

    /// Returns the part of a [`history`](Audit::history) after an index. It reads nothing earlier.
    ///
    /// # Errors
    /// `no_such_tenant`, or `no_such_stream` if none ever had the name.
    pub fn history_after(
        &self,
        tenant: &TenantName,
        name: &StreamIdentifier,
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
        for id in streams.clone() {
            let start = image.view(tenant, |view| Ok(view.history_after(&id, after)))?;
            let listing = Listing::new(Arc::clone(&image), tenant.clone(), move |view, page| {
                view.history(&id, page)
            });
            listings.push(listing.after(start));
        }
        let indexes = merge_sorted(listings);
        let streams: HashSet<_> = streams.into_iter().collect();
        let entries = indexes.map(move |index| {
            let record = store.engine().state.image()?.log().record(index?)?;
            LoggedEntry::of(&record, |event| {
                let (_, stream) = Scope::names_in(event);
                stream.is_some_and(|id| streams.contains(id))
            })
        });
        Ok(Entries::new(entries.chain(damage.map(Err))))
    }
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
