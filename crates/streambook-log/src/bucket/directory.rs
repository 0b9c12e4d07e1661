//! A directory as a bucket.

use std::{
    fs,
    io::{self, ErrorKind, Write},
    path::PathBuf,
};

use bytes::Bytes;
use streambook_model::{BoxError, internal::check_limit};

use super::{Bucket, ListedObject, OBJECT_BYTES_MAX, PAGE_OBJECTS};
use crate::{
    files::{create_private_dir, failed_to, parent_of, remove_if_present},
    publish::rename_into_place,
    scratch,
};

/// A [`Bucket`] whose objects are files. Only their owner can read them.
#[derive(Clone, Debug)]
pub struct DirectoryBucket {
    root: PathBuf,
}

impl DirectoryBucket {
    /// Refers to a directory, which the first write creates.
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into() }
    }
}

impl Bucket for DirectoryBucket {
    fn put(&self, name: &str, bytes: Bytes) -> Result<(), BoxError> {
        let path = self.root.join(name);
        let directory = parent_of(&path);
        if !directory.is_dir() {
            create_private_dir(directory)?;
        }
        let mut staged = scratch::file_beside(&path)?;
        staged.write_all(&bytes)?;
        staged.as_file().sync_all()?;
        Ok(rename_into_place(staged.path(), &path, failed_to("write", &path))?)
    }

    fn get(&self, name: &str) -> Result<Option<Bytes>, BoxError> {
        let path = self.root.join(name);
        let Some(metadata) = if_present(path.metadata())? else { return Ok(None) };
        check_limit("bytes in an object", metadata.len() as usize, OBJECT_BYTES_MAX as usize)?;
        Ok(if_present(fs::read(path))?.map(Bytes::from))
    }

    fn list(&self, directory: &str, after: &str) -> Result<Vec<ListedObject>, BoxError> {
        let directory = self.root.join(directory);
        let mut names = Vec::new();
        for entry in if_present(fs::read_dir(&directory))?.into_iter().flatten() {
            let name = entry?.file_name().into_string().unwrap_or_default();
            if *name > *after && !name.starts_with('.') {
                names.push(name);
            }
        }
        names.sort_unstable();
        let mut page = Vec::new();
        for name in names {
            if let Some(metadata) = if_present(directory.join(&name).metadata())? {
                page.push(ListedObject::new(name, metadata.len()));
            }
            if page.len() == PAGE_OBJECTS {
                break;
            }
        }
        Ok(page)
    }

    fn delete(&self, name: &str) -> Result<(), BoxError> {
        Ok(remove_if_present(&self.root.join(name))?)
    }
}

fn if_present<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}
