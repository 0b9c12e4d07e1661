//! Reads and writes the files of keys, heads and proofs.

use std::{fs::Permissions, io::Write, os::unix::fs::PermissionsExt, path::Path, str::FromStr};

use streambook::{
    Error,
    internal::{failed_to_create, persist_new, rename_into_place, scratch},
    proof::{ConsistencyProof, EntryProof, SignedHead, SigningKey, VerifierKey},
};

use crate::{
    failure::{Failure, Result},
    parse,
};

/// A kind of file.
pub trait TextFile: FromStr<Err = Error> {
    const BYTES_MAX: usize;
    /// Only its owner may read a file that can hold a secret.
    const MODE: u32;
}

impl TextFile for SigningKey {
    const BYTES_MAX: usize = Self::BYTES_MAX;
    const MODE: u32 = 0o600;
}

impl TextFile for SignedHead {
    const BYTES_MAX: usize = Self::BYTES_MAX;
    const MODE: u32 = 0o644;
}

impl TextFile for EntryProof {
    const BYTES_MAX: usize = Self::BYTES_MAX;
    const MODE: u32 = 0o600;
}

impl TextFile for ConsistencyProof {
    const BYTES_MAX: usize = Self::BYTES_MAX;
    const MODE: u32 = 0o644;
}

pub fn read<T: TextFile>(path: &Path) -> Result<T> {
    parse_text(path, &parse::text_file(path, T::BYTES_MAX)?)
}

/// Parses the `text` of the file at `path`, which an error names.
pub fn parse_text<T: TextFile>(path: &Path, text: &str) -> Result<T> {
    text.parse().map_err(|error: Error| Failure {
        message: format!("{}: {error}", path.display()),
        ..Failure::input(error)
    })
}

/// Clap does not parse a key, since its error would repeat a signing key that was given by mistake.
pub fn verifier_key(text: Option<&str>) -> Result<VerifierKey> {
    let missing = || Failure::usage("say whose signature to trust, with --verifier-key KEY");
    text.ok_or_else(missing)?.parse().map_err(Failure::input)
}

/// Durably writes a file that must not exist.
pub fn create<T: TextFile>(path: &Path, text: &str) -> Result<()> {
    write::<T>(path, text, false)
}

/// Like [`create`], but replaces an empty file or an earlier `T`. Any other may be a key, or evidence.
pub fn replace<T: TextFile>(path: &Path, text: &str) -> Result<()> {
    let is_file = path.symlink_metadata().is_ok_and(|it| it.is_file());
    let old = is_file.then(|| parse::text_file(path, T::BYTES_MAX).ok()).flatten();
    write::<T>(path, text, old.is_some_and(|it| it.is_empty() || it.parse::<T>().is_ok()))
}

fn write<T: TextFile>(path: &Path, text: &str, may_replace: bool) -> Result<()> {
    let failed = failed_to_create(path);
    let mut staged = scratch::file_beside(path).map_err(&failed)?;
    staged.write_all(text.as_bytes()).map_err(&failed)?;
    staged.as_file().set_permissions(Permissions::from_mode(T::MODE)).map_err(&failed)?;
    if !may_replace {
        return Ok(persist_new(staged, path).map(drop)?);
    }
    staged.as_file().sync_all().map_err(&failed)?;
    Ok(rename_into_place(staged.path(), path, failed)?)
}
