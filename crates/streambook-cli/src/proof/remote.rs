//! Lets a signer and a monitor work through a client, wherever the store is.

use std::error::Error as _;

use streambook::{
    Error, ErrorCode, LogIndex, Place, Result,
    proof::{Prover, SignedHead, TreeHash, TreeHead},
};
use streambook_client::Client;
use streambook_operations::{
    GetConsistencyPath, GetHead, GetSignedHead, GetTreeHead,
    problem::{Code, Problem},
};

use crate::failure::Failure;

/// This leaves room for the longest signed head as JSON.
const ANSWER_BYTES_MAX: usize = 8 * SignedHead::BYTES_MAX;

pub struct ClientProver(Client);

impl ClientProver {
    pub fn new(mut client: Client) -> Self {
        client.answer_bytes_max = ANSWER_BYTES_MAX;
        Self(client)
    }

    /// Returns the index of the log's last entry, for which the store gives no proof.
    pub fn last_index(&self) -> Result<LogIndex> {
        Ok(self.0.run(GetHead {}).map_err(to_error)?.index)
    }
}

impl Prover for ClientProver {
    fn tree_head(&self) -> Result<TreeHead> {
        self.0.run(GetTreeHead {}).map_err(to_error)
    }

    fn signed_head(&self) -> Result<Option<SignedHead>> {
        Ok(self.0.find(GetSignedHead {}).map_err(to_error)?.map(|it| it.signed_head))
    }

    fn consistency_path(&self, old_size: LogIndex, new: &TreeHead) -> Result<Vec<TreeHash>> {
        self.0.run(GetConsistencyPath { old_size, head: new.clone() }).map_err(to_error)
    }
}

fn to_error(problem: Problem) -> Error {
    match problem.code {
        Code::Store(ErrorCode::ProofFailed) => Error::ProofFailed(problem.detail),
        Code::Store(ErrorCode::Damaged) => Error::damaged(Place::File("the store".into()), problem),
        _ => Error::io_from("ask the store", problem),
    }
}

/// Returns the failure for an error that may have come from a [`ClientProver`], with the store's own code.
pub fn to_failure(error: Error) -> Failure {
    match error.source().and_then(|it| it.downcast_ref::<Problem>()) {
        Some(problem) => problem.clone().into(),
        None => error.into(),
    }
}
