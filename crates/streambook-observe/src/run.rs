//! One run: find the files, read those that the cache does not know, and summarise each feed.

use std::{
    io,
    num::NonZeroUsize,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
};

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use streambook_model::{Clock, Error, FeedKey, Result, SystemClock, UnixMs};

use crate::{
    FailedFile, FeedScope, Field, Input, ObserveOptions, Progress, Report, Warning, WarningKind,
    cache::{Cache, Entry, Index, Stamp},
    discover::{Found, discover},
    file::{self, Contents, Failure},
    options::Identity,
    parallel,
    summary::{Block, BlockStore, FeedId, Feeds, Summary},
    time::TimeReader,
};

const THREADS_DEFAULT_MAX: usize = 16;
const THREADS_MAX: usize = 256;

/// Summarises event files into one observation for each feed.
///
/// # Errors
/// An option is invalid, the cache cannot be used, or (without `keep_going`) a file cannot be read.
/// The message names the file, the line, the cause and the flag that settles it.
pub fn observe(inputs: &[Input], options: &ObserveOptions) -> Result<Report> {
    options.validate()?;
    // Taken first: a slow run must not make the files that it read early look stale.
    let now = SystemClock.now();
    let cores =
        || thread::available_parallelism().map_or(1, |it| it.get().min(THREADS_DEFAULT_MAX));
    let threads = options.threads.map_or_else(cores, NonZeroUsize::get).min(THREADS_MAX);
    let mut warnings = Vec::new();
    let files = discover(inputs, options, threads, &mut warnings);
    let mut cache = options.cache.as_deref();
    if cache.is_some() && files.iter().any(|it| it.stamp.is_none() && it.fault.is_none()) {
        warnings
            .push(Warning::new(WarningKind::Cache, "--cache is not used when an input is a pipe"));
        cache = None;
    }
    let run = Run { options, files: &files, cache, threads, now };
    let outcome = match run.attempt(false, warnings.clone())? {
        Err(error) if error.kind() == io::ErrorKind::InvalidData && cache.is_some() => {
            run.attempt(true, warnings)?
        }
        outcome => outcome,
    };
    outcome.map_err(|error| Error::io("read times back from the cache or a temporary file", error))
}

/// What all threads of a run share.
pub(crate) struct Context<'a> {
    pub options: &'a ObserveOptions,
    pub times: TimeReader,
    pub feeds: Feeds,
    pub store: BlockStore,
    progress: Mutex<Progress>,
}

impl Context<'_> {
    pub fn advance(&self, files: u64, bytes: u64) {
        let Some(report) = &self.options.on_progress else { return };
        let mut progress = self.progress.lock();
        progress.files_done += files;
        progress.bytes_done += bytes;
        if progress.bytes_total > 0 {
            progress.bytes_done = progress.bytes_done.min(progress.bytes_total);
        }
        report.0(*progress);
    }

    /// What the path and the constants say of a file's feeds, before its columns are known.
    pub fn expected_identity(&self, from_path: &Identity) -> Identity {
        let constants = self.options.constants();
        Field::IDENTITY.map(|field| {
            let value = from_path[field as usize].as_ref().or(constants[field as usize].as_ref());
            value.filter(|_| self.options.column(field).is_none()).cloned()
        })
    }
}

struct Run<'a> {
    options: &'a ObserveOptions,
    files: &'a [Found],
    cache: Option<&'a std::path::Path>,
    threads: usize,
    now: UnixMs,
}

/// What a run has learnt of its files.
#[derive(Default)]
struct Gathered {
    /// One for each file, in order.
    entries: Vec<Entry>,
    failures: Vec<(usize, Failure, FeedScope)>,
    /// Feeds whose cached summary no longer holds.
    changed: HashSet<FeedId>,
    files_read: usize,
    is_cache_current: bool,
}

impl Run<'_> {
    /// The inner error is a failure to read blocks back, after which a fresh attempt can succeed.
    fn attempt(&self, afresh: bool, mut warnings: Vec<Warning>) -> Result<io::Result<Report>> {
        let fingerprint = self.options.fingerprint();
        let opened = self
            .cache
            .map(|path| Cache::open(path, &fingerprint, afresh, &mut warnings))
            .transpose()?;
        let (cache, index, store) = match opened.flatten() {
            Some((cache, index, store)) => (Some(cache), index, store),
            None => Default::default(),
        };
        let times = TimeReader::new(self.options, self.now);
        let context = Context {
            options: self.options,
            times,
            feeds: Feeds::new(index.keys),
            store,
            progress: Mutex::default(),
        };
        let gathered = self.gather(index.files, &context)?;
        let (keys, store) = (context.feeds.into_keys(), context.store);
        let mut summaries = index.summaries;
        summaries.resize(keys.len(), None);
        if let Err(error) = self.summarise(&gathered, &mut summaries, &store) {
            return Ok(Err(error));
        }
        let mut report = self.report(&gathered, &keys, &summaries, warnings);
        if let Some(cache) = cache.filter(|_| !gathered.is_cache_current) {
            match cache
                .save(Index { fingerprint, keys, summaries, files: gathered.entries }, &store)
            {
                Ok(()) => {}
                Err(error) if error.kind() == io::ErrorKind::InvalidData => return Ok(Err(error)),
                Err(error) => report
                    .warnings
                    .push(cache.warning(format!("the cache could not be saved: {error}"))),
            }
        }
        Ok(Ok(report))
    }

    fn gather(&self, cached: Vec<Entry>, context: &Context) -> Result<Gathered> {
        let mut cached: HashMap<_, _> =
            cached.into_iter().map(|it| (it.path, (it.stamp, it.contents))).collect();
        let (mut gathered, mut unread) = (Gathered::default(), Vec::new());
        for (index, found) in self.files.iter().enumerate() {
            let path = found.absolute.as_os_str().as_encoded_bytes().to_vec();
            let (stamp, contents) = cached.remove(&path).unwrap_or_default();
            if stamp.is_none() || stamp != found.stamp {
                unread.push(index);
            }
            gathered.entries.push(Entry { path, stamp: found.stamp, contents });
        }
        gathered.files_read = unread.len();
        gathered.is_cache_current = unread.is_empty() && cached.is_empty();
        gathered.changed.extend(cached.into_values().flat_map(|(_, removed)| removed.feeds));
        if self.cache.is_some() {
            settle(&mut gathered.entries, &unread);
        }
        for (index, outcome) in self.read(&unread, context) {
            let entry = &mut gathered.entries[index];
            let before = std::mem::take(&mut entry.contents).feeds;
            gathered.changed.extend(&before);
            match outcome {
                Ok(contents) => entry.contents = contents,
                Err(failure) if !self.options.keep_going => return Err(failure.error),
                Err(mut failure) => {
                    if failure.is_open_ended {
                        failure.feeds.extend(before);
                        failure.feeds.sort_unstable();
                        failure.feeds.dedup();
                    }
                    (entry.stamp, entry.contents.feeds) = (None, failure.feeds.clone());
                    let from_path = self.files[index].from_path.clone().unwrap_or_default();
                    gathered.failures.push((
                        index,
                        failure,
                        FeedScope::new(context.expected_identity(&from_path)),
                    ));
                }
            }
            gathered.changed.extend(&entry.contents.feeds);
        }
        Ok(gathered)
    }

    /// Small files get a thread each. A file that would hold the others up gets all threads.
    fn read(&self, unread: &[usize], context: &Context) -> Vec<(usize, Result<Contents, Failure>)> {
        let bytes_total = unread.iter().map(|index| self.files[*index].length).sum();
        *context.progress.lock() =
            Progress { files_total: unread.len() as u64, bytes_total, ..Progress::default() };
        let (large, small): (Vec<usize>, Vec<usize>) = unread.iter().partition(|index| {
            let Found { stamp, length, .. } = self.files[**index];
            stamp.is_none() || length > (bytes_total / (4 * self.threads as u64)).max(256 * 1024)
        });
        let has_failed = AtomicBool::new(false);
        let read = |index: &usize, threads| {
            (self.options.keep_going || !has_failed.load(Relaxed)).then(|| {
                let outcome = file::read(&self.files[*index], threads, context);
                has_failed.fetch_or(outcome.is_err(), Relaxed);
                (*index, outcome)
            })
        };
        let mut outcomes = parallel::map(self.threads, &small, |index| read(index, 1));
        outcomes.extend(large.iter().map(|index| read(index, self.threads)));
        let mut outcomes: Vec<_> = outcomes.into_iter().flatten().collect();
        outcomes.sort_by_key(|(index, _)| *index);
        outcomes
    }

    /// Brings the summaries of changed feeds up to date.
    fn summarise(
        &self,
        gathered: &Gathered,
        summaries: &mut [Option<Summary>],
        store: &BlockStore,
    ) -> io::Result<()> {
        let mut is_changed = vec![false; summaries.len()];
        for feed in &gathered.changed {
            (is_changed[feed.index()], summaries[feed.index()]) = (true, None);
        }
        let mut by_feed = HashMap::<FeedId, Vec<&Block>>::default();
        for Contents { feeds, blocks, .. } in gathered.entries.iter().map(|entry| &entry.contents) {
            for feed in feeds.iter().filter(|feed| is_changed[feed.index()]) {
                by_feed.entry(*feed).or_default();
            }
            for block in blocks.iter().filter(|block| is_changed[block.feed.index()]) {
                by_feed.entry(block.feed).or_default().push(block);
            }
        }
        let by_feed = Vec::from_iter(by_feed);
        let merged =
            parallel::map(self.threads, &by_feed, |(_, blocks)| Summary::of(blocks, store));
        for ((feed, _), summary) in by_feed.iter().zip(merged) {
            summaries[feed.index()] = Some(summary?);
        }
        Ok(())
    }

    fn report(
        &self,
        gathered: &Gathered,
        keys: &[FeedKey],
        summaries: &[Option<Summary>],
        mut warnings: Vec<Warning>,
    ) -> Report {
        for (found, entry) in self.files.iter().zip(&gathered.entries) {
            let own = entry.contents.warnings.iter().cloned();
            warnings.extend(own.map(|warning| warning.in_file(&found.input.to_string())));
        }
        let failed = |(index, failure, scope): &(usize, Failure, FeedScope)| {
            let mut feeds: Vec<_> =
                failure.feeds.iter().map(|feed| keys[feed.index()].clone()).collect();
            feeds.sort_unstable();
            let may_also_touch = failure.is_open_ended.then(|| scope.clone());
            FailedFile {
                input: self.files[*index].input.clone(),
                error: failure.error.clone(),
                feeds,
                may_also_touch,
            }
        };
        let failures: Vec<_> = gathered.failures.iter().map(failed).collect();
        let observed_at = self.options.observed_at.unwrap_or(self.now);
        let mut observations: Vec<_> = (keys.iter().zip(summaries))
            .filter(|(key, _)| !failures.iter().any(|failure| failure.touches(key)))
            .filter_map(|(key, summary)| Some((*summary)?.observation(key.clone(), observed_at)))
            .collect();
        observations.sort_unstable_by(|a, b| a.key.cmp(&b.key));
        Report {
            observations,
            warnings,
            failures,
            observed_at,
            scope: FeedScope::new(self.options.constants()),
            files_read: gathered.files_read as u64,
            files_cached: (self.files.len() - gathered.files_read) as u64,
        }
    }
}

/// Waits out the file system's tick if that is short. Otherwise the file is read again next time.
fn settle(entries: &mut [Entry], unread: &[usize]) {
    let mut wait = std::time::Duration::ZERO;
    for index in unread {
        match entries[*index].stamp.map(|stamp| stamp.unsettled_for()) {
            Some(short) if short <= Stamp::FINE_TICK => wait = wait.max(short),
            _ => entries[*index].stamp = None,
        }
    }
    thread::sleep(wait);
}
