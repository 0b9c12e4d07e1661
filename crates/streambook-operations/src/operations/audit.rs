//! Operations on the log itself: reading, comparing, verifying, replaying and copying it.

use std::path::PathBuf;

use futures_util::{StreamExt, future, stream};
use streambook::{
    Actor, ChainHash, Error, Family, LogIndex, Offload, Offloaded, Position, Progress, UnixMs,
    audit::{Change, Copied, EntryFilter, LoggedEntry, Moment, Replayed, Verification},
    internal::{AuditInternals, check_limit},
    proof::{SignedHead, VerifierKey},
};

use super::{
    prelude::*,
    visibility::{is_change_visible, is_event_visible},
};

const ANCHORS_MAX: usize = 10_000;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Head {
    pub index: LogIndex,
    pub hash: ChainHash,
    /// Both, to keep elsewhere and give to a later verification.
    pub anchor: String,
}

/// Get the last entry's index and hash.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct GetHead {}

impl Routed for GetHead {
    const ROUTE: Route = Route::read("/v1/log/head").with_audience(Audience::Anyone);
}

impl Operation for GetHead {
    type Output = Head;

    fn run(self, session: &Session) -> Result<Self::Output> {
        let head = session.log()?.head()?;
        Ok(Head { index: head.index, hash: head.hash, anchor: head.to_string() })
    }
}

/// Read the tenant's entries of the log, as JSON Lines. Every bound is inclusive.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DumpLog {
    /// Also those of the other tenants, if the caller may see them.
    pub all_tenants: bool,
    /// The first index.
    pub from: Option<LogIndex>,
    /// The last index.
    pub to: Option<LogIndex>,
    /// The earliest commit time.
    pub since: Option<UnixMs>,
    /// The latest commit time.
    pub until: Option<UnixMs>,
    /// Only what this actor wrote.
    pub by: Option<Actor>,
    /// Only events of this family.
    pub family: Option<Family>,
    /// Only events of these kinds, with commas between them.
    pub kinds: String,
    /// Only events about this namespace and its streams.
    pub namespace: Option<String>,
    /// Only events about this `NAMESPACE/NAME`.
    pub stream: Option<String>,
}

impl Routed for DumpLog {
    const ROUTE: Route = Route::read("log").with_workload(Workload::LogRead);
}

impl ServerStream for DumpLog {
    type Item = LoggedEntry;

    fn open(self, session: &Session) -> Result<ItemStream<Self::Item>> {
        let log = session.log()?;
        let tenant = &session.tenant;
        let is_operator = session.caller.is_operator();
        let unknown = |kind| invalid_argument(format!("there is no kind of event {kind:?}"));
        let kinds = self.kinds.split_terminator(',').map(|it| it.parse().map_err(|_| unknown(it)));
        let mut filter = EntryFilter::default().with_kinds(kinds.collect::<Result<_>>()?);
        filter.from = self.from;
        filter.to = self.to;
        filter.since = self.since;
        filter.until = self.until;
        filter.actor = self.by;
        filter.family = self.family;
        filter.namespace = self.namespace;
        filter.stream = self.stream.map(|it| it.parse()).transpose()?;
        filter.tenant = if self.all_tenants && is_operator { None } else { Some(tenant.clone()) };
        if !tenant.is_default() && !session.has_tenant() {
            // Every tenant has at least one entry, so having none means that the name is mistyped.
            let mut any = log.entries(EntryFilter::default().with_tenant(tenant.clone()))?;
            any.next().ok_or_else(|| Error::NoSuchTenant(tenant.clone()))??;
        }
        let entries = log.metered_entries(filter, session.meter(None))?;
        let visible = entries.filter_map(move |logged| {
            future::ready(match logged {
                Ok(mut logged) => {
                    logged.entry.events.retain(|event| is_event_visible(event, is_operator));
                    (!logged.entry.events.is_empty()).then_some(Ok(logged))
                }
                Err(fault) => Some(Err(fault.into())),
            })
        });
        Ok(visible.boxed())
    }
}

/// List the records that differ between two moments, as JSON Lines.
///
/// The later one is the head, unless `at_index` or `at_time` says otherwise.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Diff {
    /// The earlier index; 0 is before the first entry.
    pub from: Option<LogIndex>,
    /// The earlier time, instead of `from`.
    pub from_time: Option<UnixMs>,
}

impl Routed for Diff {
    const ROUTE: Route = Route::read("diff").with_workload(Workload::Maintenance);
}

impl ServerStream for Diff {
    type Item = Change;

    fn open(self, session: &Session) -> Result<ItemStream<Self::Item>> {
        let from = match (self.from, self.from_time) {
            (Some(index), None) => Moment::Index(index),
            (None, Some(time)) => Moment::Time(time),
            _ => return Err(invalid_argument("give either `from` or `from_time`")),
        };
        let permit = session.replay_permit()?;
        let to = session.moment()?.unwrap_or_default();
        let changes = session.whole_log().diff(&session.tenant, from, to)?;
        let is_operator = session.caller.is_operator();
        let is_hidden = move |change: &Change| !is_change_visible(change, is_operator);
        let changes = changes.filter(move |change| !change.as_ref().is_ok_and(is_hidden));
        let changes = changes.map(move |change| {
            // The stream keeps the permit, because it keeps the replay's scratch space.
            let _permit = &permit;
            Ok(change?)
        });
        Ok(stream::iter(changes).boxed())
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Verified {
    #[serde(flatten)]
    pub report: Verification,
    /// The reason for each item of `not_checked`.
    pub not_checked_because: Vec<String>,
}

/// Check the log's chain, replay it, and compare every stored row. Read the `verdict`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Verify {
    /// Also check that the log holds each `INDEX:HASH`.
    pub anchors: Vec<String>,
    /// Also read every payload under `data/`.
    pub payloads: bool,
    /// Go on from this `INDEX:HASH`, the head of an earlier verification that was `ok`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resume_from: Option<String>,
    /// Also check that the log holds the history of this signed head, given as text.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub signed_head: Option<SignedHead>,
    /// The key that must have signed it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub verifier_key: Option<VerifierKey>,
}

impl Routed for Verify {
    const ROUTE: Route = Route::action("/v1/verify").with_grant(Grant::Read).always_local();
}

impl Operation for Verify {
    type Output = Verified;

    fn run(self, session: &Session) -> Result<Self::Output> {
        let anchors = parse_anchors(&self.anchors)?;
        let _permit = session.replay_permit()?;
        let log = match (self.signed_head, self.verifier_key) {
            (Some(head), Some(key)) => session.whole_log().with_signed_head(head, key),
            (None, None) => session.whole_log(),
            _ => return Err(invalid_argument("give `signed_head` and `verifier_key` together")),
        };
        let report = match (self.resume_from, self.payloads) {
            (None, false) => log.verify(&anchors),
            (None, true) => log.verify_with_payloads(&anchors),
            (Some(verified), false) => log.verify_from(verified.parse()?, &anchors),
            (Some(_), true) => {
                return Err(invalid_argument("give `resume_from` or `payloads`, not both"));
            }
        };
        let not_checked_because = report.not_checked.iter().map(|it| it.why.clone()).collect();
        Ok(Verified { report, not_checked_because })
    }
}

pub(super) fn parse_anchors(anchors: &[String]) -> Result<Vec<Position>> {
    check_limit("anchors", anchors.len(), ANCHORS_MAX)?;
    anchors.iter().map(|it| Ok(it.parse()?)).collect()
}

/// Replay the log in scratch space, and get each projection's digest.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Replay {}

impl Routed for Replay {
    const ROUTE: Route = Route::read("/v1/replay").with_workload(Workload::Maintenance);
}

impl Operation for Replay {
    type Output = Replayed;

    fn run(self, session: &Session) -> Result<Self::Output> {
        let _permit = session.replay_permit()?;
        Ok(session.whole_log().replay(session.moment()?.unwrap_or_default())?)
    }
}

/// Copy the log and the payloads to a missing or empty directory on this machine.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Backup {
    #[schema(value_type = String)]
    pub dest: PathBuf,
}

impl Routed for Backup {
    const ROUTE: Route = Route::action("/v1/backup").with_audience(Audience::Local);
}

impl Operation for Backup {
    type Output = Copied;

    fn run(self, session: &Session) -> Result<Self::Output> {
        Ok(session.whole_log().backup(self.dest)?)
    }
}

/// Upload what is new to a bucket, with this process's credentials, and trim `log/`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct OffloadLog {
    /// Such as `file:///DIRECTORY` or `s3://BUCKET/PREFIX`.
    pub url: String,
    /// The size to trim `log/` toward. Without it, nothing is trimmed.
    pub keep_local_bytes: Option<u64>,
}

impl Routed for OffloadLog {
    const ROUTE: Route = Route::action("/v1/log/offload").with_audience(Audience::Local);
}

impl Operation for OffloadLog {
    type Output = Offloaded;

    fn run(self, session: &Session) -> Result<Self::Output> {
        let mut settings = Offload::to(self.url.parse()?);
        settings.keep_local_bytes = self.keep_local_bytes;
        Ok(session.store()?.offload(&settings)?)
    }
}

/// List the verifications, replays, rebuilds and copies that are running, with their rates.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct GetProgress {}

impl Routed for GetProgress {
    const ROUTE: Route = Route::read("/v1/progress").always_local();
}

impl Operation for GetProgress {
    type Output = Vec<Progress>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        Ok(session.store()?.progress())
    }
}
