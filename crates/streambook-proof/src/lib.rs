//! Checks Streambook's signed heads and proofs. It needs no store, no RocksDB and no network.
//!
//! The tree is that of RFC 6962, and the files are in C2SP's formats, so other tools check them too.
//!
//! ```
//! use streambook_proof::{EntryProof, Result, VerifierKey};
//!
//! fn who_wrote(proof_text: &str, key_text: &str) -> Result<String> {
//!     let key: VerifierKey = key_text.parse()?;
//!     let proven = proof_text.parse::<EntryProof>()?.verify(&key)?;
//!     Ok(proven.entry.actor.to_string())
//! }
//! ```
//!
//! A proof shows that an entry is in a history which the key's holder signed. It does not show today's
//! state, that any entry is absent, or that an actor is who it says.

mod consistency;
mod entry;
mod head;
mod key;
mod text;
mod tree;

pub use streambook_model::{Entry, Error, ErrorCode, Event, LogIndex, Result};

pub use self::{
    consistency::ConsistencyProof,
    entry::{EntryProof, ProvenEntry},
    head::{Origin, SignedHead, TreeHead},
    key::{SigningKey, VerifierKey},
    tree::TreeHash,
};

/// What Streambook's own crates need from this one, beyond its public API.
///
/// **Unstable.** Any release may change or remove anything here, so other programs must not use it.
pub mod internal {
    pub use crate::{
        entry::EntryProofInternals,
        key::SigningKeyInternals,
        tree::{
            Frontier, consistency_ranges, inclusion_ranges, is_consistent, is_included, leaf_hash,
        },
    };
}
