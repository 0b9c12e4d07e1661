//! Gives each entry the values that deciding must not make up: its time, its id and its salt.

use streambook_model::{
    Error, LogIndex, MutationId, Result, UnixMs,
    internal::{Salt, Stamp},
};

/// Random bytes that are drawn each time a store opens. The default is all zeros, and serves only
/// dry runs.
#[derive(Default)]
pub(super) struct Seed {
    /// The prefix keeps mutation ids unique even where two histories reuse an index.
    id_prefix: [u8; 8],
    /// The key is never shown, which makes salts unpredictable.
    salt_key: [u8; 32],
}

impl Seed {
    pub(super) fn random() -> Result<Self> {
        let mut seed = Self::default();
        for bytes in [seed.id_prefix.as_mut_slice(), seed.salt_key.as_mut_slice()] {
            getrandom::fill(bytes).map_err(|cause| Error::io_from("get random bytes", cause))?;
        }
        Ok(seed)
    }

    /// Stamps the entry at `index`. Commit time never goes backwards, whatever the clock does.
    pub(super) fn stamp(&self, index: LogIndex, last_committed_at: UnixMs, now: UnixMs) -> Stamp {
        let index = index.get().to_be_bytes();
        let mut mutation_id = [0; 16];
        mutation_id[..8].copy_from_slice(&self.id_prefix);
        mutation_id[8..].copy_from_slice(&index);
        let mut salt = [0; 16];
        salt.copy_from_slice(&blake3::keyed_hash(&self.salt_key, &index).as_bytes()[..16]);
        Stamp {
            now,
            committed_at: now.max(last_committed_at),
            mutation_id: MutationId::from_bytes(mutation_id),
            salt: Salt::from_bytes(salt),
        }
    }
}
