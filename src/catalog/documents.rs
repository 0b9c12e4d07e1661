//! The catalog as a document: exporting one, and planning and applying the changes to match one.

use std::{collections::BTreeSet, fmt, iter};

use derive_setters::Setters;
use serde::{Deserialize, Serialize};
use streambook_model::{
    Command, Error, LogIndex, Request, Result,
    document::{Change, ChangeAction, Document, PlanError},
};

use crate::{
    catalog::Catalog,
    tables::{effects::Effects, preview::preview},
};

/// Any further warnings of a plan are only counted.
const WARNINGS_MAX: usize = 20;

/// # The catalog as code
///
/// ```
/// use streambook::{Store, StreamIdentifier, document::{Document, PlanOptions, StreamSpec}};
///
/// let catalog = Store::temporary()?.catalog();
/// let clicks = StreamSpec::new(StreamIdentifier::new("web", "clicks"));
/// let document = Document::default().with_streams([clicks]);
///
/// let plan = catalog.plan(&document, PlanOptions::default())?;
/// assert_eq!(plan.summary().changes.len(), 1);
/// plan.apply()?;
/// assert_eq!(catalog.export()?, document);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
impl Catalog {
    /// Returns the table catalogs, policies, namespaces, active streams and calendars as of one index,
    /// in name order. Each secret is redacted.
    pub fn export(&self) -> Result<Document> {
        self.scan(|view| view.export())
    }

    /// Works out what would make this catalog match `document`, and writes nothing.
    ///
    /// A redacted value keeps the stored one. A stream's source revision is never changed.
    ///
    /// # Errors
    /// The document has mistakes or asks for what cannot be done, or the catalog cannot be read.
    pub fn plan(&self, document: &Document, options: PlanOptions) -> Result<Plan, PlanError> {
        self.store.read_barrier()?;
        let image = self.engine().state.image()?;
        let diff = image.view(self.name(), |view| view.diff(document, options.prune))?;
        let requests = diff.entries.iter().map(|it| Request::new(self.name().clone(), it.clone()));
        let preview = preview(self.engine(), &image, self.name(), requests)
            .map_err(|it| diff.blame(it.entry, it.error))?;
        let unprotected = diff.entries.iter().flatten().filter_map(|command| match command {
            Command::SetStreamProtection { id, protected: false } => {
                Some(format!("stream {:?} loses its protection", id.to_string()))
            }
            _ => None,
        });
        let mut warnings =
            distinct(preview.warnings.iter().map(ToString::to_string).chain(unprotected));
        if document.is_empty() {
            warnings.push("the document lists nothing".to_owned());
        }
        let summary = PlanSummary {
            revision: preview.revision,
            entries: diff.entries.len(),
            changes: diff.changes,
            unlisted: diff.unlisted,
            effects: preview.effects,
            warnings,
        };
        Ok(Plan { catalog: self.clone(), summary, entries: diff.entries, reason: None })
    }
}

fn distinct(warnings: impl Iterator<Item = String>) -> Vec<String> {
    let all: BTreeSet<_> = warnings.collect();
    let more = all.len().saturating_sub(WARNINGS_MAX);
    let rest = (more > 0).then(|| format!("and {more} more"));
    all.into_iter().take(WARNINGS_MAX).chain(rest).collect()
}

/// How far a plan may go.
#[derive(Clone, Debug, Default, PartialEq, Eq, Setters)]
#[setters(prefix = "with_")]
#[non_exhaustive]
pub struct PlanOptions {
    /// Also remove what the document lacks, which drops streams for ever.
    pub prune: bool,
}

/// The writes that make a catalog match a document. They hold only for the revision that they were
/// planned on.
#[derive(Debug)]
#[must_use = "a plan changes nothing until you `apply` it"]
pub struct Plan {
    catalog: Catalog,
    summary: PlanSummary,
    entries: Vec<Vec<Command>>,
    reason: Option<String>,
}

/// What a plan does. It holds no secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct PlanSummary {
    /// The revision of the catalog that it was made for.
    pub revision: LogIndex,
    /// The objects that differ, in the order in which they are written.
    pub changes: Vec<Change>,
    /// How many objects the document lacks, and that pruning would remove.
    pub unlisted: u64,
    /// How many entries it writes. A plan of one entry is atomic.
    pub entries: usize,
    /// What the changes do to the streams' tables.
    pub effects: Effects,
    /// What would be accepted but looks wrong.
    pub warnings: Vec<String>,
}

impl PlanSummary {
    /// How many of the changes do this.
    pub fn count(&self, action: ChangeAction) -> usize {
        self.changes.iter().filter(|it| it.action == action).count()
    }
}

impl Plan {
    /// What it does.
    pub fn summary(&self) -> &PlanSummary {
        &self.summary
    }

    /// What it would have done.
    pub fn into_summary(self) -> PlanSummary {
        self.summary
    }

    /// Records why, with each entry.
    pub fn reason(self, reason: impl Into<String>) -> Self {
        Self { reason: Some(reason.into()), ..self }
    }

    /// Writes the entries in order, and blocks until they are durable. A plan without changes writes
    /// nothing.
    ///
    /// # Errors
    /// `version_conflict` if the catalog has changed since the plan was made, or changes between two
    /// of its entries; or a fault. The entries before the failed one stay, and a new plan has the rest.
    pub fn apply(self) -> Result<Applied, ApplyError> {
        let Self { catalog, summary, mut entries, reason } = self;
        if entries.is_empty() {
            // The guard alone confirms that there is still nothing to do.
            entries.push(Vec::new());
        }
        let mut index = summary.revision;
        for (written, commands) in entries.into_iter().enumerate() {
            let mut entry =
                catalog.atomically(iter::once(Command::CheckRevision(index)).chain(commands));
            if let Some(reason) = &reason {
                entry = entry.reason(reason);
            }
            let failed = |error| ApplyError { written, entries: summary.entries, error };
            index = entry.submit().wait_detailed().map_err(|it| failed(it.error))?.index;
        }
        Ok(Applied { summary, index })
    }
}

/// A plan that is durable.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Applied {
    /// What it did.
    pub summary: PlanSummary,
    /// Its last entry or, if nothing had to change, the head at that time.
    pub index: LogIndex,
}

/// Why a plan was not applied to its end, and how far it got.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ApplyError {
    /// How many entries were written before the one that failed.
    pub written: usize,
    /// How many entries the plan has.
    pub entries: usize,
    /// What went wrong.
    pub error: Error,
}

impl ApplyError {
    /// Says how far the plan got, if any of it was written.
    pub fn progress(&self) -> Option<String> {
        let Self { written, entries, .. } = self;
        (*written > 0).then(|| {
            format!("{written} of the plan's {entries} entries took effect: apply again to finish")
        })
    }
}

impl fmt::Display for ApplyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.progress() {
            Some(progress) => write!(f, "{}; {progress}", self.error),
            None => self.error.fmt(f),
        }
    }
}

impl std::error::Error for ApplyError {}
