//! The version of the rows' layout, which a database holds under [`FORMAT`](super::keys::FORMAT).

use streambook_model::{Error, Place, Result};

const FORMAT_VERSION: u32 = 1;

/// The value with which a new database is marked.
pub const FORMAT_MARKER: [u8; 4] = FORMAT_VERSION.to_be_bytes();

/// Checks the marker of the database at `place`.
///
/// # Errors
/// It names a newer format, or is malformed.
pub fn check_format_marker(marker: &[u8], place: Place) -> Result<()> {
    match marker.try_into().map(u32::from_be_bytes) {
        Ok(FORMAT_VERSION) => Ok(()),
        Ok(version) if version > FORMAT_VERSION => {
            let cause = format!("its format is {version}, and this version reads {FORMAT_VERSION}");
            Err(Error::NewerFormat { place, cause })
        }
        _ => Err(Error::damaged(place, "its format marker is malformed")),
    }
}
