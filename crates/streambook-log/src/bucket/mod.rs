//! The place that history is offloaded to: a directory, or a bucket in a cloud.

mod directory;
mod url;

use std::{fmt, sync::Arc};

use bytes::Bytes;
use serde::{Serialize, de::DeserializeOwned};
use streambook_model::{BoxError, Error, Place, Result, internal::catch_panic};

pub use self::{directory::DirectoryBucket, url::BucketUrl};

/// No object is larger than this, so a [`Bucket`] should refuse to read one that is.
pub const OBJECT_BYTES_MAX: u64 = 128 * 1024 * 1024;
/// A page of a listing should have about this many objects.
pub const PAGE_OBJECTS: usize = 1000;

/// Named objects. A name is made of ASCII letters, digits, `-`, `.` and `/`.
///
/// Each call blocks, and must give up within a bounded time. Any of them may be repeated after an
/// error, even if it had taken effect. No write needs a condition.
pub trait Bucket: fmt::Debug + Send + Sync + 'static {
    /// Durably creates or replaces an object. Readers see all of it or none.
    ///
    /// # Errors
    /// It may or may not have been written.
    fn put(&self, name: &str, bytes: Bytes) -> Result<(), BoxError>;

    /// Reads an object, or returns `None` if there is certainly none of that name.
    ///
    /// # Errors
    /// It could not be read.
    fn get(&self, name: &str) -> Result<Option<Bytes>, BoxError>;

    /// Lists the first objects in `directory` whose names within it sort after `after`, in that
    /// order. An empty page means that there are no more. The directory has no subdirectory.
    ///
    /// # Errors
    /// It could not be listed.
    fn list(&self, directory: &str, after: &str) -> Result<Vec<ListedObject>, BoxError>;

    /// Removes an object, if there is one.
    ///
    /// # Errors
    /// It may or may not have been removed.
    fn delete(&self, name: &str) -> Result<(), BoxError>;
}

/// One object of a listing.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct ListedObject {
    /// Its name within the directory.
    pub name: String,
    /// Its size.
    pub bytes: u64,
}

impl ListedObject {
    /// Describes an object.
    pub fn new(name: impl Into<String>, bytes: u64) -> Self {
        Self { name: name.into(), bytes }
    }
}

/// Finds the [`Bucket`] that a URL names, and supplies the credentials for it. It is never given a
/// `file://` URL.
pub trait Connector: fmt::Debug + Send + Sync + 'static {
    /// Returns the bucket, without contacting it.
    ///
    /// # Errors
    /// This connector does not serve such a URL, or lacks settings for it.
    fn connect(&self, url: &BucketUrl) -> Result<Arc<dyn Bucket>>;
}

/// The buckets that a program can reach: directories, and whatever its connector serves.
#[derive(Clone, Debug, Default)]
pub struct Buckets(pub Option<Arc<dyn Connector>>);

impl Buckets {
    pub(crate) fn connect(&self, url: &BucketUrl) -> Result<Objects> {
        let bucket = match (url.directory(), &self.0) {
            (Some(root), _) => Arc::new(DirectoryBucket::new(root)),
            (None, Some(connector)) => connector.connect(url)?,
            (None, None) => {
                return Err(Error::Unsupported(format!(
                    "this program reaches only file:// URLs, and needs streambook-cloud for {url}"
                )));
            }
        };
        Ok(Objects::new(bucket, url.as_str()))
    }

    /// Checks that a client can be made for `url`. It sends no request.
    ///
    /// # Errors
    /// There is no connector for the URL, or its settings or credentials are missing or wrong.
    pub fn check(&self, url: &BucketUrl) -> Result<()> {
        self.connect(url).map(drop)
    }
}

/// The objects under one prefix of a bucket. Every failure of the bucket is [`Error::Io`], since it
/// says nothing about what the bucket holds.
#[derive(Clone, Debug)]
pub struct Objects {
    bucket: Arc<dyn Bucket>,
    /// This names the bucket in messages.
    location: Arc<str>,
    /// It is empty, or ends in a slash.
    prefix: String,
}

impl Objects {
    /// Refers to all of a bucket, which messages call `location`.
    pub fn new(bucket: Arc<dyn Bucket>, location: impl fmt::Display) -> Self {
        Self { bucket, location: location.to_string().into(), prefix: String::new() }
    }

    /// Refers to the objects in a directory.
    #[must_use]
    pub fn within(&self, directory: impl fmt::Display) -> Self {
        Self { prefix: format!("{}{directory}/", self.prefix), ..self.clone() }
    }

    /// Returns where an object is, for a message.
    pub fn path(&self, name: &str) -> String {
        format!("{}/{}{name}", self.location, self.prefix)
    }

    /// Returns the error for an object that is damaged.
    pub fn damaged(&self, name: &str, cause: impl fmt::Display) -> Error {
        Error::damaged(Place::File(self.path(name).into()), cause)
    }

    /// See [`Bucket::put`].
    pub fn put(&self, name: &str, bytes: impl Into<Bytes>) -> Result<()> {
        self.call("write", name, |key| self.bucket.put(key, bytes.into()))
    }

    /// See [`Bucket::get`].
    pub fn get(&self, name: &str) -> Result<Option<Bytes>> {
        self.call("read", name, |key| self.bucket.get(key))
    }

    /// See [`Bucket::delete`].
    pub fn delete(&self, name: &str) -> Result<()> {
        self.call("remove", name, |key| self.bucket.delete(key))
    }

    /// Lists every object.
    pub fn list(&self) -> Result<Vec<ListedObject>> {
        self.list_between("", None)
    }

    /// Lists the objects whose names sort after `after`, and before `before` if that is given.
    pub(crate) fn list_between(
        &self,
        after: &str,
        before: Option<&str>,
    ) -> Result<Vec<ListedObject>> {
        let is_wanted = |it: &ListedObject| before.is_none_or(|before| *it.name < *before);
        let mut all: Vec<ListedObject> = Vec::new();
        while all.last().is_none_or(is_wanted) {
            let after = all.last().map_or(after, |it| &it.name);
            let page =
                self.call("list", "", |key| self.bucket.list(key.trim_end_matches('/'), after))?;
            let Some(first) = page.first() else { break };
            // Paging through such a listing could skip objects, or never end.
            if *first.name <= *after || !page.is_sorted() {
                let action = format_args!("list {}", self.path(""));
                return Err(Error::io(action, "the names are not in order"));
            }
            all.extend(page);
        }
        all.retain(is_wanted);
        Ok(all)
    }

    pub(crate) fn put_json(&self, name: &str, value: &impl Serialize) -> Result<()> {
        self.put(name, to_json(value)?)
    }

    pub(crate) fn get_json<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let Some(json) = self.get(name)? else { return Ok(None) };
        serde_json::from_slice(&json).map(Some).map_err(|cause| self.damaged(name, cause))
    }

    fn call<T>(
        &self,
        verb: &str,
        name: &str,
        call: impl FnOnce(&str) -> Result<T, BoxError>,
    ) -> Result<T> {
        catch_panic(|| call(&format!("{}{name}", self.prefix)))
            .map_err(|cause| Error::io_from(format_args!("{verb} {}", self.path(name)), cause))
    }
}

/// Encodes the content of a small JSON file.
///
/// # Errors
/// The value has no JSON form.
pub fn to_json(value: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec_pretty(value).map_err(|cause| Error::io_from("encode JSON", cause))
}
