//! Raising the format of every member, which comes before the entry that logs an upgrade.

use std::sync::Arc;

use futures_util::future::try_join_all;
use streambook::{Error, Format, Result};
use tokio::time::Instant;

use super::{probe::PROBE_TIMEOUT_MAX, state::Node};
use crate::{
    blocking::run_blocking,
    network::{CallError, Request, Response},
};

impl Node {
    /// All are asked first, so that none shuts out the older release while another still needs it.
    pub(super) async fn raise_format_of_all(&self, format: Format, dry_run: bool) -> Result<()> {
        self.call_every_member(|| Request::CheckFormat(format)).await?;
        if !dry_run {
            self.call_every_member(|| Request::RaiseFormat(format)).await?;
        }
        Ok(())
    }

    async fn call_every_member(&self, request: impl Fn() -> Request) -> Result<()> {
        let needs_all = |cause: &dyn std::fmt::Display| {
            Error::Unavailable(format!("an upgrade needs every member ({cause})"))
        };
        let members = self.members();
        if members.is_empty() {
            return Err(needs_all(&"this one knows of none yet"));
        }
        // This member's other writes wait meanwhile.
        let deadline = Instant::now() + self.config.timeout.min(PROBE_TIMEOUT_MAX);
        let calls =
            members.iter().map(|(&node, info)| self.call_member(node, info, request(), deadline));
        try_join_all(calls).await.map(drop).map_err(|cause| needs_all(&cause))
    }

    pub(super) fn handle_check_format(format: Format) -> Result<Response, CallError> {
        let latest = Format::LATEST;
        if format > latest {
            return Err(CallError::not_run(format!(
                "its release reads only up to format {latest}"
            )));
        }
        Ok(Response::Done)
    }

    pub(super) async fn handle_raise_format(&self, format: Format) -> Result<Response, CallError> {
        let replica = Arc::clone(&self.replica);
        let raised = run_blocking(move || replica.raise_format(format)).await;
        raised.map(|()| Response::Done).map_err(CallError::outcome_unknown)
    }
}
