//! The failures of consumers and projections, and the quarantines that let them skip an entry.

use streambook::{
    Command, ConsumerId, Diagnostic, Follower, LogIndex, ProjectionName, Quarantine, Severity,
};

use super::{prelude::*, visibility::is_follower_visible};

/// Report a consumer's trouble with an entry.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RecordDiagnostic {
    pub consumer: ConsumerId,
    pub severity: Severity,
    pub index: LogIndex,
    pub message: String,
}

impl Routed for RecordDiagnostic {
    const ROUTE: Route = Route::write(Method::Post, "consumers/{consumer}/diagnostics");
}

impl AsyncOperation for RecordDiagnostic {
    type Output = Written<()>;

    async fn run_async(self, session: &Session) -> Result<Self::Output> {
        let Self { consumer, severity, index, message } = self;
        let follower = Follower::Consumer(consumer);
        session.execute(Command::RecordDiagnostic { follower, severity, index, message }).await
    }
}

/// List what has gone wrong for consumers and, for the operator, projections; oldest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ListDiagnostics {
    /// Only those of this consumer.
    pub consumer: Option<ConsumerId>,
    pub severity: Option<Severity>,
}

impl Routed for ListDiagnostics {
    const ROUTE: Route = Route::list("diagnostics");
}

impl Operation for ListDiagnostics {
    type Output = Page<Diagnostic>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        let mut page = session.page(session.catalog()?.list_diagnostics()?)?;
        let follower = self.consumer.map(Follower::Consumer);
        page.items.retain(|it| {
            is_follower_visible(&it.follower, session.caller.is_operator())
                && follower.as_ref().is_none_or(|wanted| *wanted == it.follower)
                && self.severity.is_none_or(|wanted| wanted == it.severity)
        });
        Ok(page)
    }
}

/// List the entries that are skipped.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ListQuarantines {}

impl Routed for ListQuarantines {
    const ROUTE: Route = Route::list("quarantines");
}

impl Operation for ListQuarantines {
    type Output = Page<Quarantine>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        let mut page = session.page(session.catalog()?.list_quarantines()?)?;
        page.items.retain(|it| is_follower_visible(&it.follower, session.caller.is_operator()));
        Ok(page)
    }
}

/// Exactly one of two.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Skipper {
    pub consumer: Option<ConsumerId>,
    /// A custom projection, instead of a consumer. It needs an operator's token.
    pub projection: Option<ProjectionName>,
}

impl From<Follower> for Skipper {
    fn from(follower: Follower) -> Self {
        match follower {
            Follower::Consumer(id) => Self { consumer: Some(id), projection: None },
            Follower::Projection(name) => Self { consumer: None, projection: Some(name) },
            _ => Self { consumer: None, projection: None },
        }
    }
}

impl Skipper {
    fn into_follower(self, session: &Session) -> Result<Follower> {
        match (self.consumer, self.projection) {
            (Some(consumer), None) => Ok(Follower::Consumer(consumer)),
            (None, Some(name)) => {
                session.caller.require_operator("a projection")?;
                Ok(Follower::Projection(name))
            }
            _ => Err(invalid_argument("give either `consumer` or `projection`")),
        }
    }
}

/// Make a consumer or a projection skip one entry. It needs a `reason`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct QuarantineEntry {
    #[serde(flatten)]
    pub skipper: Skipper,
    pub index: LogIndex,
}

impl Routed for QuarantineEntry {
    const ROUTE: Route = Route::write(Method::Post, "quarantines").with_grant(Grant::Admin);
}

impl AsyncOperation for QuarantineEntry {
    type Output = Written<()>;

    async fn run_async(self, session: &Session) -> Result<Self::Output> {
        let follower = self.skipper.into_follower(session)?;
        session
            .commit(session.catalog()?.quarantine(follower, self.index, session.required_reason()?))
            .await
    }
}

/// Undo a quarantine, and tell whether there was one.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct LiftQuarantine {
    #[serde(flatten)]
    pub skipper: Skipper,
    pub index: LogIndex,
}

impl Routed for LiftQuarantine {
    const ROUTE: Route = Route::write(Method::Delete, "quarantines").with_grant(Grant::Admin);
}

impl AsyncOperation for LiftQuarantine {
    type Output = Written<bool>;

    async fn run_async(self, session: &Session) -> Result<Self::Output> {
        let follower = self.skipper.into_follower(session)?;
        session.commit(session.catalog()?.lift_quarantine(follower, self.index)).await
    }
}
