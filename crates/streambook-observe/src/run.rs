//! Runs [`observe`]: finds the files, reads those that are not cached, and summarises each feed.

use std::{
    io,
    num::NonZeroUsize,
    path::Path,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::Duration,
};

use foldhash::{HashMap, HashSet};
use streambook_model::{Clock, Error, FeedKey, Result, SystemClock, UnixMs};

use crate::{
    cache::{Cache, CacheIndex, CachedFile},
    context::RunContext,
    discover::{InputFile, discover},
    file::{self, FileFailure, FileRead},
    input::Input,
    options::observe::ObserveOptions,
    parallel,
    report::{FailedFile, FeedScope, Report},
    stamp::FileStamp,
    summary::{
        blocks::{Block, BlockStore},
        feeds::FeedId,
        statistics::{FeedBlocks, Summary},
    },
    warning::{Warning, WarningKind},
};

const THREADS_DEFAULT_MAX: usize = 16;
const THREADS_MAX: usize = 256;

/// Summarises event files into one observation for each feed.
///
/// # Errors
/// An option is invalid, the cache cannot be used, or (without `keep_going`) a file cannot be read.
/// The message names the file, the line, the cause and the flag that resolves it.
pub fn observe(inputs: &[Input], options: &ObserveOptions) -> Result<Report> {
    options.validate()?;
    // The clock is read first, so that a slow run does not make the files that it read early look
    // stale.
    let now = SystemClock.now();
    let cores =
        || thread::available_parallelism().map_or(1, |it| it.get().min(THREADS_DEFAULT_MAX));
    let threads = options.threads.map_or_else(cores, NonZeroUsize::get).min(THREADS_MAX);
    let mut warnings = Vec::new();
    let files = discover(inputs, options, threads, &mut warnings);
    let mut cache = options.cache.as_deref();
    if cache.is_some() && files.iter().any(|it| it.stamp.is_none() && it.error.is_none()) {
        warnings
            .push(Warning::new(WarningKind::Cache, "--cache is not used when an input is a pipe"));
        cache = None;
    }
    let run = Run { options, files: &files, cache, threads, now };
    let outcome = match run.attempt(false, warnings.clone())? {
        // A cached block is damaged, so every file is read again.
        Err(error) if error.kind() == io::ErrorKind::InvalidData && cache.is_some() => {
            run.attempt(true, warnings)?
        }
        outcome => outcome,
    };
    outcome.map_err(|error| {
        Error::io_from("read times back from the cache or a temporary file", error)
    })
}

struct Run<'a> {
    options: &'a ObserveOptions,
    files: &'a [InputFile],
    cache: Option<&'a Path>,
    threads: usize,
    now: UnixMs,
}

/// What a run found in its files, by reading them or from the cache.
#[derive(Default)]
struct FileResults {
    /// One entry for each of the run's files, in the same order.
    entries: Vec<CachedFile>,
    /// Each file that failed: its index, why it failed, and the feeds that it could hold.
    failures: Vec<(usize, FileFailure, FeedScope)>,
    /// The feeds whose cached summary may be out of date.
    changed_feeds: HashSet<FeedId>,
    /// For each entry, how many of its first blocks the cache had too.
    kept_blocks: Vec<usize>,
    /// The blocks that the cache had, and no entry has.
    removed_blocks: Vec<Block>,
    files_read: usize,
    files_resumed: usize,
    is_cache_current: bool,
}

impl Run<'_> {
    /// Makes one attempt at the run. The inner error means that stored blocks could not be read
    /// back, so an attempt with `reset_cache` may succeed.
    fn attempt(&self, reset_cache: bool, mut warnings: Vec<Warning>) -> Result<io::Result<Report>> {
        let fingerprint = self.options.fingerprint();
        let opened = match self.cache {
            Some(path) => Cache::open(path, &fingerprint, reset_cache, &mut warnings)?,
            None => None,
        };
        let (cache, index, store) = match opened {
            Some((cache, index, store)) => (Some(cache), index, store),
            None => (None, CacheIndex::default(), BlockStore::default()),
        };
        let context = RunContext::new(self.options, self.now, index.keys, store);
        let results = self.read_changed_files(index.files, &context)?;
        let keys = context.feeds.into_keys();
        let store = context.store;
        let mut summaries = index.summaries;
        summaries.resize(keys.len(), None);
        if let Err(error) = self.summarise(&results, &mut summaries, &store) {
            return Ok(Err(error));
        }
        let mut report = self.report(&results, &keys, &summaries, warnings);
        if let Some(cache) = cache
            && !results.is_cache_current
        {
            let index = CacheIndex { fingerprint, keys, summaries, files: results.entries };
            match cache.save(index, &store) {
                Ok(()) => {}
                Err(error) if error.kind() == io::ErrorKind::InvalidData => return Ok(Err(error)),
                Err(error) => report
                    .warnings
                    .push(cache.warning(format!("the cache could not be saved: {error}"))),
            }
        }
        Ok(Ok(report))
    }

    /// Reads the files that are new or have changed, and takes the rest from `cached`.
    fn read_changed_files(
        &self,
        cached: Vec<CachedFile>,
        context: &RunContext,
    ) -> Result<FileResults> {
        let mut cached: HashMap<_, _> =
            cached.into_iter().map(|it| (it.path, (it.stamp, it.contents))).collect();
        let mut results = FileResults::default();
        let mut unread = Vec::new();
        for (index, file) in self.files.iter().enumerate() {
            let path = file.absolute.as_os_str().as_encoded_bytes().to_vec();
            let (mut stamp, mut contents) = cached.remove(&path).unwrap_or_default();
            if contents
                .earliest_future_ms
                .is_some_and(|ms| context.times.check_not_future(ms).is_ok())
            {
                // A row that was left out would now be counted.
                stamp = None;
                contents.resume_point = None;
            }
            if stamp.is_none() || stamp != file.stamp {
                unread.push(index);
            }
            results.kept_blocks.push(contents.blocks.len());
            results.entries.push(CachedFile { path, stamp: file.stamp, contents });
        }
        results.files_read = unread.len();
        results.is_cache_current = unread.is_empty() && cached.is_empty();
        for (_, removed) in cached.into_values() {
            results.changed_feeds.extend(removed.feeds);
            results.removed_blocks.extend(removed.blocks);
        }
        if self.cache.is_some() {
            wait_for_reliable_stamps(&mut results.entries, &unread);
        }
        for (index, outcome) in self.read(&unread, &results.entries, context) {
            let entry = &mut results.entries[index];
            let cached = std::mem::take(&mut entry.contents);
            results.changed_feeds.extend(&cached.feeds);
            match outcome {
                Ok(FileRead { contents, is_resumed }) => {
                    entry.contents = contents;
                    results.files_resumed += usize::from(is_resumed);
                }
                Err(failure) if !self.options.keep_going => return Err(failure.error),
                Err(mut failure) => {
                    if failure.may_have_other_feeds {
                        failure.feeds.extend(cached.feeds);
                        failure.feeds.sort_unstable();
                        failure.feeds.dedup();
                    }
                    entry.stamp = None;
                    entry.contents.feeds = failure.feeds.clone();
                    let path_identity = self.files[index].path_identity.clone().unwrap_or_default();
                    results.failures.push((
                        index,
                        failure,
                        FeedScope::new(context.identity_without_columns(&path_identity)),
                    ));
                }
            }
            results.changed_feeds.extend(&entry.contents.feeds);
            let pairs = cached.blocks.iter().zip(&entry.contents.blocks);
            let kept = pairs.take_while(|(before, after)| before == after).count();
            results.kept_blocks[index] = kept;
            results.removed_blocks.extend(&cached.blocks[kept..]);
        }
        Ok(results)
    }

    /// Reads small files on one thread each. A file that would hold the others up gets all threads.
    /// Without `keep_going`, no file is started after a failure.
    fn read(
        &self,
        unread: &[usize],
        entries: &[CachedFile],
        context: &RunContext,
    ) -> Vec<(usize, Result<FileRead, FileFailure>)> {
        let bytes = |index: &usize| entries[*index].contents.unread_bytes(&self.files[*index]);
        let bytes_total = unread.iter().map(bytes).sum();
        context.start_progress(unread.len() as u64, bytes_total);
        let small_bytes_max = (bytes_total / (4 * self.threads as u64)).max(256 * 1024);
        let (large, small): (Vec<usize>, Vec<usize>) = unread.iter().partition(|index| {
            self.files[**index].stamp.is_none() || bytes(index) > small_bytes_max
        });
        let has_failed = AtomicBool::new(false);
        let read = |index: &usize, threads| {
            if has_failed.load(Relaxed) && !self.options.keep_going {
                return None;
            }
            let outcome =
                file::read(&self.files[*index], &entries[*index].contents, threads, context);
            has_failed.fetch_or(outcome.is_err(), Relaxed);
            Some((*index, outcome))
        };
        let mut outcomes = parallel::map(self.threads, &small, |index| read(index, 1));
        for index in &large {
            outcomes.push(read(index, self.threads));
        }
        let mut outcomes: Vec<_> = outcomes.into_iter().flatten().collect();
        outcomes.sort_by_key(|(index, _)| *index);
        outcomes
    }

    /// Brings the summaries of changed feeds up to date.
    fn summarise(
        &self,
        results: &FileResults,
        summaries: &mut [Option<Summary>],
        store: &BlockStore,
    ) -> io::Result<()> {
        let mut is_changed = vec![false; summaries.len()];
        for feed in &results.changed_feeds {
            is_changed[feed.index()] = true;
        }
        let mut by_feed = HashMap::<FeedId, FeedBlocks>::default();
        for (CachedFile { contents, .. }, kept) in results.entries.iter().zip(&results.kept_blocks)
        {
            for feed in contents.feeds.iter().filter(|feed| is_changed[feed.index()]) {
                by_feed.entry(*feed).or_default();
            }
            let (kept, added) = contents.blocks.split_at(*kept);
            for block in kept.iter().filter(|block| is_changed[block.feed.index()]) {
                by_feed.entry(block.feed).or_default().kept.push(block);
            }
            for block in added {
                by_feed.entry(block.feed).or_default().added.push(block);
            }
        }
        for block in &results.removed_blocks {
            // A feed that no file has any longer gets no summary.
            if let Some(blocks) = by_feed.get_mut(&block.feed) {
                blocks.removed.push(block);
            }
        }
        let by_feed = Vec::from_iter(by_feed);
        let merged = parallel::map(self.threads, &by_feed, |(feed, blocks)| {
            if let Some(cached) = &summaries[feed.index()]
                && let Some(updated) = cached.updated(blocks, store)?
            {
                return Ok(updated);
            }
            Summary::of(blocks, store, self.cache.is_some())
        });
        for feed in &results.changed_feeds {
            summaries[feed.index()] = None;
        }
        for ((feed, _), summary) in by_feed.iter().zip(merged) {
            summaries[feed.index()] = Some(summary?);
        }
        Ok(())
    }

    /// Returns a warning for each file or member that has the same rows as an earlier one.
    fn copy_warnings(&self, entries: &[CachedFile]) -> Vec<Warning> {
        let name = |(file, member): (&InputFile, &Option<String>)| match member {
            Some(member) => format!("{}/{member}", file.input),
            None => file.input.to_string(),
        };
        let mut originals = HashMap::default();
        let mut warnings = Vec::new();
        for (file, entry) in self.files.iter().zip(entries) {
            for (member, digest) in &entry.contents.digests {
                let Some(original) = originals.get(digest) else {
                    originals.insert(digest, (file, member));
                    continue;
                };
                let message = format!(
                    "it has the same feeds and times as {}, and both are counted; \
                     remove one if it is a copy",
                    name(*original)
                );
                let warning = Warning::new(WarningKind::RepeatedFile, message);
                warnings.push(warning.in_file(&name((file, member))));
            }
        }
        warnings
    }

    fn report(
        &self,
        results: &FileResults,
        keys: &[FeedKey],
        summaries: &[Option<Summary>],
        mut warnings: Vec<Warning>,
    ) -> Report {
        for (file, entry) in self.files.iter().zip(&results.entries) {
            let file_warnings = entry.contents.warnings.iter().cloned();
            warnings.extend(file_warnings.map(|warning| warning.in_file(&file.input.to_string())));
        }
        warnings.extend(self.copy_warnings(&results.entries));
        let failed = |(index, failure, scope): &(usize, FileFailure, FeedScope)| {
            let mut feeds: Vec<_> =
                failure.feeds.iter().map(|feed| keys[feed.index()].clone()).collect();
            feeds.sort_unstable();
            let may_also_touch = failure.may_have_other_feeds.then(|| scope.clone());
            FailedFile {
                input: self.files[*index].input.clone(),
                error: failure.error.clone(),
                feeds,
                may_also_touch,
            }
        };
        let failures: Vec<_> = results.failures.iter().map(failed).collect();
        let observed_at = self.options.observed_at.unwrap_or(self.now);
        let mut observations: Vec<_> = (keys.iter().zip(summaries))
            .filter(|(key, _)| !failures.iter().any(|failure| failure.touches(key)))
            .filter_map(|(key, summary)| {
                Some(summary.as_ref()?.observation(key.clone(), observed_at))
            })
            .collect();
        observations.sort_unstable_by(|a, b| a.key.cmp(&b.key));
        Report {
            observations,
            warnings,
            failures,
            observed_at,
            scope: FeedScope::new(self.options.constants()),
            files_read: results.files_read as u64,
            files_resumed: results.files_resumed as u64,
            files_cached: (self.files.len() - results.files_read) as u64,
        }
    }
}

/// Waits until the stamps of the `unread` files are reliable. A file that is not worth the wait
/// loses its stamp instead, so that the next run reads it again.
fn wait_for_reliable_stamps(entries: &mut [CachedFile], unread: &[usize]) {
    let mut wait = Duration::ZERO;
    for index in unread {
        let entry = &mut entries[*index];
        let Some(stamp) = entry.stamp else { continue };
        // A file that grew will probably grow again, and is then resumed without its stamp.
        let has_grown = entry.contents.resume_offset(&stamp).is_some();
        let wait_max = if has_grown { Duration::ZERO } else { FileStamp::FINE_TICK };
        match stamp.time_until_reliable() {
            needed if needed <= wait_max => wait = wait.max(needed),
            _ => entry.stamp = None,
        }
    }
    thread::sleep(wait);
}
