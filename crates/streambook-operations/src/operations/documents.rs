//! Exports the catalog as a document, and plans and applies one.

use streambook::{
    ErrorCode, LogIndex,
    document::{ApplyError, ChangeAction, Document, Plan, PlanError, PlanOptions, PlanSummary},
    internal::FeedSelection,
    limits::{DOCUMENT_BYTES_MAX, PLAN_BYTES_MAX},
};
use streambook_text::{parse_document, with_lines};

use super::{prelude::*, presence::reserve_feeds};
use crate::{
    cost::{ANSWER_COPIES, BODY_COPIES, RecordSize},
    memory,
};

/// Parsing and planning a document of small streams takes this many times the size of its text.
const TEXT_COPIES: usize = 70;

/// Get the table catalogs, policies, namespaces, streams and calendars as one document. Its secrets
/// are always redacted.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ExportDocument {}

impl Routed for ExportDocument {
    const ROUTE: Route = Route::read("export").with_workload(Workload::Maintenance);
}

impl Operation for ExportDocument {
    type Output = Document;

    fn run(self, session: &Session) -> Result<Self::Output> {
        reserve(session, ANSWER_COPIES.saturating_mul(bytes_of_streams(session)?))?;
        Ok(session.catalog()?.export()?)
    }
}

/// Tell what would make the catalog match a document, and write nothing. A document with an inline
/// secret needs the grant `write`.
#[derive(Clone, derive_more::Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PlanDocument {
    /// A document, as an export has it.
    pub document: Option<Document>,
    /// Instead of `document`, the text of one in TOML or JSON. A refusal then names lines.
    #[debug(skip)]
    pub text: Option<String>,
    /// Also remove what the document lacks.
    pub prune: bool,
    /// Refuse with `version_conflict` unless the catalog is at this revision.
    pub revision: Option<LogIndex>,
}

impl Routed for PlanDocument {
    const ROUTE: Route =
        Route::read("plan").with_method(Method::Post).with_workload(Workload::Maintenance);
}

impl Operation for PlanDocument {
    type Output = PlanSummary;

    fn run(self, session: &Session) -> Result<Self::Output> {
        Ok(self.plan(session)?.into_summary())
    }
}

impl PlanDocument {
    fn plan(self, session: &Session) -> Result<Plan> {
        let Self { document, text, prune, revision } = self;
        let problem = |error| match (error, &text) {
            (PlanError::Failed(error), _) => error.into(),
            (PlanError::Refused(mistakes), Some(text)) => {
                let mistakes = with_lines(mistakes, text);
                Problem::new(mistakes.code(), mistakes.to_string())
            }
            (error, _) => Problem::new(error.code(), error.to_string()),
        };
        let document = match (document, &text) {
            (Some(document), None) => document,
            (None, Some(text)) => {
                reserve(session, TEXT_COPIES * text.len().min(DOCUMENT_BYTES_MAX))?;
                parse_document(text).map_err(|it| Problem::new(it.code(), it.to_string()))?
            }
            _ => return Err(invalid_argument("give either `document` or `text`")),
        };
        // Whether a value differs would tell a reader whether it had guessed a secret.
        if document.holds_secret() {
            session.caller.require(Grant::Write, "a document with an inline secret")?;
        }
        reserve_plan(session, &document, prune)?;
        let catalog = session.catalog()?;
        let plan =
            catalog.plan(&document, PlanOptions::default().with_prune(prune)).map_err(problem);
        // A catalog that has changed is the better explanation of a refusal.
        let actual = match &plan {
            Ok(plan) => plan.summary().revision,
            Err(_) => catalog.revision()?,
        };
        if let Some(expected) = revision.filter(|&it| it != actual) {
            let detail = format!("the catalog is at revision {actual}, not {expected}: plan again");
            return Err(Problem::new(ErrorCode::VersionConflict, detail));
        }
        plan
    }
}

/// Make the catalog match a document: in one entry if that fits, and otherwise in several. After a
/// failure, applying it again finishes the work.
#[derive(Clone, derive_more::Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ApplyDocument {
    /// A document, as an export has it.
    pub document: Option<Document>,
    /// Instead of `document`, the text of one in TOML or JSON. A refusal then names lines.
    #[debug(skip)]
    pub text: Option<String>,
    /// Also remove what the document lacks. If there is any, `revision` must confirm it.
    pub prune: bool,
    /// The revision of the plan that was reviewed. Any other is a `version_conflict`.
    pub revision: Option<LogIndex>,
}

/// A plan that is durable.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct AppliedDocument {
    pub result: PlanSummary,
    /// The last entry or, if nothing had to change, the head at that time.
    pub index: LogIndex,
}

impl Routed for ApplyDocument {
    const ROUTE: Route = Route::action("apply").with_workload(Workload::Lifecycle);
}

impl Operation for ApplyDocument {
    type Output = AppliedDocument;

    fn run(self, session: &Session) -> Result<Self::Output> {
        let Self { document, text, prune, revision } = self;
        let mut plan = PlanDocument { document, text, prune, revision }.plan(session)?;
        if revision.is_none() && plan.summary().count(ChangeAction::Remove) > 0 {
            return Err(invalid_argument(
                "this would remove objects: plan it, and confirm with that plan's `revision`",
            ));
        }
        if let Some(reason) = &session.common.reason {
            plan = plan.reason(reason);
        }
        let applied = plan.apply().map_err(with_progress)?;
        Ok(AppliedDocument { result: applied.summary, index: applied.index })
    }
}

fn with_progress(failure: ApplyError) -> Problem {
    let mut problem = Problem::from(failure.error.clone());
    if let Some(progress) = failure.progress() {
        problem.detail = format!("{}; {progress}", problem.detail);
        problem.full_detail = problem.full_detail.map(|_| failure.to_string().into());
    }
    problem
}

/// Reserves the memory to write every record that the plan may touch.
fn reserve_plan(session: &Session, document: &Document, prune: bool) -> Result<()> {
    let sizes = document.streams.iter().map(|it| RecordSize::of_partitions(it.partitions as usize));
    let listed: usize = sizes.map(RecordSize::bytes).sum();
    let pruned = if prune { bytes_of_streams(session)? } else { 0 };
    reserve(session, BODY_COPIES * (listed + pruned).min(PLAN_BYTES_MAX))?;
    (document.calendars.iter())
        .try_for_each(|it| reserve_feeds(session, FeedSelection::Calendar(&it.name)))
}

/// Returns the size of all the streams' records, unless the session's memory has no limit.
fn bytes_of_streams(session: &Session) -> Result<usize> {
    if !session.memory.is_limited() {
        return Ok(0);
    }
    let streams = session.catalog()?.list_stream_records(None)?;
    streams.map(|stream| Ok(RecordSize::of(&*stream?).bytes())).sum()
}

/// This waits rather than refuses, because a request with a long body cannot be retried.
fn reserve(session: &Session, bytes: usize) -> Result<()> {
    session.memory.add_blocking(bytes, memory::WAIT_MAX)
}
