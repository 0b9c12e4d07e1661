//! The text of a catalog's document, in TOML or JSON, and of a configuration file.
//!
//! It lives here so that an embedder does not compile the TOML parser. One of that parser's crates
//! implements `AsRef` for `[u8]` and `str`, which can break type inference in the embedder's own code.

mod json;
mod read;
mod settings;

use serde::Serialize;
use streambook_model::{Error, Result, document::Document};

pub use self::{
    read::{parse_document, with_lines},
    settings::{Setting, SettingValue, parse_settings},
};

/// Prints a document as TOML. For JSON, serialize it.
///
/// # Errors
/// A value has no place in TOML, which is true of no field of this release.
pub fn document_to_toml(document: &Document) -> Result<String> {
    // `toml::to_string` moves the whole text for each value that follows a table.
    let mut buffer = toml::ser::Buffer::new();
    let printed = document.serialize(toml::Serializer::new(&mut buffer));
    printed.map_err(|cause| Error::io_from("print the document", cause))?;
    Ok(buffer.to_string())
}
