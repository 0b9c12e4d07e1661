//! The health of the store, and rebuilding its projections.

use streambook::{ProjectionName, Rebuilt, Status};

use super::prelude::*;
use crate::Grant;

const WITHHELD: &str = "the operator can see why";

pub(super) fn endpoints() -> Vec<Endpoint> {
    vec![Endpoint::operation::<GetStatus>(), Endpoint::operation::<Rebuild>()]
}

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
    const ROUTE: Route = Route::read("status").running_as(Workload::LogRead);
}

impl Operation for GetStatus {
    type Output = Status;

    fn run(self, session: &Session) -> Result<Self::Output> {
        let is_operator = session.caller.is_operator();
        if self.digests {
            session.caller.require_operator("a digest")?;
        }
        let store = session.catalog()?.store().clone();
        let mut status = match self.digests {
            true => session.replaying().and_then(|_turn| Ok(store.status_with_digests()?))?,
            false => store.status()?,
        };
        status
            .consumers
            .retain(|it| it.tenant == session.tenant || self.all_tenants && is_operator);
        if !is_operator {
            status.projections.retain(|it| it.built_in);
            let causes = status.projections.iter_mut().map(|it| &mut it.stopped);
            let of_log = [&mut status.writes_stopped, &mut status.log_damage];
            let causes =
                causes.chain(of_log).chain([&mut status.data_stopped, &mut status.data_damage]);
            causes.flatten().for_each(|cause| WITHHELD.clone_into(cause));
        }
        Ok(status)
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
    const ROUTE: Route = Route::action("/v1/rebuild").needing(Grant::Admin);
}

impl Operation for Rebuild {
    type Output = Vec<Rebuilt>;

    fn run(self, session: &Session) -> Result<Self::Output> {
        let _turn = session.replaying()?;
        let rebuild = session.store()?.rebuild().actor(session.actor());
        let rebuild = self.projection.into_iter().fold(rebuild, |it, name| it.only(name));
        Ok(session.common.reason.iter().fold(rebuild, |it, why| it.reason(why)).run()?)
    }
}
