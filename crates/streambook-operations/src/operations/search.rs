//! Finds anything by part of its name.

use streambook::Matches;

use super::prelude::*;
use crate::{cost::ANSWER_COPIES, json};

const MATCHES_DEFAULT: usize = 20;

/// Find namespaces, streams, tombstones and feeds by part of a name, and streams by part of a logical name.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Search {
    /// It matches in any case, and the spaces around it do not count.
    pub text: String,
    /// The most matches of each kind: 20 by default.
    #[schema(minimum = 1, maximum = 1000)]
    pub limit: Option<usize>,
}

impl Routed for Search {
    // Searches take turns, and must not hold the slots of lookups while they wait.
    const ROUTE: Route = Route::read("search").with_workload(Workload::Maintenance);
}

impl Operation for Search {
    type Output = Matches;

    fn run(self, session: &Session) -> Result<Self::Output> {
        let limit = self.limit.unwrap_or(MATCHES_DEFAULT);
        let matches = session.catalog()?.search(&self.text, limit)?;
        session.memory.try_add(ANSWER_COPIES * json::size(&matches))?;
        Ok(matches)
    }
}
