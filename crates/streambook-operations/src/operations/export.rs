//! Exports the log as an archive.

use std::{ops::Bound, path::Path};

use streambook::{LogIndex, audit::Exported};

use super::prelude::*;

/// Download the log as a compressed, self-verifying archive. It holds every secret.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ExportLog {
    /// The first index, for an archive that follows an earlier one.
    pub from: Option<LogIndex>,
    /// Instead of `from`, the head of the earlier archive as `INDEX:HASH`. The log must hold it.
    pub after: Option<String>,
    /// The last index.
    pub to: Option<LogIndex>,
}

impl Routed for ExportLog {
    const ROUTE: Route = Route::read("/v1/log/archive")
        .with_grant(Grant::Admin)
        .with_workload(Workload::Maintenance);
}

impl ExportLog {
    /// Writes the archive to a new file.
    pub fn write(self, session: &Session, file: &Path) -> Result<Exported> {
        let bound = |index: Option<_>| index.map_or(Bound::Unbounded, Bound::Included);
        let log = session.log()?;
        let _permit = session.replay_permit()?;
        match (self.from, self.after) {
            (Some(_), Some(_)) => Err(invalid_argument("give `from` or `after`, not both")),
            (None, Some(anchor)) => Ok(log.export_after(file, anchor.parse()?, self.to)?),
            (from, None) => Ok(log.export(file, (bound(from), bound(self.to)))?),
        }
    }
}
