//! A bucket in a directory, whose every request passes a hook that can fail it or hold it up.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use streambook::{
    BoxError, Result,
    bucket::{Bucket, BucketUrl, Connector, DirectoryBucket, ListedObject},
    data::Bytes,
};

/// Pages are short, so that every listing needs several.
const PAGE_OBJECTS: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Put,
    Get,
    List,
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Done,
    /// It fails without an effect.
    Refused,
    /// It takes effect, and then fails.
    AnswerLost,
    /// A write fails, and takes effect at some later request.
    Late,
    /// A write succeeds, but stores other bytes.
    Garbled,
}

type Hook = dyn Fn(Verb, &str) -> Fate + Send + Sync;

/// Serves `test://NAME` from the directory `NAME` under its root. Clones share the hook.
#[derive(Clone, derive_more::Debug)]
pub struct TestCloud {
    root: PathBuf,
    #[debug(skip)]
    hook: Arc<Mutex<Arc<Hook>>>,
}

#[derive(Debug)]
struct TestBucket {
    cloud: TestCloud,
    directory: DirectoryBucket,
    late: Mutex<Vec<(String, Bytes)>>,
}

impl TestCloud {
    pub fn new(root: &Path) -> Self {
        Self { root: root.to_owned(), hook: Arc::new(Mutex::new(Arc::new(|_, _| Fate::Done))) }
    }

    pub fn on_request(&self, hook: impl Fn(Verb, &str) -> Fate + Send + Sync + 'static) {
        *self.hook.lock().unwrap() = Arc::new(hook);
    }

    pub fn go_away(&self) {
        self.on_request(|_, _| Fate::Refused);
    }

    pub fn come_back(&self) {
        self.on_request(|_, _| Fate::Done);
    }

    /// Runs `work`, and returns the requests that were made meanwhile.
    pub fn requests_of(&self, work: impl FnOnce()) -> Vec<(Verb, String)> {
        let requests = Arc::new(Mutex::new(Vec::new()));
        let seen = Arc::clone(&requests);
        self.on_request(move |verb, name| {
            seen.lock().unwrap().push((verb, name.to_owned()));
            Fate::Done
        });
        work();
        self.come_back();
        std::mem::take(&mut requests.lock().unwrap())
    }
}

impl Connector for TestCloud {
    fn connect(&self, url: &BucketUrl) -> Result<Arc<dyn Bucket>> {
        let name = url.as_str().strip_prefix("test://").unwrap();
        let directory = DirectoryBucket::new(self.root.join(name));
        Ok(Arc::new(TestBucket { cloud: self.clone(), directory, late: Mutex::default() }))
    }
}

impl TestBucket {
    fn fate(&self, verb: Verb, name: &str) -> Fate {
        let hook = Arc::clone(&self.cloud.hook.lock().unwrap());
        let fate = hook(verb, name);
        if verb == Verb::Delete
            && let Some((name, bytes)) = self.late.lock().unwrap().pop()
        {
            self.directory.put(&name, bytes).unwrap();
        }
        fate
    }
}

fn answer<T>(fate: Fate, request: impl FnOnce() -> Result<T, BoxError>) -> Result<T, BoxError> {
    match fate {
        Fate::Done | Fate::Garbled => request(),
        Fate::AnswerLost => request().and(Err("the request timed out".into())),
        Fate::Refused | Fate::Late => Err("the bucket is away".into()),
    }
}

impl Bucket for TestBucket {
    fn put(&self, name: &str, mut bytes: Bytes) -> Result<(), BoxError> {
        let fate = self.fate(Verb::Put, name);
        match fate {
            Fate::Late => self.late.lock().unwrap().push((name.to_owned(), bytes.clone())),
            Fate::Garbled => bytes.truncate(bytes.len() - 1),
            _ => {}
        }
        answer(fate, || self.directory.put(name, bytes))
    }

    fn get(&self, name: &str) -> Result<Option<Bytes>, BoxError> {
        answer(self.fate(Verb::Get, name), || self.directory.get(name))
    }

    fn list(&self, directory: &str, after: &str) -> Result<Vec<ListedObject>, BoxError> {
        let fate = self.fate(Verb::List, &format!("{directory}/{after}"));
        let mut page = answer(fate, || self.directory.list(directory, after))?;
        page.truncate(PAGE_OBJECTS);
        Ok(page)
    }

    fn delete(&self, name: &str) -> Result<(), BoxError> {
        answer(self.fate(Verb::Delete, name), || self.directory.delete(name))
    }
}
