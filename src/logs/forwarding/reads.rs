//! Reads, which see every write that any member has acknowledged.

use std::{future::pending, time::Instant};

use streambook_data::{
    LogKey,
    message::{self, Answer, Query, Request},
};
use streambook_model::{Error, Result};
use streambook_sync::timeout;

use super::{ANSWER_TIMEOUT, Member, RETRY_INTERVAL, not_ready};
use crate::pipeline::leases::Term;

impl Member {
    /// Reads from whichever member leads. A read can be repeated, so it outlasts a change of leader.
    pub(super) async fn read(&self, log: LogKey, query: Query) -> Result<Answer> {
        let deadline = self.replication.deadline();
        loop {
            let outcome = match self.held_term() {
                Some(term) => self.read_as_leader(term, log, &query).await,
                None => self.read_from_leader(log, &query).await,
            };
            let cause = match outcome {
                Err(Error::Unavailable(cause) | Error::OutcomeUnknown(cause)) => cause,
                outcome => return outcome,
            };
            if Instant::now() >= deadline || self.stopping.is_set() {
                return Err(Error::Unavailable(cause));
            }
            timeout(RETRY_INTERVAL, pending::<()>()).await;
        }
    }

    /// A leader that has been replaced learns that from the storage only when it writes, so it first
    /// has a majority confirm it.
    pub(super) async fn read_as_leader(
        &self,
        term: Term,
        log: LogKey,
        query: &Query,
    ) -> Result<Answer> {
        self.replication.read_barrier_async().await?;
        if self.held_term() != Some(term) {
            return Err(not_ready());
        }
        match query.ask(&*self.storage, log).await {
            // The storage was released meanwhile, and the next leader can answer.
            Err(_) if self.held_term() != Some(term) => Err(not_ready()),
            outcome => outcome,
        }
    }

    async fn read_from_leader(&self, log: LogKey, query: &Query) -> Result<Answer> {
        let busy = || Error::Unavailable("the leader is slow to answer reads".to_owned());
        let _turn =
            timeout(ANSWER_TIMEOUT, self.forwarded_reads.acquire()).await.ok_or_else(busy)?;
        let request = message::encode(&Request::Read(log.log, query.clone()))?;
        let outcome: message::Read = self.forward(&request.into()).await?;
        outcome.map_err(|it| it.0)
    }
}
