//! Saves an archive from a server to a file.

use std::{
    io::{ErrorKind, Write},
    path::Path,
};

use futures_lite::future::block_on;
use streambook::{
    audit::Exported,
    internal::{failed_to_create, persist_new, scratch},
};
use streambook_operations::{problem::Result, wire::EXPORTED};

use crate::{
    request::Request,
    response::{self, SILENCE_TIMEOUT},
    transport::Transport,
};

/// The file appears only once it is whole and synced, and it never replaces another file.
pub(crate) fn archive(transport: &Transport, request: Request, path: &Path) -> Result<Exported> {
    let failed = failed_to_create(path);
    if path.symlink_metadata().is_ok() {
        return Err(failed(ErrorKind::AlreadyExists.into()).into());
    }
    let mut staged = scratch::file_beside(path).map_err(&failed)?;
    let (head, mut body) = transport.send(request)?.into_parts();
    let exported = response::parse(head.headers.get(EXPORTED).map_or(&[], |it| it.as_bytes()))?;
    while let Some(chunk) = block_on(transport.next_chunk(&mut body, SILENCE_TIMEOUT))? {
        staged.write_all(&chunk).map_err(&failed)?;
    }
    persist_new(staged, path)?;
    Ok(exported)
}
