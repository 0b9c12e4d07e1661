//! The built-in projections in memory, for tests and fuzzing without a store.

use std::collections::BTreeMap;

use crate::{
    applier::{ApplyOutcome, apply_entry},
    command::Request,
    decide::StorageRequirements,
    draft::{Accepted, Draft, Stamp},
    entry::{Entry, EntryInternals, Salt},
    error::Result,
    format::Format,
    ids::{LogIndex, MutationId, TenantName, UnixMs},
    projections::{BuiltIn, PerBuiltIn},
    rows::{Changes, Key, RowSource},
    step::StepError,
    view::View,
};

/// Runs the same decisions and appliers as a store, with nothing durable and nothing random.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct MemoryState {
    rows: PerBuiltIn<BTreeMap<Key, Vec<u8>>>,
    head: LogIndex,
    committed_at: UnixMs,
    requirements: StorageRequirements,
    initial_format: Format,
}

impl MemoryState {
    /// An empty state, whose streams wait for their storage as `requirements` says.
    pub fn new(requirements: StorageRequirements, initial_format: Format) -> Self {
        Self { requirements, initial_format, ..Self::default() }
    }

    /// Decides and applies a request. Returns its entry, decoded from the bytes that a store would
    /// log.
    ///
    /// # Errors
    /// A refusal, which changes nothing.
    pub fn execute(&mut self, request: Request, now: UnixMs) -> Result<(Accepted, Option<Entry>)> {
        let unique = u128::from(self.head.get()).to_be_bytes();
        let stamp = Stamp {
            now,
            committed_at: now.max(self.committed_at),
            mutation_id: MutationId::from_bytes(unique),
            salt: Salt::from_bytes(unique),
        };
        let mut draft =
            Draft::new(self.sources(), self.head, self.requirements, self.initial_format);
        let (accepted, body) = draft.propose(request, stamp).map_err(StepError::into_error)?;
        let entry = body.map(|body| Entry::decode(accepted.index, &body)).transpose()?;
        let changes = draft.into_changes();
        if let Some(entry) = &entry {
            self.commit(entry, changes);
        }
        Ok((accepted, entry))
    }

    /// Replays an entry into all the projections, or into none.
    ///
    /// # Errors
    /// As [`apply_entry`].
    pub fn apply(&mut self, entry: &Entry) -> Result<ApplyOutcome> {
        let mut changes = PerBuiltIn::<Changes>::default();
        let mut offer = ApplyOutcome::AlreadyApplied;
        for &it in BuiltIn::ALL {
            offer = apply_entry(&it, self.head, entry, &self.rows[it], &mut changes[it])?;
        }
        if offer == ApplyOutcome::Applied {
            self.commit(entry, changes);
        }
        Ok(offer)
    }

    /// One tenant's catalog as it now stands.
    pub fn view<'a>(&'a self, tenant: &'a TenantName) -> View<'a> {
        View::new(tenant, self.sources(), self.head)
    }

    /// The rows of one projection.
    pub fn rows(&self, projection: BuiltIn) -> &dyn RowSource {
        &self.rows[projection]
    }

    /// The last entry that was applied.
    pub fn head(&self) -> LogIndex {
        self.head
    }

    fn sources(&self) -> PerBuiltIn<&dyn RowSource> {
        PerBuiltIn::from_fn(|it| self.rows(it))
    }

    fn commit(&mut self, entry: &Entry, mut changes: PerBuiltIn<Changes>) {
        for &it in BuiltIn::ALL {
            std::mem::take(&mut changes[it]).commit_to(&mut self.rows[it]);
        }
        self.head = entry.index;
        self.committed_at = entry.committed_at;
    }
}

impl std::fmt::Debug for MemoryState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("MemoryState").field("head", &self.head).finish_non_exhaustive()
    }
}
