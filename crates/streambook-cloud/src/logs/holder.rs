//! The task that keeps the database open for as long as this process is to be its writer.

use std::{pin::pin, sync::Arc, time::Duration};

use streambook::{Error, Result};
use streambook_data::{Call, Claim, queue};
use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};

use super::{claims::OwnClaim, database::Database, location::Location, reclaim};
use crate::providers::ANSWER_TIMEOUT;

const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// Counts the calls of `take_over` and `release`, so that the task's news of an earlier one is ignored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Round(u64);

pub(super) struct Holder {
    pub(super) location: Arc<Location>,
    reclaim_after: Duration,
    state: watch::Sender<State>,
    recovered: Arc<Notify>,
}

#[derive(Default)]
struct State {
    round: Round,
    wanted: Option<Claim>,
    access: Access,
    /// Why a group has not been written yet, once that has taken too long.
    stall: Option<Error>,
}

#[derive(Clone, Default)]
enum Access {
    #[default]
    Closed,
    /// The task has yet to do what is wanted.
    Changing,
    Open(Arc<Database>),
    /// The database is being opened, and that has failed or is slow.
    Away(Error),
    /// The claim will never be granted.
    Refused(Error),
}

impl Holder {
    pub(super) fn new(location: Arc<Location>, reclaim_after: Duration) -> Self {
        Self { location, reclaim_after, state: watch::Sender::default(), recovered: Arc::default() }
    }

    /// From now on, no call gets the database that is open.
    pub(super) fn want(&self, claim: Option<Claim>) -> Round {
        let mut round = Round::default();
        self.state.send_modify(|state| {
            round = Round(state.round.0 + 1);
            (state.round, state.wanted, state.access) = (round, claim, Access::Changing);
        });
        round
    }

    /// Returns the database, and waits for it if it is being opened.
    pub(super) async fn database(&self) -> Result<Arc<Database>> {
        let settled =
            self.wait_for(|it| it.wanted.is_none() || !matches!(it.access, Access::Changing));
        match self.location.in_time(settled).await? {
            Access::Open(database) => Ok(database),
            Access::Away(error) | Access::Refused(error) => Err(error),
            Access::Closed | Access::Changing => Err(Error::StorageUnavailable(format!(
                "this process is not the writer of {}",
                self.location.url
            ))),
        }
    }

    /// Completes once the release of `round` is done, or is no longer wanted.
    pub(super) async fn closed(&self, round: Round) {
        self.wait_for(|it| it.round != round || matches!(it.access, Access::Closed)).await;
    }

    /// A leader that a later one has replaced has only an outage, which ends when it learns of that.
    pub(super) fn refusal(&self) -> Option<Error> {
        match &self.state.borrow().access {
            Access::Refused(Error::Unavailable(_)) => None,
            Access::Refused(refusal) => Some(refusal.clone()),
            _ => None,
        }
    }

    pub(super) fn outage(&self) -> Option<Error> {
        let state = self.state.borrow();
        match &state.access {
            Access::Away(error) | Access::Refused(error @ Error::Unavailable(_)) => {
                Some(error.clone())
            }
            _ => state.stall.clone().filter(|_| state.wanted.is_some()),
        }
    }

    pub(super) fn set_stall(&self, stall: Option<Error>) {
        let has_ended = stall.is_none();
        self.state.send_modify(|state| state.stall = stall);
        if has_ended {
            self.recovered.notify_waiters();
        }
    }

    /// Completes once a stall has ended, or the database has been opened again.
    pub(super) fn next_recovery(&self) -> Call<()> {
        let notified = Arc::clone(&self.recovered).notified_owned();
        Call::new(async {
            notified.await;
            Ok(())
        })
    }

    pub(super) async fn run(self: Arc<Self>) {
        loop {
            let (round, wanted) = {
                let state = self.state.borrow();
                (state.round, state.wanted)
            };
            let access = match wanted {
                Some(claim) => {
                    self.hold(round, claim).await.map_or_else(Access::Refused, |()| Access::Closed)
                }
                None => Access::Closed,
            };
            self.publish(round, access);
            self.wait_for(|it| it.round != round).await;
        }
    }

    /// Opens the database, and again whenever it fails, until the round ends or the claim is refused.
    async fn hold(&self, round: Round, mut claim: Claim) -> Result<()> {
        let mut own_claim = None;
        while self.state.borrow().round == round {
            let database = match self.open_or_report(round, &claim, &mut own_claim).await {
                Ok(database) => database,
                Err(outage @ Error::StorageUnavailable(_)) => {
                    self.publish(round, Access::Away(outage));
                    sleep(RETRY_INTERVAL).await;
                    continue;
                }
                Err(refusal) => {
                    tracing::warn!(%refusal, "this process does not get the partition logs");
                    return Err(refusal);
                }
            };
            claim.is_new = false;
            tracing::info!(url = %self.location.url, "this process writes the partition logs");
            self.publish(round, Access::Open(Arc::clone(&database)));
            self.recovered.notify_waiters();
            tokio::select! {
                _ = self.wait_for(|it| it.round != round) => {}
                () = database.ended() => {}
                () = reclaim::run(&database, self.reclaim_after) => {}
            }
            self.publish(round, Access::Changing);
            database.close().await;
        }
        Ok(())
    }

    /// An open that is slow is reported but never abandoned, since its tasks would go on.
    async fn open_or_report(
        &self,
        round: Round,
        claim: &Claim,
        own_claim: &mut Option<OwnClaim>,
    ) -> Result<Arc<Database>> {
        let mut opening = pin!(self.open(claim, own_claim));
        if let Ok(outcome) = timeout(ANSWER_TIMEOUT, &mut opening).await {
            return outcome;
        }
        let outage = Error::StorageUnavailable(self.location.no_answer(ANSWER_TIMEOUT));
        self.publish(round, Access::Away(outage));
        opening.await
    }

    async fn open(&self, claim: &Claim, own_claim: &mut Option<OwnClaim>) -> Result<Arc<Database>> {
        let own_claim = match own_claim {
            Some(own_claim) => own_claim,
            None => own_claim.insert(self.location.store_claim(claim).await?),
        };
        self.location.require_last(claim, own_claim).await?;
        let database = Database::open(&self.location, own_claim, claim.is_new).await?;
        // A later writer may have opened the database just before. It is fenced now, and opens it again.
        if let Err(error) = self.location.require_last(claim, own_claim).await {
            database.close().await;
            return Err(error);
        }
        Ok(database)
    }

    fn publish(&self, round: Round, access: Access) {
        self.state.send_modify(|state| {
            if state.round != round {
                return;
            }
            if let (Access::Changing, Access::Away(error)) = (&state.access, &access) {
                tracing::warn!(%error, "the partition logs are out of reach");
            }
            state.access = access;
        });
    }

    async fn wait_for(&self, is_met: impl FnMut(&State) -> bool) -> Access {
        let mut state = self.state.subscribe();
        let met = state.wait_for(is_met).await;
        met.map_or_else(|_| Access::Refused(queue::closed()), |it| it.access.clone())
    }
}
