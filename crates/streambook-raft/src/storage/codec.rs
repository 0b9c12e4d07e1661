//! The stored bytes of Raft's records.

use std::path::Path;

use serde::{Serialize, de::DeserializeOwned};
use streambook::{Error, Place, Result};

/// Each stored record starts with this byte. The rest is openraft's serde form, which a test pins
/// to golden bytes.
const RECORD_VERSION: u8 = 1;

pub(crate) fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    postcard::to_extend(value, vec![RECORD_VERSION])
        .map_err(|cause| Error::io_from("encode a Raft record", cause))
}

/// Decodes a record. An error names `path`, the database that the record came from.
pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8], path: &Path) -> Result<T> {
    let place = || Place::File(path.to_owned());
    match bytes.split_first() {
        Some((&RECORD_VERSION, record)) => postcard::from_bytes(record).map_err(|cause| {
            Error::damaged(place(), format_args!("a Raft record does not decode: {cause}"))
        }),
        Some((&version, _)) if version > RECORD_VERSION => {
            let cause = format!("a Raft record has the version {version}");
            Err(Error::NewerFormat { place: place(), cause })
        }
        _ => Err(Error::damaged(place(), "a Raft record has no version")),
    }
}
