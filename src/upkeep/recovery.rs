//! Finds lifecycle work that the log has promised and that nobody is doing, such as after a crash.

use std::sync::Arc;

use futures_channel::oneshot;
use futures_lite::future::block_on;
use streambook_model::Result;

use super::{Upkeep, lifecycle::Claim, tasks::CLAIMED_STREAMS_MAX};
use crate::{engine::Freshness, listing::Listing, state::closed};

/// Starts a task for each stream with such work, and returns a channel for each task's outcome.
pub(super) fn start(upkeep: &Arc<Upkeep>) -> Result<Vec<oneshot::Receiver<Result<()>>>> {
    // A member that only believes that it leads must not have the storage act on old rows.
    upkeep.engine.read_barrier(Freshness::Linearizable)?;
    let mut outcomes = Vec::new();
    for tenant in upkeep.all_tenants()? {
        let image = upkeep.engine.state.image()?;
        let tenant = tenant?;
        let changes = Listing::new(Arc::clone(&image), tenant.clone(), |view, page| {
            view.unfinished_changes(page)
        });
        let purges = Listing::new(image, tenant.clone(), |view, page| view.unfinished_purges(page));
        for work in changes.chain(purges) {
            if upkeep.tasks.claimed_streams() >= CLAIMED_STREAMS_MAX {
                break;
            }
            let claim = Claim::new(upkeep, &tenant, &work?.identifier);
            if !claim.is_first {
                continue;
            }
            let (sender, outcome) = oneshot::channel();
            outcomes.push(outcome);
            upkeep.tasks.spawn(async move {
                let _ = sender.send(finish(claim).await);
            });
        }
    }
    Ok(outcomes)
}

/// Recovers until nothing is left, or something fails.
pub(super) fn run_to_end(upkeep: &Arc<Upkeep>) -> Result<()> {
    loop {
        let outcomes: Vec<_> = start(upkeep)?.into_iter().map(block_on).collect();
        if outcomes.is_empty() {
            return Ok(());
        }
        for outcome in outcomes {
            outcome.map_err(|_cancelled| closed())??;
        }
    }
}

/// The claim is released before the outcome is sent, so the next round finds the stream free.
async fn finish(claim: Claim) -> Result<()> {
    let outcome = claim.finish_all().await.map(drop);
    if let Err(error) = &outcome {
        tracing::warn!(stream = %claim.id(), %error, "unfinished work failed again");
    }
    outcome
}
