//! A second, plain implementation of the catalog, for the real one to be compared with.
//!
//! It has no events, rows or indexes, and calls none of the real decisions, appliers or validation.
//! A request runs on a copy of the state, which a refusal throws away. Answers are compared as JSON.

mod calendars;
mod consumers;
mod feeds;
mod kv;
mod namespaces;
mod queries;
mod receipts;
mod resolve;
mod rules;
mod script;
mod secrets;
mod silences;
pub(crate) mod streams;
mod tokens;

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::{Value, json};
use streambook_model::{
    internal::{StorageRequirements, UpkeepCommand},
    *,
};

use self::{
    consumers::{ConsumerState, FollowerKey, QuarantineState},
    receipts::{Receipt, Receipts},
    rules::{DAY_MS, is_ahead, require},
    streams::{Stream, TombstoneState},
};

/// An answer, or the code of a refusal.
type Outcome<T = Value> = Result<T, ErrorCode>;

/// Predicts the reply to each request, and the answer to each question about a view of the rows.
///
/// It knows the limits on names, partitions and leases, but not those on the size of a request.
/// It knows of secrets in property maps, keys and receipts, but not of those in reasons.
#[derive(Clone, Debug)]
pub struct Model {
    requirements: StorageRequirements,
    initial_format: Format,
    format: Format,
    refuses_inline_secrets: bool,
    head: LogIndex,
    committed_at: UnixMs,
    issued: IssuedIds,
    tenants: BTreeMap<TenantName, Catalog>,
    receipts: Receipts,
    forks: Vec<(LogIndex, ForkCause)>,
}

/// The last of each kind of id that was given out.
#[derive(Clone, Copy, Debug, Default)]
struct IssuedIds {
    log_id: u64,
    fence: u64,
}

/// The state of one tenant.
#[derive(Clone, Debug, Default)]
pub(crate) struct Catalog {
    created_at: Option<UnixMs>,
    revision: LogIndex,
    table_catalogs: BTreeMap<String, TableCatalog>,
    default_policy: Option<Policy>,
    pub(crate) namespaces: BTreeMap<String, Namespace>,
    pub(crate) streams: BTreeMap<StreamIdentifier, Stream>,
    pub(crate) tombstones: BTreeMap<StreamIdentifier, TombstoneState>,
    histories: BTreeMap<StreamIdentifier, streams::StreamHistory>,
    pub(crate) declared: BTreeMap<FeedKey, Declaration>,
    observed: BTreeMap<FeedKey, Observation>,
    observers: BTreeMap<FeedKey, Actor>,
    observer_lost: BTreeSet<FeedKey>,
    pub(crate) calendars: BTreeMap<CalendarName, Calendar>,
    pub(crate) silences: BTreeMap<SilenceId, Silence>,
    silences_added: u64,
    pub(crate) tokens: BTreeMap<Actor, TokenRecord>,
    revoked_in_files: BTreeSet<TokenHash>,
    has_used_tokens: bool,
    pub(crate) consumers: BTreeMap<ConsumerId, ConsumerState>,
    diagnostics: BTreeMap<(LogIndex, FollowerKey), Vec<Value>>,
    last_diagnostics: BTreeMap<FollowerKey, Value>,
    pub(crate) quarantines: BTreeMap<(FollowerKey, LogIndex), QuarantineState>,
    pub(crate) keys: BTreeMap<String, kv::KeyState>,
    pub(crate) key_leases: BTreeMap<FenceToken, kv::KeyLease>,
}

/// The state that one command runs against.
struct Execution<'a> {
    catalog: &'a mut Catalog,
    issued: &'a mut IssuedIds,
    /// Whether the request needs an entry.
    wrote: &'a mut bool,
    request: &'a Request,
    requirements: StorageRequirements,
    format: Format,
    head: LogIndex,
    now: UnixMs,
    committed_at: UnixMs,
}

/// A difference between the real catalog's answer and the [`Model`]'s.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{question}\n  the model says: {expected}\n  the catalog says: {actual}")]
#[non_exhaustive]
pub struct Mismatch {
    /// The request or the query.
    pub question: String,
    /// The model's answer, as JSON.
    pub expected: String,
    /// The real answer, as JSON.
    pub actual: String,
}

impl Model {
    /// An empty catalog of this format, whose streams wait for their storage as `requirements` says.
    pub fn new(requirements: StorageRequirements, format: Format) -> Self {
        Self {
            requirements,
            initial_format: format,
            format,
            refuses_inline_secrets: false,
            head: LogIndex::ZERO,
            committed_at: UnixMs::default(),
            issued: IssuedIds::default(),
            tenants: BTreeMap::from([(TenantName::default(), Catalog::default())]),
            receipts: Receipts::default(),
            forks: Vec::new(),
        }
    }

    /// The index that the log should have reached.
    pub fn head(&self) -> LogIndex {
        self.head
    }

    /// The tenants that should exist, `default` included.
    pub fn tenants(&self) -> impl Iterator<Item = &TenantName> {
        self.tenants.keys()
    }

    /// Carries out `request` at the time `now`, and compares with what the real catalog replied.
    ///
    /// # Errors
    /// The replies, the index or the error code differ.
    pub fn check_reply(
        &mut self,
        request: &Request,
        now: UnixMs,
        actual: &Result<Accepted>,
    ) -> Result<(), Mismatch> {
        let actual = actual.as_ref().map(|it| accepted_json(it.index, &it.replies, it.repeated));
        compare(
            || format!("{request:?} at {now}"),
            self.predict(request, now),
            actual.map_err(Error::clone),
        )
    }

    pub(crate) fn format(&self) -> Format {
        self.format
    }

    pub(crate) fn catalog(&self, tenant: &TenantName) -> Option<&Catalog> {
        self.tenants.get(tenant)
    }

    pub(crate) fn predict(&mut self, request: &Request, now: UnixMs) -> Outcome {
        let committed_at = now.max(self.committed_at);
        let key = request.idempotency_key.clone().map(|key| (request.tenant.clone(), key));
        if let Some(first) = key.as_ref().and_then(|key| self.receipts.get(key, now)) {
            require(first.steps == request.steps, ErrorCode::IdempotencyConflict)?;
            if let [reply] = &first.replies[..]
                && let (Some(fence), Some(_)) = (reply["fence"].as_u64(), reply.get("ttl_ms"))
            {
                self.tenants[&request.tenant].live_key_lease(FenceToken::new(fence))?;
            }
            return Ok(accepted_json(first.index, &first.replies, true));
        }

        let mut after = self.clone();
        let mut wrote = key.is_some();
        let mut replies = Vec::new();
        let refused_secrets = |model: &Self| {
            let catalog = model.catalog(&request.tenant).filter(|_| self.refuses_inline_secrets);
            catalog.map(Catalog::inline_secrets).unwrap_or_default()
        };
        let mut logged_secrets = BTreeSet::new();
        for step in &request.steps {
            replies.push(after.step(request, step, now, &mut wrote)?);
            logged_secrets.extend(refused_secrets(&after));
        }
        require(logged_secrets.is_subset(&refused_secrets(self)), ErrorCode::InvalidArgument)?;
        require(after.tenants.contains_key(&request.tenant), ErrorCode::NoSuchTenant)?;
        if wrote && !request.dry_run {
            *self = Self { head: self.head.next(), committed_at, ..after };
            let index = self.head;
            let clock = is_ahead(committed_at, now).then_some(now);
            self.receipts.note_entry(index, committed_at, clock);
            if let Some(key) = key {
                self.receipts.push(Receipt {
                    key,
                    steps: request.steps.clone(),
                    index,
                    committed_at,
                    clock,
                    replies: replies.clone(),
                });
            }
        }
        Ok(accepted_json(self.head, &replies, false))
    }

    fn step(&mut self, request: &Request, step: &Step, now: UnixMs, wrote: &mut bool) -> Outcome {
        let is_new = !self.tenants.contains_key(&request.tenant);
        require(!is_new || step.command == Command::CreateTenant, ErrorCode::NoSuchTenant)?;
        let Self { requirements, format, head, .. } = *self;
        let catalog = self.tenants.entry(request.tenant.clone()).or_default();
        let issued = &mut self.issued;
        let committed_at = now.max(self.committed_at);
        let mut execution = Execution {
            catalog,
            issued,
            wrote,
            request,
            requirements,
            format,
            head,
            now,
            committed_at,
        };
        if let Some(expected) = step.expected_version {
            execution.expect_version(&step.command, expected)?;
        }
        match &step.command {
            Command::CreateTenant => {
                require(is_new, ErrorCode::AlreadyExists)?;
                execution.change().created_at = Some(committed_at);
            }
            Command::Upkeep(UpkeepCommand::RecordRebuild { .. }) => *wrote = true,
            Command::Upkeep(UpkeepCommand::RaiseFormat(raised)) => {
                *wrote |= *raised > format;
                self.format = format.max(*raised);
                return Ok(json!(*raised > format));
            }
            Command::Upkeep(UpkeepCommand::SetInlineSecrets { refused }) => {
                execution.require_format_2()?;
                let changes =
                    std::mem::replace(&mut self.refuses_inline_secrets, *refused) != *refused;
                *wrote |= changes;
                return Ok(json!(changes));
            }
            Command::Upkeep(UpkeepCommand::CreateToken { name, tenant, grant, hash }) => {
                let token = TokenRecord::new(name.clone(), tenant.clone(), *grant, now, *hash);
                return execution.create_token(token);
            }
            Command::Upkeep(UpkeepCommand::RotateToken { name, hash, overlap_ms, in_file }) => {
                return execution.rotate_token(name, *hash, *overlap_ms, in_file.as_deref());
            }
            Command::Upkeep(UpkeepCommand::RevokeToken { name, in_file }) => {
                return execution.revoke_token(name, in_file.as_deref());
            }
            Command::Upkeep(UpkeepCommand::Fork(cause)) => {
                *wrote = true;
                self.forks.retain(|(index, _)| *index != head.next());
                self.forks.push((head.next(), *cause));
                self.fork(now);
            }
            command => return execution.perform(command),
        }
        Ok(Value::Null)
    }
}

impl Execution<'_> {
    /// Returns the catalog for a change, and notes that the request needs an entry.
    fn change(&mut self) -> &mut Catalog {
        *self.wrote = true;
        self.catalog
    }

    /// Like [`change`](Self::change), for a record that the revision covers.
    fn revise(&mut self) -> &mut Catalog {
        self.catalog.revision = self.head.next();
        self.change()
    }

    /// Refuses a policy that is about to be logged, if the store's format has no place for it.
    fn require_place_for(&self, policy: Option<&Policy>) -> Outcome<()> {
        let replace = policy.and_then(|it| it.table_naming.as_ref()?.replace.as_ref());
        replace.map_or(Ok(()), |_| self.require_format_2())
    }

    fn require_format_2(&self) -> Outcome<()> {
        require(self.format >= Format::V2, ErrorCode::UpgradeRequired)
    }

    fn perform(&mut self, command: &Command) -> Outcome {
        (self.namespace_command(command))
            .or_else(|| self.stream_command(command))
            .or_else(|| self.feed_command(command))
            .or_else(|| self.calendar_command(command))
            .or_else(|| self.silence_command(command))
            .or_else(|| self.consumer_command(command))
            .or_else(|| self.kv_command(command))
            .unwrap_or(Err(ErrorCode::Unsupported))
    }
}

fn accepted_json(index: LogIndex, replies: &[impl Serialize], repeated: bool) -> Value {
    json!({ "index": index, "replies": replies, "repeated": repeated })
}

fn compare(
    question: impl FnOnce() -> String,
    expected: Outcome<impl Serialize>,
    actual: Result<impl Serialize>,
) -> Result<(), Mismatch> {
    let cause = actual.as_ref().err().map(|error| format!(" ({error})")).unwrap_or_default();
    let expected = without_nulls(expected);
    let actual = without_nulls(actual.map_err(|error| error.code()));
    if expected == actual {
        return Ok(());
    }
    Err(Mismatch {
        question: question(),
        expected: expected.to_string(),
        actual: format!("{actual}{cause}"),
    })
}

/// Converts `value` to JSON, and leaves out every field that is null.
fn without_nulls(value: impl Serialize) -> Value {
    fn strip(value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(strip),
            Value::Object(fields) => fields.retain(|_, field| {
                strip(field);
                !field.is_null()
            }),
            _ => {}
        }
    }
    let mut value = json!(value);
    strip(&mut value);
    value
}
