//! Operations that report the store's health, rebuild its projections and raise its format.

use streambook::{Format, ProjectionName, Rebuilt, Status};

use super::prelude::*;

const WITHHELD: &str = "the operator can see why";

/// Get the head of the log, and how far each projection and each of the tenant's consumers has got.
///
/// A tenant's token sees only the built-in projections, and not the cause of a fault.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct GetStatus {
    /// Also the consumers of the other tenants, if the caller may see them.
    pub all_tenants: bool,
    /// Also hash every row of each projection. It needs an operator's token.
    pub digests: bool,
}

impl Routed for GetStatus {
    const ROUTE: Route = Route::read("status").with_workload(Workload::LogRead).always_local();
}

impl Operation for GetStatus {
    type Output = Status;

    fn run(self, session: &Session) -> Result<Self::Output> {
        let is_operator = session.caller.is_operator();
        if self.digests {
            session.caller.require_operator("a digest")?;
        }
        let store = session.catalog()?.store().clone();
        let mut status = if self.digests {
            let _permit = session.replay_permit()?;
            store.status_with_digests()?
        } else {
            store.status()?
        };
        if !(self.all_tenants && is_operator) {
            status.consumers.retain(|consumer| consumer.tenant == session.tenant);
        }
        if !is_operator {
            status.projections.retain(|projection| projection.built_in);
            withhold_causes(&mut status);
        }
        Ok(status)
    }
}

/// The bucket is for the operator's eyes, and the cause of a fault may name a path or another tenant's data.
fn withhold_causes(status: &mut Status) {
    let of_projections = status.projections.iter_mut().map(|projection| &mut projection.stopped);
    let of_store = [
        &mut status.writes_stopped,
        &mut status.log_damage,
        &mut status.data_stopped,
        &mut status.data_damage,
        &mut status.data_outage,
    ];
    let of_offload = status.offload.iter_mut().map(|offload| {
        WITHHELD.clone_into(&mut offload.url);
        &mut offload.error
    });
    let of_signing = status.signing.iter_mut().map(|signing| &mut signing.error);
    for cause in of_projections.chain(of_store).chain(of_offload).chain(of_signing).flatten() {
        WITHHELD.clone_into(cause);
    }
}

/// Rebuild projections from the log, while the old generations serve.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Rebuild {
    /// Only this one.
    pub projection: Option<ProjectionName>,
}

impl Routed for Rebuild {
    const ROUTE: Route = Route::action("/v1/rebuild").with_grant(Grant::Admin);
}

impl Operation for Rebuild {
    type Output = Vec<Rebuilt>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        let _permit = session.replay_permit()?;
        let mut rebuild = session.store()?.rebuild().actor(session.actor());
        if let Some(name) = self.projection {
            rebuild = rebuild.only(name);
        }
        if let Some(reason) = &session.common.reason {
            rebuild = rebuild.reason(reason);
        }
        Ok(rebuild.run()?)
    }
}

/// Raise the store, or its whole cluster, to the newest format. Older releases then refuse to open it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Upgrade {}

/// The result of an upgrade.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Upgraded {
    /// The format afterwards.
    pub format: Format,
    /// Whether the store had an older one.
    pub raised: bool,
}

impl Routed for Upgrade {
    const ROUTE: Route = Route::write(Method::Post, "/v1/upgrade").with_grant(Grant::Admin);
}

impl AsyncOperation for Upgrade {
    type Output = Written<Upgraded>;

    async fn run_async(self, session: &Session) -> Result<Self::Output> {
        let written = session.commit(session.store()?.upgrade()).await?;
        Ok(written.map(|raised| Upgraded { format: Format::LATEST, raised }))
    }
}
