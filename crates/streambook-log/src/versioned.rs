//! Refusing what a later release has written.

use std::path::Path;

use serde::{Deserialize, de::DeserializeOwned};
use streambook_model::{Error, Format, Place, Result};

/// Decodes a JSON object that has the field `format`. That is checked first, since a later format may
/// change every other field.
///
/// # Errors
/// `newer_format` or `damaged`, which name `path`.
pub fn from_versioned_json<T: DeserializeOwned>(json: &[u8], path: &Path) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }

    let damaged = |cause| Error::damaged(Place::File(path.to_owned()), cause);
    let Versioned { format } = serde_json::from_slice(json).map_err(damaged)?;
    refuse_newer_format(format, path)?;
    serde_json::from_slice(json).map_err(damaged)
}

/// Refuses what is at `path`, if its format is newer than this release reads.
pub(crate) fn refuse_newer_format(format: u32, path: &Path) -> Result<()> {
    let latest = Format::LATEST.get();
    if format > latest {
        let cause = format!("it has format {format}, and this version reads up to {latest}");
        return Err(Error::NewerFormat { place: Place::File(path.to_owned()), cause });
    }
    Ok(())
}
