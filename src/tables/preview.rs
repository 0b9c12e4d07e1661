//! Decides writes on private rows, to tell what they would do.

use std::fmt;

use streambook_model::{
    Command, Error, LogIndex, Request, Result, StepError, StreamIdentifier, TenantName, Warning,
    internal::{Draft, Reach, Stamp, UpkeepCommand, WorkKind},
};

use super::effects::Effects;
use crate::{engine::Engine, state::image::Image};

/// What some entries would do if they were written now.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Preview {
    /// What they would do to the tables of streams, all together.
    pub effects: Effects,
    /// What would be accepted but looks wrong.
    pub warnings: Vec<Warning>,
    /// The catalog's [revision](crate::Catalog::revision) before them.
    pub revision: LogIndex,
}

/// Why a preview failed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PreviewError {
    /// The position of the entry that would be refused, from 0, if the failure is one entry's.
    pub entry: Option<usize>,
    /// What went wrong, and at which step of that entry.
    pub error: StepError,
}

impl From<Error> for PreviewError {
    fn from(error: Error) -> Self {
        Self { entry: None, error: error.into() }
    }
}

impl fmt::Display for PreviewError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.entry {
            Some(entry) => write!(f, "entry {entry} (counting from 0): {}", self.error),
            None => self.error.fmt(f),
        }
    }
}

impl std::error::Error for PreviewError {}

/// Decides a tenant's requests in order, each on top of those before it, and writes nothing.
pub(crate) fn preview(
    engine: &Engine,
    image: &Image,
    tenant: &TenantName,
    requests: impl IntoIterator<Item = Request>,
) -> Result<Preview, PreviewError> {
    engine.pipeline.with_draft(image, |draft, stamp| {
        let mut reach = Reach::default();
        let mut warnings = Vec::new();
        for (entry, mut request) in requests.into_iter().enumerate() {
            let mut created = Vec::new();
            for step in &request.steps {
                reach.add(&step.command);
                if let Command::CreateStream(stream) = &step.command {
                    created.push(stream.id.clone());
                }
            }
            // Later requests and the comparison need the rows, which a dry run would not change.
            request.dry_run = false;
            let refused = |error| PreviewError { entry: Some(entry), error };
            warnings.extend(draft.propose(request, stamp).map_err(refused)?.0.warnings);
            for id in created {
                finish_create(draft, stamp, tenant, id).map_err(refused)?;
            }
        }
        image.view(tenant, |&before| {
            let effects =
                draft.with_view(tenant, |after| Effects::between(engine, before, after, reach))?;
            Ok(Preview { effects, warnings, revision: before.revision()? })
        })
    })
}

/// A stream resolves only once it is active, which may take the storage's confirmation.
fn finish_create(
    draft: &mut Draft<'_>,
    stamp: Stamp,
    tenant: &TenantName,
    id: StreamIdentifier,
) -> Result<(), StepError> {
    let work = draft.with_view(tenant, |view| view.unfinished_change(&id))?;
    if let Some(work) = work.filter(|work| work.kind == WorkKind::Create) {
        let finish = UpkeepCommand::Finish { id, kind: work.kind, log_ids: work.log_ids };
        draft.propose(Request::new(tenant.clone(), [Command::Upkeep(finish)]), stamp)?;
    }
    Ok(())
}
