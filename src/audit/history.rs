//! Everything that happened to one stream, found through the `history` projection.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, HashSet},
    iter,
    sync::Arc,
};

use streambook_model::{
    Error, LogIndex, Result, Scope, StreamIdentifier, TenantName, internal::ScopeInternals,
};
use streambook_projector::recover;

use super::{Audit, Entries, LoggedEntry, Moment, Origin};
use crate::{
    audit::AuditInternals,
    engine::StoreKind,
    listing::Listing,
    options::OpenMode,
    store::{Store, open::assemble},
};

impl Audit {
    /// The events of every stream in a namespace that ever had this name or logical name, dropped
    /// ones too. It reads only their entries.
    ///
    /// # Errors
    /// The log cannot be opened, `no_such_tenant`, or `no_such_stream` if none ever had the name.
    pub fn history(&self, tenant: &TenantName, name: &StreamIdentifier) -> Result<Entries> {
        self.history_index()?.history_after(tenant, name, LogIndex::ZERO)
    }

    pub(crate) fn open_history_index(&self) -> Result<HistoryIndex> {
        if let Origin::Running(store) = &self.origin {
            return store
                .read_barrier()
                .map(|()| HistoryIndex { store: store.clone(), damage: None });
        }
        let source = self.open()?;
        if let Some(files) = source.files()
            && let Ok(recovered) = recover(&files.directory, &files.log, self.options.plan())
        {
            let (options, damage) =
                (self.options.clone().with_mode(OpenMode::ReadOnly), recovered.stopped.clone());
            let store = assemble(Arc::clone(files), recovered, StoreKind::Single, options, None)?;
            return Ok(HistoryIndex { store, damage });
        }
        let (last, damage) = source.sound_prefix(source.head.index)?;
        Ok(HistoryIndex { store: self.store_of(&source, Moment::Index(last.index))?, damage })
    }
}

/// A store whose projections cover as much of the log as can be, and the damage that ends that.
#[derive(Clone, Debug)]
pub struct HistoryIndex {
    store: Store,
    damage: Option<Error>,
}

impl HistoryIndex {
    /// The last entry that it covers.
    ///
    /// # Errors
    /// The store is closed.
    pub fn head(&self) -> Result<LogIndex> {
        Ok(self.store.engine().state.image()?.head().index)
    }

    /// The part of a [`history`](Audit::history) that follows an index. It reads nothing earlier.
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

        let touches = streams.iter().cloned().map(|id| {
            let start = image.view(tenant, |view| Ok(view.history_after(&id, after)))?;
            let listing = Listing::new(Arc::clone(&image), tenant.clone(), move |view, page| {
                view.history(&id, page)
            });
            Ok(listing.after(start))
        });
        let indexes = merged(touches.collect::<Result<_>>()?);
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

/// The indexes of several ascending listings, in order and once each.
fn merged(mut listings: Vec<Listing<LogIndex>>) -> impl Iterator<Item = Result<LogIndex>> {
    let mut fronts = BinaryHeap::new();
    // The listings whose next index is not among the fronts.
    let mut taken: Vec<_> = (0..listings.len()).collect();
    iter::from_fn(move || {
        for listing in taken.drain(..) {
            match listings[listing].next() {
                Some(Ok(index)) => fronts.push(Reverse((index, listing))),
                Some(Err(fault)) => return Some(Err(fault)),
                None => {}
            }
        }
        let Reverse((least, _)) = *fronts.peek()?;
        while let Some(&Reverse((index, listing))) = fronts.peek()
            && index == least
        {
            fronts.pop();
            taken.push(listing);
        }
        Some(Ok(least))
    })
}
